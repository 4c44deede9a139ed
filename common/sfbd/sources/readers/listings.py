"""Picks the reader for whatever the user named as a SOURCE."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sfbd.errors import SfbdError
from sfbd.output.staging import MANIFEST
from sfbd.sources import trees
from sfbd.sources.entries import Listing
from sfbd.sources.readers import arrays, files, named, parquet
from sfbd.sources.splits import SPLITS, choose_split, path_splits

type SourceLike = str | os.PathLike[str] | np.ndarray
"""A path, the name of a public data set, or an array of images."""

type Labels = Sequence[str | None] | bool | None
"""A class name or None for each image of an array; or whether to take the source's own."""

type Persons = Sequence[str | int] | np.ndarray | None
"""A name or number for the person in each image of an array."""

_ARRAYS = (".npy", ".npz")


class Choices(NamedTuple):
    """What the user said, where a source can be read in more ways than one."""

    layout: str | None
    key: str | None
    split: str | None


class _Reading(NamedTuple):
    """One way to read a folder."""

    what: str
    images: int
    names: list[str]
    listing: Callable[[], Listing]


def name_of(source: SourceLike) -> str:
    return "array" if isinstance(source, np.ndarray) else os.fspath(source)


def list_source(source: SourceLike, choices: Choices, labels: Labels, people: Persons) -> Listing:
    if choices.split not in (None, *SPLITS):
        raise SfbdError(f"--split is one of {', '.join(SPLITS)}, not {choices.split!r}")
    columns = {"labels": labels, "people": people}
    given = {t: v for t, v in columns.items() if v is not None and not isinstance(v, bool)}
    if isinstance(source, np.ndarray):
        return arrays.list_array(source, name_of(source), choices.layout, given)
    if given:
        raise SfbdError(f"a list of {' or '.join(given)} goes with an array, not with {source}")

    path = Path(source).expanduser()
    if not source or not path.exists():
        if isinstance(source, str) and source.partition(":")[0] in named.NAMES:
            return named.list_named(source, choices.split)
        raise SfbdError(f"{source} does not exist, and is not one of {', '.join(named.NAMES)}")

    suffix = trees.suffix_of(path.name)
    if path.is_dir():
        return _list_folder(path, choices)
    if suffix in _ARRAYS:
        return _list_arrays(path, choices)
    if suffix == ".parquet":
        return parquet.list_parquet(str(path), [path], choices.key)
    if suffix in trees.ARCHIVE_SUFFIXES:
        tree = trees.archive_tree(path, files.is_image)
        return files.list_files(str(path), tree, *files.find_images(tree), choices.split)
    tree = trees.folder_tree(path.parent, [path.name])
    images, others = files.find_images(tree)
    if suffix and not images:
        raise SfbdError(
            f"{path} is not a folder, an image, or a zip, tar, npy, npz or parquet file"
        )
    return files.list_files(str(path), tree, images, others, None)


def _list_arrays(path: Path, choices: Choices) -> Listing:
    if trees.suffix_of(path.name) == ".npy":
        return arrays.list_npy(path, choices.layout)
    return arrays.list_npz(path, choices.layout, choices.key, choices.split)


def _is_dataset(folder: Path) -> bool:
    return (folder / MANIFEST).is_file() and (folder / "noisy.npy").is_file()


def _list_folder(root: Path, choices: Choices) -> Listing:
    """A folder's image files or, if those are only strays, its shards, archives or array."""
    if _is_dataset(root):
        raise SfbdError(f"{root} is a dataset of noisy images, not a source of images")
    tree = trees.folder_tree(root, trees.walk(root))
    images, others = files.find_images(tree)

    packed, faults = [], []
    for read, suffixes in (
        (_parquet_shards, (".parquet",)),
        (_archives, trees.ARCHIVE_SUFFIXES),
        (_array_file, _ARRAYS),
    ):
        if any(suffix in others for suffix in suffixes):
            names = [n for n in tree.names if n.lower().endswith(suffixes)]
            try:
                packed.append(read(root, [n for n in names if not trees.is_clutter(n)], choices))
            except SfbdError as error:
                faults.append(error)
    most = max([len(images), *(reading.images for reading in packed)])
    if faults and most <= 2:  # What could not be read may well be the real source.
        raise faults[0]
    if len(images) == most:
        return files.list_files(str(root), tree, images, others, choices.split)

    best, *rest = sorted(packed, key=lambda reading: -reading.images)
    rivals = [(f"images in {reading.what}", reading.images) for reading in rest]
    for what, count in [("image files", len(images)), *rivals]:
        if count > max(2, most // 10):
            raise SfbdError(
                f"{root} holds both {count:,} {what} and {most:,} images in {best.what}: "
                "name the one that you mean, or move the other away"
            )
    listing = best.listing()
    unused = Counter(map(trees.suffix_of, images)) + others
    unused -= Counter(map(trees.suffix_of, best.names))
    return replace(listing, passed_over=listing.passed_over + unused)


def _parquet_shards(root: Path, names: list[str], choices: Choices) -> _Reading:
    counts = {name: parquet.count_images(root / name) for name in names}
    shards = [name for name in names if counts[name]]

    def listing() -> Listing:
        splits = path_splits(shards)
        kept, other_splits = choose_split(str(root), shards, choices.split, splits)
        found = parquet.list_parquet(str(root), [root / name for name in kept], choices.key)
        return replace(found, other_splits=other_splits, has_splits=any(splits))

    return _Reading("parquet files", sum(counts.values()), shards, listing)


def _archives(root: Path, names: list[str], choices: Choices) -> _Reading:
    tree = trees.joined([trees.archive_tree(root / n, files.is_image, f"{n}/") for n in names])
    images, others = files.find_images(tree)
    listing = partial(files.list_files, str(root), tree, images, others, choices.split)
    return _Reading("archives", len(images), names, listing)


def _array_file(root: Path, names: list[str], choices: Choices) -> _Reading:
    names = [name for name in names if not _is_dataset((root / name).parent)]
    counts = {name: arrays.count_images(root / name) for name in names}
    found = [name for name in names if counts[name]]

    def listing() -> Listing:
        if len(found) > 1:
            raise SfbdError(f"{root} holds arrays such as {found[0]} and {found[1]}: name one")
        return _list_arrays(root / found[0], choices)

    return _Reading("arrays", max(counts.values(), default=0), found, listing)
