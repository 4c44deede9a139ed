"""From what the user asked for to a whole configuration, with defaults that fit the job."""

import math
from dataclasses import dataclass
from typing import Self

import torch

from sfbd.config.schema import Config
from sfbd.config.settings import Settings, read_preset, settings_of, validate
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.limits import MAX_MESSAGE_BYTES

_PRETRAIN_SHARE = 0.25
_TURNOVERS = 3, 6
"""How many times adaptive γ replaces the cache over a run, at γ₀ and at Γ."""
_DETAIL_WEIGHT = 0.6
_SCARCE_CLEAN = 200
"""Up to this many clean images, jitter is for every use of one. Beyond, it fades."""
_LAST_DENOISING_LEVEL = 0.08
"""As a share of the lowest σ_n."""
_LAST_LEVEL_WITH_NO_CLEAN = 0.2
_SFBD_ROUNDS = 4
_EVALUATIONS = 8
_DESIGN_SIDE = {"demo": 32, "cifar10": 32, "celeba": 64}


@dataclass(frozen=True)
class Machine:
    gpu: bool
    ranks: int = 1
    own_workers: bool = True
    """Whether the trainer starts its own workers, as `sfbd train` does."""
    spare_gpu: bool = False

    @classmethod
    def of(cls, device: torch.device, ranks: int, own_workers: bool) -> Self:
        gpu = device.type == "cuda"
        return cls(gpu, ranks, own_workers, gpu and torch.cuda.device_count() > ranks)


