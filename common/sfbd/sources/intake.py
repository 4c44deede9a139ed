"""Reads a source once, and notes what the choice among its images needs."""

import hashlib
import math
from array import array
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import batched, compress

import numpy as np

from sfbd.pixels import is_grey, to_bytes
from sfbd.sources.entries import Place
from sfbd.sources.parallel import ordered_map
from sfbd.sources.repeats import thumbnails
from sfbd.sources.source import Item, Source

_BATCH_VALUES = 1 << 19

type Watch = Callable[[np.ndarray, list[Item]], None]


def identity(image: np.ndarray) -> bytes:
    """Of an image of uint8. It is held in memory only."""
    return hashlib.sha256(image.tobytes()).digest()[:16]


@dataclass
class Intake:
    """The distinct images of one source, as rows. Nothing here is ever stored."""

    positions: array = field(default_factory=lambda: array("q"))
    thumbnails: bytearray = field(default_factory=bytearray)
    places: dict[int, Place] = field(default_factory=dict)
    digests: dict[bytes, int | None] = field(default_factory=dict)
    """Each with its row, unless it was excluded."""
    twins: list[tuple[int, int]] = field(default_factory=list)
    """A row, and the position of a further copy of it."""
    duplicates: int = 0
    grey: int = 0
    """Rows of three equal channels."""
    excluded: list[str] = field(default_factory=list)
    small: list[str] = field(default_factory=list)
    """Images that were left out because they would be enlarged."""

    def __len__(self) -> int:
        return len(self.positions)

    def fill(
        self,
        source: Source,
        store: Callable[[np.ndarray], None],
        *,
        watch: Watch | None = None,
        exclude: Container[bytes] = (),
        only: Container[int] | None = None,
        enlarge: bool = True,
    ) -> None:
        items = source.items(only)
        size = math.ceil(_BATCH_VALUES / math.prod(source.shape))
        batches = self._distinct(items if enlarge else self._large(items), size, exclude, watch)
        # One thread keeps the batches in order, and adds noise while the next ones are decoded.
        for _ in ordered_map(store, batches, threads=1):
            pass

    def _large(self, items: Iterable[Item]) -> Iterator[Item]:
        for item in items:
            if item.enlarged:
                self.small.append(item.name)
            else:
                yield item

    def _distinct(
        self, items: Iterator[Item], size: int, exclude: Container[bytes], watch: Watch | None
    ) -> Iterator[np.ndarray]:
        for group in map(list, batched(items, size)):
            batch, new = np.array([item.pixels for item in group]), []
            for item, digest in zip(group, map(identity, to_bytes(batch)), strict=True):
                new.append(digest not in self.digests and digest not in exclude)
                if new[-1]:
                    if item.place:
                        self.places[len(self)] = item.place
                    self.digests[digest] = len(self)
                    self.positions.append(item.position)
                elif digest in self.digests:
                    self.duplicates += 1
                    if (row := self.digests[digest]) is not None:
                        self.twins.append((row, item.position))
                else:
                    self.excluded.append(item.name)
                    self.digests[digest] = None
            if any(new):
                batch = batch if all(new) else batch[new]
                self.thumbnails += thumbnails(batch).tobytes()
                self.grey += int(is_grey(batch).sum())
                if watch:
                    watch(batch, list(compress(group, new)))
                yield batch
