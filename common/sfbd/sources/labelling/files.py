"""Decides where the classes of image files come from, and reads them."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from sfbd.errors import SfbdError
from sfbd.sources.entries import Labelling, LabelOptions
from sfbd.sources.labelling.folders import FOLDERS, folder_classes
from sfbd.sources.labelling.matching import look_up
from sfbd.sources.labelling.tables import LABEL_COLUMNS, Table, read_table
from sfbd.sources.trees import ARCHIVE_ERRORS, Tree, is_clutter

_TABLES = ("metadata.csv", "metadata.jsonl")
_EDM = ("dataset.json",)

Scoped = tuple[Table, str, list[str]]
"""A table, its folder, and the images under that folder by their paths from it."""


def holds_labels(name: str) -> bool:
    return name.endswith(".cls") or name.rpartition("/")[2].lower() in _TABLES + _EDM


def label_files(tree: Tree, tags: Sequence[str | None], options: LabelOptions) -> Labelling:
    """Labels that are stated, in a table or beside each image, go before folder names."""
    files = list(dict.fromkeys(filter(None, tags)))
    stated: dict[str, dict[str, str | None]] = {}
    groups: dict[str, str | None] = {}
    from_files = options.wanted and (options.borrowed or not options.level)

    tables = list(_tables(tree, files, options)) if from_files or options.group else []
    if not tables and not options.borrowed and (options.group or options.column):
        raise SfbdError("--group and --label-column name a table's column: give --label-table")
    for table, folder, scope in tables:
        wanted = from_files and not _leaves_classes_to_folders(table, files, options)
        if wanted or options.group:
            rows = look_up(table, scope, replace(options, wanted=wanted))
            groups |= {folder + file: group for file, (_, group) in rows.items()}
            if wanted:
                labels = stated.setdefault(table.name.rpartition("/")[2], {})
                labels |= {folder + file: label for file, (label, _) in rows.items()}
    if from_files and not options.table:
        others = {"dataset.json": _edm_labels(tree, files), ".cls files": _cls_labels(tree, files)}
        stated |= {origin: labels for origin, labels in others.items() if labels}
    if len(stated) > 1:
        raise SfbdError(
            f"the classes may come from {' or from '.join(stated)}: remove one, or name a table "
            "with --label-table"
        )

    grouped = [groups.get(tag or "") for tag in tags] if options.group else None
    for origin, labels in stated.items():
        return Labelling([labels.get(tag or "") for tag in tags], origin, grouped)
    names = folder_classes(tags, options.level) if options.wanted else [None] * len(tags)
    return Labelling(names, FOLDERS, grouped)


def _leaves_classes_to_folders(table: Table, files: list[str], options: LabelOptions) -> bool:
    """Whether it holds only such things as captions or patients, beside several folders."""
    if options.column or table.find(*LABEL_COLUMNS) is not None:
        return False
    if options.table and not (options.group and len(table.header) == 2):
        return False
    first = files[0].rpartition("/")[0]
    return any(file.rpartition("/")[0] != first for file in files)


def _tables(tree: Tree, files: list[str], options: LabelOptions) -> Iterator[Scoped]:
    if options.table:
        try:
            yield read_table(str(options.table), options.table.read_bytes()), "", files
        except OSError as error:
            raise SfbdError(f"cannot read {options.table}: {error.strerror}") from None
        return
    for name, content, folder, scope in _sidecars(tree, files, _TABLES):
        yield read_table(name, content), folder, scope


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
            labels |= {folder + f: None if own.get(f) is None else str(own[f]) for f in scope}
    return labels


def _cls_labels(tree: Tree, files: list[str]) -> dict[str, str | None]:
    """As WebDataset has them: `a.cls` beside `a.jpg` or `a.left.jpg`."""
    sidecars = {name for name in tree.names if name.endswith(".cls") and not is_clutter(name)}
    if not sidecars:
        return {}
    keys = {}
    for file in files:
        folder, slash, name = file.rpartition("/")
        keys[file] = f"{folder}{slash}{name.partition('.')[0]}.cls"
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
