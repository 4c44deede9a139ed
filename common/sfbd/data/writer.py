"""Writes a dataset folder whole or not at all, and never over another."""

import errno
import hashlib
import math
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from sfbd.data.dataset import LABEL_TYPE, MANIFEST, PEOPLE, PIXEL_TYPE, Manifest, Origin
from sfbd.errors import SfbdError
from sfbd.output.staging import check_output, new_output
from sfbd.pixels import to_bytes
from sfbd.sources.readers.arrays import FITTED
from sfbd.sources.source import Source

_CHUNK_BYTES = 8 << 20


class Spool:
    """Images in the order they came, in a file with no name, which goes with the process."""

    def __init__(self, file: IO[bytes], shape: tuple[int, int, int]) -> None:
        self._file = file
        self.shape = shape
        self.count = 0

    def append(self, images: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(images, PIXEL_TYPE).data)
        self.count += len(images)

    def take(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The given rows, a chunk at a time."""
        self._file.flush()
        size = math.prod(self.shape) * PIXEL_TYPE.itemsize
        step = _CHUNK_BYTES // size
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step].tolist()
            data = b"".join(os.pread(self._file.fileno(), size, row * size) for row in chunk)
            yield np.frombuffer(data, PIXEL_TYPE)


@contextmanager
def spool_beside(out: Path, shape: tuple[int, int, int]) -> Iterator[Spool]:
    """A spool on the disk that the user chose for the dataset."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryFile(dir=out if out.is_dir() else out.parent) as file:
        yield Spool(file, shape)


@contextmanager
def within_means(out: Path) -> Iterator[None]:
    """Turn a lack of memory or of disk into a line that says what to change."""
    try:
        yield
    except MemoryError:
        raise SfbdError(
            f"memory ran out while making {out}: give a smaller --size, or fewer images"
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise SfbdError(
            f"cannot write {error.filename or out}: {error.strerror}; making a dataset takes twice "
            "its size, so free some space, or give another --out or a smaller --size"
        ) from None


@dataclass(frozen=True)
class Part:
    """The noisy or the clean images: which rows of a spool to store, in what order."""

    spool: Spool
    rows: np.ndarray
    labels: np.ndarray
    """One for each of `rows`."""
    people: np.ndarray | None = None


def check_vacant(out: Path) -> None:
    """Refuse a path that holds anything. An empty folder will do."""
    try:
        check_output(out, folder=True)
    except SfbdError:
        raise SfbdError(
            f"{out} already exists, and a dataset is never overwritten: two noisy copies of an "
            "image can be averaged; put only new images in a new dataset"
        ) from None
    check_output(out, folder=True, private=True)


def write_dataset(
    out: Path, sigma: float, noisy: Part, clean: Part, classes: tuple[str, ...], origin: Origin
) -> None:
    shape = noisy.spool.shape
    checksums = {}
    with new_output(out, folder=True, private=True) as folder:
        for name, part in (("noisy", noisy), ("clean", clean)):
            count = len(part.rows)
            file = folder / f"{name}.npy"
            checksums[file.name] = _save(
                file, PIXEL_TYPE, (count, *shape), part.spool.take(part.rows)
            )
            if classes:
                file = folder / f"{name}_labels.npy"
                checksums[file.name] = _save(file, LABEL_TYPE, (count,), [part.labels])
        if noisy.people is not None:
            checksums[PEOPLE] = _save(folder / PEOPLE, LABEL_TYPE, noisy.rows.shape, [noisy.people])
        manifest = Manifest(
            sigma=sigma,
            shape=shape,
            counts={"noisy": len(noisy.rows), "clean": len(clean.rows)},
            classes=classes,
            origin=origin,
            checksums=checksums,
        )
        (folder / MANIFEST).write_text(manifest.dumps(), encoding="utf-8")
        _sync(*folder.iterdir(), folder)
    _sync(out, out.parent)


def write_test_set(
    path: Path, source: Source, positions: set[int], columns: dict[str, np.ndarray]
) -> None:
    """An .npz file of the originals at `positions`, as the dataset's were fitted."""
    arrays = {FITTED: np.array(True)} | columns
    channels, height, width = source.shape
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as file:
                np.save(file, array)
        with archive.open("images.npy", "w", force_zip64=True) as file:
            _write_header(file, np.dtype(np.uint8), (len(positions), height, width, channels))
            written = 0
            for item in source.items(positions):
                written += bool(file.write(to_bytes(item.pixels).transpose(1, 2, 0).tobytes()))
    if written != len(positions):
        raise SfbdError(f"{source.name} changed while it was being read")
    _sync(path)


def _save(path: Path, dtype: np.dtype, shape: tuple[int, ...], chunks: Iterable[np.ndarray]) -> str:
    """Stream an array to a .npy file, and return the file's checksum."""
    with path.open("w+b") as file:
        _write_header(file, dtype, shape)
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, dtype).data)
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_header(file: IO[bytes], dtype: np.dtype, shape: tuple[int, ...]) -> None:
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)


def _sync(*paths: Path) -> None:
    """Noise cannot be drawn again, so a dataset must outlast a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
