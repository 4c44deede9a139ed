"""What every kind of source yields: entries, each of which decodes to one picture."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sfbd.errors import SfbdError
from sfbd.limits import MAX_SOURCE_PIXELS

Kind = str
"""A kind of pixel value, with a scale of its own: `8-bit`, `integer`, `float`, or a depth that a
DICOM file declares, such as `12-bit`."""

Content = Path | bytes

Place = tuple[str, int]
"""The volume that a slice is from, and a number that orders it there."""


class NotAnImage(Exception):
    """An entry turned out to be some other kind of file, which the message names."""


@dataclass(frozen=True, slots=True)
class Picture:
    """An upright image in the values that its file holds."""

    values: np.ndarray
    """H x W x C, with one channel or three."""
    kind: Kind = "8-bit"
    opacity: np.ndarray | None = None
    """H x W x 1, from 0 to 1, if the background waits for the scale to say what it is."""
    background: int = 1
    """On the pixel scale."""
    place: Place | None = None

    @classmethod
    def of(cls, values: np.ndarray, opacity: np.ndarray | None = None) -> "Picture":
        """From an H x W or H x W x C array, over white."""
        values = np.atleast_3d(values)
        if values.dtype == np.bool_:
            values = values * np.uint8(255)
        if values.dtype == np.uint8:
            if opacity is not None:
                values = np.rint(255 + (values - np.float32(255)) * opacity).astype(np.uint8)
            return cls(values)
        if values.dtype.kind not in "uif":
            raise ValueError(f"it holds {values.dtype} values, not pixels")
        if not np.isfinite(values).all():
            raise ValueError("it holds NaN or infinite values")
        return cls(values, "float" if values.dtype.kind == "f" else "integer", opacity)

    @property
    def has_colour(self) -> bool:
        return self.values.shape[2] == 3 and bool(
            (self.values[..., 1:] != self.values[..., :1]).any()
        )


@dataclass(frozen=True, slots=True)
class Entry(ABC):
    """One image of a source, not yet decoded."""

    name: str
    tag: str | None
    """What its listing finds its class by: the path of its file, or the class name itself."""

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
class LabelOptions:
    """What the user said of where classes and groups are."""

    wanted: bool = True
    table: Path | None = None
    column: str | None = None
    level: int | None = None
    group: str | None = None
    borrowed: bool = False
    """Whether they were given for another source, and so hold only where they apply."""


class Labelling(NamedTuple):
    """The class, and the group if one was asked for, that goes with each tag."""

    names: Sequence[str | None]
    origin: str
    groups: Sequence[str | None] | None = None


def _own_labels(tags: Sequence[str | None], options: LabelOptions) -> Labelling:
    if not options.borrowed and (options.table or options.column or options.level or options.group):
        raise SfbdError(
            "--label-table, --label-column, --label-level and --group go with image files, "
            "not with arrays or parquet"
        )
    return Labelling(tags, "the source's labels")


@dataclass(frozen=True)
class Listing:
    """A source's entries. Every call of `entries` yields the same ones in the same order."""

    entries: Callable[[], Iterator[Entry]]
    label: Callable[[Sequence[str | None], LabelOptions], Labelling] = _own_labels
    passed_over: Counter[str] = field(default_factory=Counter)
    """The files that are not images, by suffix."""
    other_splits: Counter[str] = field(default_factory=Counter)
    """The files or arrays of each split that was left out."""
    fitted: bool = False
    """Whether the images were cropped when sfbd wrote them."""


def check_pixels(name: str, height: int, width: int) -> None:
    if height * width > MAX_SOURCE_PIXELS:
        raise too_many_pixels(name)


def too_many_pixels(name: str) -> SfbdError:
    return SfbdError(f"{name} is past the limit of {MAX_SOURCE_PIXELS:,} pixels for one image")
