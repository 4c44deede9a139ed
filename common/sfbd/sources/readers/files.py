"""Finds the images among the files of a folder or an archive."""

from collections import Counter
from collections.abc import Container, Iterator
from functools import cache, partial
from importlib.util import find_spec
from typing import cast

from sfbd.sources.entries import Entry, Listing, Picture
from sfbd.sources.labelling.sidecars import holds_labels, label_files, metadata_tables
from sfbd.sources.readers import dicom, image_files
from sfbd.sources.readers.nifti import NiftiStack
from sfbd.sources.readers.ome import Joiner
from sfbd.sources.readers.stacks import Outline, Stack
from sfbd.sources.splits import choose_split, path_splits
from sfbd.sources.tables import Key
from sfbd.sources.trees import ARCHIVE_ERRORS, File, Tree, is_clutter, suffix_of

_TIFF = {".tif", ".tiff", ".btf"}
_NIFTI = {".nii", ".nii.gz"}
_TEXT = {".cls", ".csv", ".json", ".jsonl", ".txt"}
_SUFFIXES = image_files.SUFFIXES | dicom.SUFFIXES | _TIFF | _NIFTI


def is_image(name: str) -> bool:
    return suffix_of(name) in _SUFFIXES


def find_images(tree: Tree) -> tuple[list[str], Counter[str]]:
    """The names of the images, and a count of the other files by suffix."""
    suffixes = {name: "hidden" if is_clutter(name) else suffix_of(name) for name in tree.names}
    known = {*_SUFFIXES, *_TEXT, "hidden"}
    unknown = {name for name, suffix in suffixes.items() if suffix not in known}
    has_pydicom = find_spec("pydicom") is not None
    scans = {f.name for f in tree.files(unknown) if _is_dicom(f)} if unknown and has_pydicom else ()
    bare = "no suffix" if has_pydicom else "no suffix, read as DICOM once pydicom is installed"
    images, others = [], Counter[str]()
    for name, suffix in suffixes.items():
        if suffix in _SUFFIXES or name in scans:
            images.append(name)
        elif not holds_labels(name):
            others[suffix or bare] += 1
    return images, others


def list_files(
    source: str, tree: Tree, images: list[str], passed_over: Counter[str], split: str | None
) -> Listing:
    """`images` and `passed_over` are as `find_images` gives them."""
    splits = path_splits(images)
    images, other_splits = choose_split(source, images, split, splits)
    outlines: dict[str, Outline] = {}

    def entries(wanted: Container[Key]) -> Iterator[Entry]:
        joiner = Joiner()
        for file in tree.files(cast(Container[str], wanted)):
            name, suffix = file.name, suffix_of(file.name)
            try:
                if suffix in image_files.SUFFIXES:
                    yield image_files.image_entry(name, name, file.content())
                    continue
                stack = _stack_type(suffix)(name, content := file.content())
                if name not in outlines:
                    outlines[name] = stack.outline()
                if part := outlines[name].part:
                    yield from joiner.add(name, content, part)
                else:
                    yield from stack.entries(outlines[name])
            except Exception as error:
                yield _unread(name, error)
        for name in joiner.incomplete():
            yield _unread(name, ValueError("a file of its other channels is missing"))

    return Listing(
        images,
        entries,
        cache(partial(metadata_tables, tree, images)),
        partial(label_files, tree, images),
        passed_over,
        other_splits,
        any(splits),
    )


def _unread(name: str, error: Exception) -> Entry:
    def decode() -> Picture:
        raise error  # Again, where every entry's faults are sorted.

    return Entry(name, name, decode)


def _stack_type(suffix: str) -> type[Stack]:
    if suffix in _TIFF:
        from sfbd.sources.readers.tiff import TiffStack  # Slow to import.

        return TiffStack
    return NiftiStack if suffix in _NIFTI else dicom.DicomStack


def _is_dicom(file: File) -> bool:
    try:
        with file.open() as opened:
            return dicom.has_preamble(opened.read(dicom.PREAMBLE_BYTES))
    except ARCHIVE_ERRORS:
        return False
