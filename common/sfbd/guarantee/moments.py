"""Moves collages of the clean images onto each private class's noisy mean and covariance."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.guarantee.mechanisms import Curator
from sfbd.guarantee.variants import Collages, chunk_sizes
from sfbd.model.labeller import coarse

MEAN_ROUNDS = 2
"""Clipping holds a mean near the last guess, and the clean images' may be far off."""
_MEAN_AXES, _COVARIANCE_AXES = 256, 48
_VARIANTS, _FEWEST_VARIANTS = 3000, 100
_SLACK = 1.3
"""The bound on a private image's distance from its class, over the variants' usual one."""
_RIDGE = 0.02


@dataclass(frozen=True)
class Transport:
    """For one class. Its vectors are coordinates along `axes`."""

    centre: Tensor
    """The collages' mean, in coarse pixels."""
    axes: Tensor
    """Coarse pixels x axes, orthonormal."""
    shift: Tensor
    stretch: Tensor
    """Along the first axes, less the identity."""

    def __call__(self, images: Tensor) -> Tensor:
        small, leading = coarse(images), self.axes[:, : len(self.stretch)]
        stretched = (small.flatten(1) - self.centre) @ leading @ self.stretch @ leading.T
        change = (stretched + self.axes @ self.shift).view(small.shape)
        return (images + F.interpolate(change, images.shape[2:], mode="bicubic")).clamp(-1, 1)


def fit_transports(curator: Curator, sources: list[Collages], noise: float) -> list[Transport]:
    """One for each of `sources`. `noise` is the variance in a coarse private pixel."""
    classes = len(sources)
    variants = [_survey(source, _VARIANTS // classes) for source in sources]
    starts = torch.stack([own.mean(0) for own in variants])
    axes, spread = _principal(torch.cat(variants), noise)
    within = [(own - own.mean(0)) @ axes for own in variants]

    def offsets(images: Tensor, means: Tensor) -> Tensor:
        return (images.flatten(1) - means) @ axes

    # Halfway to white: the leading axes matter most, but would otherwise fill the bound.
    half = spread.rsqrt()
    radius = _SLACK * math.sqrt(float(((torch.cat(within).var(0) + noise) * half**2).sum()))
    means = starts.clone()

    def mean_terms(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        scaled = _clipped(offsets(images, means[labels]) * half / radius)
        return F.one_hot(labels, classes).float(), F.pad(scaled, (0, 1), value=0.25)

    for _ in range(MEAN_ROUNDS):
        bound = math.hypot(1, 0.25)
        sums, error = curator.sum("means", mean_terms, bound), curator.deviation("means") * bound
        # Under a few errors, a count says nothing, and nor does the sum beside it.
        counts = (sums[:, -1:] / 0.25).clamp(min=3 * error / 0.25)
        means += (_shrunk(sums[:, :-1], error, spread) / counts * radius / half) @ axes.T

    scale, size = spread[:_COVARIANCE_AXES], len(spread[:_COVARIANCE_AXES])
    reach = _SLACK * size

    def covariance_terms(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        white = _clipped(offsets(images, means[labels])[:, :size] / scale / math.sqrt(reach))
        return (F.one_hot(labels, classes)[:, :, None] * white[:, None]).flatten(1), white

    sums = curator.sum("covariances", covariance_terms, 1).view(classes, size, size)
    transports = []
    for label, count in enumerate(counts[:, 0].tolist()):
        white = within[label][:, :size] / scale
        start = white.T @ white / len(white)
        found = (sums[label] + sums[label].T) / 2 * reach / count - (noise / scale**2).diag()
        # The eigenvalues of the noise alone would reach this far.
        edge = curator.deviation("covariances") * reach / count * math.sqrt(2 * size)
        gaps, turn = torch.linalg.eigh(found - start)
        target = start + turn * gaps.sign() * (gaps**2 - edge**2).clamp(min=0).sqrt() @ turn.T
        stretch = _optimal_map(*(scale[:, None] * _power(x, 1) * scale for x in (start, target)))
        shift = (means[label] - starts[label]) @ axes
        transports.append(Transport(starts[label], axes, shift, stretch - torch.eye(size)))
    return transports


def _survey(source: Collages, count: int) -> Tensor:
    sizes = chunk_sizes(max(count, _FEWEST_VARIANTS), source.clean[0].numel())
    return torch.cat([coarse(source.draw(size)).flatten(1) for size in sizes])


def _principal(rows: Tensor, noise: float) -> tuple[Tensor, Tensor]:
    """The leading axes, and the deviation along each once the noise is there."""
    _, values, axes = torch.svd_lowrank(rows - rows.mean(0), min(_MEAN_AXES, *rows.shape))
    return axes, (values**2 / len(rows) + noise).sqrt()


def _clipped(rows: Tensor) -> Tensor:
    return rows / rows.norm(dim=1, keepdim=True).clamp(min=1)


def _shrunk(sums: Tensor, error: float, profile: Tensor) -> Tensor:
    """Wiener's estimate of each row, whose variances are in proportion to `profile`."""
    power = (sums**2 - error**2) @ profile / (profile @ profile)
    signal = power.clamp(min=0)[:, None] * profile
    return sums * signal / (signal + error**2)


def _power(matrix: Tensor, exponent: float, least: float = _RIDGE) -> Tensor:
    values, axes = torch.linalg.eigh(matrix.double())
    return (axes * values.clamp(min=least) ** exponent @ axes.T).to(matrix.dtype)


def _optimal_map(start: Tensor, target: Tensor) -> Tensor:
    """The linear map from one covariance to another that moves points least."""
    root, inverse = (_power(start.double(), exponent, 0) for exponent in (0.5, -0.5))
    return (inverse @ _power(root @ target.double() @ root, 0.5, 0) @ inverse).float()
