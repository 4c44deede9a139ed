"""Matches the rows of a label table to image files."""

import unicodedata
from collections.abc import Iterator, Sequence

from sfbd.errors import SfbdError
from sfbd.sources.entries import LabelOptions
from sfbd.sources.labelling.tables import FILE_COLUMNS, LABEL_COLUMNS, Table
from sfbd.sources.trees import suffix_of


class _Index:
    """Finds a file by its path, or by the end of it, in any case and with or without a suffix."""

    def __init__(self, files: Sequence[str]) -> None:
        self._exact = set(files)
        self._whole: dict[str, list[str]] = {}
        self._ends: dict[str, list[str]] = {}
        for file in files:
            path = _plain(file)
            for spelling in {path, path.removesuffix(suffix_of(path))}:
                self._whole.setdefault(spelling, []).append(file)
                for end in _ends(spelling):
                    self._ends.setdefault(end, []).append(file)

    def find(self, cell: str) -> list[str]:
        if cell in self._exact:
            return [cell]
        path = _plain(cell)
        if found := self._whole.get(path) or self._ends.get(path):
            return found
        return next(filter(None, map(self._whole.get, _ends(path))), [])  # It was moved here.


def look_up(
    table: Table, files: Sequence[str], options: LabelOptions
) -> dict[str, tuple[str | None, str | None]]:
    """The class and the group of those `files` that the table lists, by paths from its folder."""
    index = _Index(files)
    key = _file_column(table, index)
    group = table.column(options.group, "--group") if options.group else None
    label = _label_column(table, options, {key, group}) if options.wanted else None

    found: dict[str, tuple[str | None, str | None]] = {}
    strangers = []
    for row in table.rows:
        values = tuple(None if at is None else row[at] or None for at in (label, group))
        matches = index.find(row[key])
        if len(matches) > 1:
            raise SfbdError(f"{row[key]} in {table.name} may be {matches[0]} or {matches[1]}")
        if not matches:
            strangers.append(row[key])
        elif found.setdefault(matches[0], (values[0], values[1])) != values:
            raise SfbdError(f"{table.name} has rows for {matches[0]} that disagree")
    unlisted = next((file for file in files if file not in found), None)
    if unlisted and any(strangers):
        raise SfbdError(
            f"{table.name} has no row for {unlisted}, and names {next(filter(None, strangers))}, "
            "which is not there: mend the names, and give an unlabelled image an empty label"
        )
    names = {name for name, _ in found.values() if name}
    if label is not None and not names and not options.borrowed:
        raise SfbdError(f"{table.name} gives no image a class: fill it in, or give --no-labels")
    _check_spelling(table, names)
    return found


def _file_column(table: Table, index: _Index) -> int:
    """The column that names the most images. Ties go to the usual titles."""
    if any(map(index.find, table.header)):
        raise SfbdError(f"{table.name} needs a header row, such as file_name,label")
    usual = table.find(*FILE_COLUMNS)
    scores = [
        (len({found[0] for row in table.rows if (found := index.find(row[at]))}), at == usual, -at)
        for at in range(len(table.header))
    ]
    if not scores or not max(scores)[0]:
        raise SfbdError(f"no column of {table.name} names the images: mend it, or give --no-labels")
    return -max(scores)[2]


def _label_column(table: Table, options: LabelOptions, taken: set[int | None]) -> int:
    if options.column and (not options.borrowed or table.find(options.column) is not None):
        return table.column(options.column, "--label-column")
    if (usual := table.find(*LABEL_COLUMNS)) is not None:
        return usual
    rest = [at for at, title in enumerate(table.header) if title and at not in taken]
    if len(rest) == 1 and options.table:
        return rest[0]
    raise SfbdError(
        f"{table.name} has the columns {table.titles}: name the one of classes with "
        "--label-column, or give --no-labels"
    )


def _check_spelling(table: Table, names: set[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(names):
        if any(unicodedata.category(character) == "Cc" for character in name):
            raise SfbdError(f"the class {name!r} in {table.name} holds a control character")
        gist = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if (other := seen.setdefault(gist, name)) != name:
            raise SfbdError(f"{table.name} has both {other!r} and {name!r}: spell a class one way")


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")


def _ends(path: str) -> Iterator[str]:
    while path := path.partition("/")[2]:
        yield path
