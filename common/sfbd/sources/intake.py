"""Reads a source once, and notes what the choice among its images needs."""

import hashlib
import math
from array import array
from collections.abc import Callable, Container, Iterator, Sequence
from itertools import batched, compress

import numpy as np

from sfbd.pixels import is_grey, to_bytes
from sfbd.sources.entries import Place
from sfbd.sources.parallel import ordered_map
from sfbd.sources.repeats import thumbnails
from sfbd.sources.source import Item, Source

_BATCH_VALUES = 1 << 19


def digest(pixels: np.ndarray) -> bytes:
    """Equal for images that are the same at 8 bits. It is held in memory only."""
    levels = pixels if pixels.dtype == np.uint8 else to_bytes(pixels)
    return hashlib.sha256(levels.tobytes()).digest()[:16]


class Intake:
    """The distinct images of one source, as rows. Nothing here is ever stored."""

    def __init__(self, *, exclude: Container[bytes] = (), enlarge: bool = True) -> None:
        self._exclude, self._enlarge = exclude, enlarge
        self.positions, self.traits, self.thumbnails = array("q"), array("f"), bytearray()
        self.places: dict[int, Place] = {}
        self.digests: dict[bytes, int | None] = {}
        """Each with its row, unless it was excluded."""
        self.twins: list[tuple[int, int]] = []
        """A row, and the position of a further copy of it."""
        self.duplicates = 0
        self.grey = 0
        """Rows of three equal channels."""
        self.excluded: list[str] = []
        self.small: list[str] = []
        """Images that were left out because they would be enlarged."""

    def __len__(self) -> int:
        return len(self.positions)

    def fill(
        self,
        source: Source,
        store: Callable[[np.ndarray], object],
        watch: Callable[[np.ndarray, Sequence[int]], None] | None = None,
        only: Container[int] | None = None,
    ) -> None:
        """`store` gets each batch of new images, and `watch` gets their positions too."""

        def batches() -> Iterator[np.ndarray]:
            size = math.ceil(_BATCH_VALUES / math.prod(source.shape))
            for group in batched(filter(self._is_large, source.items(only)), size):
                batch = np.array([item.pixels for item in group])
                if not any(new := list(map(self._is_new, group, map(digest, to_bytes(batch))))):
                    continue
                batch = batch if all(new) else batch[new]
                self.thumbnails += thumbnails(batch).tobytes()
                self.grey += int(is_grey(batch).sum())
                if watch:
                    watch(batch, [item.position for item in compress(group, new)])
                yield batch

        # One thread keeps the batches in order, and adds noise while the next ones are decoded.
        for _ in ordered_map(store, batches(), threads=1):
            pass

    def _is_large(self, item: Item) -> bool:
        if small := item.enlarged and not self._enlarge:
            self.small.append(item.name)
        return not small

    def _is_new(self, item: Item, key: bytes) -> bool:
        """Note an image, and tell whether it makes a row."""
        if key in self.digests:
            self.duplicates += 1
            if (row := self.digests[key]) is not None:
                self.twins.append((row, item.position))
        elif key in self._exclude:
            self.excluded.append(item.name)
            self.digests[key] = None
        else:
            if item.place:
                self.places[len(self)] = item.place
            self.digests[key] = len(self)
            self.positions.append(item.position)
            self.traits.extend(item.traits)
            return True
        return False
