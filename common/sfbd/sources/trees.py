"""The files in a folder, a zip or a tar, by their paths within it."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, cast

from sfbd.errors import SfbdError
from sfbd.limits import MAX_MEMBER_BYTES
from sfbd.sources.entries import Content

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVE_ERRORS = (
    *(OSError, EOFError, ValueError, NotImplementedError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_SMALL_BYTES = 8 << 10


@dataclass(frozen=True, slots=True)
class File:
    name: str
    open: Callable[[], IO[bytes]]
    size: int = 0
    """Once inflated, if it is in an archive."""
    path: Path | None = None

    def read(self) -> bytes:
        if self.size > MAX_MEMBER_BYTES:
            raise _too_large(self.name, self.size)
        with self.open() as file:
            return file.read(-1 if self.path else self.size)  # Bounded, even if the size is false.

    def content(self) -> Content:
        """The path of a large file, which its decoder reads on a thread, or else the bytes."""
        if self.path and self.path.is_file() and self.path.stat().st_size > _SMALL_BYTES:
            return self.path
        return self.read()


@dataclass(frozen=True)
class Tree:
    names: list[str]
    """With forward slashes."""
    files: Callable[[Container[str]], Iterator[File]]
    """Those of the given names, in order. Each must be read before the next is taken."""


def suffix_of(name: str) -> str:
    """In lower case. The last number of a DICOM identifier is no suffix."""
    stem, dot, suffix = name.rpartition("/")[2].lower().rpartition(".")
    if stem.endswith((".nii", ".tar")):
        return f"{stem[-4:]}.{suffix}" if suffix in ("gz", "bz2", "xz") else f".{suffix}"
    return f".{suffix}" if dot and not suffix.isdigit() else ""


def is_clutter(name: str) -> bool:
    return any(part.startswith(".") or part in _CLUTTER for part in name.split("/"))


def walk(root: Path) -> list[str]:
    """The files under a folder, in a fixed order. Links are followed, each folder once."""

    def refuse(error: OSError) -> None:
        raise SfbdError(f"cannot list {error.filename}: {error.strerror}")

    names: list[str] = []
    seen = set()
    for folder, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        names.extend(prefix + name for name in sorted(files))
    return names


def folder_tree(root: Path, names: list[str]) -> Tree:
    def opened(path: Path) -> IO[bytes]:
        if not path.is_file():
            raise OSError("it is a broken link, or not a regular file")
        return path.open("rb")

    def files(wanted: Container[str]) -> Iterator[File]:
        for name in filter(wanted.__contains__, names):
            path = root / name
            yield File(name, partial(opened, path), path=path)

    return Tree(names, files)


def archive_tree(path: Path, is_image: Callable[[str], bool], prefix: str = "") -> Tree:
    try:
        if suffix_of(path.name) == ".zip":
            return _zip_tree(path, prefix)
        return _tar_tree(path, is_image, prefix)
    except ARCHIVE_ERRORS as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise SfbdError(f"cannot read the archive {path}: {cause}") from error


def joined(trees: list[Tree]) -> Tree:
    return Tree(
        [name for tree in trees for name in tree.names],
        lambda wanted: (file for tree in trees for file in tree.files(wanted)),
    )


def _zip_tree(path: Path, prefix: str) -> Tree:
    archive = zipfile.ZipFile(path)
    members = [member for member in archive.infolist() if not member.is_dir()]
    names = [prefix + _tidy(member.filename.replace("\\", "/")) for member in members]
    if any(member.flag_bits & 1 for member in members):
        raise SfbdError(f"{path} is encrypted: unpack it first")

    def files(wanted: Container[str]) -> Iterator[File]:
        for name, member in zip(names, members, strict=True):
            if name in wanted:
                yield File(name, partial(archive.open, member), member.file_size)

    return Tree(names, files)


def _tar_tree(path: Path, is_image: Callable[[str], bool], prefix: str) -> Tree:
    members = []
    with tarfile.open(path) as archive:
        while member := archive.next():
            if member.size > MAX_MEMBER_BYTES and is_image(member.name):  # Before it is inflated.
                raise _too_large(f"{member.name} in {path}", member.size)
            if member.isfile():
                members.append(member)
        # tarfile takes a cut or garbled header for the end, which is really a block of zeros.
        archive.fileobj.seek(archive.offset)
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends before its last file")
        archive.fileobj.read(1 << 20)  # The rest is padding, then the compressor's checksum.
    names = [prefix + _tidy(member.name) for member in members]

    def files(wanted: Container[str]) -> Iterator[File]:
        with tarfile.open(path) as archive:
            for name, member in zip(names, members, strict=True):
                if name in wanted:
                    opened = partial(archive.extractfile, member)  # Never None for a regular file.
                    yield File(name, cast(Callable[[], IO[bytes]], opened), member.size)

    return Tree(names, files)


def _tidy(name: str) -> str:
    return "/".join(part for part in name.split("/") if part not in ("", ".", ".."))


def _too_large(name: str, size: int) -> SfbdError:
    return SfbdError(
        f"{name} inflates to {size >> 20:,} MiB, past the limit of {MAX_MEMBER_BYTES >> 20} MiB "
        "for one file in an archive"
    )
