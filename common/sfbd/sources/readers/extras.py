"""Libraries that only some sources need."""

from importlib import import_module
from typing import Any

from sfbd.errors import SfbdError


def require(module: str, extra: str, name: str) -> Any:
    """Import a module, or say which extra reading `name` needs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise SfbdError(
            f"reading {name} needs the `{extra}` extra: pip install {module.partition('.')[0]}"
        ) from error
