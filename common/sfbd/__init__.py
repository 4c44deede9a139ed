"""Train diffusion models on noisy copies of private images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sfbd.errors import SfbdError

if TYPE_CHECKING:
    from sfbd.data.corruption import corrupt
    from sfbd.model import load

__all__ = ["SfbdError", "corrupt", "load"]

# Imported on first use: the admin client needs this package and must not wait for torch.
_HOMES = {"corrupt": "sfbd.data.corruption", "load": "sfbd.model"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
