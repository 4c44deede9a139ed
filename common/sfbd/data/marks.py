"""Finds writing that recurs in one place. No noise hides it, as the mean of many images shows it.

The finest detail of natural images differs from one to the next, and cancels in a sum. That of a
burned-in mark adds up. So does that of a scanner's round border or of centred cells, but writing
is not its own mirror image, and is made of thin strokes, side by side.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sfbd.pixels import brightness
from sfbd.sources.fitting import Box

_CONTRAST = 16
"""Grey levels by which a stroke differs from both its sides."""
_DETAIL = 200
"""What the fourth difference, taken both ways, gives for a dot of about six grey levels."""
_LEAST_SHARE = 0.1
_SIGNIFICANT = 2.5
"""Standard errors."""
_WINDOW = 8, 20
"""Three small letters."""
_DETAILED_PIXELS, _STROKES_CROSSED = 48, 14
"""What a window of writing has at least. Aligned shoes come nearest, with three quarters of it."""
_MARGIN = -2, -2, 2, 2
_SMALLEST_SCALE = 32
_MEMORY = 256 << 20


class Mark(NamedTuple):
    box: Box
    name: str | None
    """The one class that has it, if so."""


class MarkSearch:
    """Counts by class. Past what memory allows, the smallest classes share a count."""

    def __init__(self, size: tuple[int, int], names: Sequence[str | None]) -> None:
        most = _MEMORY // (32 * size[0] * size[1])
        self._apart = dict(Counter(filter(None, names)).most_common(most))
        self._size, self._names, self._images = size, names, Counter[str | None]()
        self._counts: dict[str | None, list[np.ndarray]] = {}

    def add(self, images: np.ndarray, positions: Sequence[int]) -> None:
        """`images` are N x C x H x W on the pixel scale, and `positions` index their names."""
        signs = list(map(_signs, _scales((brightness(images) * 127).astype(np.int16))))
        names = (self._names[position] for position in positions)
        groups = np.array([name if name in self._apart else None for name in names], object)
        for name in set(groups):
            rows = groups == name
            new = [scale[rows].sum(0, dtype=np.int32) for scale in signs]
            for total, old in zip(new, self._counts.get(name, ()), strict=False):
                total += old
            self._counts[name] = new
            self._images[name] += int(rows.sum())

    def marks(self) -> list[Mark]:
        whole = [np.sum(scale, 0) for scale in zip(*self._counts.values(), strict=True)]
        found: list[tuple[str | None, Box]]
        found = [(None, box) for box in self._boxes(whole, self._images.total())]
        for name, counts in self._counts.items() if len(self._counts) > 1 else ():
            found += [(name, box) for box in self._boxes(counts, self._images[name])]
        boxes: list[Box] = []
        for _, box in found:
            while others := [other for other in boxes if _meet(box, other)]:
                boxes = [other for other in boxes if other not in others]
                top, left, bottom, right = zip(box, *others, strict=True)
                box = min(top), min(left), max(bottom), max(right)
            boxes.append(box)
        owners = [{name for name, own in found if name and _meet(box, own)} for box in boxes]
        return [
            Mark(b, n.pop() if len(n) == 1 else None) for b, n in zip(boxes, owners, strict=True)
        ]

    def _boxes(self, scales: list[np.ndarray], images: int) -> Iterator[Box]:
        for level, counts in enumerate(scales):
            excess = counts[:, 0] - counts[:, 1]
            least = np.maximum(_LEAST_SHARE * images, _SIGNIFICANT * np.sqrt(counts.sum(1)))
            detail, upright, lying = np.sign(excess) * (np.abs(excess) >= least)
            mirrored = detail * detail[:, ::-1]
            seeds = _writing(detail, mirrored, upright) | _writing(detail.T, mirrored.T, lying.T).T
            for box in _spread(seeds, detail != 0):
                wider = (np.array(box) << level) + _MARGIN
                top, left, bottom, right = wider.clip(0, 2 * self._size).tolist()
                yield top, left, bottom, right


def _scales(light: np.ndarray) -> Iterator[np.ndarray]:
    """Halved again and again, so that strokes of any width are thin in one of them."""
    yield light
    while max(light.shape[1:]) >= 2 * _SMALLEST_SCALE and min(light.shape[1:]) > 1:
        even = light[:, : light.shape[1] & -2, : light.shape[2] & -2]
        rows = even[:, ::2] + even[:, 1::2]
        yield (light := (rows[:, :, ::2] + rows[:, :, 1::2]) >> 2)


def _signs(light: np.ndarray) -> np.ndarray:
    """N x (fine detail, upright stroke, lying stroke) x (bright, dark) x H x W."""
    found = np.zeros((len(light), 3, 2, *light.shape[1:]), bool)
    detail = np.diff(np.diff(light, 4, axis=1), 4, axis=2)  # At most 256 x 127, which int16 holds.
    found[:, 0, 0, 2:-2, 2:-2], found[:, 0, 1, 2:-2, 2:-2] = detail > _DETAIL, detail < -_DETAIL
    for values, out in ((light, found[:, 1]), (light.mT, found[:, 2].mT)):
        for polarity, signed in enumerate((values, -values)):
            ground = np.minimum(signed[..., :-1], signed[..., 1:])
            before, after = ground[..., :-3], ground[..., 3:]
            # The sides must be alike, or the ringing of a resized edge would pass for a stroke.
            sides = np.maximum(before, after) + (np.abs(before - after) >> 2)
            out[:, polarity, :, 2:-2] = signed[..., 2:-2] > sides + _CONTRAST
    return found


def _writing(detail: np.ndarray, mirrored: np.ndarray, strokes: np.ndarray) -> np.ndarray:
    """Marks the middle of each window that looks like a line of it."""
    starts = (strokes != 0) & (np.diff(strokes, prepend=0) != 0)
    detailed = _around(detail != 0, *_WINDOW) - _around(mirrored, *_WINDOW).clip(min=0)
    return (detailed >= _DETAILED_PIXELS) & (_around(starts, *_WINDOW) >= _STROKES_CROSSED)


def _spread(seeds: np.ndarray, detail: np.ndarray) -> Iterator[Box]:
    """A box for each cluster of seeds, around the detail that runs on from it, across spaces."""
    solid = detail & (_around(detail, 3, 3) > 4)
    while seeds.any():
        row, column = np.argwhere(seeds)[0].tolist()
        box, grown = None, (row, column, row + 1, column + 1)
        while grown != box:
            box, grown = grown, _bounds(solid | seeds, grown, 3, 8)
        top, left, bottom, right = grown
        seeds[top:bottom, left:right] = False
        yield _bounds(solid, grown, 0, 0)


def _bounds(marked: np.ndarray, box: Box, above: int, beside: int) -> Box:
    """Of the marked pixels in and near a box."""
    top, left = max(0, box[0] - above), max(0, box[1] - beside)
    found = np.argwhere(marked[top : box[2] + above, left : box[3] + beside])
    if not len(found):
        return box
    (up, start), (down, end) = found.min(0).tolist(), (found.max(0) + 1).tolist()
    return top + up, left + start, top + down, left + end


def _around(marked: np.ndarray, height: int, width: int) -> np.ndarray:
    """How many pixels are marked in the window around each."""
    padded = np.pad(marked, [(side // 2, (side - 1) // 2) for side in (height, width)])
    rows = sliding_window_view(padded, height, axis=0).sum(-1, dtype=np.int16)
    return sliding_window_view(rows, width, axis=1).sum(-1, dtype=np.int16)


def _meet(first: Box, second: Box) -> bool:
    return all(a[at] < b[at + 2] for a, b in ((first, second), (second, first)) for at in (0, 1))
