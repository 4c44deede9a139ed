"""Public names that are imported on first use, so that the admin client need not wait for torch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_names(**homes: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, given the module that holds each name."""

    def lookup(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"the package has no attribute {name!r}")
        return getattr(import_module(homes[name]), name)

    return lookup
