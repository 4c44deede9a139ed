"""Joins what a source's tables say: which images to read, their classes and their people."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from sfbd.errors import SfbdError
from sfbd.output.cells import gist
from sfbd.sources.entries import Labelling, LabelOptions, Listing, Rank
from sfbd.sources.labelling.columns import Columns, Values
from sfbd.sources.labelling.folders import FOLDERS, folder_classes
from sfbd.sources.splits import choose_split, no_such_split
from sfbd.sources.tables import Key, Table, open_table
from sfbd.text import some

type Tags = Sequence[Key | None]


class Catalogue:
    def __init__(self, name: str, listing: Listing, options: LabelOptions) -> None:
        self._name, self._listing, self.options = name, listing, options
        self.left_out = Counter[str]()
        """The files or rows that `pick` did not, by the option that decided."""
        self.other_splits = Counter(listing.other_splits)
        self.ranks: dict[str, Rank] = {}
        """Those of the values of `--where`, by column."""
        self._splits: Values = {}

    @cached_property
    def _tables(self) -> list[Columns]:
        options = self.options
        try:
            found = [open_table(options.table)] if options.table else self._listing.tables()
        except SfbdError:
            if options.wanted or options.group is not False or options.where:
                raise
            found = []
        if not found and not options.borrowed and (options.column or options.where):
            raise SfbdError("--label-column and --where name a table's column: give --label-table")
        where = {title: self._value(found, title, wanted) for title, wanted in options.where}
        self.options = replace(options, where=tuple(where.items()))
        return self._bound(found, where)

    def _value(self, tables: Sequence[Table], title: str, wanted: str | Rank) -> str:
        """The value that `--where` wants in a column."""
        found = [(t, t.find_stated(title, "--where", self.options.borrowed)) for t in tables]
        cells = {cell for table, at in found if at is not None for cell in table.tidy(at)}
        values = sorted(set(map(gist, cells)))
        if not isinstance(wanted, str):
            if wanted[1] != len(values):
                raise SfbdError(
                    f"the dataset was made with --where, when the column {title} had {wanted[1]} "
                    f"values, and in {self._name} it has {len(values)}: give the table of then"
                )
            return values[wanted[0]]
        if gist(wanted) in values:
            self.ranks[title] = values.index(gist(wanted)), len(values)
        elif values:
            raise SfbdError(f"--where picks no image: {title} is {some(sorted(cells - {''}))}")
        return gist(wanted)

    def _bound(self, tables: Iterable[Table], where: dict[str, str]) -> list[Columns]:
        return [Columns(table, self._listing.keys, self.options, where) for table in tables]

    @cached_property
    def _labelled(self) -> list[Columns]:
        """Labels that are stated, in a table or beside each image, go before folder names."""
        options = self.options
        if not options.wanted or (options.level and not options.borrowed):
            return []
        found = [table for table in self._tables if table.classes is not None]
        if not options.table and not (options.column and found):
            found += self._bound(self._listing.label_files(), {})
        if len(origins := dict.fromkeys(table.title for table in found)) > 1:
            raise SfbdError(
                f"the classes may come from {' or from '.join(origins)}: remove one, or name a "
                "table with --label-table"
            )
        return found

    @cached_property
    def _peopled(self) -> list[Columns]:
        """A `--label-table` that names no people leaves that to the source's own tables."""
        found = [table for table in self._tables if table.person_columns]
        with suppress(SfbdError):  # It may have been given because those are damaged.
            if self.options.table and not found:
                found = [t for t in self._bound(self._listing.tables(), {}) if t.person_columns]
        return found

    @property
    def _folders_are_people(self) -> bool:
        has_files = not isinstance(self._listing.keys, range)
        return self.options.group == "folder" and has_files and not self._peopled

    def pick(self, split: str | None) -> Container[Key]:
        """The images that `--where`, `--unlisted` and a column of splits leave."""
        keys, splits, tables = self._listing.keys, self._splits, []
        try:
            tables = self._tables
        except SfbdError:  # It is raised again for whoever needs the classes or the people.
            if split not in (None, "all") or self.options.where:
                raise

        def without(unwanted: set[Key], cause: str = "") -> Sequence[Key]:
            self.left_out += Counter({cause: len(unwanted)} if cause else {})
            return [key for key in keys if key not in unwanted] if unwanted else keys

        keys = without({key for table in tables for key in table.unpicked}, "--where")
        if self.left_out and not any(table.rows for table in tables):
            raise SfbdError(f"--where picks no image of {self._name}")
        if self.options.unlisted == "skip":
            keys = without(set(self._unlisted(keys)[1]), "--unlisted skip")
        for table in tables if split != "all" else ():
            splits |= table.splits()
        if any(splits.values()):
            kept, others = choose_split(self._name, list(splits), split, list(splits.values()))
            keys = without(splits.keys() - kept)
            self.other_splits += others
        elif split in ("val", "test") and not self._listing.has_splits:
            raise no_such_split(self._name, split, [])
        return keys if isinstance(keys, range) else set(keys)

    def classes(self, tags: Tags) -> Labelling:
        options = self.options
        if tables := self._labelled:
            names = _of(tags, (table.classes for table in tables))
            return Labelling(names, tables[0].title, tables[0].remark)
        if options.wanted and not isinstance(self._listing.keys, range):
            if self._folders_are_people:  # Then they are no classes, but those around them may be.
                outer = folder_classes([_folder(_folder(tag)) for tag in tags], options.level)
                if len({*outer} - {None}) > 1 or not options.borrowed:
                    return Labelling(outer, FOLDERS)
            return Labelling(folder_classes(list(map(_folder, tags)), options.level), FOLDERS)
        if options.level and not options.borrowed:
            raise SfbdError("--label-level goes with image files, not with arrays or parquet")
        titles = self._tables[0].table.titles if self._tables and options.wanted else ""
        return Labelling([None] * len(tags), titles and f"--label-column chooses among {titles}")

    def people(self, tags: Tags) -> Labelling | None:
        """Those that a column or `--group` tells, if any does."""
        group, strict, tables = self.options.group, not self.options.borrowed, self._peopled
        if self._folders_are_people:
            return Labelling([_folder(tag) or "." for tag in tags], FOLDERS)
        if not tables:
            if group and strict:
                for table in self._tables:
                    table.table.find_stated(group, "--group", False)
                raise SfbdError("--group names a table's column: give --label-table")
            return None
        names = _of(tags, (table.people() for table in tables))
        title = tables[0].table.header[tables[0].person_columns[0]]
        origin = f"the column {title!r} of {tables[0].title}"
        blank = [str(t) for t, name in zip(tags, names, strict=True) if t is not None and not name]
        if blank and strict:
            raise SfbdError(
                f"{origin} names no person for {len(blank):,} images ({some(blank, 2)}): fill it "
                "in, or give --no-group to take each image as a person"
            )
        return Labelling(names, origin)

    def check_listed(self, tags: Tags, *, suspect_only: bool = False) -> None:
        """Refuse images that a table in use lacks. It is suspect if it also names absent ones."""
        if self.options.unlisted:
            return
        table, missing = self._unlisted([tag for tag in dict.fromkeys(tags) if tag is not None])
        if table and (table.stranger or not suspect_only):
            absent = f", and names {table.stranger}, which is not there" * bool(table.stranger)
            raise SfbdError(
                f"{table.table.name} has no row for {len(missing):,} of the images "
                f"({some(map(str, missing), 2)}){absent}: mend it, or give `corrupt` --unlisted "
                "skip to leave them out, or --unlisted keep to take them with no class"
            )

    def _unlisted(self, keys: Sequence[Key]) -> tuple[Columns | None, list[Key]]:
        named = self.options.table or self.options.unlisted or self._splits
        others = [t for t in self._tables if named or t.person_columns or t.where]
        for tables in filter(None, (self._labelled, others)):
            listed = {key for table in tables for key in table.listed}
            if missing := [key for key in keys if key not in listed]:
                near = (t for t in tables if str(missing[0]).startswith(t.table.folder))
                return next(near, tables[0]), missing
        return None, []


def _of(tags: Tags, parts: Iterable[Values | None]) -> list[str | None]:
    values = {key: value for part in parts if part for key, value in part.items()}
    return [None if tag is None else values.get(tag) for tag in tags]


def _folder(tag: Key | None) -> str:
    return tag.rpartition("/")[0] if isinstance(tag, str) else ""
