"""The classes and the people of a source's images, and whether those may go into a dataset."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from sfbd.errors import SfbdError
from sfbd.output.cells import gist
from sfbd.sources.entries import Labelling, LabelOptions, Unlisted
from sfbd.sources.labelling.catalogue import Catalogue
from sfbd.sources.labelling.folders import FOLDERS
from sfbd.sources.readers.listings import Labels
from sfbd.sources.source import Source
from sfbd.text import some

UNLABELLED = -1
type Names = Sequence[str | None]


class People(NamedTuple):
    numbers: np.ndarray
    """By position in the source: equal for the images of one person."""
    known: bool
    """False if any image was taken as a person, for want of better knowledge."""
    origin: str
    """Where they were found, or empty."""


def image_classes(source: Source) -> list[str | None]:
    """The class name of each image that `source.batches` yields, or None if it has none."""
    names = read_labels(source).names
    return [names[position] for position in source.readable()]


def label_options(
    labels: Labels,
    table: str | os.PathLike[str] | None,
    column: str | None,
    level: int | None,
    group: str | Literal[False] | None = None,
    where: Mapping[str, object] | None = None,
    unlisted: Unlisted | None = None,
) -> LabelOptions:
    if level is not None and level < 1:
        raise SfbdError(f"--label-level must be 1 or more, not {level}")
    if level and column:
        raise SfbdError("give --label-level or --label-column, not both")
    if labels is False and (column or level):
        raise SfbdError("--no-labels does not go with --label-column or --label-level")
    if unlisted not in (None, "skip", "keep"):
        raise SfbdError(f"--unlisted is skip or keep, not {unlisted!r}")
    path = None if table is None else Path(table).expanduser()
    rows = tuple((title, str(value)) for title, value in (where or {}).items())
    asked = labels is True or bool(column or level)
    return LabelOptions(labels is not False, path, column, level, group, rows, unlisted, asked)


def read_labels(source: Source) -> Labelling:
    """By position in the source."""
    found = source.catalogue.classes(source.tags)
    source.catalogue.check_listed(source.tags, suspect_only=True)
    spelled = {name: _readable(name) if name else None for name in {*found.names}}
    return found._replace(names=[spelled[name] for name in found.names])


def read_people(source: Source) -> People:
    """From a column or `--group`, or else from DICOM's patient ids and from volumes."""
    found: Sequence[Hashable]
    if stated := source.catalogue.people(source.tags):
        found, origin = stated.names, stated.origin
    elif source.labelling.group is False:
        found, origin = [None] * source.count, ""
    else:
        slices = Counter(notes.volume for notes in source.notes)
        volumes = {name: ("volumes", name) for name in slices if name and slices[name] > 1}
        found = [
            ("DICOM's patient ids", patient) if patient else volumes.get(volume or "")
            for patient, volume, _ in source.notes
        ]
        origin = " and ".join(sorted({who[0] for who in found if isinstance(who, tuple)}))
    firsts: dict[Hashable, int] = {}
    numbers = [firsts.setdefault(who, at) if who else at for at, who in enumerate(found)]
    known = all(who or tag is None for who, tag in zip(found, source.tags, strict=True))
    return People(np.array(numbers), known, origin)


def person_ids(source: Source, options: LabelOptions) -> Names:
    """By position, what the person is called: unlike a number, it holds in another source too."""
    if options.group is False or source.listing.fitted:  # A test set has random numbers.
        return [None] * source.count
    stated = Catalogue(source.name, source.listing, options).people(source.tags)
    ids = stated.names if stated else [notes.patient for notes in source.notes]
    if stated and stated.origin == FOLDERS:  # Images in no folder are nobody's.
        ids = [Path(path or "").name for path in ids]
    return [gist(who) if who else None for who in ids]


def settle_labels(
    private: Source, clean: Source | None, refuse: Callable[[str], None]
) -> tuple[Labelling, Names]:
    """The labels of both sources. Folder names may name people, so they must be asked for."""
    own, asked = read_labels(private), private.labelling.asked
    try:
        private.catalogue.check_listed(private.tags)
    except SfbdError as error:
        refuse(str(error))
    classes = set(choose_classes(own.names))
    public = read_labels(clean).names if clean else []
    shown = set(filter(None, public))
    if len(shown) == 1 and not shown <= classes:  # One name is a wrapping folder's.
        shown = set()

    if asked and not classes:
        refuse(
            f"--labels found no two classes in {private.name}: put the images in a folder for "
            "each class, or name a table with --label-table"
        )
    elif own.origin == FOLDERS and not asked and not classes <= shown:
        refuse(
            f"the folders of {private.name} ({some(sorted(classes))}) would become class names in "
            "the shared model: give --labels if they are classes, or --no-labels if they may "
            "name people"
        )
    if clean and (strange := shown - set(own.names)):
        refuse(
            f"the clean images in {clean.name} have classes ({some(sorted(strange))}) that the "
            f"private ones lack ({some(sorted(classes)) or 'they have none'}): make the names "
            "match, or give --no-labels"
        )
    return own, public


def choose_classes(names: Names) -> tuple[str, ...]:
    """The classes in order. One class alone tells nothing apart, and counts as none."""
    classes = sorted({name for name in names if name is not None}, key=class_order)
    return tuple(classes) if len(classes) > 1 else ()


def class_order(name: str) -> tuple[bool, int, str]:
    """A key that sorts whole numbers first and by value, so that label 10 stays class 10."""
    return (False, int(name), name) if re.fullmatch(r"-?\d{1,18}", name) else (True, 0, name)


def encode(names: Names, classes: tuple[str, ...]) -> np.ndarray:
    indices: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    return np.array([indices.get(name, UNLABELLED) for name in names], np.int32)


def _readable(name: str) -> str:
    """As a user would type it: macOS stores accents apart, and a name may not be text at all."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())
