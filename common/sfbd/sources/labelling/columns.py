"""What the columns of one table say about its images."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import cast

from sfbd.errors import SfbdError
from sfbd.output.cells import gist
from sfbd.sources.entries import LabelOptions
from sfbd.sources.labelling.matching import UNTITLED, match_files, match_rows
from sfbd.sources.splits import folder_split
from sfbd.sources.tables import LABEL_COLUMNS, Key, Several, Table, plain

_WHO = "(patient|subject|subj|person|participant|donor)"
_ID = "(u?ids?|identifier|no|nr|num|number|code|barcode|key|name|#)"
_PERSON = re.compile(rf"(id)?{_WHO}s?|.*{_WHO}{_ID}|people|(p|pt|pat|case)id|mrn")
_SPLITS = ("split", "set", "subset", "partition")
_LIST = re.compile(r"\[.*,.*\]")
_BIT = re.compile(r"(?:(1)|0)(?:[.,]0*)?(?:e\+?0+)?|0[.,0]*e[-+]?\d+|(true)|false|")

type Values = dict[Key, str | None]


class Columns:
    """Rows are matched to `keys`, the source's images, only once a column is needed."""

    def __init__(
        self, table: Table, keys: Sequence[Key], options: LabelOptions, where: dict[str, str]
    ) -> None:
        self.table, self._keys, self._options = table, keys, options
        self.title = table.name.rpartition("/")[2]
        self.where = {at: where[title] for title in where if (at := table.find(title)) is not None}

    @cached_property
    def _match(self) -> tuple[list[int], Sequence[Key | None]]:
        table = self.table
        if table.keys is not None:
            return [], table.keys
        if isinstance(self._keys, range):
            return match_rows(table, len(self._keys)), self._keys
        files = cast(Sequence[str], self._keys)
        return match_files(table, files if table.scope is None else table.scope)

    @property
    def listed(self) -> set[Key]:
        return {key for key in self._match[1] if key is not None}

    @property
    def unpicked(self) -> set[Key]:
        return self.listed - {key for _, key in self.rows} if self.where else set()

    @property
    def stranger(self) -> str | None:
        """A file that it names, and that is not there."""
        columns, keys = self._match
        pairs = zip(self.table.cells(columns[0]), keys, strict=True) if columns else ()
        return next((cell for cell, key in pairs if cell and key is None), None)

    @cached_property
    def rows(self) -> list[tuple[int, Key]]:
        """Those that name an image and meet `--where`, each with its image."""
        rows = [(row, key) for row, key in enumerate(self._match[1]) if key is not None]
        for at, wanted in self.where.items():
            cells = self.table.tidy(at)
            same = {cell for cell in set(cells) if gist(cell) == wanted}
            rows = [(row, key) for row, key in rows if cells[row] in same]
        return rows

    def splits(self) -> Values:
        for at, title in enumerate(map(plain, self.table.header)):
            chosen = at in self.where or title == plain(self._options.column or "")
            if title in _SPLITS and not chosen:
                known = {cell: folder_split(gist(cell)) for cell in set(self.table.tidy(at))}
                if title == "split" or any(known.values()):
                    return self._by_image([known[cell] or cell for cell in self.table.tidy(at)])
        return {}

    @cached_property
    def person_columns(self) -> list[int]:
        if (group := self._options.group) and (at := self.table.find(group)) is not None:
            return [at]
        return [] if group is False or (group and not self._options.borrowed) else self._evident()

    def people(self) -> Values:
        first, *others = (self._by_image(self.table.tidy(at)) for at in self.person_columns)
        for at, other in zip(self.person_columns[1:], others, strict=True):
            pairs = set(zip(first.values(), other.values(), strict=True))
            if not len(pairs) == len(set(first.values())) == len(set(other.values())):
                titles = self.table.header[self.person_columns[0]], self.table.header[at]
                raise SfbdError(
                    f"the columns {titles[0]!r} and {titles[1]!r} of {self.table.name} could both "
                    "name the people, and they disagree: name one with --group"
                )
        return {key: name and gist(name) for key, name in first.items()}

    @cached_property
    def classes(self) -> Values | None:
        """None if it has no column of them."""
        table, columns = self.table, self._class_columns()
        if not columns:
            return None
        cells = self._one_hot(columns) if len(columns) > 1 else self.table.tidy(columns[0])
        if cells is None:
            raise SfbdError(
                f"the columns {self._options.column} of {table.name} must hold one 1 in each row, "
                "and otherwise 0: an image has one class"
            )
        found = self._by_image(cells)
        names = set(filter(None, found.values()))
        if found and not names and table.keys is None and not self._options.borrowed:
            raise SfbdError(f"{table.name} gives no image a class: fill it in, or give --no-labels")
        exact = table.header[columns[0]] in table.exact
        lists = [
            name
            for name in names
            if isinstance(name, Several) or (not exact and _LIST.fullmatch(name))
        ]
        if lists:
            raise SfbdError(
                f"{table.name} gives an image several classes, {min(lists)}: name another column "
                "with --label-column, or give --no-labels"
            )
        if not exact:
            _check_spelling(table.name, names)
        return found

    @property
    def remark(self) -> str:
        """On classes that look like one column of a one-hot table."""
        title, *others = (self.table.header[at] for at in self._class_columns())
        names = set(filter(None, (self.classes or {}).values()))
        bits = all(_BIT.fullmatch(gist(name)) for name in names)
        if others or plain(title) in LABEL_COLUMNS or not bits:
            return ""
        return (
            f"The column {title!r} gives just the classes {' and '.join(sorted(names))}: if it is "
            "one of several one-hot columns, give them all, as --label-column A,B,C"
        )

    def _class_columns(self) -> list[int]:
        table, options = self.table, self._options
        if options.column:
            several = table.find(options.column) is None and "," in options.column
            titles = options.column.split(",") if several else [options.column]
            stated = [table.find_stated(t, "--label-column", options.borrowed) for t in titles]
            if None not in stated:
                return cast(list[int], stated)
        if (usual := table.find(*LABEL_COLUMNS)) is not None:
            return [usual]
        folders = {file.rpartition("/")[0] for file in table.scope or ()}
        if table.scope and (len(folders) > 1 or len(table.scope) < len(self._keys)):
            return []  # It holds such things as captions or patients, beside class folders.
        taken = {*self._match[0], *self.person_columns, *self._evident(), *self.where}
        rest = [
            at
            for at, title in enumerate(map(plain, table.header))
            if at not in taken and title not in (*UNTITLED, *_SPLITS)
        ]
        # A lone column is taken only from a table that was made for nothing else.
        lone = options.table and not self.splits() and (options.group or not self._evident())
        if self._one_hot(rest) if len(rest) > 1 else lone:
            return rest
        if not rest or options.borrowed or table.keys is not None:
            return []
        raise SfbdError(
            f"{table.name} has the columns {table.titles}: name the one of classes with "
            "--label-column (or those of a one-hot table, as A,B,C), or give --no-labels"
        )

    def _one_hot(self, columns: list[int]) -> list[str] | None:
        """The title of each row's one set column, if all rows but blank ones have one."""
        read, is_set = [], {}
        for at in columns:
            read.append(self.table.tidy(at))
            for cell in set(read[-1]):
                if not (bit := _BIT.fullmatch(gist(cell))):
                    return None
                is_set[cell] = any(bit.groups())
        names = []
        for row in zip(*read, strict=True):
            hot = [at for at, cell in zip(columns, row, strict=True) if is_set[cell]]
            if len(hot) != any(row):
                return None
            names.append(self.table.header[hot[0]] if hot else "")
        return names

    def _evident(self) -> list[int]:
        return [at for at, title in enumerate(self.table.header) if _PERSON.fullmatch(plain(title))]

    def _by_image(self, cells: Sequence[str]) -> Values:
        found: Values = {}
        for row, key in self.rows:
            if found.setdefault(key, cells[row] or None) != (cells[row] or None):
                raise SfbdError(f"{self.table.name} has rows for {key} that disagree")
        return found


def _check_spelling(table: str, names: set[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(names):
        if any(unicodedata.category(character) == "Cc" for character in name):
            raise SfbdError(f"the class {name!r} in {table} holds a control character")
        if (other := seen.setdefault(gist(name), name)) != name:
            raise SfbdError(f"{table} has both {other!r} and {name!r}: spell a class one way")
