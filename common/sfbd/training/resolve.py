"""From what the user asked for to a whole configuration. Each of these beats those before it:

1. the schema's defaults;
2. the defaults that are fitted to the images, the machine and the length;
3. the preset, and then the model of `--init`;
4. what the data and the method require;
5. what `--time` measured;
6. what the user asked for.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch

from sfbd.config.schema import Config
from sfbd.config.settings import Settings, read_preset, validate
from sfbd.data.pool import Pool
from sfbd.data.symmetry import find_symmetry
from sfbd.errors import SfbdError
from sfbd.limits import MAX_MESSAGE_BYTES
from sfbd.training import sizing
from sfbd.training.budget import most_steps
from sfbd.training.mixture import CACHED, Mixture

FOLLOW_THE_LENGTH = (
    *("train.pretrain_steps", "train.warmup_steps", "train.learning_rate"),
    *("train.muon_learning_rate", "flow.gamma", "flow.gamma_initial", "flow.gamma_ceiling"),
    *("denoise.boost", "sample.boost", "eval.every", "eval.samples"),
)
"""The defaults that are fitted anew when a resume changes a setting."""

_PRETRAIN_SHARE = 0.4
_SCARCE_CLEAN = 200
"""Up to this many clean images, jitter is for every use of one. Beyond, it fades."""
_BOOST = 0.15
_EVALUATIONS, _EVALUATION_SHARE = 8, 0.1
"""Passes of the network for evaluations, for each image trained on: about 3% of the time."""
_SFBD_ROUNDS = 4


@dataclass(frozen=True)
class Machine:
    gpu: bool
    ranks: int = 1
    own_workers: bool = True
    """Whether the trainer starts its own workers, as `sfbd train` does."""
    spare_gpu: bool = False
    free_bytes: int | None = None
    """On the GPU, if there is one to ask."""

    @classmethod
    def of(cls, device: torch.device, ranks: int, own_workers: bool) -> Self:
        gpu = device.type == "cuda"
        free = torch.cuda.mem_get_info(device)[0] if gpu else None
        return cls(gpu, ranks, own_workers, gpu and torch.cuda.device_count() > ranks, free)

    @property
    def shares_device(self) -> bool:
        return self.own_workers and not self.spare_gpu


def resolve(asked: Settings, pool: Pool, machine: Machine, start: Settings) -> Config:
    """`start` comes from `--init`. What `--time` measured is part of `asked`."""
    for key in asked.keys() & start.keys() - {"network.dropout"}:
        if asked[key] != start[key] and not key.startswith("sample."):
            raise SfbdError(f"{key} is fixed by --init, at {start[key]}")
    preset = read_preset(str(asked.get("preset", "finetune" if start else "auto")))
    given = {key: start[key] for key in start if key != "sample.boost"} | asked
    settings: Settings = {}

    def so_far() -> Config:
        """Rules between settings wait until all are known."""
        return validate(settings | preset | given, whole=False)

    # Each stage sees what those before it chose.
    settings |= _for_images(so_far(), pool, machine)
    if machine.own_workers and leaves_method_open(asked) and not (start or len(pool.clean)):
        # Nothing knows the detail that light noise erased, so a cache would add only its errors.
        light = pool.noise_levels[0] <= so_far().scale.detail
        settings["method"] = "ambient" if light else "online"
    if so_far().privacy.epsilon:
        # The labeller does what guidance would, and stand-ins have little noise to restore.
        settings["sample.guidance"] = 1.0
        settings["method"] = "ambient" if leaves_method_open(asked) else "online"
    settings["network.width"] = sizing.width_for(so_far(), pool, math.inf if machine.gpu else 0)
    settings |= sizing.shape_of_network(max(pool.shape[1:]), so_far().network.width)
    settings["network.attention"] = sizing.has_attention(so_far().network, max(pool.shape[1:]))
    settings["sample.quick"] = so_far().network.kind == "spectral"
    settings |= _for_network(so_far(), pool, machine)
    preset |= _for_contrast(so_far())
    usual = sizing.GPU_IMAGES if machine.gpu else sizing.CPU_IMAGES
    settings["train.steps"] = min(usual // so_far().train.batch_size, most_steps(so_far(), pool))
    settings |= _for_length(so_far(), machine, pool, start.get("sample.boost", math.inf))
    given |= _required(so_far(), pool) | asked
    settings["flow.gamma_initial"] = _usual_gamma(so_far(), pool)
    initial = so_far().flow.gamma_initial
    settings["flow.gamma"] = "auto" if len(pool.clean) >= 2 else initial  # KID needs two.
    settings["flow.gamma_ceiling"] = min(1.0, 2 * initial)
    return validate(settings | preset | given)


def leaves_method_open(asked: Settings) -> bool:
    """Whoever names a method, or a setting of the cache, gets the cache that they expect."""
    chosen = read_preset(str(asked.get("preset", "auto"))) | asked
    of_the_cache = "method", "flow.", "denoise.", "train.pretrain"
    return not any(key.startswith(of_the_cache) for key in chosen)


def largest_task(shape: tuple[int, int, int]) -> int:
    """The most images that fit in one message."""
    return (MAX_MESSAGE_BYTES - 1024) // (2 * math.prod(shape) + 16)


def _for_images(config: Config, pool: Pool, machine: Machine) -> Settings:
    clean, teachers = len(pool.clean), pool.teachers(config.method)
    # Only the default network can be told of a turn, or of jitter.
    told, symmetry = config.network.kind == "spectral", find_symmetry(teachers)
    return {
        "scale.mean": teachers.scale.mean,
        "scale.sigma_data": teachers.scale.sigma_data,
        "train.symmetry": symmetry if told or symmetry == "none" else "mirror",
        "train.jitter": round(min(1.0, _SCARCE_CLEAN / clean), 4) if told and clean else 0.0,
        "flow.clean_weight": round(clean / (clean + pool.private), 6),
        "flow.gamma_ceiling": 0.25,
        "flow.pacing": "exact" if machine.own_workers else "async",
        # On a CPU the services take turns. A GPU trains on while the host passes the weights.
        "flow.lag": 0 if machine.shares_device and not machine.gpu else 1,
        "denoise.sigma_min": float(f"{pool.noise_levels[0] / 20:.3g}"),
        # The method `clean` trains on no private image.
        "privacy.unseen": 0 if config.method == "clean" else pool.default_unseen,
        "checkpoint.every_seconds": 300 if machine.gpu else 60,
    }


def _for_network(config: Config, pool: Pool, machine: Machine) -> Settings:
    network, side, contrast = config.network, max(pool.shape[1:]), config.scale.contrast
    # Averaging pixels averages their noise, so a larger image keeps its shapes to a higher σ.
    larger = max(1.0, side / 32)
    doublings = math.log2(larger)
    fitted: Settings = {
        "train.batch_size": max(32 * machine.ranks, 2 * network.width * machine.gpu),
        "train.micro_batch": sizing.micro_batch(
            config, pool, machine.gpu, machine.free_bytes, machine.shares_device
        ),
        "flow.task_size": min(256, sizing.micro_batch(config, pool, gpu=True)),
        "train.log_sigma_mean": -0.8 + 0.52 * (doublings + min(1, doublings)),
        "train.log_sigma_std": round(1.3 + 0.15 * max(0, doublings - 1), 3),
        "sample.sigma_min": 0.06,
        "sample.sigma_max": round(20 * contrast * larger, 3),
        "sample.guidance_sigma": round(0.5 * contrast * larger, 3),
    }
    if config.sample.quick:
        fitted |= {"sample.levels": 10, "sample.sigma_max": round(5 * contrast * larger, 3)}
    if network.kind == "diffusers":
        # A network that predicts the noise has its errors multiplied by σ. So it is trained at
        # high levels more often, and sampled from no higher than the image's size needs.
        fitted |= {"train.log_sigma_std": 1.8, "sample.sigma_max": min(150.0, 0.6 * side)}
    return fitted


def _for_contrast(config: Config) -> Settings:
    """Our levels and the presets' are stated for images of full contrast."""
    contrast = config.scale.contrast
    return {
        "train.log_sigma_mean": round(config.train.log_sigma_mean + math.log(contrast), 3),
        "sample.sigma_min": round(config.sample.sigma_min * contrast, 5),
    }


