"""Many varied images from a few clean ones. Nothing here is private."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

_SIDE = 32
"""The private images are read at no more than this. Finer detail is the clean images'."""
_WARP = 0.06
"""The deviation of each stretch, shift and bend, in half-widths of the image."""
_TINT = 0.1


def coarse(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    factor = math.ceil(max(height, width) / _SIDE)
    return F.adaptive_avg_pool2d(images, (math.ceil(height / factor), math.ceil(width / factor)))


def warped(images: Tensor) -> Tensor:
    """Never mirrored, since a side may matter."""
    count, eye = len(images), torch.eye(2)

    def random(*shape: int) -> Tensor:
        return _WARP * torch.randn(count, *shape)

    linear = eye + (random(1, 1) + 1.3 * random(2, 1)) * eye + random(2, 2) / 2
    grid = F.affine_grid(torch.cat([linear, random(2, 1) / 1.5], 2), list(images.shape), False)
    bend = F.interpolate(random(2, 4, 4), images.shape[2:], mode="bicubic", align_corners=True)
    grid += bend.permute(0, 2, 3, 1)
    return F.grid_sample(images, grid, "bicubic", "border", align_corners=False).clamp(-1, 1)


def tinted(images: Tensor) -> Tensor:
    count, channels = images.shape[:2]
    gain, offset = torch.randn(2, count, 1, 1, 1)
    cast = torch.randn(count, channels, 1, 1)
    return (images + _TINT * (gain * images + offset / 3 + cast / 6)).clamp(-1, 1)


def clouds(count: int, shape: tuple[int, int, int]) -> Tensor:
    """Noise with a photograph's spectrum, for want of any clean image."""
    rows, columns = torch.fft.fftfreq(shape[1]), torch.fft.rfftfreq(shape[2])
    gain = (rows[:, None].hypot(columns) + 1 / max(shape[1:])) ** -1.5
    white = torch.randn(count, 1, *shape[1:]) + torch.randn(count, *shape) / 3
    images = torch.fft.irfft2(torch.fft.rfft2(white) * gain, shape[1:])
    return (0.5 * images / images.std()).clamp(-1, 1)
