"""Brings a picture to the dataset's scale, size and channels."""

from dataclasses import replace

import numpy as np
from PIL import Image

from sfbd.errors import SfbdError
from sfbd.pixels import LUMA
from sfbd.sources.entries import Picture
from sfbd.sources.scales import Range


def cropped(name: str, picture: Picture, crop: tuple[int, int]) -> Picture:
    """The centre of the picture, in its own pixels."""
    height, width = picture.values.shape[:2]
    if height < crop[0] or width < crop[1]:
        raise SfbdError(f"{name} is {height}x{width}, smaller than --crop {crop[0]}x{crop[1]}")
    top, left = (height - crop[0]) // 2, (width - crop[1]) // 2
    box = np.s_[top : top + crop[0], left : left + crop[1]]
    opacity = None if picture.opacity is None else picture.opacity[box]
    return replace(picture, values=picture.values[box], opacity=opacity)


def fit(picture: Picture, shape: tuple[int, int, int], scale: Range, clip: bool) -> np.ndarray:
    """The picture as float32 C x H x W, with `scale` mapped to [-1, 1]."""
    channels, size = shape[0], shape[1:]
    values = picture.values
    if picture.kind == "8-bit":
        values = _to_unit(_resize(values, size), scale)
    else:
        values = _to_unit(values, scale)
        if picture.opacity is not None:
            values = picture.background + (values - picture.background) * picture.opacity
        if clip:  # Before, so that outliers do not bleed; after, because the filter overshoots.
            values = _resize(values.clip(-1, 1), size).clip(-1, 1)
    if values.shape[2] > channels:
        values = (values @ LUMA)[..., None] if picture.has_colour else values[..., :1]
    elif values.shape[2] < channels:
        values = values.repeat(channels, axis=2)
    return values.transpose(2, 0, 1)


def _to_unit(values: np.ndarray, scale: Range) -> np.ndarray:
    low, high = scale
    scaled = values.astype(np.float32)
    scaled -= low
    scaled /= (high - low) / 2
    scaled -= 1
    return scaled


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
