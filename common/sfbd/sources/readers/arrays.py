"""Arrays of images: in memory, in a .npy file, or streamed from a .npz file."""

import math
import re
import zipfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES, MAX_MEMBER_BYTES
from sfbd.sources.entries import Entry, Listing, Picture, check_pixels
from sfbd.sources.splits import choose_split, split_in, without_split
from sfbd.sources.tables import Key, Table, as_cells, declared, open_table
from sfbd.sources.trees import ARCHIVE_ERRORS

LAYOUTS = ("NHW", "NHWC", "NCHW")
FITTED = "sfbd_fitted"
"""The array that marks an .npz file's images as cropped already."""

type Header = tuple[tuple[int, ...], bool, np.dtype]


def list_array(
    array: np.ndarray, name: str, layout: str | None, columns: Mapping[str, Iterable[Any]]
) -> Listing:
    listing = _list_rows(lambda: np.asarray(array), array.shape, array.dtype, name, layout)
    tables = [declared(name, listing.keys, columns)] if columns else []
    return replace(listing, tables=lambda: tables)


def list_npy(path: Path, layout: str | None) -> Listing:
    """With the table that `sfbd sample` writes beside it."""
    with _reading(path):
        array = np.lib.format.open_memmap(path, mode="r")
    found = [path.with_name(f"{path.stem}-labels.{kind}") for kind in ("csv", "jsonl")]
    return replace(
        list_array(array, str(path), layout, {}),
        tables=lambda: [open_table(table) for table in found if table.is_file()],
    )


def count_images(path: Path) -> int:
    """The length of the longest array in a .npy or .npz file that has the shape of images."""
    with _reading(path):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                shapes = [_read_header(file)[0]]
        else:
            with zipfile.ZipFile(path) as archive:
                shapes = [header[0] for header in _headers(archive).values()]
    fitting = [s for s in shapes if len(s) == 4 or (len(s) == 3 and s[2] > 4)]
    return max((shape[0] for shape in fitting), default=0)


