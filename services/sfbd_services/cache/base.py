"""The cache's interface."""

from typing import Protocol

import numpy as np

from sfbd.errors import SfbdError


class CacheFault(SfbdError):
    """The cache cannot be read or written for now."""


class Cache(Protocol):
    """One float16 image a slot. Writing the same thing twice does no harm."""

    def read(self, slots: np.ndarray) -> np.ndarray:
        """The images in `slots`, which may repeat."""

    def write(self, slots: np.ndarray, images: np.ndarray) -> None:
        """Replace the images in `slots`, which are distinct."""
