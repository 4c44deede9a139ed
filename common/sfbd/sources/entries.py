"""What the readers share: each yields entries, and an entry decodes to one picture."""

import io
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from sfbd.errors import SfbdError
from sfbd.limits import MAX_SOURCE_PIXELS
from sfbd.sources.tables import Key, Table

Kind = str
"""A kind of pixel value, with a scale of its own: `8-bit`, `integer`, `float`, or a depth that a
DICOM file declares, such as `12-bit`."""

type Content = Path | bytes

type Place = tuple[str, int]
"""The volume that a slice is from, and a number that orders it there."""

Unlisted = Literal["skip", "keep"]

type Rank = tuple[int, int]
"""A value's place among the distinct ones of its column, and their number. A dataset keeps this
of `--where`, as the value may be a name."""


class Notes(NamedTuple):
    """What an image's own file says of it."""

    patient: str | None = None
    volume: str | None = None
    burned_in: bool = False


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


class Entry(NamedTuple):
    """One image of a source, not yet decoded."""

    name: str
    tag: Key
    decode: Callable[[], Picture]
    """Any exception but SfbdError and NotAnImage means that this one image is damaged."""
    is_heavy: bool = True
    """Whether decoding takes long enough outside Python to be worth a thread."""
    byte_channels: Callable[[], int | None] = lambda: None
    """The most channels it can have, if it is known without decoding to be 8-bit."""
    notes: Notes = Notes()


@dataclass(frozen=True)
class LabelOptions:
    """What the user said of a source's table: where classes and people are, and which rows."""

    wanted: bool = True
    table: Path | None = None
    column: str | None = None
    level: int | None = None
    group: str | Literal[False] | None = None
    """The column of people. False takes each image as a person."""
    where: tuple[tuple[str, str | Rank], ...] = ()
    unlisted: Unlisted | None = None
    asked: bool = False
    """Whether classes were asked for outright."""
    borrowed: bool = False
    """Whether they were given for another source, and so hold only where they apply."""

    def lent(self) -> "LabelOptions":
        """For a source that goes with this one, such as its clean images or a control."""
        where = tuple(pair for pair in self.where if isinstance(pair[1], str))
        return replace(self, table=None, where=where, borrowed=True)


class Labelling(NamedTuple):
    """The class or the person of each image, by position, and where those were found."""

    names: Sequence[str | None]
    origin: str
    remark: str = ""
    """What the user may have overlooked."""


@dataclass(frozen=True)
class Listing:
    """A source's images, and the tables that it holds."""

    keys: Sequence[Key]
    """The paths of its files, or the range of its rows."""
    entries: Callable[[Container[Key]], Iterator[Entry]]
    """Those of the given keys: the same ones in the same order at every call."""
    tables: Callable[[], Sequence[Table]] = tuple
    label_files: Callable[[], Sequence[Table]] = tuple
    """Tables that are read only if classes are wanted."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """The files that are not images, by suffix."""
    other_splits: Counter[str] = field(default_factory=Counter)
    """The files or arrays of each split that was left out."""
    has_splits: bool = False
    """Whether the names of its files or arrays tell any."""
    fitted: bool = False
    """Whether the images were cropped when sfbd wrote them."""


def upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """An H x W x C array as it is meant to be seen, in the eight orientations of EXIF and TIFF."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def as_file(content: Content) -> Path | io.BytesIO:
    return content if isinstance(content, Path) else io.BytesIO(content)


def require(module: str, extra: str, name: str) -> Any:
    """Import a module, or say which extra reading `name` needs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SfbdError(
            f"reading {name} needs the `{extra}` extra: pip install {module.partition('.')[0]}"
        ) from error


def check_pixels(name: str, height: int, width: int) -> None:
    if height * width > MAX_SOURCE_PIXELS:
        raise too_many_pixels(name)


def wrong_channels(count: int) -> ValueError:
    return ValueError(f"it has {count} channels; save one or three of them")


def too_many_pixels(name: str) -> SfbdError:
    return SfbdError(f"{name} is past the limit of {MAX_SOURCE_PIXELS:,} pixels for one image")
