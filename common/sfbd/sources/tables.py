"""Whatever says something about each image becomes a table: a CSV file, parquet columns, arrays."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from sfbd.errors import SfbdError
from sfbd.output.cells import INDEX_COLUMN, MISSING
from sfbd.text import some

LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "finelabel")

_FILE_COLUMNS = ("filename", "file", "filepath", "path", "image", "imageid")
_SEPARATORS = "\t;|,"
_SAMPLED_ROWS = 50

type Key = str | int
"""What a table knows an image by: the path of its file, or its row in an array."""


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    cells: Callable[[int], Sequence[str]]
    """Reads a column."""
    exact: Container[str] = ()
    """The columns of names that a program declared, where even `NA` is a name."""
    keys: Sequence[Key] | None = None
    """The image of each row, if no column has to tell."""
    folder: str = ""
    scope: Sequence[str] | None = None
    """The files that it may name, by their paths from `folder`, if not all."""

    def find(self, *titles: str) -> int | None:
        """The column of the first of these titles that it has, however that is spelled."""
        own = list(map(plain, self.header))
        for title in map(plain, titles):
            if own.count(title) > 1:
                raise SfbdError(f"{self.name} has several columns named {title}")
            if title in own:
                return own.index(title)
        return None

    def find_stated(self, title: str, option: str, optional: bool) -> int | None:
        if (at := self.find(title)) is None and not optional:
            raise SfbdError(f"{self.name} has no column {title!r} for {option}, only {self.titles}")
        return at

    def tidy(self, at: int) -> Sequence[str]:
        """A missing value is empty, and whole numbers lose the `.0` that a gap gives them."""
        cells = self.cells(at)
        if self.header[at] in self.exact:
            return cells
        tidy = {cell: unicodedata.normalize("NFC", cell.strip()) for cell in set(cells)}
        tidy = {cell: text for cell, text in tidy.items() if text not in MISSING}
        # Cell by cell, or one person's row would show in how all the classes are spelled.
        tidy = {cell: re.sub(r"^(-?\d+)[.,]00?$", r"\1", text) for cell, text in tidy.items()}
        return [tidy.get(cell, "") for cell in cells]

    @property
    def titles(self) -> str:
        return some(filter(None, self.header))


class Several(str):
    """A cell that holds a list."""


def declared(name: str, keys: Sequence[Key], columns: Mapping[str, Iterable[Any]]) -> Table:
    """A table of values that a program gave, one for each of `keys`."""
    cells = list(map(as_cells, columns.values()))
    for title, column in zip(columns, cells, strict=True):
        if len(column) != len(keys):
            raise SfbdError(f"{name} has {len(keys):,} images but {len(column):,} {title}")
    return Table(name, list(columns), cells.__getitem__, set(columns), keys)


def as_cells(column: Iterable[Any], classes: Sequence[str] | None = None) -> list[str]:
    """Typed values as text. With `classes`, whole numbers are indices, and negative ones none."""
    values = [value.tolist() if hasattr(value, "tolist") else value for value in column]
    if all(map(_is_one_hot, values)):
        values = [value.index(1) for value in values]

    def cell(value: Any) -> str:
        if isinstance(value, list) and len(value) < 2:
            value = value[0] if value else None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if classes and type(value) is int and value < len(classes):
            return classes[value] if value >= 0 else ""
        if isinstance(value, list):
            return Several(value)
        if value is None or value != value:
            return ""
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    return list(map(cell, values))


def _is_one_hot(value: Any) -> bool:
    return isinstance(value, list) and value.count(1) == 1 and 0 < value.count(0) == len(value) - 1


def open_table(path: Path) -> Table:
    try:
        return read_table(str(path), path.read_bytes())
    except OSError as error:
        raise SfbdError(f"cannot read {path}: {error.strerror}") from None


def read_table(name: str, content: bytes) -> Table:
    """CSV as people and spreadsheets save it, or JSON lines."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SfbdError(f'{name} is not UTF-8 text: save it as "CSV UTF-8"') from None
    try:
        return (_json_lines if name.lower().endswith(".jsonl") else _separated)(name, text)
    except csv.Error as error:
        raise SfbdError(f"cannot read {name} as CSV: {error}") from None


def _separated(name: str, text: str) -> Table:
    def rows(separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        stripped = ([cell.strip() for cell in row] for row in reader)
        return ((reader.line_num, row) for row in stripped if any(row))

    def regular_rows(separator: str) -> int:
        widths = Counter(len(row) for _, row in islice(rows(separator), _SAMPLED_ROWS))
        return max((count for width, count in widths.items() if width > 1), default=0)

    found = list(rows(max(_SEPARATORS, key=regular_rows), strict=True))
    if not found:
        raise SfbdError(f"{name} needs a header, such as file_name,label")
    # A title may stand above the header, and a cell below it may say `image`, but hardly once.
    top = [row for _, row in found[:_SAMPLED_ROWS]]
    full = [at for at, row in enumerate(top) if any(row[1:])] or [0]
    words = Counter(plain(cell) for row in set(map(tuple, top)) for cell in set(row))
    known = {title for title in (*_FILE_COLUMNS, *LABEL_COLUMNS) if words[title] == 1}
    start = next((at for at in full if known & set(map(plain, top[at]))), full[0])
    header, width = found[start][1], len(found[start][1])
    body = [(line, row) for line, row in found[start + 1 :] if row != header]
    for line, row in body:
        if any(row[width:]):
            raise SfbdError(f"line {line} of {name} has more cells than the header's {width}")
    return Table(name, header, lambda at: [row[at] if at < len(row) else "" for _, row in body])


def _json_lines(name: str, text: str) -> Table:
    records = []
    for line, content in enumerate(text.split("\n"), 1):
        if content.strip():
            try:
                records.append(dict(json.loads(content).items()))
            except (ValueError, AttributeError, RecursionError):
                raise SfbdError(f"line {line} of {name} is not a JSON object") from None
    header = list({key: None for record in records for key in record})
    exact = {"label"} if INDEX_COLUMN in header else ()
    return Table(name, header, lambda at: as_cells(row.get(header[at]) for row in records), exact)


def plain(title: str) -> str:
    return re.sub(r"[\s_.-]", "", title).casefold()
