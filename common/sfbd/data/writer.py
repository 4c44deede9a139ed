"""Writes a dataset folder whole or not at all, and never over another."""

import fcntl
import hashlib
import math
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from sfbd.data.dataset import LABEL_TYPE, MANIFEST, PIXEL_TYPE, Manifest, Origin
from sfbd.errors import SfbdError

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
    with TemporaryFile(dir=out.parent) as file:
        yield Spool(file, shape)


@dataclass(frozen=True)
class Part:
    """The noisy or the clean images: which rows of a spool to store, in what order."""

    spool: Spool
    rows: np.ndarray
    labels: np.ndarray
    """One for each row of the spool."""


def check_vacant(out: Path) -> None:
    """Refuse a path that holds anything. An empty folder will do."""
    if out.is_dir() and not any(out.iterdir()):
        if out.is_mount() or out.samefile(Path.cwd()):
            raise SfbdError(f"{out} cannot be replaced in one step: name a new folder inside it")
    elif out.exists():
        raise SfbdError(
            f"{out} already exists, and a dataset is never overwritten: two noisy copies of an "
            "image can be averaged; put only new images in a new dataset"
        )


def write_dataset(
    out: Path, sigma: float, noisy: Part, clean: Part, classes: tuple[str, ...], origin: Origin
) -> None:
    shape = noisy.spool.shape
    checksums = {}
    with _staged(out.resolve()) as folder:
        for name, part in (("noisy", noisy), ("clean", clean)):
            count = len(part.rows)
            file = folder / f"{name}.npy"
            checksums[file.name] = _save(
                file, PIXEL_TYPE, (count, *shape), part.spool.take(part.rows)
            )
            if classes:
                file = folder / f"{name}_labels.npy"
                checksums[file.name] = _save(file, LABEL_TYPE, (count,), [part.labels[part.rows]])
        manifest = Manifest(
            sigma=sigma,
            shape=shape,
            counts={"noisy": len(noisy.rows), "clean": len(clean.rows)},
            classes=classes,
            origin=origin,
            checksums=checksums,
        )
        (folder / MANIFEST).write_text(manifest.dumps(), encoding="utf-8")


def _save(path: Path, dtype: np.dtype, shape: tuple[int, ...], chunks: Iterable[np.ndarray]) -> str:
    """Stream an array to a .npy file, and return the file's checksum."""
    with path.open("w+b") as file:
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk, dtype).data)
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """A private folder that becomes `out` if the block succeeds, and is removed if not."""
    # One fixed name, so that a rerun clears what SIGKILL or a power cut left of the noisy images.
    folder = out.with_name(f".{out.name}.partial")
    folder.mkdir(mode=0o700, exist_ok=True)
    with _descriptor(folder) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SfbdError(f"another process is writing {out}") from None
        try:
            for stale in folder.iterdir():
                stale.unlink()
            yield folder
            for path in (*folder.iterdir(), folder):
                with _descriptor(path) as written:
                    os.fsync(written)
            check_vacant(out)
            folder.rename(out)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    with _descriptor(out.parent) as parent:
        os.fsync(parent)


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
