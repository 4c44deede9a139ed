"""The Gaussian that best fits the clean images, in a basis where it is nearly diagonal.

The basis is the colours' principal axes, and then a two-dimensional cosine transform.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.data.pool import ImageSet

_SURVEY_VALUES, _CHUNK_VALUES = 1 << 26, 1 << 22
_SIGNIFICANT = 4.0
"""Standard errors. What stands out by less describes these very images, and is not kept."""
_STEP = 12.0
"""Standard errors. Whoever holds the model reads these numbers, so they are rounded this far."""
_LEAST_VARIANCE = 1e-6


class Spectrum(NamedTuple):
    colours: Tensor
    """C x C, a principal axis in each row."""
    mean: Tensor
    """C x H x W, in pixels."""
    variance: Tensor
    """C x H x W, of each coefficient."""


class _Estimate(NamedTuple):
    value: Tensor
    error: Tensor


def cosines(size: int) -> Tensor:
    """The orthonormal DCT-II, a frequency in each row."""
    index = torch.arange(size, dtype=torch.float64)
    matrix = torch.cos(math.pi * (index + 0.5) * index[:, None] / size) * math.sqrt(2 / size)
    matrix[0] /= math.sqrt(2)
    return matrix.float()


def transform(x: Tensor, colours: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Apply a matrix along each of the last three axes. The transposes undo it."""
    return rows @ ((colours @ x.flatten(-2)).view(x.shape) @ columns.T)


def wiener(
    x: Tensor, sigma: Tensor | float, variance: Tensor, basis: tuple[Tensor, Tensor, Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """Centred `x` filtered, its coefficients, and the share of each that is signal."""
    coefficients, signal = transform(x, *basis), variance / (variance + sigma**2)
    return transform(signal * coefficients, *(matrix.T for matrix in basis)), coefficients, signal


def fit_spectrum(images: ImageSet, clean: ImageSet | None = None) -> Spectrum:
    """The noisy images decide wherever they can, and the clean ones where the noise drowns them."""
    sample = torch.from_numpy(images.read(images.survey())).float()
    sample -= sample.mean((0, 2, 3), keepdim=True)
    # White noise adds the same to every axis, so it turns none.
    colours = torch.linalg.eigh(torch.einsum("nchw,ndhw->cd", sample, sample))[1].T.contiguous()
    basis = colours, cosines(sample.shape[2]), cosines(sample.shape[3])

    # One picture a person: more would pass for evidence, and be fitted more closely.
    rows = np.sort(np.unique(images.people, return_index=True)[1])
    groups = [rows[images.sigmas[rows] == sigma] for sigma in np.unique(images.sigmas)]
    means, variances = zip(*(_moments(images, rows, basis) for rows in groups), strict=True)
    mean, variance = _pooled(*means), _smoothed(_pooled(*variances))
    if clean and len(clean) > 2 and images is not clean:
        public = _moments(clean, np.arange(len(clean)), basis)[1]
        # Public images may be unlike the private ones, so they never overrule those.
        reach = _SIGNIFICANT * variance.error
        both = _pooled(variance, _smoothed(public))
        agreed = both.value.clamp(variance.value - reach, variance.value + reach)
        variance = _Estimate(agreed, both.error)
    # Steps are powers of two, or they would tell what the rounding hides.
    step = (_STEP * mean.error).log2().round().exp2()
    log_step = 2.0 ** min(1, round(math.log2(_STEP * math.sqrt(2 / len(rows)))))
    logs = variance.value.maximum(variance.error).clamp(min=_LEAST_VARIANCE).log()
    return Spectrum(
        colours,
        transform((mean.value / step).round() * step, *(matrix.T for matrix in basis)),
        ((logs / log_step).round() * log_step).exp(),
    )


def _moments(
    images: ImageSet, rows: np.ndarray, basis: tuple[Tensor, Tensor, Tensor]
) -> tuple[_Estimate, _Estimate]:
    """Each coefficient's mean and clean variance, from `rows` that share one σ."""
    total = square = torch.zeros((), dtype=torch.float64)
    count, noise = 0, float(images.sigmas[rows[0]]) ** 2
    for chunk in _chunks(images, rows):
        coefficients = transform(chunk, *basis)
        total, square = total + coefficients.sum(0), square + coefficients.square().sum(0)
        count += len(chunk)
    spread = ((square - total.square() / count) / max(1, count - 1)).float()
    spread = spread.clamp(min=_LEAST_VARIANCE)
    scale = spread.clamp(min=noise)
    return (
        _Estimate((total / count).float(), (scale / count).sqrt()),
        _Estimate(spread - noise, scale * math.sqrt(2 / count)),
    )


def _chunks(images: ImageSet, rows: np.ndarray) -> Iterator[Tensor]:
    values = math.prod(images.parts[0].shape[1:])
    rows, size = rows[: max(64, _SURVEY_VALUES // values)], max(1, _CHUNK_VALUES // values)
    for start in range(0, len(rows), size):
        yield torch.from_numpy(images.read(rows[start : start + size])).float()


def _pooled(*estimates: _Estimate) -> _Estimate:
    """Weighted by inverse variance."""
    values, errors = map(torch.stack, zip(*estimates, strict=True))
    weights = errors.double() ** -2
    total = weights.sum(0)
    return _Estimate(((weights * values).sum(0) / total).float(), total.rsqrt().float())


def _smoothed(estimate: _Estimate) -> _Estimate:
    """The mean over a ring of frequencies, unless the neighbours or the coefficient clearly differ.

    Every number that is fitted to a few images helps to tell which they were.
    """
    value, error = estimate
    rows, columns = (torch.arange(side) / side * max(value.shape[1:]) for side in value.shape[1:])
    ring = (2 * (1 + rows[:, None].hypot(columns)).log2()).round().long().flatten()
    sums = torch.stack([ring.bincount(colour.flatten()) for colour in value])
    smooth = (sums / ring.bincount())[:, ring].view(value.shape).float()
    near = F.avg_pool2d(value, 3, 1, 1, count_include_pad=False)
    smooth = near.where((near - smooth).abs() > _SIGNIFICANT * error / 3, smooth)
    own = (value - smooth).abs() > _SIGNIFICANT * error
    return _Estimate(value.where(own, smooth), error.where(own, error / 3))