def _for_length(config: Config, machine: Machine, pool: Pool, inherited_boost: float) -> Settings:
    train = config.train
    pretrain_steps = 0 if config.method == "clean" else round(train.steps * _PRETRAIN_SHARE)
    every = min(2000, 100 * math.ceil(train.steps / _EVALUATIONS / 100))
    passes = _EVALUATION_SHARE * min(every, train.steps) * train.batch_size
    fitted: Settings = {
        "train.pretrain_steps": pretrain_steps,
        "eval.every": every,
        "eval.samples": max(2, min(int(passes / sizing.passes_of(config.sample)), 1000)),
    }
    if machine.gpu and machine.own_workers:
        # Under exact pacing each round sends the weights, which takes as long as many steps.
        fitted["flow.round_steps"] = 20 * min(10, max(1, (train.steps - pretrain_steps) // 400))
    if config.network.kind != "spectral":
        return fitted
    # A network that has seen little errs towards the Gaussian. Boosting a better one adds grain.
    seen = train.steps * train.batch_size * math.prod(pool.shape[1:]) / 32**2
    boost = round(min(inherited_boost, 1 + _BOOST * min(1.0, sizing.CPU_IMAGES / seen)), 3)
    # A longer run is held back by its gradients' noise, so it takes smaller steps.
    share = min(1.0, max(0.25, (sizing.CPU_IMAGES / 32 / train.steps) ** 0.75))
    return fitted | {
        "sample.boost": boost,
        "denoise.boost": boost,
        "train.learning_rate": round(0.004 * share, 5),
        # Wider layers have more inputs to add up.
        "train.muon_learning_rate": round(0.02 * (32 / config.network.width) ** 0.5 * share, 4),
    }


def _usual_gamma(config: Config, pool: Pool) -> float:
    """A slot that is read n times is renewed √n times: more often, denoising would be most work."""
    train = config.train
    reads = Mixture(config, pool).totals()[CACHED] / pool.private
    rounds = max(1.0, (train.steps - train.pretrain_steps) / config.flow.round_steps)
    return min(config.flow.gamma_ceiling, float(f"{max(1e-6, math.sqrt(reads) / rounds):.2g}"))


def _required(config: Config, pool: Pool) -> Settings:
    """What no preset can know."""
    train, sigma, contrast = config.train, pool.noise_levels[0], config.scale.contrast
    required: Settings = {}
    longest_warmup = train.steps // 4
    if config.method == "sfbd":
        length = math.ceil(max(1, train.steps - train.pretrain_steps) / _SFBD_ROUNDS)
        required |= {"flow.gamma": 1, "flow.pacing": "exact", "flow.lag": 0}
        required["flow.round_steps"] = length
        longest_warmup = length // 4  # Each round has a new optimiser.
    required["train.warmup_steps"] = min(train.warmup_steps, longest_warmup)
    if not len(pool.clean):  # Below σ_n the cache was the only teacher, and it holds grain.
        required["sample.sigma_min"] = max(config.sample.sigma_min, min(sigma, 0.2 * contrast))
    if config.method == "ambient" and not len(pool.clean):  # Nothing teaches it below σ_n.
        required |= {"sample.sigma_min": sigma, "denoise.sigma_min": sigma}
    return required
