"""Reads a label table: CSV as people and spreadsheets save it, or JSON lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from sfbd.errors import SfbdError
from sfbd.text import some

FILE_COLUMNS = ("filename", "file", "filepath", "path", "image", "imageid")
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category")

_SEPARATORS = "\t;|,"
_SAMPLED_ROWS = 50


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]
    rows: list[list[str]]
    """As wide as the header, and stripped."""

    def find(self, *titles: str) -> int | None:
        """The column of the first of these titles that it has, however that is spelled."""
        own = list(map(_plain, self.header))
        for title in map(_plain, titles):
            if own.count(title) > 1:
                raise SfbdError(f"{self.name} has several columns named {title}")
            if title in own:
                return own.index(title)
        return None

    def column(self, title: str, option: str) -> int:
        if (index := self.find(title)) is None:
            raise SfbdError(f"{self.name} has no column {title!r} for {option}, only {self.titles}")
        return index

    @property
    def titles(self) -> str:
        return some(filter(None, self.header))


def read_table(name: str, content: bytes) -> Table:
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
    # A title may stand above the header.
    top = [at for at, (_, row) in enumerate(found[:_SAMPLED_ROWS]) if sum(map(bool, row)) > 1]
    if not top:
        raise SfbdError(f"{name} needs a header and two columns, such as file_name,label")
    known = {*FILE_COLUMNS, *LABEL_COLUMNS}
    start = next((at for at in top if known & set(map(_plain, found[at][1]))), top[0])
    header, width = found[start][1], len(found[start][1])
    body = [(line, row) for line, row in found[start + 1 :] if row != header]
    for line, row in body:
        if any(row[width:]):
            raise SfbdError(f"line {line} of {name} has more cells than the header's {width}")
    return Table(name, header, [(row + [""] * width)[:width] for _, row in body])


def _json_lines(name: str, text: str) -> Table:
    records = []
    for line, content in enumerate(text.split("\n"), 1):
        if content.strip():
            try:
                records.append(dict(json.loads(content).items()))
            except (ValueError, AttributeError, RecursionError):
                raise SfbdError(f"line {line} of {name} is not a JSON object") from None
    header = list({key: None for record in records for key in record})
    return Table(name, header, [[_text(record.get(key)) for key in header] for record in records])


def _text(value: object) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value)


def _plain(title: str) -> str:
    return re.sub(r"[\s_-]", "", title).casefold()
