"""Brings a picture to the dataset's scale, size and channels."""

import numpy as np
from PIL import Image

from sfbd.data.readers.entries import Picture
from sfbd.data.scales import Range

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def fit(picture: Picture, shape: tuple[int, int, int], scale: Range, clip: bool) -> np.ndarray:
    """The picture as float32 C x H x W, with `scale` mapped to [-1, 1]."""
    channels, size = shape[0], shape[1:]
    values = picture.values
    if picture.kind == "8-bit":
        values = _to_unit(_resize(values, size), scale)
    else:
        values = _to_unit(values, scale)
        if picture.opacity is not None:
            values = 1 + (values - 1) * picture.opacity
        if clip:  # Before, so that outliers do not bleed; after, because the filter overshoots.
            values = _resize(values.clip(-1, 1), size).clip(-1, 1)
    if values.shape[2] > channels:
        values = (values @ _LUMA)[..., None] if picture.has_colour else values[..., :1]
    elif values.shape[2] < channels:
        values = values.repeat(channels, axis=2)
    return values.transpose(2, 0, 1)


def _to_unit(values: np.ndarray, scale: Range) -> np.ndarray:
    low, high = scale
    return (values.astype(np.float32) - low) / ((high - low) / 2) - 1


def _resize(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """An antialiased resize of the largest centred box that has the shape of `size`."""
    height, width, channels = values.shape
    if (height, width) == size:
        return values
    if channels == 3 and values.dtype != np.uint8:  # Pillow has no float RGB.
        return np.dstack([_resize(values[..., [index]], size) for index in range(3)])
    factor = min(height / size[0], width / size[1])
    top, left = max(0, height - factor * size[0]) / 2, max(0, width - factor * size[1]) / 2
    image = Image.fromarray(values if channels == 3 else values[..., 0])
    box = (left, top, width - left, height - top)
    resized = image.resize((size[1], size[0]), Image.Resampling.LANCZOS, box, reducing_gap=3)
    return np.atleast_3d(np.asarray(resized))
