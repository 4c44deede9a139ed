"""Finds images so alike that their noisy copies could be averaged, by their thumbnails."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

import numpy as np

from sfbd.pixels import brightness, to_bytes
from sfbd.sources.entries import Place

_SIDE = 12

# Differences are root mean squares, as shares of the pictures' own standard deviation.
_COPY = 0.08
"""A JPEG of ordinary quality differs from its original by less than this."""
_NEW_SLICE = 0.3
"""A correlation of 0.955, which the same view of two different people may reach."""

_HASHES = 8
_NEIGHBOURS = 3
_NEAR_BITS = 8
_CHUNK = 8192


def thumbnails(images: np.ndarray) -> np.ndarray:
    """Brightness at up to 12 x 12, as rows of uint8, from N x C x H x W on the pixel scale."""
    small = _averaging(images.shape[2]) @ brightness(images) @ _averaging(images.shape[3]).T
    return to_bytes(small.reshape(len(images), -1))


def spaced_slices(small: np.ndarray, places: Mapping[int, Place], every: int | None) -> list[int]:
    """The rows to leave out: all but every k-th slice, or those too like the last one taken."""
    volumes = defaultdict(list)
    for row, (volume, number) in places.items():
        volumes[volume].append((number, row))
    left_out = []
    for slices in volumes.values():
        last, *rows = (row for _, row in sorted(slices))
        for rank, row in enumerate(rows, 1):
            if rank % every if every else _alike(small[last], small[row], _NEW_SLICE):
                left_out.append(row)
            else:
                last = row
    return left_out


def near_copies(small: np.ndarray, rows: np.ndarray, families: np.ndarray) -> dict[int, int]:
    """Those of `rows` that copy an earlier one of another family, each with that one."""
    copies: dict[int, int] = {}
    # A round pairs each row with a few others, so a crowd of copies takes several.
    while pairs := _close_pairs(small, rows, families):
        for later, earlier in pairs:
            if earlier not in copies:
                copies.setdefault(later, earlier)
        rows = np.array(sorted({row for pair in pairs for row in pair if row not in copies}))
    return copies


def _close_pairs(
    small: np.ndarray, rows: np.ndarray, families: np.ndarray
) -> list[tuple[int, int]]:
    """Sorted by the signs of random projections, a copy lies beside its original (SimHash)."""
    planes = np.random.default_rng(0).standard_normal((small.shape[1], 64 * _HASHES), np.float32)
    planes -= planes.mean(axis=0)  # So that a picture's mean brightness counts for nothing.
    signs = [np.packbits(small[part] @ planes > 0, axis=1) for part in _chunks(rows)]
    pairs: set[tuple[int, int]] = set()
    for codes in np.concatenate(signs).view(np.uint64).T:
        order = codes.argsort()
        for gap in range(1, _NEIGHBOURS + 1):
            sides = np.stack([order[gap:], order[:-gap]], axis=1)
            near = np.bitwise_count(codes[sides[:, 0]] ^ codes[sides[:, 1]]) <= _NEAR_BITS
            for part in _chunks(np.sort(rows[sides[near]], axis=1)):
                earlier, later = part[families[part[:, 0]] != families[part[:, 1]]].T
                alike = _alike(small[earlier], small[later], _COPY)
                pairs.update(zip(later[alike].tolist(), earlier[alike].tolist(), strict=True))
    return sorted(pairs)


def _alike(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    first, second = first.astype(np.float32), second.astype(np.float32)
    spread = np.minimum(first.var(axis=-1), second.var(axis=-1))
    return np.square(first - second).mean(axis=-1) < share**2 * spread


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, len(rows) // _CHUNK + 1)


@cache
def _averaging(side: int) -> np.ndarray:
    """The matrix that averages `side` values into at most 12."""
    cells = min(side, _SIDE)
    member = np.arange(side) * cells // side == np.arange(cells)[:, None]
    return (member / member.sum(axis=1, keepdims=True)).astype(np.float32)