def resolve(asked: Settings, pool: Pool, machine: Machine, start: Settings) -> Config:
    """What is `asked` beats the preset, which beats the defaults. `start` comes from `--init`."""
    for key in asked.keys() & start.keys() - {"network.dropout"}:
        if asked[key] != start[key] and not key.startswith("sample."):
            raise SfbdError(f"{key} is fixed by --init, at {start[key]}")
    if "preset" in asked:
        preset = read_preset(str(asked["preset"]))
    elif start:
        preset = read_preset("finetune")
    else:
        preset = _default_preset(max(pool.shape[1:]), machine.gpu)
    given = preset | start | asked
    draft = validate(given)
    warmup = {"train.warmup_steps": min(draft.train.warmup_steps, draft.train.steps // 4)}
    config = validate(_scaled_defaults(draft, given, pool, machine) | given | warmup | asked)
    if config.method == "sfbd" and (config.flow.gamma, config.flow.lag) != (1, 0):
        raise SfbdError("--method sfbd refreshes the whole cache at once: its γ is 1 and its lag 0")
    return config


def for_new_length(config: Config, steps: int, taken: int) -> Settings:
    """What follows when a run that has `taken` some steps is told to take `steps` in all.

    Settings that the user chose stay, and so does a pretraining that is over.
    """
    train, flow = config.train, config.flow
    pretrain_steps = train.pretrain_steps
    if taken < pretrain_steps == round(train.steps * _PRETRAIN_SHARE):
        pretrain_steps = max(taken, round(steps * _PRETRAIN_SHARE))
    old = _length_defaults(train.steps, train.pretrain_steps, flow.round_steps)
    new = _length_defaults(steps, pretrain_steps, flow.round_steps)
    stored = settings_of(config)
    changes = {key: new[key] for key in new if stored[key] == old[key]}
    return changes | {"train.pretrain_steps": pretrain_steps}


def largest_task(shape: tuple[int, int, int]) -> int:
    """The most images that fit in one message."""
    return (MAX_MESSAGE_BYTES - 1024) // (2 * math.prod(shape) + 16)


def _default_preset(side: int, gpu: bool) -> Settings:
    name = "demo" if not gpu else "cifar10" if side <= 32 else "celeba"
    preset: Settings = read_preset(name) | {"conditional": True}
    # One more level for each doubling of the size, so that the network still sees whole images.
    for _ in range(math.ceil(math.log2(side / _DESIGN_SIDE[name]))):
        for key in ("network.multipliers", "network.blocks"):
            preset[key] = [*preset[key], preset[key][-1]]
    return preset


def _length_defaults(steps: int, pretrain_steps: int, round_steps: int) -> Settings:
    rounds = max(1, steps - pretrain_steps) / round_steps
    initial, ceiling = (min(0.25, float(f"{count / rounds:.2g}")) for count in _TURNOVERS)
    return {
        "flow.gamma_initial": initial,
        "flow.gamma_ceiling": ceiling,
        "eval.every": min(2000, 100 * math.ceil(steps / _EVALUATIONS / 100)),
    }


def _scaled_defaults(draft: Config, given: Settings, pool: Pool, machine: Machine) -> Settings:
    train, base = draft.train, settings_of(draft)
    pixels, clean = pool.shape[1] * pool.shape[2], len(pool.clean)
    pretrain_steps = round(train.steps * _PRETRAIN_SHARE) if draft.method != "clean" else 0
    pretrain_steps = train.pretrain_steps if "train.pretrain_steps" in given else pretrain_steps
    online_steps = max(1, train.steps - pretrain_steps)
    round_steps = draft.flow.round_steps
    # Under exact pacing each round sends the weights, which takes as long as many steps on a GPU.
    slow_rounds = machine.gpu and machine.own_workers and draft.flow.gamma == "auto"
    if slow_rounds and "flow.round_steps" not in given:
        round_steps *= min(10, max(1, online_steps // 1000))
    # Levels of noise are stated for EDM's σ_data of 0.5, and shrink with fainter data.
    contrast = min(1.0, 2 * (draft.scale if "scale.sigma_data" in given else pool.scale).sigma_data)
    shares_device = machine.own_workers and not machine.spare_gpu
    pixels_a_pass = 1 << (17 if machine.gpu else 16 if draft.network.kind == "compact" else 14)
    defaults = _length_defaults(train.steps, pretrain_steps, round_steps) | {
        "scale.mean": pool.scale.mean,
        "scale.sigma_data": pool.scale.sigma_data,
        "train.pretrain_steps": pretrain_steps,
        "train.micro_batch": max(1, pixels_a_pass // pixels),
        "train.log_sigma_mean": round(base["train.log_sigma_mean"] + math.log(contrast), 3),
        "flow.round_steps": round_steps,
        "flow.clean_weight": round(clean / (clean + len(pool.noisy)), 6),
        "flow.detail_weight": _DETAIL_WEIGHT if clean else 0.0,
        "flow.pacing": "exact" if machine.own_workers else "async",
        "flow.lag": 0 if shares_device else 1,
        "flow.task_size": max(1, min(256, (1 << 17) // pixels)),
        "denoise.sigma_min": float(f"{_LAST_DENOISING_LEVEL * pool.noise_levels[0]:.3g}"),
        "sample.sigma_min": round(base["sample.sigma_min"] * contrast, 5),
    }
    if clean and draft.method != "clean":
        defaults["train.jitter"] = round(min(1.0, _SCARCE_CLEAN / clean), 4)
    if not clean:  # The levels below σ_n were taught by the cache alone, and add its grain.
        last = min(pool.noise_levels[0], _LAST_LEVEL_WITH_NO_CLEAN * contrast)
        defaults["sample.sigma_min"] = max(defaults["sample.sigma_min"], last)
    if draft.method == "ambient" and not clean:  # Nothing teaches it the levels below σ_n.
        defaults |= dict.fromkeys(("sample.sigma_min", "denoise.sigma_min"), pool.noise_levels[0])
    if draft.network.kind == "diffusers":
        # A network that predicts the noise has its errors multiplied by σ. So it is trained at
        # high levels more often, and sampled from no higher than the image's size needs.
        defaults["train.log_sigma_std"] = 1.8
        defaults["sample.sigma_max"] = min(150.0, 0.6 * max(pool.shape[1:]))
    if draft.method == "sfbd":
        length = math.ceil(online_steps / _SFBD_ROUNDS)
        defaults |= {
            "flow.gamma": 1,
            "flow.round_steps": length,
            "flow.pacing": "exact",
            "flow.lag": 0,
        }
    return defaults
