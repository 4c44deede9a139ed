"""Matches the rows of a table to images."""

import unicodedata
from collections.abc import Iterator, Sequence

from sfbd.errors import SfbdError
from sfbd.sources.tables import LABEL_COLUMNS, Table, plain
from sfbd.sources.trees import suffix_of

UNTITLED = ("", "unnamed:0")
"""The column of row numbers that pandas and R add."""

_ROW_NUMBERS = (*UNTITLED, "index", "idx", "row", "id")


class _Index:
    """Finds a file by its path, or by the end of it, in any case and whatever its suffix."""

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
        # A file may have been converted or moved here, and a number saved as a float.
        for name in (path, path.removesuffix(suffix_of(path) or ".0")):
            moved = next(filter(None, map(self._whole.get, _ends(name))), None)
            if found := self._whole.get(name) or self._ends.get(name) or moved:
                return found
        return []


def match_files(table: Table, files: Sequence[str]) -> tuple[list[int], list[str | None]]:
    """The columns that name the files, and the file of each row, or None if it is not there."""
    index = _Index(files)
    cells = list(map(table.cells, range(len(table.header))))
    named = [{cell: index.find(cell) for cell in set(column)} for column in cells]
    first, *others = columns = _file_columns(table, named)
    if index.find(table.header[first]):
        raise SfbdError(f"{table.name} needs a header row, such as file_name,label")
    for cell in cells[first]:
        if len(matches := named[first][cell]) > 1:
            raise SfbdError(f"{cell} in {table.name} may be {matches[0]} or {matches[1]}")
    found = [named[first][cell] for cell in cells[first]]
    for other in others:
        rivals = map(named[other].__getitem__, cells[other])
        if any(a and len(b) == 1 and a != b for a, b in zip(found, rivals, strict=True)):
            raise SfbdError(
                f"the columns {table.header[first]!r} and {table.header[other]!r} of {table.name} "
                "could both name the images, and they disagree: title the right one file_name"
            )
    return columns, [table.folder + matches[0] if matches else None for matches in found]


def _file_columns(table: Table, named: list[dict[str, list[str]]]) -> list[int]:
    """Those that name many of the images, the best first. Any number may pass for a file's name."""
    titles = list(map(plain, table.header))
    hits = {
        at: count
        for at, column in enumerate(named)
        if (count := len({found[0] for found in column.values() if found}))
        and not (titles[at] in UNTITLED and all(map(str.isdecimal, column)))
    }
    if not hits:
        raise SfbdError(
            f"no column of {table.name} names the images: give it one titled file_name, or give "
            "--no-labels --no-group --split all"
        )
    columns, most = sorted(hits, key=lambda at: -hits[at]), max(hits.values())
    for is_better in (
        lambda at: titles[at] == "filename",
        lambda at: 2 * hits[at] > most or len(named[at]) >= most,
        lambda at: any(map(suffix_of, named[at])),
        lambda at: titles[at] not in LABEL_COLUMNS,
    ):
        columns = list(filter(is_better, columns)) or columns
    return columns


def match_rows(table: Table, count: int) -> list[int]:
    """Checks that the rows go in order with `count` images. Gives the columns of row numbers."""
    if (rows := len(table.cells(0)) if table.header else 0) != count:
        raise SfbdError(
            f"{table.name} has {rows:,} rows under its header, for {count:,} images: it needs one "
            "for each, in their order"
        )
    columns = [at for at, title in enumerate(table.header) if plain(title) in _ROW_NUMBERS]
    for at in columns:
        numbers = [int(cell) if cell.isdecimal() else -1 for cell in table.cells(at)]
        ordered = sorted(numbers)
        if numbers != ordered and ordered in (list(range(count)), list(range(1, count + 1))):
            raise SfbdError(
                f"the images may go with the rows of {table.name}, or with the numbers in its "
                f"column {table.header[at]!r}: sort it by that column, or delete the column"
            )
    return columns


def _plain(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold().replace("\\", "/").removeprefix("./")


def _ends(path: str) -> Iterator[str]:
    while path := path.partition("/")[2]:
        yield path
