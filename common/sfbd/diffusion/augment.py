"""Augmentation: the labelled kind that does not leak, and jitter for scarce clean images."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

AUGMENT_LABELS = 9
_JITTER_SHIFT, _JITTER_ZOOM = 0.09, 0.18
_JITTER_CONTRAST = 0.6, 1.2


def augment(images: Tensor, noisy: Tensor, probability: float) -> tuple[Tensor, Tensor]:
    """The augmented images and their labels (Karras et al. 2022, appendix F.2).

    The network is told what was done to each image, and sampling asks for "nothing".
    Images marked `noisy` are only flipped: interpolation would lower their noise level.
    """
    count, device = len(images), images.device
    if probability == 0:
        return images, images.new_zeros(count, AUGMENT_LABELS)
    chosen = torch.rand(5, count, device=device) < probability
    mirror, upend = torch.rand(2, count, device=device) < 0.5
    upend &= chosen[0]
    warps = chosen[1:] & ~noisy
    zoomed, turned, stretched, shifted = warps
    zoom, stretch, right, down = torch.randn(4, count, device=device)
    turn, axis = (2 * torch.rand(2, count, device=device) - 1) * math.pi
    zoom, turn, stretch = zoom * zoomed, turn * turned, stretch * stretched
    shift = torch.stack([right, down], 1) * shifted[:, None]

    images = torch.where(mirror[:, None, None, None], images.flip(3), images)
    images = torch.where(upend[:, None, None, None], images.flip(2), images)
    scales = 2 ** (0.2 * torch.stack([zoom + stretch, zoom - stretch], 1))
    linear = _rotation(turn + axis) @ (scales[:, :, None] * _rotation(-axis))
    images = torch.where(
        warps.any(0)[:, None, None, None], _warp(images, linear, shift / 4), images
    )
    labels = [mirror, upend, zoom, turn.cos() - 1, turn.sin()]
    labels += [stretch * (2 * axis).cos(), stretch * (2 * axis).sin(), *shift.T]
    return images, torch.stack([label.float() for label in labels], 1)


def jitter(images: Tensor) -> Tensor:
    """Mirror, shift, zoom and change contrast, so that a few images show many local patterns.

    The network is not told. Pixels are moved whole, since interpolation would teach it blur.
    """
    side, wide, tall, right, down = images.new_empty(5, len(images)).uniform_(-1, 1)
    contrast = images.new_empty(len(images), 1, 1, 1).uniform_(*_JITTER_CONTRAST)
    zoom = torch.stack([side.sign() * (_JITTER_ZOOM * wide).exp(), (_JITTER_ZOOM * tall).exp()], 1)
    shift = 2 * _JITTER_SHIFT * torch.stack([right, down], 1)
    matrix = torch.cat([zoom.diag_embed(), shift[:, :, None]], 2)
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    moved = F.grid_sample(images, grid, "nearest", "reflection", align_corners=False)
    darkest = moved.amin((1, 2, 3), keepdim=True)
    return darkest.lerp(moved, contrast).clamp(-1, 1)


def _rotation(angle: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)


def _warp(images: Tensor, linear: Tensor, shift: Tensor) -> Tensor:
    matrix = torch.cat([linear, shift[:, :, None]], 2)
    # The grid runs from -1 to 1 along both sides, so a rotation has to allow for their ratio.
    aspect = images.shape[2] / images.shape[3]
    matrix[:, 0, 1] *= aspect
    matrix[:, 1, 0] /= aspect
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, "bicubic", "reflection", align_corners=False).clamp(-1, 1)
