"""Match images to originals in pixels, allowing for turns, a small shift, blur and brightness.

A coarse search lists each image's candidates. Each candidate is then fitted to the image with the
best small filter, gain and offset, and what the fit leaves unexplained is their distance.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F

from sfbd.errors import SfbdError
from sfbd.sources.source import Progress

MIN_SIDE = 8
WORKING_SIDE = 64
"""Larger images are reduced to this, so that memory and time do not depend on their size."""

COPY_RATIO = 0.3
"""A copy is nearer to its original than this share of its distance to the crowd..."""

SAME_DISTANCE = 0.03
"""...or so near that the crowd does not matter."""

TWIN_DISTANCE = 0.12
"""Originals this near to each other are one picture, saved twice."""

_CANDIDATES = 16
_UNDO = (0, 1, 2, 3, 4, 6, 5, 7)
"""The view that undoes each view."""
_RIDGE = 1e-3
_BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class Matches:
    """For each image, its nearest original."""

    original: np.ndarray
    view: np.ndarray
    """What `turn` must do to the original to give the image."""
    distance: np.ndarray
    """From 0, the same picture, to 1, unrelated."""
    crowd: np.ndarray
    """How near other originals come, by mere likeness."""

    @property
    def ratio(self) -> np.ndarray:
        return self.distance / self.crowd.clip(min=SAME_DISTANCE / COPY_RATIO)

    @property
    def is_copy(self) -> np.ndarray:
        return self.ratio < COPY_RATIO


def check_size(size: tuple[int, ...]) -> None:
    if min(size) < MIN_SIDE:
        raise SfbdError(
            f"images of {size[0]}x{size[1]} are too small to audit; the least is {MIN_SIDE} a side"
        )


def thumbnails(images: np.ndarray) -> np.ndarray:
    """What is kept of uint8 images, N x C x H x W, for matching: grey uint8, N x h x w."""
    height, width = images.shape[2:]
    grey = torch.from_numpy(images.mean(axis=1, keepdims=True, dtype=np.float32))
    size = (min(height, WORKING_SIDE), min(width, WORKING_SIDE))
    return F.interpolate(grey, size, mode="bilinear", antialias=True)[:, 0].round().byte().numpy()


def count_views(size: tuple[int, ...]) -> int:
    """The mirrorings and right-angle turns that keep an image's shape."""
    return 8 if size[-1] == size[-2] else 4


def turn(images: torch.Tensor, views: torch.Tensor) -> torch.Tensor:
    """Mirror, upend and transpose by bits 0, 1 and 2 of `views`, which index the first axes."""
    views = views.to(images.device).view(views.shape + (1,) * (images.ndim - views.ndim))
    images = images.flip(-1).where(views & 1 > 0, images)
    images = images.flip(-2).where(views & 2 > 0, images)
    return images.mT.where(views & 4 > 0, images) if count_views(images.shape) == 8 else images


