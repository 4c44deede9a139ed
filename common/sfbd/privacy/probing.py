"""What an attacker who holds the model can measure about an image."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sfbd.data.spectrum import transform
from sfbd.device import out_of_memory
from sfbd.diffusion.precondition import SpectralPredictor
from sfbd.model.trained import Model
from sfbd.networks.layers import AUGMENT_LABELS

LEVELS = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2)
"""The σ at which the model is asked. A model gives most away somewhat above its dataset's."""

_FEWEST_LEVELS = 4
INPUT_LEVELS = (1, 2)
"""Which of a model's levels its other inputs are set at: about once and twice its dataset's."""

_GUESSING_LEVEL = 0.8
_MOST_COEFFICIENTS = 64
_BAND_EDGES = (1e-9, 1 / 16, 1 / 8, 1 / 4, 3 / 8)
"""In cycles a pixel."""


class Probes(NamedTuple):
    """A row for each image. Errors are logarithms of mean squares, with a column for each level."""

    labels: np.ndarray
    looks: np.ndarray
    """Brightness, and the power of each size of detail. They owe nothing to the model."""
    noisy: np.ndarray
    """The error in denoising the image."""
    quiet: np.ndarray
    """How far the model moves the image when told of noise that is not there."""
    altered: np.ndarray
    """N x levels x K: such errors for shifted and turned versions, which are about as difficult."""
    inputs: np.ndarray
    """N x inputs x `INPUT_LEVELS`: `quiet` again, with each of the model's other inputs set."""
    moments: np.ndarray
    """N x 2 x K: how far each is from the mean image and the spectrum that the weights hold."""


class Input(NamedTuple):
    """A way to ask the model that sampling does not use, and that any holder can."""

    told: tuple[int, ...] = ()
    """The augmentation labels that are set. With none, it is the class that is withheld."""
    view: Callable[[Tensor], Tensor] = lambda x: x

    def labels(self, x: Tensor) -> Tensor:
        labels = x.new_zeros(len(x), AUGMENT_LABELS)
        labels[:, list(self.told)] = 1
        return labels


_INPUTS = {
    "no class": Input(),
    "mirrored": Input((0,), lambda x: x.flip(3)),
    "upended": Input((1,), lambda x: x.flip(2)),
    "turned": Input((9,), lambda x: x.mT if x.shape[2] == x.shape[3] else x),
    "marked": Input((2,)),  # Models of format 2 were told so which images were the cache's.
    "warped": Input((*range(3, 9), *range(10, AUGMENT_LABELS))),
}


def levels_for(model: Model) -> tuple[float, ...]:
    """The last of `LEVELS`. Far below their noise, the private images have taught it little."""
    lowest = min(min(model.spec.noise_levels, default=0) / 2, LEVELS[-_FEWEST_LEVELS])
    return tuple(sigma for sigma in LEVELS if sigma >= lowest)


def without_overflow(model: Model) -> Model:
    """Old cards compute in float16, and a test has no second try."""
    if model.predictor.dtype == torch.float16:
        model.predictor.dtype = torch.float32
    return model


@torch.inference_mode()
def settable_inputs(model: Model) -> dict[str, Input]:
    """Those that change the model's answer. One that training never set has no weights."""
    draw = np.random.default_rng(0).standard_normal((2, *model.shape), np.float32)
    x = torch.from_numpy(draw).to(without_overflow(model).device)
    asked = x, x.new_ones(2, 1, 1, 1), torch.full((2,), -1, device=x.device)
    plain = model.predictor(*asked)
    return {
        name: one
        for name, one in _INPUTS.items()
        if (not model.predictor(*asked, one.labels(x)).equal(plain) if one.told else model.classes)
    }


