"""The tables that lie among image files."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from sfbd.errors import SfbdError
from sfbd.sources.tables import Table, declared, read_table
from sfbd.sources.trees import ARCHIVE_ERRORS, Tree, is_clutter

_TABLES = ("metadata.csv", "metadata.jsonl")
_EDM = ("dataset.json",)


def holds_labels(name: str) -> bool:
    return name.endswith(".cls") or name.rpartition("/")[2].lower() in _TABLES + _EDM


def metadata_tables(tree: Tree, files: list[str]) -> list[Table]:
    return [
        replace(read_table(name, content), folder=folder, scope=scope)
        for name, content, folder, scope in _sidecars(tree, files, _TABLES)
    ]


def label_files(tree: Tree, files: list[str]) -> list[Table]:
    """Those that hold classes and nothing else."""
    found = {"dataset.json": _edm_labels(tree, files), ".cls files": _cls_labels(tree, files)}
    return [declared(name, list(by), {"label": by.values()}) for name, by in found.items() if by]


def _edm_labels(tree: Tree, files: list[str]) -> dict[str, str | None]:
    """As EDM and StyleGAN write them: {"labels": [[path, class], ...]}, or null for none."""
    labels: dict[str, str | None] = {}
    for name, content, folder, scope in _sidecars(tree, files, _EDM):
        try:
            fields = json.loads(content)
        except (ValueError, RecursionError):
            raise SfbdError(f"{name} is not valid JSON: mend it, or give --no-labels") from None
        pairs = fields.get("labels", {}) if isinstance(fields, dict) else {}
        if isinstance(pairs, list | None):  # Other tools have files of this name too.
            own = None
            with suppress(TypeError, ValueError):
                own = dict(pairs or [])
            if own is None or not all(isinstance(x, int | str | None) for x in own.values()):
                raise SfbdError(f"the labels in {name} are not one class a file: give --no-labels")
            labels |= {folder + file: own.get(file) for file in scope if file in own or not own}
    return labels


def _cls_labels(tree: Tree, files: list[str]) -> dict[str, str | None]:
    """As WebDataset has them: `a.cls` beside `a.jpg` or `a.left.jpg`."""
    sidecars = {name for name in tree.names if name.endswith(".cls") and not is_clutter(name)}
    parts = {file: file.rpartition("/") for file in files if sidecars}
    keys = {file: f"{a}{slash}{b.partition('.')[0]}.cls" for file, (a, slash, b) in parts.items()}
    contents = _read(tree, sidecars.intersection(keys.values()))
    texts = {name: content.decode(errors="replace").strip() for name, content in contents}
    return {file: texts[key] or None for file, key in keys.items() if key in texts}


def _sidecars(
    tree: Tree, files: list[str], titles: tuple[str, ...]
) -> Iterator[tuple[str, bytes, str, list[str]]]:
    """Each file of these titles that has images under it: name, content, folder and images."""
    folders = {
        name: name[: name.rfind("/") + 1]
        for name in tree.names
        if name.rpartition("/")[2].lower() in titles
    }
    scopes: dict[str, list[str]] = {folder: [] for folder in folders.values()}
    for file in files if scopes else []:
        cuts = [0, *(at + 1 for at, character in enumerate(file) if character == "/")]
        cut = next((cut for cut in reversed(cuts) if file[:cut] in scopes), None)
        if cut is not None:
            scopes[file[:cut]].append(file[cut:])
    for name, content in _read(tree, {name for name in folders if scopes[folders[name]]}):
        yield name, content, folders[name], scopes[folders[name]]


def _read(tree: Tree, names: set[str]) -> Iterator[tuple[str, bytes]]:
    for file in tree.files(names) if names else []:
        try:
            yield file.name, file.read()
        except ARCHIVE_ERRORS as error:
            raise SfbdError(f"cannot read {file.name}: {error}") from error