def match(
    images: np.ndarray,
    originals: np.ndarray,
    device: torch.device | str = "cpu",
    progress: Progress | None = None,
) -> Matches:
    """The nearest original to each image. Both are `thumbnails`."""
    queries, keys = torch.from_numpy(images).to(device), torch.from_numpy(originals).to(device)
    listed, views = _candidates(queries, keys, progress)
    # Among few originals, the sixteenth is another kind of thing, and any image would stand out.
    rank = max(1, math.isqrt(len(keys)) // 3)
    step = max(1, _BLOCK_VALUES // (25 * _CANDIDATES * images[0].size))
    found = []
    for start in range(0, len(queries), step):
        if progress:
            progress("Fitting", start, len(queries))
        block, rows, turns = (x[start : start + step] for x in (queries, listed, views))
        candidates = _smooth(turn(keys[rows], turns))
        distances = _unexplained(_smooth(block), candidates)
        best = torch.arange(len(block), device=device), distances.argmin(dim=1)
        windows = _coarse(candidates)
        twins = (windows - windows[best][:, None]).norm(dim=2) < TWIN_DISTANCE
        found.append((rows[best], turns[best], distances[best], _crowd(distances, twins, rank)))
    return Matches(*(torch.cat(column).cpu().numpy() for column in zip(*found, strict=True)))


def _crowd(distances: torch.Tensor, twins: torch.Tensor, rank: int) -> torch.Tensor:
    """The distance to the candidate of this rank, or the last, leaving out the nearest's twins.

    Where all are twins, an image is a copy if it is near enough to be one more.
    """
    others = distances.masked_fill(twins, torch.inf).sort(dim=1).values
    last = (~twins).sum(dim=1, keepdim=True).clamp(1, rank) - 1
    return others.gather(1, last)[:, 0].nan_to_num(posinf=TWIN_DISTANCE / COPY_RATIO)


def _candidates(
    images: torch.Tensor, originals: torch.Tensor, progress: Progress | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """The originals that correlate best with each image, and the view of each that does."""
    keys = torch.cat([_coarse(_smooth(block)) for block in originals.split(1024)])
    k = min(_CANDIDATES, len(keys))
    rows, views = [], []
    step = max(1, min(256, _BLOCK_VALUES // len(keys)))
    for start in range(0, len(images), step):
        if progress:
            progress("Searching", start, len(images))
        x = _smooth(images[start : start + step])
        best = x.new_full((len(x), len(keys)), -1)
        best_view = torch.zeros_like(best, dtype=torch.uint8)
        for view in range(count_views(x.shape)):
            undone, before = turn(x, torch.tensor(_UNDO[view])), best.clone()
            for top, left in product(range(3), repeat=2):
                torch.maximum(best, _coarse(undone, top, left) @ keys.T, out=best)
            best_view.masked_fill_(best > before, view)
        rows.append(best.topk(k).indices)
        views.append(best_view.gather(1, rows[-1]))
    return torch.cat(rows), torch.cat(views)


def _coarse(images: torch.Tensor, top: int = 1, left: int = 1) -> torch.Tensor:
    """Every other pixel of a window that is two pixels smaller than the image."""
    height, width = images.shape[-2:]
    window = images[..., top : top + height - 2 : 2, left : left + width - 2 : 2]
    return _standardise(window.flatten(-2))


def _unexplained(images: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
    """The residual of a least-squares fit, as a share of each image's standard deviation.

    N x H x W images are each regressed on the shifted versions of N x K x H x W candidates.
    """
    reach = 2 if min(images.shape[1:]) >= 20 else 1  # Few pixels would be overfitted.
    width = 2 * reach + 1
    target = _standardise(images[:, reach:-reach, reach:-reach].flatten(1))[:, None, :, None]
    shifts = candidates.unfold(2, width, 1).unfold(3, width, 1).permute(0, 1, 4, 5, 2, 3)
    shifts = _standardise(shifts.flatten(4).flatten(2, 3))
    gram = shifts @ shifts.mT + _RIDGE * torch.eye(width * width, device=images.device)
    fitted = shifts.mT @ torch.linalg.solve(gram, shifts @ target)
    residual = (target - fitted).norm(dim=(2, 3))
    return residual.where(target.any(dim=2)[..., 0], 1.0)  # A blank image is a copy of nothing.


def _standardise(vectors: torch.Tensor) -> torch.Tensor:
    """Centred and of unit length, or zero if flat. The values are whole numbers."""
    centred = vectors - vectors.mean(dim=-1, keepdim=True)
    length = centred.norm(dim=-1, keepdim=True)
    return centred.mul_(length.reciprocal().where(length > 0.5, 0))


def _smooth(images: torch.Tensor) -> torch.Tensor:
    """A [1, 2, 1] filter both ways, which quietens noise and JPEG artefacts."""
    x = F.pad(images.float(), (1, 1, 1, 1), mode="replicate")
    x = x[..., :-2] + 2 * x[..., 1:-1] + x[..., 2:]
    return x[..., :-2, :] + 2 * x[..., 1:-1, :] + x[..., 2:, :]
