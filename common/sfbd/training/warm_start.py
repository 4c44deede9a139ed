"""`--init`: the network and the weights that a run starts from."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from sfbd.config.schema import Config
from sfbd.config.settings import Settings, flatten
from sfbd.data.pool import Pool
from sfbd.data.spectrum import fit_spectrum
from sfbd.errors import SfbdError
from sfbd.model.files import ModelFiles
from sfbd.model.labeller import Labeller
from sfbd.model.record import Ancestor, Verdict
from sfbd.model.trained import is_model
from sfbd.networks.pretrained import read_pretrained


@dataclass(frozen=True)
class Start:
    settings: Settings
    weights: dict[str, Tensor]
    ancestors: tuple[Ancestor, ...]
    classes: tuple[str, ...] = ()

    def weights_for(self, classes: dict[str, int]) -> dict[str, Tensor]:
        """Classes are matched by name, and a new one starts as "no class"."""
        weights = dict(self.weights)
        row_of = {name: row for row, name in enumerate(self.classes, 1)}
        rows = [0, *(row_of.get(name, 0) for name in classes)]
        for key in [key for key in weights if key.endswith(".label.weight")]:
            weights[key] = weights[key][rows]
            mix = key.removesuffix("label.weight") + "mix.0."
            if not classes and mix + "bias" in weights:  # With no table, its row joins a bias.
                row = weights.pop(key)[0]
                weights[mix + "bias"] = weights[mix + "bias"] + weights[mix + "weight"] @ row
        return weights


def read_start(name: str, shape: tuple[int, int, int]) -> Start:
    """`name` is one of our models, or a diffusers model in a folder or on the hub."""
    folder = Path(name) / "model" if is_model(Path(name) / "model") else Path(name)
    if not is_model(folder):
        source, tensors = read_pretrained(name, shape[0])
        # A path may name a person or a machine.
        origin = f"the folder {folder.resolve().name}" if folder.is_dir() else f"the hub, {name}"
        foreign = Ancestor(origin=f"a diffusers model from {origin}", verdict=None)
        return Start(
            {"network.kind": "diffusers", "network.diffusers": source}, tensors, (foreign,)
        )
    files = ModelFiles.read(folder)
    spec, weights = files.decode(f"the model {folder}")
    digest = hashlib.sha256(files.weights).hexdigest()
    parent = Ancestor(
        origin=f"the sfbd model whose weights have SHA-256 {digest}",
        verdict=spec.privacy.verdict if spec.privacy else Verdict.NOT_MEASURED,
        datasets=tuple(site.fingerprint for site in spec.privacy.sites) if spec.privacy else (),
    )
    if parent.verdict == Verdict.FAIL:
        raise SfbdError(f"--init {name} failed its membership test, and a child would leak too")
    if spec.shape != shape:
        raise SfbdError(f"--init {name} is for images of shape {spec.shape}, not {shape}")
    settings = flatten(spec.model_dump(mode="json", include={"network", "scale", "sample"}))
    tensors = {key: torch.from_numpy(value) for key, value in weights.items()}
    Labeller.taken_from(tensors)  # Only the network is inherited.
    ancestors = parent, *(spec.privacy.ancestors if spec.privacy else ())
    return Start(settings, tensors, ancestors, tuple(spec.classes))


def unrecorded(config: Config) -> tuple[Ancestor, ...]:
    """The ancestors of a run of format 1 or 2, which kept no note of them."""
    verdict = None if config.network.kind == "diffusers" else Verdict.NOT_MEASURED
    return (Ancestor(origin="a model of unrecorded origin", verdict=verdict),) * bool(config.init)


def first_weights(config: Config, pool: Pool, start: Start | None) -> dict[str, Tensor] | None:
    if start:  # Its network was trained around its own spectrum.
        return start.weights_for(pool.classes)
    if config.network.kind != "spectral":
        return None
    return fit_spectrum(pool.teachers(config.method), pool.clean)._asdict()
