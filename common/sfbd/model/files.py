"""The model format: config.json and model.safetensors, under one checksum."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy

from sfbd.config.migration import migrated_model
from sfbd.config.schema import Config, Natural, Network, Sampler, Scale, Section, Solver
from sfbd.data.pool import Pool
from sfbd.data.split import rounded
from sfbd.errors import SfbdError
from sfbd.model.record import Record
from sfbd.output.staging import MODEL_WEIGHTS

FORMAT = 3
CONFIG, WEIGHTS = "config.json", MODEL_WEIGHTS
NEXT_CONFIG = f".{CONFIG}.next"
"""There from just before a trainer replaces the weights until it becomes CONFIG."""


class ModelSpec(Section):
    """All that is needed, besides the weights, to build a model and sample from it."""

    shape: tuple[int, int, int]
    classes: dict[str, int]
    """The rounded number of training images of each class, in the order of the labels."""
    unlabelled: Natural = 0
    """The number of noisy training images of no class."""
    network: Network
    scale: Scale
    denoise: Solver
    sample: Sampler
    noise_levels: tuple[float, ...] = ()
    """The σ of its datasets. Format 1 did not record them."""
    value_range: tuple[float, float] | None = None
    """Black and white in a source deeper than 8 bits."""
    privacy: Record | None = None
    """Formats 1 and 2 have none, and nor do the weights that workers fetch."""

    @classmethod
    def of(cls, config: Config, pool: Pool) -> Self:
        return cls(
            shape=pool.shape,
            classes={name: n and max(10, rounded(n)) for name, n in pool.classes.items()},
            unlabelled=rounded(int((pool.noisy.labels < 0).sum())),
            network=config.network,
            scale=config.scale,
            denoise=config.denoise,
            sample=config.sample,
            noise_levels=tuple(pool.noise_levels),
            value_range=pool.value_range,
        )


@dataclass(frozen=True)
class ModelFiles:
    """A model as bytes, the same on disk and on the wire."""

    config: bytes
    weights: bytes

    @classmethod
    def encode(cls, spec: ModelSpec, weights: dict[str, np.ndarray]) -> Self:
        data = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in weights.items()})
        return cls(config_for(spec, data), data)

    def decode(self, name: str, verify: bool = True) -> tuple[ModelSpec, dict[str, np.ndarray]]:
        """The spec and the weights. `name` is what errors call the model."""
        try:
            fields = json.loads(self.config)
            if fields["format"] > FORMAT:
                raise SfbdError(
                    f"{name} has format {fields['format']}, and this version of sfbd reads "
                    f"up to format {FORMAT}: upgrade sfbd"
                )
            checksum = fields.pop("checksum")
            spec = ModelSpec.model_validate(migrated_model(fields))
            weights = safetensors.numpy.load(self.weights)
        except (ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError):
            raise SfbdError(f"{name} is damaged, or not an sfbd model") from None
        for key, value in weights.items():
            if not np.isfinite(value).all():
                raise SfbdError(f"{name} is damaged: {key} holds NaN or infinity")
        if verify and checksum != _checksum(fields, self.weights):
            raise SfbdError(f"{name} is damaged: its files do not match their checksum")
        return spec, weights

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A pair that belongs together, even during a save or after one that was killed."""
        if not folder.exists():
            raise SfbdError(f"the model {folder} does not exist")
        if not (folder / WEIGHTS).is_file():
            hint = f"; did you mean {folder / 'model'}?" if (folder / "model").is_dir() else ""
            raise SfbdError(f"{folder} is not a model: it has no {WEIGHTS}{hint}")
        while True:
            with (folder / WEIGHTS).open("rb") as file:
                configs = []
                for name in (NEXT_CONFIG, CONFIG):
                    with suppress(FileNotFoundError):
                        configs.append((folder / name).read_bytes())
                # While these weights are in place, one of the two is theirs.
                if os.path.samestat(os.fstat(file.fileno()), (folder / WEIGHTS).stat()):
                    weights = file.read()
                    break
        if not configs:
            raise SfbdError(f"{folder} is not a model: it has no {CONFIG}")
        for config in configs[:-1]:
            with suppress(SfbdError):
                cls(config, weights).decode(str(folder))
                return cls(config, weights)
        return cls(configs[-1], weights)

    def by_name(self) -> dict[str, bytes]:
        return {CONFIG: self.config, WEIGHTS: self.weights}


def config_for(spec: ModelSpec, weights: bytes | memoryview) -> bytes:
    """The config.json that goes with this model.safetensors."""
    fields = {"format": FORMAT} | spec.model_dump(mode="json")
    fields["checksum"] = _checksum(fields, weights)
    # Not `indent=`: that leaves reference cycles behind, and the trainer encodes every round.
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(fields[key])}" for key in fields)
    return f"{{\n{lines}\n}}\n".encode()


def _checksum(fields: dict[str, Any], weights: bytes | memoryview) -> str:
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
    digest.update(weights)
    return digest.hexdigest()
