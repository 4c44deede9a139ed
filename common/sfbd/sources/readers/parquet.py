"""Parquet files as Hugging Face writes them: a column of encoded images, and others about them."""

import json
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from sfbd.errors import SfbdError
from sfbd.sources.entries import Entry, Listing, require
from sfbd.sources.readers.image_files import image_entry
from sfbd.sources.tables import Key, Table, as_cells


def count_images(path: Path) -> int:
    """The rows of the file, if it has a column of images."""
    with _opened(path) as file:
        has_images = any(_is_image(field.type) for field in file.schema_arrow)
        return file.metadata.num_rows if has_images else 0


def list_parquet(name: str, paths: list[Path], key: str | None) -> Listing:
    starts, titles, classes = [0], dict[str, None](), {}
    for path in paths:
        with _opened(path) as file:
            starts.append(starts[-1] + file.metadata.num_rows)
            titles |= {f.name: None for f in file.schema_arrow if not _is_image(f.type)}
            classes[path] = _class_names(file.schema_arrow)
    header, keys = list(titles), range(starts[-1])

    def entries(wanted: Container[Key]) -> Iterator[Entry]:
        for path, start in zip(paths, starts, strict=False):
            with _opened(path) as file:
                for index, content in enumerate(_images(path, file, key)):
                    if start + index in wanted:
                        yield image_entry(f"{path}[{index}]", start + index, content)

    @cache
    def cells(at: int) -> list[str]:
        title, found = header[at], []
        for path in paths:
            with _opened(path) as file:
                values = [None] * file.metadata.num_rows
                if title in file.schema_arrow.names:
                    values = file.read([title], use_threads=False)[title].to_pylist()
                found += as_cells(values, classes[path].get(title))
        return found

    exact = {title for named in classes.values() for title, names in named.items() if names}
    tables = [Table(name, header, cells, exact, keys)] if header else []
    return Listing(keys, entries, lambda: tables)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow = require("pyarrow", "parquet", str(path))
    parquet = require("pyarrow.parquet", "parquet", str(path))
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (arrow.ArrowException, OSError) as error:
        raise SfbdError(f"cannot read {path}: {error}") from error


def _images(path: Path, file: Any, key: str | None) -> Iterator[bytes]:
    schema = file.schema_arrow
    found = [field.name for field in schema if _is_image(field.type) and key in (None, field.name)]
    if len(found) != 1:
        raise SfbdError(
            f"{path} has the columns {', '.join(schema.names)}: name one of images with --key"
        )
    for batch in file.iter_batches(64, columns=found, use_threads=False):
        for cell in batch[0].to_pylist():
            yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def _is_image(column: Any) -> bool:
    children = [column.field(index).name for index in range(column.num_fields)]
    return "bytes" in children or str(column) in ("binary", "large_binary")


def _class_names(schema: Any) -> dict[str, list[str]]:
    """By column, as Hugging Face records them for a label or a list of labels."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for title, feature in metadata.get("info", {}).get("features", {}).items():
        inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(inner, dict) and isinstance(inner.get("names"), list):
            found[title] = inner["names"]
    return found
