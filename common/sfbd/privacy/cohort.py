"""The real images of an audit: the originals, or the control."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from sfbd.data.assembly import digest
from sfbd.data.dataset import PIXEL_TYPE, Dataset
from sfbd.measures.inputs import batch_size
from sfbd.measures.neighbours import Distinct
from sfbd.pixels import to_bytes
from sfbd.privacy.matching import thumbnails
from sfbd.sources.entries import LabelOptions
from sfbd.sources.labels import read_labels
from sfbd.sources.source import Source, stacked


@dataclass(frozen=True)
class Cohort:
    """The distinct images of a source, less a dataset's clean ones, which are no secret."""

    source: Source
    positions: np.ndarray
    thumbnails: np.ndarray
    classes: np.ndarray
    """Each image's class name, or an empty one."""
    clean: int
    """How many were left out as clean."""

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: np.ndarray) -> "Cohort":
        columns = ("positions", "thumbnails", "classes")
        return replace(self, **{name: getattr(self, name)[rows] for name in columns})

    def batches(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The images at rising `rows`, read again, as float32 on the pixel scale."""
        items = self.source.items(set(self.positions[rows].tolist()))
        return stacked((item.pixels for item in items), batch_size(self.source.shape))


def read_cohort(
    source: Source,
    labelling: LabelOptions,
    dataset: Dataset | None,
    *observers: Callable[[np.ndarray], object],
) -> Cohort:
    """Read a source once, and show each batch of its cohort to the `observers`, as uint8."""
    public = set(map(digest, dataset.clean)) if dataset else set()
    classes = read_labels(source, labelling).names
    distinct, items = Distinct(), source.items()
    positions: list[int] = []
    small, clean = [], 0
    while group := list(islice(items, batch_size(source.shape))):
        batch = to_bytes(np.stack([item.pixels for item in group]))
        new = distinct.new_rows(batch)
        kept = [row for row in new if digest(group[row].pixels.astype(PIXEL_TYPE)) not in public]
        clean += len(new) - len(kept)
        positions += [group[row].position for row in kept]
        small.append(thumbnails(batch)[kept])
        for observe in observers if kept else ():
            observe(batch[kept])
    names = np.array([classes[position] or "" for position in positions])
    return Cohort(source, np.array(positions), np.concatenate(small), names, clean)
