"""The one reader behind every command that takes a SOURCE.

Opening a source surveys it, mostly from headers, to settle what must hold for the whole set: the
size, the channels and the scale. Reading then streams it, so no original is ever copied to disk.
"""

import math
import operator
from collections import Counter, deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched, islice
from typing import NamedTuple

import numpy as np

from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES, MAX_SIDE
from sfbd.pixels import to_bytes
from sfbd.sources.entries import (
    Entry,
    Kind,
    LabelOptions,
    Listing,
    NotAnImage,
    Notes,
    Picture,
    Place,
)
from sfbd.sources.fitting import Box, Fit, Traits, check_masks, cropped, fitted, traits_of, zoom
from sfbd.sources.labelling.catalogue import Catalogue
from sfbd.sources.parallel import ordered_map
from sfbd.sources.readers.listings import Choices, Labels, Persons, SourceLike, list_source, name_of
from sfbd.sources.scales import Range, settle_scales, union
from sfbd.sources.tables import Key

type Size = int | tuple[int, int]
"""A side, or a height and a width."""

type Progress = Callable[[str, int, int | None], None]
"""Told what is being done, how many images are done, and how many there are if that is known."""


class Item(NamedTuple):
    """One image as it is read."""

    position: int
    name: str
    pixels: np.ndarray
    """float32 C x H x W on the pixel scale."""
    enlarged: bool
    place: Place | None
    traits: Traits


