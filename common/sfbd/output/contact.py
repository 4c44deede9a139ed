"""The contact sheet of a labelled set: the first few images of each class, under its name."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from sfbd.output.pictures import save_sheet
from sfbd.pixels import to_bytes
from sfbd.text import printable

_MOST_CLASSES, _IMAGES_A_CLASS, _LONGEST_NAME = 50, 10, 80


class ContactSheet:
    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._shown: dict[int, list[np.ndarray]] = {}

    def watching(self, batches: Iterable[np.ndarray], labels: np.ndarray) -> Iterator[np.ndarray]:
        """Pass `batches` on, and keep what the sheet will show."""
        remaining = iter(labels.tolist())
        for batch in batches:
            for image, label in zip(batch, remaining, strict=False):
                if label < _MOST_CLASSES and len(self._shown.get(label, ())) < _IMAGES_A_CLASS:
                    self._shown.setdefault(label, []).append(to_bytes(image))
            yield batch

    def save(self, path: Path) -> None:
        titles = {n: f"{n}: {printable(self._classes[n], _LONGEST_NAME)}" for n in self._shown}
        save_sheet(path, {titles[label]: np.stack(row) for label, row in self._shown.items()})
