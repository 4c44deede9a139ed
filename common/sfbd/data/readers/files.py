"""Finds the image files in a folder, a zip or a tar."""

import lzma
import os
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from sfbd.data.readers import dicom, image_files
from sfbd.data.readers.entries import Entry, Listing, Picture
from sfbd.errors import SfbdError
from sfbd.limits import MAX_MEMBER_BYTES

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
ARCHIVE_ERRORS = (
    *(OSError, EOFError, ValueError, NotImplementedError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)
_CLUTTER = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}
_SMALL_BYTES = 8 << 10

File = tuple[str, Callable[[], Path | bytes]]
"""A file's path within the source, with forward slashes, and how to get at its content."""


@dataclass(frozen=True, slots=True)
class _UnreadEntry(Entry):
    error: Exception

    def decode(self) -> Picture:
        raise self.error


def list_files(files: Callable[[], Iterator[File]], dicom_folders: bool) -> Listing:
    """The images among some files. DICOM's folders name patients, so are dropped unless wanted."""
    passed_over: Counter[str] = Counter()
    has_pydicom = find_spec("pydicom") is not None

    def entries() -> Iterator[Entry]:
        passed_over.clear()
        for name, content in files():
            parts = [part for part in name.split("/") if part not in ("", ".", "..")]
            folders, suffix = tuple(parts[:-1]), suffix_of(name)
            certain = suffix in dicom.SUFFIXES
            try:
                if any(map(_is_clutter, parts)):
                    passed_over["hidden"] += 1
                elif suffix in image_files.SUFFIXES:
                    yield image_files.ImageEntry(name, folders, content())
                elif certain or (has_pydicom and not suffix):
                    yield dicom.DicomEntry(
                        name, folders if dicom_folders else (), content(), certain
                    )
                else:
                    passed_over[suffix or "no suffix, read as DICOM once pydicom is installed"] += 1
            except ARCHIVE_ERRORS as error:
                yield _UnreadEntry(name, folders, error)

    return Listing(entries, passed_over)


def suffix_of(name: str) -> str:
    """In lower case. The last number of a DICOM identifier is no suffix."""
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return f".{suffix.lower()}" if dot and not suffix.isdigit() else ""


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
        folders[:] = sorted(name for name in folders if not _is_clutter(name))
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        names.extend(prefix + name for name in sorted(files))
    return names


def folder_files(root: Path, names: list[str]) -> Iterator[File]:
    def content(name: str) -> Path | bytes:
        path = root / name
        if not path.is_file():
            raise OSError("it is a broken link, or not a regular file")
        return path.read_bytes() if path.stat().st_size <= _SMALL_BYTES else path

    return ((name, partial(content, name)) for name in names)


def zip_files(path: Path) -> Iterator[File]:
    def content(member: zipfile.ZipInfo) -> bytes:
        _check_size(path, member.filename, member.file_size)
        if member.flag_bits & 1:
            raise SfbdError(f"{path} is encrypted: unpack it first")
        with archive.open(member) as file:
            return file.read(member.file_size)  # Bounded, even if the stated size is false.

    try:
        archive = zipfile.ZipFile(path)
    except ARCHIVE_ERRORS as error:
        raise _damaged(path, error) from error
    with archive:
        for member in archive.infolist():
            if not member.is_dir():
                yield member.filename.replace("\\", "/"), partial(content, member)


def tar_files(path: Path) -> Iterator[File]:
    def content(member: tarfile.TarInfo) -> bytes:
        _check_size(path, member.name, member.size)
        try:
            file = archive.extractfile(member)
            assert file
            return file.read()
        except ARCHIVE_ERRORS as error:
            raise _damaged(path, error) from error

    try:
        with tarfile.open(path) as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It keeps every header.
                if member.isfile():
                    yield member.name, partial(content, member)
            # tarfile takes a cut or garbled header for the end, which is really a block of zeros.
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it ends before its last file")
            archive.fileobj.read(1 << 20)  # The rest is padding, then the compressor's checksum.
    except ARCHIVE_ERRORS as error:
        raise _damaged(path, error) from error


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in _CLUTTER


def _check_size(archive: Path, name: str, size: int) -> None:
    if size > MAX_MEMBER_BYTES:
        raise SfbdError(
            f"{name} in {archive} inflates to {size >> 20:,} MiB, past the limit of "
            f"{MAX_MEMBER_BYTES >> 20} MiB for one file"
        )


def _damaged(archive: Path, error: Exception) -> SfbdError:
    cause = str(error).partition("\n")[0].rstrip(":")
    return SfbdError(f"cannot read the archive {archive}: {cause}")