@dataclass
class Source:
    """Images of one shape, which can be read any number of times."""

    name: str
    choices: Choices
    listing: Listing
    catalogue: Catalogue
    picked: Container[Key]
    progress: Progress | None = None
    shape: tuple[int, int, int] = (0, 0, 0)
    resize: bool = False
    clip: bool = True
    value_range: Range | None = None
    """The values of black and white in images that are not 8-bit, if the user stated them."""
    crop: tuple[int, int] | None = None
    fit: Fit | None = None
    masks: tuple[Box, ...] = ()
    known_scales: Mapping[Kind, Range] = field(default_factory=dict)
    first: str = ""
    """The image that set the size."""
    count: int = 0
    """The entries, some of which may turn out to be damaged."""
    extents: dict[Kind, Range] = field(default_factory=dict)
    """The lowest and highest value of each kind."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The damaged images met so far, each with its cause."""
    tags: list[Key | None] = field(default_factory=list)
    """By position; None for an entry that the survey could not read."""
    notes: list[Notes] = field(default_factory=list)
    _strays: dict[str, str] = field(default_factory=dict)
    _lost: set[int] = field(default_factory=set)
    _read_whole: bool = False

    @property
    def labelling(self) -> LabelOptions:
        return self.catalogue.options

    @property
    def scales(self) -> dict[Kind, Range]:
        """The values that become -1 and 1, for each kind of value in the source."""
        return settle_scales(self.name, self.extents, self.value_range, self.known_scales)

    @property
    def passed_over(self) -> Counter[str]:
        """The files that are not images, counted by suffix or by what they are."""
        return self.listing.passed_over + Counter(self._strays.values())

    def share_depth(self, other: "Source") -> None:
        """Give the deep integers of two sources one scale."""
        deep = [set(source.extents) - {"8-bit", "float"} for source in (self, other)]
        for kind in deep[0] | deep[1] if all(deep) else ():
            found = [source.extents[kind] for source in (self, other) if kind in source.extents]
            self.extents[kind] = other.extents[kind] = union(found[0], found[-1])

    def readable(self) -> list[int]:
        """The positions of the images that `items` yields, which only reading them all tells."""
        if not self._read_whole:
            deque(self.items(), maxlen=0)
        return [position for position in range(self.count) if position not in self._lost]

    def batches(self, batch_size: int) -> Iterator[np.ndarray]:
        """Every image in the source's order, as uint8 N x C x H x W."""
        return map(to_bytes, stacked(self.items(), batch_size))

    def items(self, only: Container[int] | None = None) -> Iterator[Item]:
        """Every image, or those at the given positions, at full precision."""
        scales = self.scales

        def read(position: int, entry: Entry) -> Item:
            picture = self._decode(entry)
            size = picture.values.shape[:2]
            if not self.resize:
                self.check_size(entry.name, size)
            scale = scales.get(picture.kind) or scales["integer"]
            pixels = fitted(picture, self.shape, scale, self.clip, self.fit)
            for top, left, bottom, right in self.masks:
                pixels[:, top:bottom, left:right] = -1
            enlarged = zoom(size, self.shape[1:], self.fit) > 1
            traits = traits_of(picture, self.shape[1:], scale, self.fit)
            return Item(position, entry.name, pixels, enlarged, picture.place, traits)

        yield from self._each("Reading", read, only)
        self._read_whole |= only is None

    def sample(self, most: int, most_values: int) -> list[Item]:
        """Random images in random order, within both bounds. Always the same ones."""
        count = max(1, min(most, most_values // math.prod(self.shape)))
        order = np.random.default_rng(0).permutation(self.count)
        found: dict[int, Item] = {}
        start = 0
        while len(found) < count and start < len(order):  # Some entries may be damaged.
            wanted = set(order[start : start + count].tolist())
            found |= {item.position: item for item in self.items(wanted)}
            start += count
        return [found[at] for at in order[:start].tolist() if at in found][:count]

    def check_size(self, name: str, size: tuple[int, ...]) -> None:
        if size != self.shape[1:]:
            advice = "give --size to resize" if self.clip else "noisy images must match"
            raise SfbdError(
                f"{self.first} is {_spell(self.shape[1:])} but {name} is {_spell(size)}: {advice}"
            )

    def check_side(self) -> None:
        """Refuse images too large to train on, naming mixed sizes first if there are any."""
        if max(self.shape[1:]) <= MAX_SIDE:
            return
        sizes = self._each(
            "Checking", lambda _, entry: (entry.name, self._decode(entry).values.shape)
        )
        for name, shape in islice(sizes, 8):
            self.check_size(name, shape[:2])
        raise SfbdError(
            f"{self.first} is {_spell(self.shape[1:])}, past the limit of {MAX_SIDE} a side: "
            + ("give --size to resize" if self.clip else "cut noisy images into tiles")
        )

    def survey(self) -> None:
        """Take the first image's size, three channels if any image has colour, and the extents."""

        def inspect(_: int, entry: Entry) -> tuple[str, tuple[int, ...], Kind, Range] | None:
            channels = entry.byte_channels()
            if channels and channels <= self.shape[0] and "8-bit" in self.extents:
                return None  # Decoding it could change nothing.
            picture = self._decode(entry)
            values = picture.values
            shape = (3 if picture.has_colour else 1, *values.shape[:2])
            if picture.opacity is not None:
                values = np.where(picture.opacity, values, 0)
            return entry.name, shape, picture.kind, (float(values.min()), float(values.max()))

        for name, shape, kind, extent in filter(None, self._each("Checking", inspect)):
            if not self.first:
                self.first, self.shape = name, (1, shape[1], shape[2])
            self.shape = (max(self.shape[0], shape[0]), *self.shape[1:])
            self.extents[kind] = union(self.extents.get(kind), extent)
        for position in self._lost:
            self.tags[position] = None
        if not self.first:
            why = f", only other files ({', '.join(self.passed_over)})" * bool(self.passed_over)
            if self.skipped:
                why = "; {}: {}".format(*min(self.skipped.items()))
            raise SfbdError(f"{self.name} holds no readable image{why}")

    def _decode(self, entry: Entry) -> Picture:
        picture = entry.decode()
        return cropped(entry.name, picture, self.crop) if self.crop else picture

    def _each[T](
        self, stage: str, work: Callable[[int, Entry], T], only: Container[int] | None = None
    ) -> Iterator[T]:
        """Apply `work` to the entries in parallel, noting those that it cannot decode."""

        def entries() -> Iterator[tuple[int, Entry]]:
            total, done = self.count or None, 0
            for done, entry in enumerate(self.listing.entries(self.picked), 1):
                if done > MAX_IMAGES:
                    raise SfbdError(f"{self.name} is past the limit of {MAX_IMAGES:,} images")
                if self.progress and done % 16 == 1:
                    self.progress(f"{stage} {self.name}", done, total)
                if done > len(self.tags):
                    self.tags.append(entry.tag)
                    self.notes.append(entry.notes)
                if only is None or done - 1 in only:
                    yield done - 1, entry
            self.count = done

        def attempt(job: tuple[int, Entry]) -> list[T]:
            try:
                return [work(*job)]
            except SfbdError:
                raise
            except MemoryError:
                raise SfbdError(f"memory ran out while reading {job[1].name}") from None
            except NotAnImage as other:
                self._strays[job[1].name] = str(other)
            except Exception as error:  # Decoders raise all sorts on damaged files.
                self.skipped[job[1].name] = " ".join(str(error).split()) or type(error).__name__
            self._lost.add(job[0])
            return []

        for results in ordered_map(attempt, entries(), lambda job: job[1].is_heavy):
            yield from results


def open_source(
    source: SourceLike,
    *,
    size: Size | None = None,
    crop: Size | None = None,
    fit: Fit | None = None,
    masks: Sequence[Box] = (),
    scales: Mapping[Kind, Range] | None = None,
    channels: int | None = None,
    layout: str | None = None,
    value_range: Range | None = None,
    key: str | None = None,
    split: str | None = None,
    labels: Labels = None,
    people: Persons = None,
    labelling: LabelOptions | None = None,
    noisy: bool = False,
    progress: Progress | None = None,
) -> Source:
    """Survey a folder, archive, array, parquet file or named data set.

    `crop` cuts out the centre, `size` resizes and crops or pads as `fit` says, `masks` are then
    blanked, and `channels` converts. `layout`, `value_range`, `key`, `split` and `labelling` settle
    what a source leaves open, and `scales` are those of a dataset to match. `noisy` images are
    never resized or clipped. A volume gives all its slices.
    """
    if channels not in (None, 1, 3):
        raise SfbdError(f"images have 1 or 3 channels, not {channels}")
    if value_range is not None:
        low, high = value_range = float(value_range[0]), float(value_range[1])
        if not -math.inf < low < high < math.inf:
            raise SfbdError(f"--range must run from low to high, not {low:g}:{high:g}")
    wanted = None if size is None else _sides(size)
    if wanted and not 0 < min(wanted) <= max(wanted) <= MAX_SIDE:
        raise SfbdError(f"--size must be from 1 to {MAX_SIDE} a side, not {_spell(wanted)}")
    if crop is not None and min(_sides(crop)) < 1:
        raise SfbdError(f"--crop must be 1 or more a side, not {_spell(_sides(crop))}")
    if fit not in (None, "crop", "pad"):
        raise SfbdError(f"--fit is crop or pad, not {fit!r}")
    if fit and not wanted:
        raise SfbdError("--fit goes with --size")
    if labelling and labelling.table and not (people is None and isinstance(labels, bool | None)):
        raise SfbdError("give a table, or lists of labels and people, not both")

    name, choices = name_of(source), Choices(layout, key, split)
    listing = list_source(source, choices, labels, people)
    catalogue = Catalogue(name, listing, labelling or LabelOptions())
    opened = Source(
        name,
        choices,
        listing,
        catalogue,
        catalogue.pick(split),
        progress,
        resize=wanted is not None and not noisy,
        clip=not noisy,
        value_range=value_range,
        crop=None if crop is None or listing.fitted else _sides(crop),
        fit=fit,
        known_scales=scales or {},
    )
    opened.survey()
    if not opened.resize:
        opened.check_side()
    height, width = wanted if wanted and opened.resize else opened.shape[1:]
    opened.shape = (channels or opened.shape[0], height, width)
    opened.masks = check_masks(masks, height, width)
    return opened


def _sides(size: Size) -> tuple[int, int]:
    height, width = map(operator.index, np.broadcast_to(size, 2))
    return height, width


def stacked(items: Iterable[Item], batch_size: int) -> Iterator[np.ndarray]:
    """Their pixels in batches, the last of which may be short."""
    return map(np.array, batched((item.pixels for item in items), batch_size))


def _spell(size: tuple[int, ...]) -> str:
    return "x".join(map(str, size))
