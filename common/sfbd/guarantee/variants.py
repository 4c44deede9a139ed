"""Many varied images from a few clean ones. Nothing here is private."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.model.labeller import coarse

_WARP = 0.06
"""The deviation of each stretch, shift and bend, in half-widths of the image."""
_GAMMA, _GAIN = 0.35, 0.12
_NEIGHBOURS, _MOST_COMPARED = 0.25, 2000
_CHUNK_VALUES = 1 << 22


@dataclass(frozen=True)
class Collages:
    """Of one class's clean images, with each other and with those that look most like them."""

    clean: Tensor
    own: Tensor
    near: Tensor
    """Both are indices into `clean`."""
    light: float
    """How strongly they are relit: at most as much as the class's own images differ."""

    @classmethod
    def of(cls, clean: Tensor, own: Tensor) -> Self:
        def some(rows: Tensor) -> tuple[Tensor, Tensor]:
            rows = rows[torch.randperm(len(rows))[:_MOST_COMPARED]]
            return rows, torch.cat([coarse(clean[part].float()) for part in rows.split(64)])

        rows, small = some(torch.arange(len(clean)))
        theirs = some(own)[1]
        distances = (small - theirs.mean(0)).flatten(1).norm(dim=1)
        near = rows[distances.argsort()[: 1 + int(_NEIGHBOURS * len(rows))]]
        tried = theirs[torch.randint(len(theirs), (200,))]
        change = (_relit(tried, 1) - tried).mean((1, 2, 3)).std()
        light = theirs.mean((1, 2, 3)).std(correction=0) / (change + 1e-6)
        return cls(clean, own, near, min(1.0, float(light)))

    def draw(self, count: int, *, whole: bool = False) -> Tensor:
        """If `whole`, each is of one image, and so is surely of this class."""
        own, again, near = (
            rows[torch.randint(len(rows), (count,))] for rows in (self.own, self.own, self.near)
        )
        other = near.where(torch.rand(count) < 0.5, again)
        images = _warped(self.clean[own].float())
        if not whole:
            images.lerp_(_warped(self.clean[other].float()), (4 * _field(images, 3)).sigmoid())
        return _relit(images, self.light)


def _relit(images: Tensor, light: float) -> Tensor:
    """Lighter or darker, and unevenly. Black stays black."""
    count, channels = images.shape[:2]
    strength = 1.5 * light * torch.rand(count, 1, 1, 1)
    gamma, gain = torch.randn(2, count, 1, 1, 1)
    gamma = gamma + _field(images, 4) / 2 + torch.randn(count, channels, 1, 1) / 6
    toned = ((images + 1) / 2).clamp(min=0) ** (_GAMMA * strength * gamma).exp()
    return (2 * toned * (_GAIN * strength * gain).exp() - 1).clamp(max=1)


def clouds(count: int, shape: tuple[int, int, int]) -> Tensor:
    """Smooth noise, for want of any clean image."""
    rows, columns = torch.fft.fftfreq(shape[1]), torch.fft.rfftfreq(shape[2])
    gain = (rows[:, None].hypot(columns) + 1 / max(shape[1:])) ** -1.5
    white = torch.randn(count, 1, *shape[1:]) + torch.randn(count, *shape) / 3
    images = torch.fft.irfft2(torch.fft.rfft2(white) * gain, shape[1:])
    return (0.5 * images / images.std()).clamp(-1, 1)


def chunk_sizes(count: int, values: int) -> list[int]:
    """Parts of `count` images, of so many `values` each, that fit in memory."""
    size = max(1, _CHUNK_VALUES // values)
    return [min(size, count - start) for start in range(0, count, size)]


def _warped(images: Tensor) -> Tensor:
    """Never mirrored, since a side may matter."""
    eye = torch.eye(2)

    def random(*shape: int) -> Tensor:
        return _WARP * torch.randn(len(images), *shape)

    linear = eye + (random(1, 1) + 1.3 * random(2, 1)) * eye + random(2, 2) / 2
    grid = F.affine_grid(torch.cat([linear, random(2, 1) / 1.5], 2), list(images.shape), False)
    grid += _WARP * _field(images, 4, channels=2).permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, "bicubic", "border", align_corners=False).clamp(-1, 1)


def _field(images: Tensor, knots: int, channels: int = 1) -> Tensor:
    """Smooth and random, over each image."""
    values = torch.randn(len(images), channels, knots, knots)
    return F.interpolate(values, images.shape[2:], mode="bicubic", align_corners=True)
