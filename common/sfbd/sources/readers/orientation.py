"""The eight orientations of EXIF and TIFF."""

import numpy as np


def upright(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """An H x W x C array as it is meant to be seen."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values
