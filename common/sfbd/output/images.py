"""Writes a stream of images as a folder of pictures, one .npy file or one .npz file."""

import csv
import json
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import numpy as np
from PIL import Image

from sfbd.errors import SfbdError
from sfbd.output.cells import INDEX_COLUMN, survive_csv
from sfbd.output.staging import new_output
from sfbd.pixels import to_bytes

Format = Literal["png", "png16", "tiff"]

_LONGEST_FOLDER_NAME = 50
_TAKEN_WORDS = re.compile(
    r"(?<![a-z])(train|val|dev|test|eval)(ing|id|idation|uation)?(set|data|split|images|imgs)?"
    r"(?![a-z])|^(con|prn|aux|nul|com\d|lpt\d)(?=$| *\.)",
    re.IGNORECASE,
)
"""What loaders take for a split, and Windows for a device."""


@dataclass(frozen=True)
class Contents:
    """What is being written, an entry for each image."""

    indices: np.ndarray
    labels: np.ndarray
    """Indices into `classes`; -1 is none."""
    classes: Sequence[str] = ()
    in_class_folders: bool = False

    @property
    def table_suffix(self) -> str:
        return ".csv" if survive_csv(self.classes) else ".jsonl"


@dataclass(frozen=True)
class Encoding:
    """`png` has 8 bits. The others have the source's own values, from `value_range`."""

    format: Format = "png"
    value_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if self.format != "png" and not self.value_range:
            raise SfbdError(f"--format {self.format} needs a model of images deeper than 8 bits")
        if self.format == "png16" and self._dtype != np.uint16:
            raise SfbdError("a PNG cannot hold this source's values: give --format tiff")

    @property
    def _dtype(self) -> type[np.integer]:
        low, high = sorted(self.value_range or (0, 0))
        kinds: list[type[np.integer]] = [np.uint16, np.int16, np.int32, np.int64]
        return next(k for k in kinds if np.iinfo(k).min <= low and high <= np.iinfo(k).max)

    @property
    def suffix(self) -> str:
        return ".tif" if self.format == "tiff" else ".png"

    def values(self, batch: np.ndarray) -> np.ndarray:
        """From floats on [-1, 1], N x C x H x W, to integers, N x H x W x C."""
        batch = batch.transpose(0, 2, 3, 1)
        if self.format == "png" or not self.value_range:
            return to_bytes(batch)
        return np.rint(np.interp(batch, (-1, 1), self.value_range)).astype(self._dtype)

    def save(self, path: Path, image: np.ndarray) -> None:
        image = np.ascontiguousarray(image[..., 0] if image.shape[2] == 1 else image)
        if self.format == "png":
            Image.fromarray(image).save(path)
        elif self.format == "png16":
            import imagecodecs  # Pillow has no 16-bit colour.

            path.write_bytes(imagecodecs.png_encode(image))
        else:
            import tifffile

            tifffile.imwrite(path, image, photometric="rgb" if image.ndim == 3 else "minisblack")


def beside(out: Path, ending: str) -> Path:
    """The name of a file that goes with `out`."""
    out = out if out.name else out.resolve()
    stem = out.stem if out.suffix.lower() in (".npy", ".npz") else out.name
    return out.with_name(f"{stem}-{ending}")


def write_images(
    out: Path,
    batches: Iterable[np.ndarray],
    contents: Contents,
    encoding: Encoding = Encoding(),
    *,
    private: bool = False,
) -> None:
    """`batches` are floats on [-1, 1], N x C x H x W."""
    kind, values = out.suffix.lower(), map(encoding.values, batches)
    if kind in (".png", ".jpg", ".tif"):
        raise SfbdError(f"--out is a folder for pictures, FILE.npy or FILE.npz, not {out.name}")
    with ExitStack() as stack:
        is_array = kind in (".npy", ".npz")
        staged = stack.enter_context(new_output(out, folder=not is_array, private=private))
        if kind == ".npz":
            named = {"labels": contents.labels, "classes": np.array(contents.classes)}
            write_archive(staged, values, len(contents.labels), named if contents.classes else {})
        elif kind == ".npy":
            if contents.classes:
                path = beside(out, f"labels{contents.table_suffix}")
                table = stack.enter_context(new_output(path, private=private))
                _write_table(table, "index", range(len(contents.labels)), contents)
            with staged.open("wb") as file:
                write_array(file, values, len(contents.labels))
        else:
            _write_pictures(staged, values, contents, encoding)


def write_array(file: IO[bytes], batches: Iterable[np.ndarray], count: int) -> None:
    """A .npy file of `count` rows, with the shape and type of the first batch's."""
    written = 0
    for number, batch in enumerate(batches):
        if not number:
            shape = (count, *batch.shape[1:])
            header = {"descr": batch.dtype.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(batch.tobytes())
        written += len(batch)
    if written != count:
        raise SfbdError("the images changed while they were being read")


def write_archive(
    path: Path, batches: Iterable[np.ndarray], count: int, arrays: Mapping[str, np.ndarray]
) -> None:
    """An .npz file of `images`, which are streamed, and of `arrays`."""
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("images.npy", "w", force_zip64=True) as member:
            write_array(member, batches, count)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _write_pictures(
    folder: Path, batches: Iterable[np.ndarray], contents: Contents, encoding: Encoding
) -> None:
    homes = _folder_names(contents.classes) if contents.in_class_folders else []
    for label in np.unique(contents.labels) if homes else ():
        (folder / homes[label]).mkdir()

    def names() -> Iterator[str]:
        for label, index in zip(contents.labels, contents.indices, strict=True):
            yield f"{homes[label] + '/' if homes else ''}{index:06d}{encoding.suffix}"

    for name, image in zip(names(), (image for batch in batches for image in batch), strict=True):
        encoding.save(folder / name, image)
    if contents.classes:
        _write_table(folder / f"metadata{contents.table_suffix}", "file_name", names(), contents)


def _write_table(path: Path, heading: str, keys: Iterable[object], contents: Contents) -> None:
    names = [*contents.classes, None]
    rows = zip(keys, contents.labels.tolist(), strict=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            table = csv.writer(file)
            table.writerow([heading, "label"])
            table.writerows((key, names[label]) for key, label in rows)
        else:
            for key, label in rows:
                print(
                    json.dumps({heading: key, "label": names[label], INDEX_COLUMN: label}),
                    file=file,
                )


def _folder_names(classes: Sequence[str]) -> list[str]:
    """Names that any file system and loader takes, and that differ even where case is ignored."""
    names, taken = [], set()
    for label, name in enumerate(classes):
        name = "".join(
            letter if unicodedata.category(letter)[0] in "LMN" or letter in " +,.()-" else "_"
            for letter in name[:_LONGEST_FOLDER_NAME]
        )
        name = re.sub(r"^_+|\.(?=[a-zA-Z])", "_", name.strip(". ")) or "_"  # Not hidden, no suffix.
        name = _TAKEN_WORDS.sub(r"(\g<0>)", name)
        names.append(f"{name}~{label}" if name.casefold() in taken else name)
        taken.add(name.casefold())
    return names
