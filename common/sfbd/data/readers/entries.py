"""What every kind of source yields: entries, each of which decodes to one picture."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from sfbd.errors import SfbdError
from sfbd.limits import MAX_SOURCE_PIXELS

Kind = Literal["8-bit", "integer", "float"]
"""The kinds of pixel value. Each has its own scale."""


class NotAnImage(Exception):
    """An entry turned out to be some other kind of file."""


@dataclass(frozen=True, slots=True)
class Picture:
    """An upright image in the values that its file holds."""

    values: np.ndarray
    """H x W x C, with one channel or three."""
    kind: Kind = "8-bit"
    opacity: np.ndarray | None = None
    """H x W x 1, from 0 to 1, if the background waits for the scale to say what white is."""

    @classmethod
    def of(cls, values: np.ndarray) -> "Picture":
        """From an H x W or H x W x C array."""
        values = np.atleast_3d(values)
        if values.dtype == np.uint8:
            return cls(values)
        if values.dtype == np.bool_:
            return cls(values * np.uint8(255))
        if not np.isfinite(values).all():
            raise ValueError("it holds NaN or infinite values")
        return cls(values, "float" if values.dtype.kind == "f" else "integer")

    @property
    def has_colour(self) -> bool:
        return self.values.shape[2] == 3 and bool(
            (self.values[..., 1:] != self.values[..., :1]).any()
        )


@dataclass(frozen=True, slots=True)
class Entry(ABC):
    """One image of a source, not yet decoded."""

    name: str
    folders: tuple[str, ...]
    """The folders that lead to it, or its class name alone."""

    @abstractmethod
    def decode(self) -> Picture:
        """Any exception but SfbdError and NotAnImage means that this one image is damaged."""

    def byte_channels(self) -> int | None:
        """The most channels it can have, if it is known without decoding to be 8-bit."""
        return None

    def is_heavy(self) -> bool:
        """Whether decoding takes long enough outside Python to be worth a thread."""
        return True


@dataclass(frozen=True, slots=True)
class ArrayEntry(Entry):
    values: np.ndarray
    """H x W x C."""

    def decode(self) -> Picture:
        return Picture.of(self.values)

    def byte_channels(self) -> int | None:
        return self.values.shape[2] if self.values.dtype == np.uint8 else None

    def is_heavy(self) -> bool:
        return self.values.size > 128 * 128


@dataclass(frozen=True)
class Listing:
    """A source's entries. Every call of `entries` yields the same ones in the same order."""

    entries: Callable[[], Iterator[Entry]]
    passed_over: Counter[str] = field(default_factory=Counter)
    """The files that are not images, by suffix; complete after one pass over the entries."""


def check_pixels(name: str, height: int, width: int) -> None:
    if height * width > MAX_SOURCE_PIXELS:
        raise too_many_pixels(name)


def too_many_pixels(name: str) -> SfbdError:
    return SfbdError(f"{name} is past the limit of {MAX_SOURCE_PIXELS:,} pixels for one image")
