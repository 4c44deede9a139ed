"""A sheet of the originals as a dataset would hold them, since a look catches what no rule does."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sfbd.data.marks import Mark
from sfbd.output.pictures import save_sheet
from sfbd.output.staging import new_output
from sfbd.pixels import to_bytes
from sfbd.sources.labels import Names, class_order
from sfbd.sources.source import Source
from sfbd.text import printable

_MOST_CLASSES, _SHOWN, _AVERAGED, _MOST_MARKS = 50, 10, 100, 4
_RED = (255, 0, 0)


def save_look(
    path: Path, source: Source, positions: Sequence[int], names: Names, marks: Sequence[Mark]
) -> None:
    """`positions` are in random order, and `names` go with them. The file is private."""
    by_class: dict[str | None, list[int]] = {}
    for position, name in zip(positions, names, strict=True):
        by_class.setdefault(name, []).append(position)
    order = sorted(by_class, key=lambda name: (name is None, class_order(name or "")))
    shown = {name: by_class[name][: _SHOWN * (1 if len(order) > 2 else 3)] for name in order}
    shown = dict(list(shown.items())[:_MOST_CLASSES])
    marked = {
        mark: ((mark.name and by_class.get(mark.name)) or positions)[:_AVERAGED]
        for mark in marks[:_MOST_MARKS]
    }
    wanted = {position for chosen in (*shown.values(), *marked.values()) for position in chosen}
    images = {item.position: to_bytes(item.pixels) for item in source.items(wanted)}

    bands = {}
    for mark, chosen in marked.items():
        top, left, bottom, right = mark.box
        some = np.stack([images[position] for position in chosen])
        band = np.concatenate([some.mean(0, keepdims=True), some[: _SHOWN - 1]]).astype(np.uint8)
        band = band.repeat(3 // band.shape[1], axis=1)
        box = band.transpose(0, 2, 3, 1)[:, top:bottom, left:right]
        box[:, [0, -1]] = box[:, :, [0, -1]] = _RED
        title = f"PRIVATE: --mask {top},{left},{bottom},{right} on the mean image, and on some"
        bands[title] = band
    for name, chosen in shown.items():
        title = f"PRIVATE: {printable(name, 80) if name else 'no class'} ({len(by_class[name]):,})"
        bands[title] = np.stack([images[position] for position in chosen])
    with new_output(path, private=True) as staged:
        save_sheet(staged, bands)
