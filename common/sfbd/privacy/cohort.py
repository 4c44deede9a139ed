"""Real images of an audit: originals, or a control."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from sfbd.data.dataset import PIXEL_TYPE
from sfbd.measures.inputs import batch_size
from sfbd.measures.neighbours import Distinct
from sfbd.pixels import to_bytes
from sfbd.privacy.matching import thumbnails
from sfbd.sources.intake import digest
from sfbd.sources.labels import read_labels, read_people
from sfbd.sources.source import Source, stacked

_COLUMNS = ("sites", "positions", "thumbnails", "classes", "people")


@dataclass(frozen=True)
class Cohort:
    """The distinct images of some sources, less the clean ones that were trained on."""

    sources: tuple[Source, ...]
    sites: np.ndarray
    """Each image's source, in rising order."""
    positions: np.ndarray
    thumbnails: np.ndarray
    classes: np.ndarray
    """Each image's class name, or an empty one."""
    people: np.ndarray
    knows_people: bool
    clean: list[int]
    """The positions of those that were left out as clean."""

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def count_people(self) -> int:
        return len(np.unique(self.people))

    def take(self, rows: np.ndarray) -> "Cohort":
        return replace(self, **{name: getattr(self, name)[rows] for name in _COLUMNS})

    def batches(self, rows: np.ndarray | slice = slice(None)) -> Iterator[np.ndarray]:
        """The images at rising `rows`, read again, as float32 on the pixel scale."""
        for site, source in enumerate(self.sources):
            if wanted := set(self.positions[rows][self.sites[rows] == site].tolist()):
                yield from stacked(source.items(wanted), batch_size(source.shape))


def joined(cohorts: Sequence[Cohort]) -> Cohort:
    """Of one source each. No person is taken to be in two."""
    parts = [
        replace(one, sites=one.sites + site, people=one.people * len(cohorts) + site)
        for site, one in enumerate(cohorts)
    ]
    return Cohort(
        sources=tuple(one.sources[0] for one in parts),
        knows_people=all(one.knows_people for one in parts),
        clean=[position for one in parts for position in one.clean],
        **{name: np.concatenate([getattr(one, name) for one in parts]) for name in _COLUMNS},
    )


def read_cohort(
    source: Source, public: set[bytes], observe: Callable[[np.ndarray], object] | None = None
) -> Cohort:
    """Read a source once, less the images of those digests, and `observe` each batch, as uint8."""
    classes, people = read_labels(source).names, read_people(source)
    distinct, items = Distinct(), source.items()
    positions, clean, small = list[int](), list[int](), []
    for group in batched(items, batch_size(source.shape)):
        batch = to_bytes(np.stack([item.pixels for item in group]))
        new = distinct.new_rows(batch)
        kept = [row for row in new if digest(group[row].pixels.astype(PIXEL_TYPE)) not in public]
        clean += [group[row].position for row in sorted({*new} - {*kept})]
        positions += [group[row].position for row in kept]
        small.append(thumbnails(batch)[kept])
        if observe and kept:
            observe(batch[kept])
    return Cohort(
        sources=(source,),
        sites=np.zeros(len(positions), int),
        positions=np.array(positions, int),
        thumbnails=np.concatenate(small),
        classes=np.array([classes[position] or "" for position in positions], str),
        people=people.numbers[positions],
        knows_people=people.known,
        clean=clean,
    )
