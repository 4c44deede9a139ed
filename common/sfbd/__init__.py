"""Train diffusion models on noisy copies of private images."""

from typing import TYPE_CHECKING

from sfbd.errors import SfbdError
from sfbd.lazy import lazy_names

if TYPE_CHECKING:
    from sfbd.data.corruption import corrupt
    from sfbd.handover.releasing import release
    from sfbd.model.trained import load

__all__ = ["SfbdError", "corrupt", "load", "release"]

__getattr__ = lazy_names(
    corrupt="sfbd.data.corruption", load="sfbd.model.trained", release="sfbd.handover.releasing"
)
