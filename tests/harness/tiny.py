"""The smallest job that uses every part of the system."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import sfbd
from sfbd_services.trainer.run.checkpoint import newest_checkpoint

TINY: dict[str, Any] = {
    "preset": "demo",
    "network.kind": "spectral",
    "network.width": 16,
    "network.multipliers": [1],
    "network.blocks": [1],
    "network.patch": 2,
    "train.steps": 20,
    "train.pretrain_steps": 4,
    "train.batch_size": 8,
    "train.warmup_steps": 2,
    "train.precision": "float32",
    "flow.gamma": 0.25,
    "flow.round_steps": 4,
    "flow.pacing": "exact",
    "flow.lag": 0,
    "flow.task_size": 4,
    "denoise.levels": 2,
    "sample.levels": 2,
    "privacy.unseen": 0,
    "privacy.limit": 1,
    "eval.every": 0,
    "eval.samples": 4,
    "eval.extractor": "random",
}
"""A run that takes about a second. Change it with `TINY | {...}`."""


def options(settings: Mapping[str, Any]) -> list[str]:
    """`settings` as command-line arguments."""
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def make_dataset(out: Path, noisy: int = 40, clean: int = 8, seed: int = 0) -> Path:
    """Grey 8 x 8 images at σ = 0.3, the same for the same arguments."""
    coarse = np.random.default_rng(seed).integers(0, 256, (noisy + clean, 4, 4), np.uint8)
    images = coarse.repeat(2, 1).repeat(2, 2)
    sfbd.corrupt(images, out, 0.3, keep_clean=clean, insecure_seed=seed)
    return out


def saved(run: Path) -> dict[str, Any]:
    """What a run's newest checkpoint holds, in a form that is equal only if the bits are."""
    checkpoint = newest_checkpoint(run / "checkpoints")
    assert checkpoint, f"{run} has no checkpoint"
    content = {key: checkpoint.state[key] for key in ("step", "refresher")}
    for group in ("learner", "cache"):
        digest = hashlib.sha256()
        for name, array in checkpoint.arrays(group):
            digest.update(name.encode() + array.tobytes())
        content[group] = digest.hexdigest()
    return content
