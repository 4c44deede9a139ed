"""The classes of a source's images, and whether they may go into a dataset."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from sfbd.errors import SfbdError
from sfbd.sources.entries import Labelling, LabelOptions
from sfbd.sources.labelling.folders import FOLDERS
from sfbd.sources.readers.listings import Labels
from sfbd.sources.source import Source
from sfbd.text import some

UNLABELLED = -1
Names = Sequence[str | None]


def image_classes(source: Source, options: LabelOptions | None = None) -> list[str | None]:
    """The class name of each image that `source.batches` yields, or None if it has none."""
    names = read_labels(source, options or LabelOptions()).names
    return [names[position] for position in source.readable()]


def label_options(
    labels: Labels,
    table: str | os.PathLike[str] | None,
    column: str | None,
    level: int | None,
    group: str | None = None,
) -> tuple[LabelOptions, bool]:
    """The user's options, and whether they ask for classes outright."""
    if level is not None and level < 1:
        raise SfbdError(f"--label-level must be 1 or more, not {level}")
    if level and column:
        raise SfbdError("give --label-level or --label-column, not both")
    if labels is False and (column or level):
        raise SfbdError("--no-labels does not go with --label-column or --label-level")
    path = None if table is None else Path(table).expanduser()
    asked = labels is True or bool(column or level)
    return LabelOptions(labels is not False, path, column, level, group), asked


def read_labels(source: Source, options: LabelOptions) -> Labelling:
    """By position in the source."""
    found = source.listing.label(source.tags, options)
    spelled = {
        name: _readable(name) if name and options.wanted else None for name in {*found.names}
    }
    return found._replace(names=[spelled[name] for name in found.names])


def settle_labels(
    private: Source,
    clean: Source | None,
    options: LabelOptions,
    asked: bool,
    refuse: Callable[[str], None],
) -> tuple[Labelling, Names]:
    """The labels of both sources. Folder names may name people, so they must be `asked` for."""
    own = read_labels(private, options)
    classes = set(choose_classes(own.names))
    public: Names = []
    if clean:
        borrowed = LabelOptions(options.wanted, None, options.column, options.level, borrowed=True)
        public = read_labels(clean, borrowed).names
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
    classes = sorted({name for name in names if name is not None})
    return tuple(classes) if len(classes) > 1 else ()


def encode(names: Names, classes: tuple[str, ...]) -> np.ndarray:
    indices: dict[str | None, int] = {name: index for index, name in enumerate(classes)}
    return np.array([indices.get(name, UNLABELLED) for name in names], np.int32)


def _readable(name: str) -> str:
    """As a user would type it: macOS stores accents apart, and a name may not be text at all."""
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())
