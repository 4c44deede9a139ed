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
        # A number may have been saved as a float, or the file moved here.
        return next(filter(None, map(self._whole.get, [path.removesuffix(".0"), *_ends(path)])), [])


def match_files(table: Table, files: Sequence[str]) -> tuple[list[int], list[str | None]]:
    """The columns that name the files, and the file of each row, or None if it is not there."""
    index = _Index(files)
    named = [list(map(index.find, table.cells(at))) for at in range(len(table.header))]
    first, *others = columns = _file_columns(table, named)
    if index.find(table.header[first]):
        raise SfbdError(f"{table.name} needs a header row, such as file_name,label")
    for other in others:
        if any(
            a and b and not {*a} & {*b} for a, b in zip(named[first], named[other], strict=True)
        ):
            raise SfbdError(
                f"the columns {table.header[first]!r} and {table.header[other]!r} of {table.name} "
                "could both name the images, and they disagree: title the right one file_name"
            )
    for cell, matches in zip(table.cells(first), named[first], strict=True):
        if len(matches) > 1:
            raise SfbdError(f"{cell} in {table.name} may be {matches[0]} or {matches[1]}")
    return columns, [table.folder + found[0] if found else None for found in named[first]]


def _file_columns(table: Table, named: list[list[list[str]]]) -> list[int]:
    """Those that name many of the images, the best first. Any number may pass for a file's name."""
    hits = [len({found[0] for found in column if found}) for column in named]
    if not any(hits):
        raise SfbdError(
            f"no column of {table.name} names the images: mend it, or give --no-labels --no-group"
        )
    titles, most = list(map(plain, table.header)), max(hits)
    columns = sorted(filter(hits.__getitem__, range(len(hits))), key=lambda at: -hits[at])
    for is_better in (
        lambda at: titles[at] == "filename",
        lambda at: 2 * hits[at] > most or len(set(table.cells(at))) >= most,
        lambda at: any(suffix_of(cell) for cell in table.cells(at)),
        lambda at: titles[at] not in LABEL_COLUMNS,
        lambda at: titles[at] not in UNTITLED,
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
