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

_PRETRAIN_SHARE = 0.4
_TURNOVERS = 1.5, 3
"""How many times adaptive γ replaces the cache over a run, at γ₀ and at Γ."""
_USES_FOR_TURNOVERS = 14
"""A cache that training reads less often is renewed less: denoising would be most of the work."""
_STEPS_AT_FULL_RATE, _LOWEST_RATE = 4200, 0.25
"""A longer run is held back by its gradients' noise, so it takes smaller steps."""
_SCARCE_CLEAN = 200
"""Up to this many clean images, jitter is for every use of one. Beyond, it fades."""
_MOST_DETAIL_WEIGHT, _USES_OF_A_VIEW = 0.95, 600
"""Clean images teach detail better than the cache, until the network learns them by heart."""
_MARKED_DETAIL_WEIGHTS = 0.2, 0.8
"""Below, the clean images are too rare to stand for what is sampled. Above, the cache is."""
_HEAVY_NOISE = 0.4
"""Under lighter noise the cache keeps more of the detail, and takes more of that share."""
_LAST_DENOISING_LEVEL = 0.05
"""As a share of the lowest σ_n."""
_BOOSTED_PIXELS = 140e6
"""A network that has seen fewer errs towards the Gaussian. Boosting a better one adds grain."""
_LAST_LEVEL_WITH_NO_CLEAN = 0.2
_SFBD_ROUNDS = 4
_ACTIVATION_BYTES, _PATCHED_ACTIVATION_BYTES = 512, 192
"""What a 16-bit pass keeps for each value of the finest level, in each family's deepest network."""
_WORKER_BYTES = 2e9
_EVALUATIONS = 8
_EVALUATION_SHARE = 0.1
"""Passes of the network for evaluations, for each image trained on: about 3% of the time."""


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
    preset = read_preset(str(asked.get("preset", "finetune" if start else "auto"))) | start
    fitted: Settings = {}

    def so_far() -> Config:
        """Rules between settings wait until all are known."""
        return validate(fitted | preset | asked, whole=False)

    # Each stage sees what those before it chose.
    for stage in (_for_images, _for_width, _for_network, _for_steps, _for_length, _for_rates):
        fitted |= stage(so_far(), pool, machine)
    return validate(fitted | preset | _required(so_far(), asked, pool) | asked)


def largest_task(shape: tuple[int, int, int]) -> int:
    """The most images that fit in one message."""
    return (MAX_MESSAGE_BYTES - 1024) // (2 * math.prod(shape) + 16)


def _contrast(config: Config) -> float:
    """Levels of noise are stated for EDM's σ_data of 0.5, and shrink with fainter data."""
    return min(1.0, 2 * config.scale.sigma_data)


def _for_images(config: Config, pool: Pool, machine: Machine) -> Settings:
    clean, private, sigma = len(pool.clean), pool.private, pool.noise_levels[0]
    teachers = pool.teachers(config.method)
    symmetry = find_symmetry(teachers)
    if symmetry == "turns" and config.network.kind != "spectral":
        symmetry = "mirror"  # The others cannot be told of a turn.
    fitted: Settings = {
        "scale.mean": teachers.scale.mean,
        "scale.sigma_data": teachers.scale.sigma_data,
        "train.symmetry": symmetry,
        "train.jitter": round(min(1.0, _SCARCE_CLEAN / clean), 4) if clean else 0.0,
        "flow.clean_weight": round(clean / (clean + private), 6),
        "flow.pacing": "exact" if machine.own_workers else "async",
        # On a CPU the services take turns. A GPU trains on while the host passes the weights.
        "flow.lag": 0 if machine.shares_device and not machine.gpu else 1,
        "denoise.sigma_min": float(f"{_LAST_DENOISING_LEVEL * sigma:.3g}"),
        # The method `clean` trains on no private image.
        "privacy.unseen": 0 if config.method == "clean" else pool.default_unseen,
        "privacy.private_share": sizing.private_share(config, pool),
        "checkpoint.every_seconds": 300 if machine.gpu else 60,
    }
    if symmetry == "turns":  # Eight views of each image are enough, and distort nothing.
        fitted |= {"train.jitter_zoom": 0.0, "train.jitter_contrast": 0.0}
    return fitted


