"""Writes docs/settings.md from the schema: python -m sfbd.config.reference."""

import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from sfbd.config.schema import Config, Section

_INTRODUCTION = """# Settings

Most runs need no settings. [Training](training.md#settings) says how to give one, and
[Method](method.md) explains the terms. sfbd replaces many of these base values with ones fitted to
your job, so run `sfbd train DATASET --dry-run` to see those that it would use. `denoise` is how the
cache is made, and `sample` is how new images are drawn. `make settings` writes this page.

| Key | Base value | Meaning |
|---|---|---|
"""


def reference() -> str:
    return _INTRODUCTION + "".join(_rows(Config, ""))


def _rows(section: type[Section], prefix: str) -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from _rows(type(field.default), f"{name}.")
            continue
        unset = field.is_required() or field.default is None
        value, meaning = "" if unset else f"`{json.dumps(field.default)}`", field.description or ""
        if get_origin(field.annotation) is Literal:
            meaning += f" One of {', '.join(f'`{one}`' for one in get_args(field.annotation))}."
        yield f"| `{prefix}{name}` | {value} | {meaning} |\n"


if __name__ == "__main__":
    print(reference(), end="")
