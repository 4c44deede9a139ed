"""The run's own membership test. It needs no originals, only noisy images that are held out."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from sfbd.data.pool import ImageSet, Pool
from sfbd.diffusion.losses import add_noise, denoising_loss
from sfbd.model.trained import Model
from sfbd.privacy.attacks import surprise, within
from sfbd.privacy.ranking import Z, rank

_MOST_MEMBERS = 500
_FEWEST_OF_A_CLASS = 10
_LEVELS = (1.5, 3.0)
"""As multiples of each image's σ_n."""
_SURE = 2.5
"""Standard errors above chance before a run is ended: it is tested again and again."""


class Verdict(StrEnum):
    PASS = "pass"
    PARTIAL = "pass for this run's own training"
    """The model of `--init` may have been trained on the images that are held out here."""
    UNSURE = "too few images to tell"
    FAIL = "fail"
    LIFTED = "limit lifted"
    NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Leak:
    auc: float
    error: float
    """The standard error of `auc`."""
    held_out_loss: float
    """The ambient loss on the held-out images. A Gaussian that fits the data has 1."""

    def verdict(self, limit: float) -> Verdict:
        if limit == 1:
            return Verdict.LIFTED
        if self.auc > failing_auc(limit, self.error):
            return Verdict.FAIL
        return Verdict.PASS if self.auc + Z * self.error <= limit else Verdict.UNSURE


def failing_auc(limit: float, error: float) -> float:
    """With few images, an AUC a little over the limit may be chance."""
    return max(limit, 0.5 + _SURE * error)


def can_measure(pool: Pool) -> bool:
    return len(pool.unseen) > 0


def measure_leak(model: Model, pool: Pool) -> Leak:
    """A member is an image that the model fits better than it fits a shifted copy."""
    count = min(len(pool.noisy), _MOST_MEMBERS)
    sides = (
        (pool.noisy, np.arange(count) * len(pool.noisy) // count),
        (pool.unseen, np.arange(len(pool.unseen))),
    )
    errors = np.concatenate([_errors(model, images, rows) for images, rows in sides])
    # Images are compared within their noise level, and with their class's mean taken off.
    sigmas = np.concatenate([images.sigmas[rows] for images, rows in sides])
    labels = np.concatenate([images.labels[rows] for images, rows in sides])
    # Taking off the mean of a handful would take off their leak with it.
    labels[np.bincount(labels + 1)[labels + 1] < _FEWEST_OF_A_CLASS] = -1
    errors = within(within(errors, sigmas), labels)
    scores = sum(surprise(own, shifted[:, None]) for own, shifted in errors.transpose(1, 2, 0))
    assert isinstance(scores, np.ndarray)
    ranking = rank(scores[:count], scores[count:], sigmas[:count], sigmas[count:])
    return Leak(ranking.auc, ranking.error, _loss(model, pool.unseen))


@torch.inference_mode()
def _errors(model: Model, images: ImageSet, rows: np.ndarray) -> np.ndarray:
    """N x levels x 2: how far the model moves each image, and a shifted copy, as logarithms."""
    found = []
    for y, held, labels in _batches(model, images, rows):
        shifted = y.roll((2, 2), (2, 3))
        moved = [
            (model.predictor(x, level * held, labels) - x).square().mean((1, 2, 3)).log()
            for level in _LEVELS
            for x in (y, shifted)
        ]
        found.append(torch.stack(moved, 1).view(len(y), len(_LEVELS), 2))
    return torch.cat(found).cpu().numpy()


@torch.inference_mode()
def _loss(model: Model, images: ImageSet) -> float:
    """With the same noise every time, so that a change in it is a change in the model."""
    random, losses = np.random.default_rng(0), []
    for y, held, labels in _batches(model, images, np.arange(len(images))):
        sigma = _LEVELS[-1] * held
        noise = torch.from_numpy(random.standard_normal(y.shape, np.float32)).to(y.device)
        x = add_noise(y, held, sigma, noise)
        prediction = model.predictor(x, sigma, labels).clamp(-1, 1)
        losses.append(denoising_loss(prediction, x, y, held, sigma, model.predictor.variance))
    return float(torch.cat(losses).mean())


def _batches(model: Model, images: ImageSet, rows: np.ndarray) -> Iterator[tuple[Tensor, ...]]:
    for start in range(0, len(rows), model.batch_size):
        part = rows[start : start + model.batch_size]
        arrays = images.read(part), images.sigmas[part, None, None, None], images.labels[part]
        y, held, labels = (torch.from_numpy(array).to(model.device) for array in arrays)
        yield y.float(), held, labels
