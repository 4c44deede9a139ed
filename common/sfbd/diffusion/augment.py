"""Augmentation that does not leak: the network is told what was done, and sampling asks for none.

Each function returns the images and its labels, a row for each image.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.config.schema import Training

_JITTER = 0.04, 0.07, 0.12
"""The most shift, as a share of the side, and the logarithms of the most zoom and contrast."""


def augment(
    train: Training, images: Tensor, noisy: Tensor, jittered: Tensor, detail: Tensor
) -> tuple[Tensor, Tensor]:
    """Images marked `noisy` are only flipped and turned: interpolation would lower their noise.

    A small network hardly heeds the label of a mirror. So, unless the set is symmetric, jitter
    mirrors only the rows of fine `detail`, whose layout is given.
    """
    count, device = len(images), images.device
    chosen = torch.rand(5, count, device=device) < train.augment
    mirror, upend, transpose = torch.rand(3, count, device=device) < 0.5
    turns = train.symmetry == "turns"
    mirror &= jittered & detail | (train.augment > 0 or train.symmetry != "none")
    upend &= chosen[0] | turns
    transpose &= turns and images.shape[2] == images.shape[3]

    jitters, warps = images.new_zeros(count, 5), images.new_zeros(count, 7)
    if train.jitter:
        images, jitters = jitter(images, jittered, *_JITTER)
    images = _where(mirror, images.flip(3), images)
    if turns or train.augment:
        images = _where(upend, images.flip(2), images)
    if turns and images.shape[2] == images.shape[3]:
        images = _where(transpose, images.mT, images)
    if train.augment:
        images, warps = warp(images, chosen[1:] & ~noisy)
    flips = torch.stack([mirror, upend, transpose], 1).float()
    return images.contiguous(), torch.cat([flips[:, :2], warps, flips[:, 2:], jitters], 1)


def warp(images: Tensor, chosen: Tensor) -> tuple[Tensor, Tensor]:
    """Zoom, turn, stretch and shift, as `chosen` says (Karras et al. 2022, appendix F.2)."""
    count, device = len(images), images.device
    zoomed, turned, stretched, shifted = chosen
    zoom, stretch, right, down = torch.randn(4, count, device=device)
    turn, axis = (2 * torch.rand(2, count, device=device) - 1) * math.pi
    zoom, turn, stretch = zoom * zoomed, turn * turned, stretch * stretched
    shift = torch.stack([right, down], 1) * shifted[:, None]
    scales = 2 ** (0.2 * torch.stack([zoom + stretch, zoom - stretch], 1))
    linear = _rotation(turn + axis) @ (scales[:, :, None] * _rotation(-axis))
    labels = [zoom, turn.cos() - 1, turn.sin()]
    labels += [stretch * (2 * axis).cos(), stretch * (2 * axis).sin(), *shift.T]
    return _where(
        chosen.any(0), _resample(images, linear, shift / 4, "bicubic"), images
    ), torch.stack(labels, 1)


def jitter(
    images: Tensor, chosen: Tensor, shift: float, zoom: float, contrast: float
) -> tuple[Tensor, Tensor]:
    """Shift, zoom and change contrast a little, so that a few images show many local patterns.

    Pixels are moved whole, since interpolation would teach the model blur.
    """
    draws = images.new_empty(len(images), 5).uniform_(-1, 1) * chosen[:, None]
    linear = (zoom * draws[:, :2]).exp().diag_embed()
    moved = _resample(images, linear, 2 * shift * draws[:, 2:4], "nearest")
    darkest = moved.amin((1, 2, 3), keepdim=True)
    moved = darkest.lerp(moved, (contrast * draws[:, 4]).exp().view(-1, 1, 1, 1)).clamp(-1, 1)
    return _where(chosen, moved, images), draws


def _where(rows: Tensor, changed: Tensor, images: Tensor) -> Tensor:
    return torch.where(rows[:, None, None, None], changed, images)


def _rotation(angle: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)


def _resample(images: Tensor, linear: Tensor, shift: Tensor, mode: str) -> Tensor:
    matrix = torch.cat([linear, shift[:, :, None]], 2)
    # The grid runs from -1 to 1 along both sides, so a rotation has to allow for their ratio.
    aspect = images.shape[2] / images.shape[3]
    matrix[:, 0, 1] *= aspect
    matrix[:, 1, 0] /= aspect
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, mode, "reflection", align_corners=False).clamp(-1, 1)
