"""Class labels from the folders that images sit in."""

import unicodedata
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from sfbd.data.dataset import UNLABELLED
from sfbd.data.sources import Source


def image_classes(source: Source) -> list[str | None]:
    """The class name of each image that `source.batches` yields, or None if it has none."""
    return class_names([item.folders for item in source.items()])


def class_names(folders: Sequence[tuple[str, ...]]) -> list[str | None]:
    """Each image's folder at the first level where they differ, so a wrapping folder is ignored."""
    distinct = list(set(folders))
    depth = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*distinct, strict=False))))
    if len(distinct) == 1:
        depth = max(0, depth - 1)
    names = {path: _readable(path[depth]) if len(path) > depth else None for path in distinct}
    return [names[path] for path in folders]


def choose_classes(names: Sequence[str | None]) -> tuple[str, ...]:
    """The classes in order. One class alone tells nothing apart, and counts as none."""
    classes = sorted({name for name in names if name is not None})
    return tuple(classes) if len(classes) > 1 else ()


def encode(names: Sequence[str | None], classes: tuple[str, ...]) -> np.ndarray:
    indices: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    return np.array([indices.get(name, UNLABELLED) for name in names], np.int32)


def _readable(name: str) -> str:
    """As a user would type it: macOS stores accents apart, and a name may not be text at all."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())
