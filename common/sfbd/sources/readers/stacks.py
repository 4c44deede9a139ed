"""Files that may hold several images, each of which becomes an entry."""

import io
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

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
        self._loaded: Any = None

    @abstractmethod
    def outline(self) -> Outline: ...

    @abstractmethod
    def _load(self) -> Any: ...

    @abstractmethod
    def _picture(self, loaded: Any, index: int) -> Picture: ...

    def picture(self, index: int) -> Picture:
        with self._lock:
            if self._loaded is None:
                try:
                    self._loaded = self._load()
                except Exception as error:  # Kept, or every slice would try the whole file again.
                    self._loaded = error
        if isinstance(self._loaded, Exception):
            raise self._loaded.with_traceback(None)
        return self._picture(self._loaded, index)

    def entries(self, outline: Outline) -> Iterator[Entry]:
        for index in range(outline.images):
            name = f"{self.name}[{index}]" if outline.images > 1 else self.name
            yield _SliceEntry(name, self.name, self, outline, index)

    def _file(self) -> Path | io.BytesIO:
        return self._content if isinstance(self._content, Path) else io.BytesIO(self._content)

    def _check_size(self, images: int, height: int, width: int, channels: int) -> None:
        check_pixels(self.name, height, width)
        if min(images, height, width) < 1:
            raise ValueError("it holds no pixels")
        if images > MAX_IMAGES or images * height * width * channels > MAX_STACK_VALUES:
            raise SfbdError(
                f"{self.name} is past the limit of {MAX_STACK_VALUES:,} values "
                f"or {MAX_IMAGES:,} slices for one file"
            )


@dataclass(frozen=True, slots=True)
class _SliceEntry(Entry):
    stack: Stack
    outline: Outline
    index: int

    def decode(self) -> Picture:
        picture = self.stack.picture(self.index)
        if self.outline.images == 1:
            return picture
        return replace(picture, place=(self.stack.name, self.index))

    def notes(self) -> Notes:
        notes = self.outline.notes
        alone = notes.volume or self.outline.images == 1
        return notes if alone else notes._replace(volume=self.stack.name)

    def byte_channels(self) -> int | None:
        return self.outline.byte_channels

    def is_heavy(self) -> bool:
        return self.outline.images > 1 or isinstance(self.stack._content, Path)
