"""Moves variants of the clean images onto each private class's noisy mean and covariance."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.guarantee.mechanisms import Curator
from sfbd.guarantee.variants import coarse, warped

MEAN_ROUNDS = 2
"""Clipping holds a mean near the last guess, and the clean images' may be far off."""
_MEAN_AXES, _COVARIANCE_AXES = 256, 48
_VARIANTS, _FEWEST_VARIANTS, _CHUNK_VALUES = 3000, 100, 1 << 22
_SLACK = 1.3
"""The bound on a private image's distance from its class, over the variants' usual one."""
_RIDGE = 0.02
_BLEND = 0.6
"""The most of a draw's variance that a second variant supplies."""


@dataclass(frozen=True)
class Transport:
    """For one class. Its vectors are coordinates along `axes`."""

    sources: Tensor
    """Clean images."""
    centre: Tensor
    """The mean of their variants, as an image."""
    axes: Tensor
    """Coarse pixels x axes, orthonormal."""
    shift: Tensor
    stretch: Tensor
    """Along the first axes, less the identity."""

    def draw(self, count: int) -> Tensor:
        first, second = (_variants(self.sources, count) - self.centre for _ in range(2))
        blend = _BLEND * torch.rand(count, 1, 1, 1)
        images = (1 - blend).sqrt() * first + blend.sqrt() * second
        small, leading = coarse(images), self.axes[:, : len(self.stretch)]
        change = small.flatten(1) @ leading @ self.stretch @ leading.T + self.axes @ self.shift
        change = F.interpolate(change.view(small.shape), images.shape[2:], mode="bicubic")
        return (self.centre + images + change).clamp(-1, 1)


def fit_transports(curator: Curator, sources: list[Tensor], noise: float) -> list[Transport]:
    """One for each label, from its `sources`. `noise` is the variance in a coarse private pixel."""
    classes = len(sources)
    centres, variants = zip(*(_survey(own, _VARIANTS // classes) for own in sources), strict=True)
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
        transports.append(
            Transport(sources[label], centres[label], axes, shift, stretch - torch.eye(size))
        )
    return transports


def chunk_sizes(count: int, values: int) -> list[int]:
    """Parts of `count` images, of so many `values` each, that fit in memory."""
    size = max(1, _CHUNK_VALUES // values)
    return [min(size, count - start) for start in range(0, count, size)]


def _variants(sources: Tensor, count: int) -> Tensor:
    return warped(sources[torch.randint(len(sources), (count,))].float())


def _survey(sources: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The mean of some variants, and their coarse pixels."""
    count, total, small = max(count, _FEWEST_VARIANTS), torch.zeros(sources.shape[1:]), []
    for size in chunk_sizes(count, total.numel()):
        images = _variants(sources, size)
        total += images.sum(0)
        small.append(coarse(images).flatten(1))
    return total / count, torch.cat(small)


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
