"""Files that appear whole or not at all, in the folder that was opened wherever it has gone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self


@dataclass(frozen=True)
class Place:
    """A path. Under `anchored`, it follows its folder through a rename, which a Path does not."""

    path: Path
    anchor: int | None = None
    """The open folder that `path` is relative to."""
    anchor_path: Path = Path()
    """What that folder was called when it was opened."""

    def __str__(self) -> str:
        return str(self.anchor_path / self.path)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=self.path / name)

    @property
    def parent(self) -> Self:
        return replace(self, path=self.path.parent)

    @contextmanager
    def open(self, mode: str, permissions: int = 0o600) -> Iterator[IO[bytes]]:
        def opener(name: str, flags: int) -> int:
            return os.open(name, flags, permissions, dir_fd=self.anchor)

        with self._named_in_errors(), open(self.path, mode, opener=opener) as file:
            yield file

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def exists(self) -> bool:
        return os.access(self.path, os.F_OK, dir_fd=self.anchor)

    def names(self) -> list[str]:
        """What this folder holds."""
        with self._descriptor() as folder:
            return os.listdir(folder)  # noqa: PTH208

    def make_folder(self) -> None:
        with self._named_in_errors(), suppress(FileExistsError):
            os.mkdir(self.path, dir_fd=self.anchor)

    def remove(self) -> None:
        with self._named_in_errors(), suppress(FileNotFoundError):
            os.unlink(self.path, dir_fd=self.anchor)

    def rename(self, target: Self) -> None:
        """The new name is on disk when this returns."""
        with target._named_in_errors():
            os.replace(self.path, target.path, src_dir_fd=self.anchor, dst_dir_fd=target.anchor)
        with target.parent._descriptor() as folder:
            os.fsync(folder)

    @contextmanager
    def _descriptor(self) -> Iterator[int]:
        with self._named_in_errors():
            descriptor = os.open(self.path, os.O_RDONLY, dir_fd=self.anchor)
            try:
                yield descriptor
            finally:
                os.close(descriptor)

    @contextmanager
    def _named_in_errors(self) -> Iterator[None]:
        """A full disk names no path, and other faults only the part after the anchor."""
        try:
            yield
        except OSError as error:
            if not error.errno:
                raise
            raise OSError(error.errno, error.strerror, str(self)) from None


@contextmanager
def anchored(folder: Path) -> Iterator[Place]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield Place(Path(), descriptor, folder)
    finally:
        os.close(descriptor)


@contextmanager
def replacing(place: Place, permissions: int = 0o600) -> Iterator[IO[bytes]]:
    """A file that takes `place`, on disk, if the block succeeds."""
    partial = place.parent / f".{place.path.name}.partial"
    try:
        with partial.open("wb", permissions) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.rename(place)
    finally:
        partial.remove()


def write_file(place: Path | Place, data: bytes, permissions: int = 0o600) -> None:
    with replacing(Place(place) if isinstance(place, Path) else place, permissions) as file:
        file.write(data)
