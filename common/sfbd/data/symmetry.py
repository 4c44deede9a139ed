"""Which mirrors and turns leave a set of images as it is: those that a classifier cannot detect."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.config.schema import Symmetry
from sfbd.data.pool import ImageSet

_MOST_IMAGES, _MOST_OF_A_CLASS = 3000, 500
_FEWEST_OF_A_CLASS = 25
"""With fewer, the classifier could miss a clear difference."""
_TOLD_APART = 0.65
"""The share of a class that it gets right. Guessing gets half."""
_SIDE, _COARSE_SIDE, _FILTERS = 64, 16, 32


@lru_cache(1)
def find_symmetry(images: ImageSet) -> Symmetry:
    """A class that is too small to judge counts against every symmetry."""
    _, labels, sizes = np.unique(images.labels, return_inverse=True, return_counts=True)
    if sizes.min() < _FEWEST_OF_A_CLASS:
        return "none"
    most = min(_MOST_OF_A_CLASS, max(_FEWEST_OF_A_CLASS, _MOST_IMAGES // len(sizes)))
    by_class = np.split(labels.argsort(kind="stable"), sizes.cumsum()[:-1])
    rows = np.sort(np.concatenate([own[:: math.ceil(len(own) / most)] for own in by_class]))

    def features(turn: Callable[[Tensor], Tensor]) -> Tensor:
        parts = np.split(rows, range(64, len(rows), 64))
        return torch.cat([features_of(torch.from_numpy(images.read(part)), turn) for part in parts])

    upright = features(lambda x: x)

    def shows(turn: Callable[[Tensor], Tensor]) -> bool:
        return _tells_apart(upright - features(turn), torch.from_numpy(labels[rows]))

    if shows(lambda x: x.flip(3)):
        return "none"
    square = images.parts[0].shape[2] == images.parts[0].shape[3]
    return "mirror" if shows(lambda x: x.flip(2)) or (square and shows(lambda x: x.mT)) else "turns"


def features_of(images: Tensor, turn: Callable[[Tensor], Tensor]) -> Tensor:
    """Coarse pixels show where things are. Random filters show how edges and letters face."""
    x = _pooled(turn(images).float(), _SIDE)
    shape = _FILTERS, x.shape[1], 5, 5
    filters = torch.from_numpy(np.random.RandomState(0).standard_normal(shape)).float()
    filters -= filters.mean((2, 3), keepdim=True)
    edges = F.conv2d(F.pad(x, (2, 2, 2, 2), "replicate"), filters).relu_().square_().mean((2, 3))
    return torch.cat([_pooled(x, _COARSE_SIDE).flatten(1), (edges + 1e-6).log()], 1)


def _pooled(x: Tensor, side: int) -> Tensor:
    return F.adaptive_avg_pool2d(x, (min(side, x.shape[2]), min(side, x.shape[3])))


def _tells_apart(gaps: Tensor, labels: Tensor) -> bool:
    """Fisher's rule, fitted for each image to the rest of its class: which way round is it?"""
    gaps = gaps / (gaps.square().mean(0).sqrt() + 1e-4)
    # The second moments are the same whichever way round the images are, so they give nothing away.
    moments = gaps.T @ gaps / len(gaps) + torch.eye(gaps.shape[1]) * gaps.shape[1] / len(gaps)
    sums = gaps.new_zeros(int(labels.max()) + 1, gaps.shape[1]).index_add_(0, labels, gaps)
    right = (torch.linalg.solve(moments, gaps.T).T * (sums[labels] - gaps)).sum(1) > 0
    sizes = labels.bincount()
    accuracy = labels.bincount(right.float()) / sizes
    return bool((accuracy > (0.5 + 2 / sizes.sqrt()).clamp(min=_TOLD_APART)).any())
