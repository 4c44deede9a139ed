"""Files that may hold several images, each of which becomes an entry."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES
from sfbd.sources.entries import Content, Entry, Notes, Picture, check_pixels
from sfbd.sources.readers.ome import Part

MAX_STACK_VALUES = 1 << 31
"""The values in one file of several images, which is decoded whole."""
MOST_CHANNELS = 8
"""Where a header leaves it open, a longer axis is taken for slices or time."""


class Outline(NamedTuple):
    """What a file's header tells."""

    images: int
    byte_channels: int | None = None
    notes: Notes = Notes()
    part: Part | None = None
    """Set if its pictures need other files."""


class Stack(ABC):
    """One file, decoded once for all its entries, by whichever thread comes first."""

    def __init__(self, name: str, content: Content) -> None:
        self.name, self._content = name, content
        self._lock = threading.Lock()
        self._loaded: Callable[[int], Picture] | Exception | None = None

    @abstractmethod
    def outline(self) -> Outline: ...

    @abstractmethod
    def _load(self) -> Callable[[int], Picture]:
        """Decodes the file, and gives its pictures by index."""

    def entries(self, outline: Outline) -> Iterator[Entry]:
        notes, several = outline.notes, outline.images > 1
        if several and not notes.volume:
            notes = notes._replace(volume=self.name)
        heavy = several or isinstance(self._content, Path)
        for index in range(outline.images):
            name = f"{self.name}[{index}]" if several else self.name
            decode = partial(self._decode, index, several)
            yield Entry(name, self.name, decode, heavy, lambda: outline.byte_channels, notes)

    def _decode(self, index: int, is_slice: bool) -> Picture:
        with self._lock:
            if self._loaded is None:
                try:
                    self._loaded = self._load()
                except Exception as error:  # Kept, or every slice would try the whole file again.
                    self._loaded = error
        if isinstance(self._loaded, Exception):
            raise self._loaded.with_traceback(None)
        picture = self._loaded(index)
        return replace(picture, place=(self.name, index)) if is_slice else picture

    def _check_size(self, images: int, height: int, width: int, channels: int) -> None:
        check_pixels(self.name, height, width)
        if min(images, height, width) < 1:
            raise ValueError("it holds no pixels")
        if images > MAX_IMAGES or images * height * width * channels > MAX_STACK_VALUES:
            raise SfbdError(
                f"{self.name} is past the limit of {MAX_STACK_VALUES:,} values "
                f"or {MAX_IMAGES:,} slices for one file"
            )
