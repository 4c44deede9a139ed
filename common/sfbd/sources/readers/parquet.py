"""Parquet files as Hugging Face writes them: a column of encoded images, and one of labels."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sfbd.errors import SfbdError
from sfbd.sources.entries import Entry, Listing
from sfbd.sources.readers.extras import require
from sfbd.sources.readers.image_files import ImageEntry

_LABEL_COLUMNS = ("label", "labels", "fine_label")


def count_images(path: Path) -> int:
    """The rows of the file, if it has a column of images."""
    with _opened(path) as file:
        has_images = any(_is_image(field.type) for field in file.schema_arrow)
        return file.metadata.num_rows if has_images else 0


def list_parquet(paths: list[Path], key: str | None) -> Listing:
    def entries() -> Iterator[Entry]:
        for path in paths:
            with _opened(path) as file:
                yield from _rows(path, file, key)

    return Listing(entries)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    arrow = require("pyarrow", "parquet", str(path))
    parquet = require("pyarrow.parquet", "parquet", str(path))
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except (arrow.ArrowException, OSError) as error:
        raise SfbdError(f"cannot read {path}: {error}") from error


def _rows(path: Path, file: Any, key: str | None) -> Iterator[Entry]:
    schema = file.schema_arrow
    found = [field.name for field in schema if _is_image(field.type) and key in (None, field.name)]
    if len(found) != 1:
        raise SfbdError(
            f"{path} has the columns {', '.join(schema.names)}: name one of images with --key"
        )
    label = next((name for name in _LABEL_COLUMNS if name in schema.names), None)
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    classes = metadata.get("info", {}).get("features", {}).get(label, {}).get("names", [])

    batches = file.iter_batches(64, columns=[*found, label] if label else found, use_threads=False)
    for index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
        cell = row[found[0]]
        content = cell["bytes"] if isinstance(cell, dict) else cell
        yield ImageEntry(f"{path}[{index}]", _label(row.get(label), classes), content or b"")


def _is_image(column: Any) -> bool:
    children = [column.field(index).name for index in range(column.num_fields)]
    return "bytes" in children or str(column) in ("binary", "large_binary")


def _label(value: object, classes: list[str]) -> str | None:
    if isinstance(value, str):
        return value
    if not isinstance(value, int) or value < 0:  # Hugging Face marks an unlabelled row with -1.
        return None
    return classes[value] if value < len(classes) else str(value)
