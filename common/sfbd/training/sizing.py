"""The default network's size and the run's length, from the images and the time allowed."""

import math
from collections.abc import Callable
from typing import NamedTuple

from sfbd.config.schema import Config, Network, Solver
from sfbd.config.settings import Settings
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.training.budget import VIEWS

WIDTHS = (32, 48, 64, 96, 128, 192)
CPU_IMAGES, GPU_IMAGES = 4200 * 32, 200_000_000
"""The length of a run that is given none, unless its budgets end it sooner."""
_IMAGES_WORTH_COMPILING = 2_000_000
_ACTIVATION_BYTES, _PATCHED_ACTIVATION_BYTES = 512, 192
"""What a 16-bit pass keeps for each value of the finest level, in each family's deepest network."""
_WORKER_BYTES = 2e9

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
    levels = max(2, 1 + math.ceil(math.log2(side / patch / 8)))
    depth = 1 + (width >= 96)
    # Fine levels cost the most and are learnt soonest. Shapes are decided at the coarsest.
    blocks = [depth] * (levels - 1) + [2 * depth + 2 * (levels > 2)]
    return {
        "network.patch": patch,
        "network.multipliers": [min(level + 1, 4) for level in range(levels)],
        "network.blocks": blocks,
    }


def has_attention(network: Network, side: int) -> bool:
    """Where there are several levels, and the coarsest is small: its cost is the pixels squared."""
    levels = len(network.multipliers)
    return network.kind == "spectral" and levels > 2 and side <= 4 * network.patch * 2**levels


def narrowest(side: int) -> int:
    """Wider than a patch has values, or the patches show as a grid."""
    return WIDTHS[0] if side <= 128 else 64


def width_for(config: Config, pool: Pool, images: float) -> int:
    """The widest network that `images` are enough to train, and that will not memorise."""
    people = len(pool.clean) if config.method == "clean" else pool.people
    views = people * VIEWS[config.train.symmetry]
    fits = (w for w in WIDTHS if images >= 250 * w**2 and views >= 8 * w**2)
    return max([narrowest(max(pool.shape[1:])), *fits])


def micro_batch(
    config: Config, pool: Pool, gpu: bool, free_bytes: int | None = None, shared: bool = False
) -> int:
    """Images in one pass: as many as fit a GPU's free memory, or else a cautious number."""
    network, pixels = config.network, math.prod(pool.shape[1:])
    patched = network.kind in ("spectral", "plain")
    if free_bytes is None:
        return max(
            1, (1 << ((19 if patched else 17) if gpu else (17 if patched else 14))) // pixels
        )
    # A diffusers network's width is not among our settings. Most have 128 channels.
    width = 128 if network.kind == "diffusers" else network.width
    each = _PATCHED_ACTIVATION_BYTES / network.patch**2 if patched else _ACTIVATION_BYTES
    needed = width * pixels * each * (2 if config.train.precision == "float32" else 1)
    # The other half is for the weights, their copies, and the kernels' scratch space.
    room = (free_bytes - _WORKER_BYTES * shared) / 2
    return 2 ** int(math.log2(max(1, room / needed)))


def worth_compiling(config: Config) -> bool:
    """On a GPU. The paper's network takes minutes to compile."""
    return config.train.steps * config.train.batch_size >= _IMAGES_WORTH_COMPILING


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
        passes += sampled * passes_of(config.sample)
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
