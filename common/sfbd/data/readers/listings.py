"""Picks the reader for whatever the user named as a SOURCE."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from sfbd.data.dataset import MANIFEST
from sfbd.data.readers import arrays, dicom, files, image_files, named, parquet
from sfbd.data.readers.entries import Listing
from sfbd.errors import SfbdError

SourceLike = str | os.PathLike[str] | np.ndarray
"""A path, the name of a public data set, or an array of images."""

Labels = Sequence[str] | bool | None
"""A class name for each image of an array; or whether to take them from folders and columns."""


def name_of(source: SourceLike) -> str:
    return "array" if isinstance(source, np.ndarray) else os.fspath(source)


def list_source(source: SourceLike, layout: str | None, key: str | None, labels: Labels) -> Listing:
    given = None if labels is None or isinstance(labels, bool) else labels
    if isinstance(source, np.ndarray):
        return arrays.list_array(source, name_of(source), layout, given)
    if given is not None:
        raise SfbdError(f"a list of labels goes with an array, not with {source}")

    path = Path(source).expanduser()
    if not source or not path.exists():
        if isinstance(source, str) and source.partition(":")[0] in named.NAMES:
            return named.list_named(source)
        raise SfbdError(f"{source} does not exist, and is not one of {', '.join(named.NAMES)}")

    suffix = files.suffix_of(path.name)
    pictures = image_files.SUFFIXES | dicom.SUFFIXES
    if path.is_dir():
        if (path / MANIFEST).is_file() and (path / "noisy.npy").is_file():
            raise SfbdError(f"{path} is a dataset of noisy images, not a source of images")
        names = files.walk(path)
        shards = [path / name for name in names if files.suffix_of(name) == ".parquet"]
        if shards and not any(files.suffix_of(name) in pictures for name in names):
            return parquet.list_parquet([s for s in shards if not s.name.startswith(".")], key)
        found = partial(files.folder_files, path, names)
    elif suffix == ".npy":
        return arrays.list_npy(path, layout)
    elif suffix == ".npz":
        return arrays.list_npz(path, layout, key)
    elif suffix == ".parquet":
        return parquet.list_parquet([path], key)
    elif suffix == ".zip":
        found = partial(files.zip_files, path)
    elif path.name.lower().endswith(files.TAR_SUFFIXES):
        found = partial(files.tar_files, path)
    elif suffix in pictures or not suffix:
        found = partial(files.folder_files, path.parent, [path.name])
    else:
        raise SfbdError(
            f"{path} is not a folder, an image, or a zip, tar, npy, npz or parquet file"
        )
    return files.list_files(found, dicom_folders=labels is True)
