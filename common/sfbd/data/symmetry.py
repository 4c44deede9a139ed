"""Which mirrors and turns leave a set of images as it is."""

import numpy as np
import torch
from torch.nn import functional as F

from sfbd.config.schema import Symmetry
from sfbd.data.pool import ImageSet

_SYMMETRY_SIDE, _SYMMETRY_IMAGES = 8, 1365
_MOST_ASYMMETRY = 0.13
"""Of what a flip changes in an image, the share that it may change in the class's mean."""


def find_symmetry(images: ImageSet) -> Symmetry:
    """The flips and turns that leave every class as it is on average, but for chance."""
    count = min(len(images), _SYMMETRY_IMAGES)
    indices = np.arange(count) * len(images) // count
    parts = np.split(indices, range(64, count, 64))
    sketches = (_sketch(torch.from_numpy(images.read(part)).float()) for part in parts)
    coarse, lean = map(np.concatenate, zip(*sketches, strict=True))
    labels = images.labels[indices] + 1
    sizes = np.bincount(labels)

    def cancel(gaps: np.ndarray) -> bool:
        gaps = gaps.reshape(count, -1)
        sums = np.zeros((len(sizes), gaps.shape[1]))
        np.add.at(sums, labels, gaps)
        # The products of two images of one class: an unbiased square of the class's mean gap.
        products = np.square(sums).sum(1) - np.bincount(labels, np.square(gaps).sum(1))
        shared = (products / (sizes - 1).clip(min=1)).sum()
        return bool(shared < _MOST_ASYMMETRY * np.square(gaps).sum())

    if not cancel(coarse[..., ::-1] - coarse):
        return "none"
    gaps = coarse[..., ::-1, :] - coarse, coarse.swapaxes(2, 3) - coarse, lean
    return "turns" if all(map(cancel, gaps)) else "mirror"


def _sketch(images: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Each image made coarse, and how far its edges lean towards the horizontal, from -1 to 1.

    Photographs have an upright that their mean image hardly shows, and their horizons do.
    """
    squares = F.avg_pool2d(images, max(1, min(images.shape[2:]) // _SYMMETRY_SIDE)).double()
    level, plumb = (squares.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3))
    lean = ((level - plumb) / (level + plumb)).nan_to_num()
    return F.adaptive_avg_pool2d(images, _SYMMETRY_SIDE).double().numpy(), lean.numpy()