def list_npz(path: Path, layout: str | None, key: str | None, split: str | None) -> Listing:
    """The one array of images in the file or its split, with the arrays that go with it."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        headers = _headers(archive)
        found = [name for name in headers if len(headers[name][0]) > 2 and key in (None, name)]
        splits = list(map(split_in, found))
        found, other_splits = choose_split(str(path), found, "all" if key else split, splits)
        if len(found) != 1:
            raise SfbdError(
                f"{path} holds {', '.join(headers) or 'no arrays'}: "
                "name the array of images with --key"
            )
        shape, column_major, dtype = headers[found[0]]
        # Its images are interleaved, so it cannot be streamed.
        whole = _read_whole(archive, found[0], headers[found[0]]) if column_major else None

    def rows() -> Iterator[np.ndarray]:
        size = math.prod(shape[1:]) * dtype.itemsize
        with _reading(path), zipfile.ZipFile(path) as npz, npz.open(f"{found[0]}.npy") as file:
            _read_header(file)
            for _ in range(shape[0]):
                yield np.frombuffer(file.read(size), dtype).reshape(shape[1:])

    layout = "NHWC" if FITTED in headers else layout
    listing = _list_rows(rows if whole is None else lambda: whole, shape, dtype, str(path), layout)
    table = _npz_table(path, headers, found[0])
    return replace(
        listing,
        tables=lambda: [table] if table.header else [],
        other_splits=other_splits,
        has_splits=any(splits),
        fitted=FITTED in headers,
    )


def _headers(archive: zipfile.ZipFile) -> dict[str, Header]:
    return {
        member.removesuffix(".npy"): _read_header(archive.open(member))
        for member in archive.namelist()
        if member.endswith(".npy")
    }


def _npz_table(path: Path, headers: dict[str, Header], images: str) -> Table:
    """The arrays that have a value for each image. `classes` names the labels."""
    count, split = headers[images][0][0], split_in(images)
    fitting = [
        name
        for name, (shape, _, _) in headers.items()
        if shape[:1] == (count,) and len(shape) < 3 and split_in(name) in (None, split)
    ]
    arrays = {
        without_split(name): name
        for name in fitting
        if name != "classes" and not headers[name][2].hasobject
    }
    keras = re.sub(r"(?i)(?<![a-z])x(?![a-z])", "y", images)
    own = [images.replace("images", "labels"), f"{images}_labels", keras, "labels"]
    if label := next(filter(fitting.__contains__, own), None):
        arrays = {"label": label} | {t: n for t, n in arrays.items() if n != label and t != "label"}
    titles, named = list(arrays), label is not None and "classes" in headers

    @cache
    def cells(at: int) -> list[str]:
        with _reading(path), zipfile.ZipFile(path) as archive:
            name, classes = arrays[titles[at]], None
            values = _read_whole(archive, name, headers[name])
            if named and name == label:
                classes = as_cells(_read_whole(archive, "classes", headers["classes"]).ravel())
                if values.dtype.kind in "ui" and values.max(initial=0) >= len(classes):
                    raise ValueError(f"it has the label {values.max()}, but {len(classes)} classes")
        return as_cells(values.tolist(), classes)

    return Table(str(path), titles, cells, {"label"} if named else (), range(count))


def _list_rows(
    rows: Callable[[], Iterable[np.ndarray]],
    shape: tuple[int, ...],
    dtype: np.dtype,
    name: str,
    layout: str | None,
) -> Listing:
    if dtype.kind not in "buif":
        raise SfbdError(f"{name} holds {dtype} values, not pixels")
    layout = _choose_layout(name, shape, layout)
    check_pixels(name, shape[layout.index("H")], shape[layout.index("W")])
    if shape[0] > MAX_IMAGES:
        raise SfbdError(f"{name} is past the limit of {MAX_IMAGES:,} images")
    channels = shape[layout.index("C")] if "C" in layout else 1
    traits = math.prod(shape[1:]) > 128 * 128, lambda: channels if dtype == np.uint8 else None

    def entries(wanted: Container[Key]) -> Iterator[Entry]:
        for index, row in enumerate(rows()):
            if index in wanted:
                values = row.transpose(1, 2, 0) if layout == "NCHW" else row
                yield Entry(f"{name}[{index}]", index, partial(Picture.of, values), *traits)

    return Listing(range(shape[0]), entries)


def _choose_layout(name: str, shape: tuple[int, ...], stated: str | None) -> str:
    fits = [
        layout
        for layout in LAYOUTS
        if len(layout) == len(shape)
        and 0 not in shape[1:]
        and ("C" not in layout or shape[layout.index("C")] in (1, 3))
        and (stated is None or layout == stated.upper())
    ]
    described = f"{name} has shape {' x '.join(map(str, shape)) or '()'}"
    if not fits:
        if len(shape) == 4 and not {shape[1], shape[3]} & {1, 3}:
            described += f", with {min(shape[1], shape[3])} channels"
        expected = f"--layout {stated}" if stated else f"any --layout ({', '.join(LAYOUTS)})"
        raise SfbdError(f"{described}, which does not fit {expected} with 1 or 3 channels")
    if len(fits) > 1:
        raise SfbdError(f"{described}, which is ambiguous: give --layout {' or '.join(fits)}")
    if not stated and fits == ["NHW"] and shape[2] in (3, 4):
        raise SfbdError(
            f"{described}, like one colour image: add a first axis, or give --layout NHW"
        )
    return fits[0]


def _read_header(file: IO[bytes]) -> Header:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _read_whole(archive: zipfile.ZipFile, key: str, header: Header) -> np.ndarray:
    if math.prod(header[0]) * header[2].itemsize > MAX_MEMBER_BYTES:
        raise SfbdError(
            f"{key} in {archive.filename} inflates past the limit of {MAX_MEMBER_BYTES >> 20} MiB "
            "for an array that cannot be streamed: save the images as .npy"
        )
    with archive.open(f"{key}.npy") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (*ARCHIVE_ERRORS, RuntimeError, SyntaxError, TokenError) as error:
        raise SfbdError(f"cannot read {path}: {error}") from error
