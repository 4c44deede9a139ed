"""Writes a dataset folder whole or not at all, and never over another."""

import errno
import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from sfbd.data.dataset import LABEL_TYPE, MANIFEST, PEOPLE, PIXEL_TYPE, Manifest, Origin
from sfbd.errors import SfbdError
from sfbd.output.images import write_archive, write_array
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

    def append(self, images: np.ndarray) -> None:
        self._file.write(np.ascontiguousarray(images, PIXEL_TYPE).data)

    def take(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The given rows, in one chunk or more."""
        self._file.flush()
        size = math.prod(self.shape) * PIXEL_TYPE.itemsize
        step = _CHUNK_BYTES // size
        for start in range(0, len(rows) or 1, step):
            chunk = rows[start : start + step].tolist()
            data = b"".join(os.pread(self._file.fileno(), size, row * size) for row in chunk)
            yield np.frombuffer(data, PIXEL_TYPE).reshape(-1, *self.shape)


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
    checksums = {}
    with new_output(out, folder=True, private=True) as folder:

        def save(name: str, chunks: Iterable[np.ndarray], count: int) -> None:
            with (folder / name).open("w+b") as file:
                write_array(file, chunks, count)
                file.seek(0)
                checksums[name] = hashlib.file_digest(file, "sha256").hexdigest()

        for name, part in (("noisy", noisy), ("clean", clean)):
            save(f"{name}.npy", part.spool.take(part.rows), len(part.rows))
            if classes:
                save(f"{name}_labels.npy", [part.labels.astype(LABEL_TYPE)], len(part.rows))
        if noisy.people is not None:
            save(PEOPLE, [noisy.people.astype(LABEL_TYPE)], len(noisy.rows))
        manifest = Manifest(
            sigma=sigma,
            shape=noisy.spool.shape,
            counts={"noisy": len(noisy.rows), "clean": len(clean.rows)},
            classes=classes,
            origin=origin,
            checksums=checksums,
        )
        (folder / MANIFEST).write_text(manifest.dumps(), encoding="utf-8")
        sync(*folder.iterdir(), folder)
    sync(out, out.parent)


def write_test_set(
    path: Path, source: Source, positions: set[int], columns: dict[str, np.ndarray]
) -> None:
    """An .npz file of the originals at `positions`, as the dataset's were fitted."""
    images = (to_bytes(item.pixels).transpose(1, 2, 0)[None] for item in source.items(positions))
    write_archive(path, images, len(positions), {FITTED: np.array(True)} | columns)
    sync(path)


def sync(*paths: Path) -> None:
    """Noise cannot be drawn again, so a dataset must outlast a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
