"""The default network's size and the run's length, from the images and the time allowed."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sfbd.config.schema import Config, Solver
from sfbd.config.settings import Settings
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError

WIDTHS = (32, 48, 64, 96, 128, 192)
VIEWS = {"none": 1, "mirror": 2, "turns": 8}
"""Of one image, under each symmetry."""
_MULTIPLIERS = (1, 2, 3, 4)
_COARSEST_SIDE = 8
_CPU_IMAGES, _GPU_IMAGES = 4200 * 32, 200_000_000
_IMAGES_WORTH_COMPILING = 2_000_000
_FEWEST_IMAGES, _FEWEST_WITH_NO_CLEAN = 2000 * 32, 250 * 32
_ENOUGH_CLEAN = 20
"""To stand in for private images. Fewer would be all that the model drew."""
_IMAGES_A_USE, _USES = 60, (12, 2000)
"""The leak grows with the uses of each image, and falls with their number."""

_FEWEST_TIMED_STEPS = 20
_STARTING_SECONDS = 8.0
"""To start the workers, and to save at the end."""
_ROUND_SECONDS = 0.015
_MOST_PLANNED_TESTS, _USES_A_TEST, _TESTED_MEMBERS = 4, 3, 500
_WITH_TESTS = 1.04
"""With the further tests of a long run, and the checkpoints."""


class Pace(NamedTuple):
    step_seconds: float
    pass_seconds: float
    """For the network to see one image, without a gradient."""


def shape_of_network(side: int, width: int) -> Settings:
    """Levels down to about 8 x 8, so that the network sees whole images at any size."""
    patch = 2 if side <= 128 else 4
    levels = max(2, 1 + math.ceil(math.log2(side / patch / _COARSEST_SIDE)))
    depth = 1 + (width >= 96)
    # Fine levels cost the most and are learnt soonest. Shapes are decided at the coarsest.
    blocks = [depth] * (levels - 1) + [2 * depth + 2 * (levels > 2)]
    return {
        "network.patch": patch,
        "network.multipliers": [_MULTIPLIERS[min(level, 3)] for level in range(levels)],
        "network.blocks": blocks,
        "network.attention": levels > 2,
    }


def narrowest(side: int) -> int:
    """Wider than a patch has values, or the patches show as a grid."""
    return WIDTHS[0] if side <= 128 else 64


def width_for(config: Config, pool: Pool, images: float) -> int:
    """The widest network that `images` are enough to train, and that will not memorise."""
    views = len(pool.teachers(config.method)) * VIEWS[config.train.symmetry]
    fits = (w for w in WIDTHS if images >= 250 * w**2 and views >= 8 * w**2)
    return max([narrowest(max(pool.shape[1:])), *fits])


def batch_for(width: int, gpu: bool) -> int:
    return 32 if not gpu else 64 if width < 96 else 256


def worth_compiling(config: Config) -> bool:
    """On a GPU. The paper's network takes minutes to compile."""
    return config.train.steps * config.train.batch_size >= _IMAGES_WORTH_COMPILING


def images_for(config: Config, pool: Pool, gpu: bool) -> int:
    """How many images a run sees when it is given no length."""
    return min(_GPU_IMAGES if gpu else _CPU_IMAGES, most_images(config, pool))


def most_images(config: Config, pool: Pool) -> int:
    """Past this, more training would teach the model which images it was given."""
    fewest = _FEWEST_IMAGES if len(pool.clean) >= _ENOUGH_CLEAN else _FEWEST_WITH_NO_CLEAN
    return max(fewest, _safe_images(config, pool))


def most_steps(config: Config, pool: Pool) -> int:
    return math.ceil(most_images(config, pool) / config.train.batch_size)


def private_share(config: Config, pool: Pool) -> float:
    """A small set cannot safely fill even the shortest run, so clean images make up the rest."""
    if config.privacy.limit == 1 or len(pool.clean) < _ENOUGH_CLEAN:
        return 1.0
    return min(1.0, round(_safe_images(config, pool) / _FEWEST_IMAGES, 4))


def _safe_images(config: Config, pool: Pool) -> int:
    count = len(pool.clean) if config.method == "clean" else pool.private
    fewest, most = _USES
    if config.privacy.limit == 1:
        return most * count
    return count * min(max(count // _IMAGES_A_USE, fewest), most)


def planned_tests(config: Config, noisy: int) -> int:
    """Of membership, evenly spaced, so that a run that comes to leak has an earlier model."""
    uses = config.train.steps * config.train.batch_size / noisy
    return max(1, min(_MOST_PLANNED_TESTS, int(uses / _USES_A_TEST)))


def passes_of(settings: Solver) -> int:
    """Of the network, for one image."""
    return 2 * settings.levels - 1 if settings.solver.startswith("heun") else settings.levels


def denoising_passes(config: Config, noisy: int, shares_device: bool) -> float:
    """Those that training waits for. With a device of their own, that is the fill alone."""
    flow = config.flow
    gamma = (flow.gamma_initial + flow.gamma_ceiling) / 2 if flow.gamma == "auto" else flow.gamma
    return noisy * (1 + shares_device * gamma * _rounds(config)) * passes_of(config.denoise)


def fill_seconds(config: Config, pace: Pace, noisy: int) -> float:
    return noisy * passes_of(config.denoise) * pace.pass_seconds


def seconds_for(config: Config, pace: Pace, noisy: int, shares_device: bool) -> float:
    """A whole run."""
    seconds, passes = config.train.steps * pace.step_seconds, 0.0
    if config.has_cache:
        seconds += _rounds(config) * _ROUND_SECONDS
        passes += denoising_passes(config, noisy, shares_device)
    if held := config.privacy.unseen:
        passes += planned_tests(config, noisy) * (4 * (min(noisy, _TESTED_MEMBERS) + held) + held)
    if config.eval.every and shares_device:
        sampled = config.eval.samples * math.ceil(config.train.steps / config.eval.every)
        passes += 1.5 * sampled * passes_of(config.sample)  # Half of them are guided.
    return _STARTING_SECONDS + _WITH_TESTS * (seconds + passes * pace.pass_seconds)


def _rounds(config: Config) -> float:
    return (config.train.steps - config.train.pretrain_steps) / config.flow.round_steps


def steps_within(seconds: float, cost: Callable[[int], float], most: int) -> int:
    """The most steps whose `cost` is within `seconds`."""
    low, high = min(_FEWEST_TIMED_STEPS, most), most
    if (least := cost(low)) > seconds:
        raise SfbdError(
            f"--time is too short: on this machine these images need {math.ceil(least * 1.2):,}s "
            "or more, or a smaller --size"
        )
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if cost(middle) <= seconds else (low, middle - 1)
    return low