def _for_width(config: Config, pool: Pool, machine: Machine) -> Settings:
    return {"network.width": sizing.width_for(config, pool, math.inf if machine.gpu else 0)}


def _for_network(config: Config, pool: Pool, machine: Machine) -> Settings:
    network, side, pixels = config.network, max(pool.shape[1:]), math.prod(pool.shape[1:])
    patched = network.kind in ("spectral", "compact")
    pixels_a_pass = 1 << ((19 if patched else 17) if machine.gpu else (17 if patched else 14))
    # Averaging pixels averages their noise, so a larger image keeps its shapes to a higher σ.
    larger, contrast = max(1.0, side / 32), _contrast(config)
    doublings = math.log2(larger)
    fitted = sizing.shape_of_network(side, network.width) | {
        "train.batch_size": sizing.batch_for(network.width, machine.gpu),
        "train.micro_batch": max(1, pixels_a_pass // pixels),
        "flow.task_size": max(1, min(256, (1 << (19 if patched else 17)) // pixels)),
        "train.log_sigma_mean": round(
            -0.8 + math.log(contrast) + 0.52 * (doublings + min(1, doublings)), 3
        ),
        "train.log_sigma_std": round(1.3 + 0.15 * max(0, doublings - 1), 3),
        # Just above σ_n their lesson is faint, and it takes a larger image's pixels to hear it.
        "flow.handover": round(2 - 0.7 * min(1, doublings), 3),
        "sample.sigma_min": round(0.03 * contrast, 5),
        "sample.sigma_max": round(20 * contrast * larger, 3),
        "sample.guidance_sigma": round(0.5 * contrast * larger, 3),
    }
    if machine.free_bytes is not None:
        patch = network.patch if "patch" in network.model_fields_set else fitted["network.patch"]
        # A diffusers network's width is not among our settings. Most have 128 channels.
        width = 128 if network.kind == "diffusers" else network.width
        each = _PATCHED_ACTIVATION_BYTES / patch**2 if patched else _ACTIVATION_BYTES
        needed = width * pixels * each * (2 if config.train.precision == "float32" else 1)
        # The other half is for the weights, their copies, and the kernels' scratch space.
        room = (machine.free_bytes - _WORKER_BYTES * machine.shares_device) / 2
        most = 2 ** int(math.log2(max(1, room / needed)))
        fitted["train.micro_batch"] = most
    if network.kind != "spectral" or "multipliers" in network.model_fields_set:
        del fitted["network.attention"]  # Its cost grows with the square of the level's pixels.
    if network.kind == "diffusers":
        # A network that predicts the noise has its errors multiplied by σ. So it is trained at
        # high levels more often, and sampled from no higher than the image's size needs.
        fitted |= {"train.log_sigma_std": 1.8, "sample.sigma_max": min(150.0, 0.6 * side)}
    return fitted


def _for_steps(config: Config, pool: Pool, machine: Machine) -> Settings:
    images = sizing.images_for(config, pool, machine.gpu)
    return {"train.steps": math.ceil(images / config.train.batch_size)}


def _for_length(config: Config, pool: Pool, machine: Machine) -> Settings:
    train, flow, sample = config.train, config.flow, config.sample
    pretrain_steps = 0 if config.method == "clean" else round(train.steps * _PRETRAIN_SHARE)
    if "pretrain_steps" in train.model_fields_set:
        pretrain_steps = train.pretrain_steps
    online_steps, round_steps = max(1, train.steps - pretrain_steps), flow.round_steps
    # Under exact pacing each round sends the weights, which takes as long as many steps on a GPU.
    slow_rounds = machine.gpu and machine.own_workers and flow.gamma == "auto"
    if slow_rounds and "round_steps" not in flow.model_fields_set:
        round_steps *= min(10, max(1, online_steps // 400))
    detail_weight = _detail_weight(config, pool)
    uses = (1 - detail_weight) * train.steps * train.batch_size / pool.private
    afforded = min(1.0, max(0.01, uses / _USES_FOR_TURNOVERS))
    initial, ceiling = (
        min(0.25, float(f"{afforded * count * round_steps / online_steps:.2g}"))
        for count in _TURNOVERS
    )
    # Where only one of the two was given, the other makes room for it.
    if "gamma_initial" in flow.model_fields_set:
        ceiling = max(ceiling, flow.gamma_initial)
    if "gamma_ceiling" in flow.model_fields_set:
        initial = min(initial, flow.gamma_ceiling)
    every = min(2000, 100 * math.ceil(train.steps / _EVALUATIONS / 100))
    passes = _EVALUATION_SHARE * min(every, train.steps) * train.batch_size
    samples = int(passes / sizing.passes_of(sample))
    pixels = train.steps * train.batch_size * math.prod(pool.shape[1:])
    spectral, (least, most) = config.network.kind == "spectral", _MARKED_DETAIL_WEIGHTS
    green = min(1.0, _BOOSTED_PIXELS / pixels) * spectral
    marks = spectral and config.has_cache and not train.augment
    return {
        "sample.boost": round(1 + 0.1 * green, 3),
        "denoise.boost": round(1 + 0.15 * green, 3),
        "train.pretrain_steps": pretrain_steps,
        "flow.round_steps": round_steps,
        "flow.detail_weight": detail_weight,
        "flow.mark_cached": marks and len(pool.clean) > 0 and least <= detail_weight <= most,
        "flow.gamma": "auto" if len(pool.clean) >= 2 else initial,  # KID needs two.
        "flow.gamma_initial": initial,
        "flow.gamma_ceiling": ceiling,
        "eval.every": every,
        "eval.samples": max(2, min(samples, 1000)),
    }


def _detail_weight(config: Config, pool: Pool) -> float:
    train = config.train
    if "detail_weight" in config.flow.model_fields_set:
        return config.flow.detail_weight
    views = len(pool.clean) * max(2, sizing.VIEWS[train.symmetry])  # Jitter mirrors them.
    bearable = _USES_OF_A_VIEW * views / (train.steps * train.batch_size)
    erased = min(1.0, float(pool.noisy.sigmas.mean()) / _HEAVY_NOISE / _contrast(config))
    return round(erased * min(_MOST_DETAIL_WEIGHT, bearable), 3)


def _for_rates(config: Config, pool: Pool, machine: Machine) -> Settings:
    if config.network.kind != "spectral":
        return {}
    share = min(1.0, max(_LOWEST_RATE, (_STEPS_AT_FULL_RATE / config.train.steps) ** 0.75))
    # Wider layers have more inputs to add up.
    muon = 0.02 * (32 / config.network.width) ** 0.5
    return {
        "train.learning_rate": round(0.004 * share, 5),
        "train.muon_learning_rate": round(muon * share, 4),
    }


def _required(config: Config, asked: Settings, pool: Pool) -> Settings:
    """What no preset can know."""
    train, sigma, required = config.train, pool.noise_levels[0], Settings()
    longest_warmup = train.steps // 4
    if config.method == "sfbd":
        length = math.ceil(max(1, train.steps - train.pretrain_steps) / _SFBD_ROUNDS)
        length = config.flow.round_steps if "flow.round_steps" in asked else length
        required |= {"flow.gamma": 1, "flow.pacing": "exact", "flow.lag": 0}
        required["flow.round_steps"] = length
        longest_warmup = length // 4  # Each round has a new optimiser.
    required["train.warmup_steps"] = min(train.warmup_steps, longest_warmup)
    preset, contrast = read_preset(config.preset), _contrast(config)
    if "train.log_sigma_mean" in preset:
        required["train.log_sigma_mean"] = round(train.log_sigma_mean + math.log(contrast), 3)
    if "sample.sigma_min" in preset:
        required["sample.sigma_min"] = round(preset["sample.sigma_min"] * contrast, 5)
    if not len(pool.clean):  # Below σ_n the cache was the only teacher, and it holds grain.
        last = required.get("sample.sigma_min", config.sample.sigma_min)
        required["sample.sigma_min"] = max(last, min(sigma, _LAST_LEVEL_WITH_NO_CLEAN * contrast))
    if config.method == "ambient" and not len(pool.clean):  # Nothing teaches it below σ_n.
        required |= {"sample.sigma_min": sigma, "denoise.sigma_min": sigma}
    return required
