"""Joins what a source's tables say: which images to read, their classes and their people."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import cached_property

from sfbd.errors import SfbdError
from sfbd.sources.entries import Labelling, LabelOptions, Listing
from sfbd.sources.labelling.columns import Columns, Values, no_column
from sfbd.sources.labelling.folders import FOLDERS, folder_classes
from sfbd.sources.splits import choose_split, no_such_split
from sfbd.sources.tables import Key, Table, open_table
from sfbd.text import some

Tags = Sequence[Key | None]

_BY_FOLDER = "folder"


class Catalogue:
    def __init__(self, name: str, listing: Listing, options: LabelOptions) -> None:
        self._name, self._listing, self.options = name, listing, options
        self.left_out = Counter[str]()
        """The files or rows that `pick` did not, by the option that decided."""
        self.other_splits = Counter(listing.other_splits)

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
        return self._bound(found)

    def _bound(self, tables: Iterable[Table]) -> list[Columns]:
        return [Columns(table, self._listing.keys, self.options) for table in tables]

    @cached_property
    def _labelled(self) -> list[Columns]:
        """Labels that are stated, in a table or beside each image, go before folder names."""
        options = self.options
        if not options.wanted or (options.level and not options.borrowed):
            return []
        found = [table for table in self._tables if table.classes is not None]
        if not options.table and not (options.column and found):
            found += self._bound(self._listing.label_files())
        if len(origins := dict.fromkeys(table.title for table in found)) > 1:
            raise SfbdError(
                f"the classes may come from {' or from '.join(origins)}: remove one, or name a "
                "table with --label-table"
            )
        return found

    def pick(self, split: str | None) -> Container[Key]:
        """The images that `--where`, `--unlisted` and a column of splits leave."""
        keys = self._listing.keys
        splits: Values = {}

        def leave_out(cause: str, unwanted: Container[Key | None]) -> Sequence[Key]:
            kept = [key for key in keys if key not in unwanted]
            self.left_out += Counter({cause: len(keys) - len(kept)})
            return kept

        try:
            tables = self._tables
        except SfbdError:  # It is raised again for whoever needs the classes or the people.
            if split or self.options.where:
                raise
            return keys if isinstance(keys, range) else set(keys)
        for table in tables:
            if table.where:
                keys = leave_out("--where", table.listed - {key for _, key in table.rows})
            splits |= table.splits or {}
        if self.left_out and not any(table.rows for table in self._tables):
            raise SfbdError(f"--where picks no image: {self._tables[0].values_seen()}")
        if self.options.unlisted == "skip":
            keys = leave_out("--unlisted skip", set(self._unlisted(keys)[1]))
        if any(splits.values()):
            kept, others = choose_split(self._name, list(splits), split, list(splits.values()))
            unwanted = splits.keys() - kept
            keys = [key for key in keys if key not in unwanted]
            self.other_splits += others
        elif split in ("val", "test") and not self._listing.has_splits:
            raise no_such_split(self._name, split, [])
        return keys if isinstance(keys, range) else set(keys)

    def classes(self, tags: Tags) -> Labelling:
        if self._labelled:
            names: Values = {}
            for table in self._labelled:
                names |= table.classes or {}
            return Labelling(_of(tags, names), self._labelled[0].title)
        if self.options.wanted and not isinstance(self._listing.keys, range):
            return Labelling(folder_classes(list(map(_path, tags)), self.options.level), FOLDERS)
        if self.options.level and not self.options.borrowed:
            raise SfbdError("--label-level goes with image files, not with arrays or parquet")
        titles = self._tables[0].table.titles if self._tables and self.options.wanted else ""
        return Labelling([None] * len(tags), titles and f"--label-column chooses among {titles}")

    def people(self, tags: Tags) -> Labelling | None:
        """Those that a column or `--group` tells, if any does."""
        group, strict = self.options.group, not self.options.borrowed
        tables = [table for table in self._tables if table.person_columns]
        if not tables:
            if group == _BY_FOLDER and not isinstance(self._listing.keys, range):
                return Labelling([_path(tag).rpartition("/")[0] or "." for tag in tags], FOLDERS)
            if group and strict and self._tables:
                raise no_column(self._tables[0].table, group, "--group")
            if group and strict:
                raise SfbdError("--group names a table's column: give --label-table")
            return None
        found: Values = {}
        for table in tables:
            found |= table.people()
        title = tables[0].table.header[tables[0].person_columns[0]]
        origin = f"the column {title!r} of {tables[0].title}"
        blank = [str(tag) for tag in tags if tag is not None and not found.get(tag)]
        if blank and strict:
            raise SfbdError(
                f"{origin} names no person for {len(blank):,} images ({some(blank, 2)}): fill it "
                "in, or give --no-group to take each image as a person"
            )
        return Labelling(_of(tags, found), origin)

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
        named = self.options.table or self.options.unlisted
        others = [t for t in self._tables if named or t.person_columns or t.where or t.splits]
        for tables in filter(None, (self._labelled, others)):
            listed = set().union(*(table.listed for table in tables))
            if missing := [key for key in keys if key not in listed]:
                near = (t for t in tables if str(missing[0]).startswith(t.table.folder))
                return next(near, tables[0]), missing
        return None, []


def _of(tags: Tags, values: Values) -> list[str | None]:
    return [None if tag is None else values.get(tag) for tag in tags]


def _path(tag: Key | None) -> str:
    return tag if isinstance(tag, str) else ""