@torch.inference_mode()
def probe(
    model: Model, batches: Iterable[np.ndarray], labels: np.ndarray | None, inputs: dict[str, Input]
) -> Probes:
    """Measure float images. Without `labels`, each gets the class that the model fits it best to.

    All get the same noise, so that their scores differ by the images alone.
    """
    draw = np.random.default_rng(0).standard_normal(model.shape, np.float32)
    noise = torch.from_numpy(draw).to(model.device)
    found, done, levels = [], 0, levels_for(model)
    for batch in batches:
        for x in torch.from_numpy(batch).to(model.device).split(model.batch_size):
            given = None if labels is None else torch.tensor(labels[done : done + len(x)])
            y = _guess_labels(model, x) if given is None else given.to(x.device)
            padded = F.pad(x, (1, 1, 1, 1), mode="replicate")
            versions: list[tuple[Tensor, Tensor | int]] = [
                (x, noise),
                (x, 0),
                (padded[..., 2:, 2:], noise),
            ]
            versions += [(padded[..., :-2, :-2], 0), (x.flip(2, 3), 0)]
            errors = torch.stack(
                [_error(model, z, added, sigma, y) for sigma in levels for z, added in versions], 1
            ).view(len(x), len(levels), -1)
            further = x.new_empty(len(x), len(inputs), len(INPUT_LEVELS))
            for at, one in enumerate(inputs.values()):
                told = y if one.told else torch.full_like(y, -1)
                for level, sigma in enumerate(levels[n] for n in INPUT_LEVELS):
                    further[:, at, level] = _error(
                        model, one.view(x), 0, sigma, told, one.labels(x)
                    )
            own = errors[..., 0], errors[..., 1], errors[..., 2:]
            found.append((y, _looks(x), *own, further, _moments(model, x)))
            done += len(x)
    return Probes(*(torch.cat(column).cpu().numpy() for column in zip(*found, strict=True)))


def _error(
    model: Model,
    x: Tensor,
    noise: Tensor | int,
    sigma: float,
    labels: Tensor,
    told: Tensor | None = None,
) -> Tensor:
    with out_of_memory("audit on a device with more memory, or with --device cpu"):
        level = x.new_full((len(x), 1, 1, 1), sigma)
        restored = model.predictor(x + sigma * noise, level, labels, told)
    return (restored.clamp(-1, 1) - x).square().mean(dim=(1, 2, 3)).add(1e-8).log()


def _guess_labels(model: Model, x: Tensor) -> Tensor:
    each = torch.arange(len(model.classes), device=x.device)[:, None].repeat(1, len(x))
    return torch.stack([_error(model, x, 0, _GUESSING_LEVEL, y) for y in each]).argmin(dim=0)


def _moments(model: Model, x: Tensor) -> Tensor:
    """In the strongest coefficients, which are those that were fitted one by one."""
    if not isinstance(held := model.predictor, SpectralPredictor):
        return x.new_empty(len(x), 2, 0)
    basis, noise = (held.colours, held.rows, held.columns), min(model.spec.noise_levels or [0]) ** 2
    offsets = transform(x - held.mean, *basis).flatten(1)
    mean, total = transform(held.mean, *basis).flatten().abs(), held.variance.flatten() + noise
    first, second = (key.argsort(descending=True)[:_MOST_COEFFICIENTS] for key in (mean, total))
    centred = offsets / total.sqrt() * (mean > 1e-4)
    spread = ((offsets.square() + noise) / total - 1) / 2**0.5
    return torch.stack([centred[:, first], spread[:, second]], 1)


def _looks(x: Tensor) -> Tensor:
    rows, columns = torch.fft.fftfreq(x.shape[2]), torch.fft.rfftfreq(x.shape[3])
    band = torch.bucketize(rows[:, None].hypot(columns), torch.tensor(_BAND_EDGES)).flatten()
    inside = F.one_hot(band, len(_BAND_EDGES) + 1)[:, 1:].to(x)
    power = torch.fft.rfft2(x, norm="ortho").abs().square().mean(dim=1).flatten(1)
    detail = (power @ inside / inside.sum(dim=0).clamp(min=1) + 1e-5).log()
    return torch.cat([x.mean(dim=(1, 2, 3))[:, None], detail], dim=1)
