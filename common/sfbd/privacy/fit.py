"""Whether the originals are what the model learned from. If not, an audit of them sees nothing."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from sfbd.data.dataset import Dataset
from sfbd.measures.inputs import in_batches
from sfbd.measures.neighbours import Nearest
from sfbd.pixels import to_unit

_TRACING_SIDE = 16
_LAYOUT_IMAGES = 2000
_LAYOUT_SIDE = 8
_CROPS = (0.93, 0.85, 0.7, 0.5)
_WIDEST_GAP = 0.15
_CROP_GAIN = 0.02


@dataclass(frozen=True)
class Provenance:
    """A dataset's noisy images against the originals."""

    noisy: int
    traced: int
    """Those that differ from an original by no more than their noise."""
    unused: int
    """Originals that were left out of the audit, as they were left out of the dataset."""
    unseen: int
    """And as the run held them out."""


class Tracer:
    """Looks for the original of each noisy image, among originals that arrive in batches."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self._block = max(1, min(dataset.shape[1:]) // _TRACING_SIDE)
        self._sigma = dataset.sigma / self._block
        batches = in_batches(dataset.noisy, "", None)
        self._noisy = np.concatenate([self._reduce(x).astype(np.float16) for x in batches])
        self._nearest = Nearest(self._noisy, 1, device)

    def add(self, originals: np.ndarray) -> None:
        self._nearest.add(self._reduce(to_unit(originals)))

    def conclude(self) -> np.ndarray:
        """For each noisy image, the row of its original, or -1."""
        values = self._noisy[0].size
        power = np.square(self._nearest.distances[:, 0]) / values
        # Noise alone leaves a chi-square. Rounding the originals to 8 bits adds the last term.
        traced = power <= self._sigma**2 * (1 + 4 * math.sqrt(2 / values)) + 255.0**-2
        return np.where(traced, self._nearest.indices[:, 0], -1)

    def _reduce(self, images: np.ndarray) -> np.ndarray:
        """Block means, whose noise is still white, and less by the side of a block."""
        return F.avg_pool2d(torch.from_numpy(images.astype(np.float32)), self._block).numpy()


def look_alike(samples: np.ndarray, originals: np.ndarray, *, crop_known: bool) -> bool:
    """Whether two sets of `thumbnails` are light, dark and varied in the same places.

    That catches another scale, orientation or subject. It catches another crop only where images
    share a layout, as scans and centred objects do.
    """
    rng = np.random.default_rng(0)
    samples, originals = (x[rng.permutation(len(x))[:_LAYOUT_IMAGES]] for x in (samples, originals))
    drawn = _layout(samples, 1)
    whole, *cropped = (_gap(drawn, _layout(originals, share)) for share in (1, *_CROPS))
    beyond_chance = whole - 3 * (1 / len(samples) + 1 / len(originals))
    return beyond_chance <= _WIDEST_GAP and (
        crop_known or beyond_chance - min(cropped) <= _CROP_GAIN
    )


def _layout(images: np.ndarray, share: float) -> torch.Tensor:
    """The mean and the deviation of each cell of a coarse grid, over the central `share`."""
    height, width = images.shape[1:]
    top, left = (round(side * (1 - share) / 2) for side in (height, width))
    centre = torch.from_numpy(images[:, None, top : height - top, left : width - left]).float()
    cells = F.interpolate(centre, _LAYOUT_SIDE, mode="bilinear", antialias=True).flatten(1)
    return torch.stack([cells.mean(dim=0), cells.std(dim=0, correction=0)])


def _gap(a: torch.Tensor, b: torch.Tensor) -> float:
    """The squared difference of two layouts, as a share of the images' variance."""
    variance = (a[1].square() + b[1].square()).sum() / 2
    return float((a - b).square().sum() / variance.clamp(min=1))
