"""Brings a picture to the dataset's scale, size and channels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from sfbd.errors import SfbdError
from sfbd.pixels import LUMA
from sfbd.sources.entries import Picture
from sfbd.sources.scales import Range

Fit = Literal["crop", "pad"]
type Box = tuple[int, int, int, int]
"""Top, left, bottom and right in a fitted image. The last two lie just outside."""


class Traits(NamedTuple):
    """Of a picture before it is fitted."""

    levels: int
    """Its distinct values."""
    darkest: float
    brightest: float
    """As grey levels, from 0 to 255."""
    lost: float
    """The share of it that fitting cuts off."""


def traits_of(picture: Picture, size: Sequence[int], scale: Range, fit: Fit | None) -> Traits:
    """From a grid of its pixels, and a finer one if that missed what little it shows."""
    height, width = picture.values.shape[:2]
    for side in (32, 512):
        grid = picture.values[:: height // side or 1, :: width // side or 1].ravel()
        values = np.bincount(grid).nonzero()[0] if grid.dtype == np.uint8 else np.unique(grid)
        if len(values) > side:
            break
    low, high = (255 * (float(values[at]) - scale[0]) / (scale[1] - scale[0]) for at in (0, -1))
    whole = height * width * zoom((height, width), size, fit) ** 2
    return Traits(len(values), low, high, max(0, 1 - size[0] * size[1] / whole))


def check_masks(masks: Sequence[Box], height: int, width: int) -> tuple[Box, ...]:
    for top, left, bottom, right in masks:
        if not (0 <= top < bottom <= height and 0 <= left < right <= width):
            raise SfbdError(
                f"--mask {top},{left},{bottom},{right} is no box within {height}x{width}: give its "
                "top, left, bottom and right in the dataset's pixels, after --size"
            )
    return tuple((int(a), int(b), int(c), int(d)) for a, b, c, d in masks)


def zoom(size: Sequence[int], wanted: Sequence[int], fit: Fit | None) -> float:
    """The factor by which a picture is resized."""
    return (min if fit == "pad" else max)(wanted[0] / size[0], wanted[1] / size[1])


def cropped(name: str, picture: Picture, crop: tuple[int, int]) -> Picture:
    """The centre of the picture, in its own pixels."""
    height, width = picture.values.shape[:2]
    if height < crop[0] or width < crop[1]:
        raise SfbdError(f"{name} is {height}x{width}, smaller than --crop {crop[0]}x{crop[1]}")
    top, left = (height - crop[0]) // 2, (width - crop[1]) // 2
    box = np.s_[top : top + crop[0], left : left + crop[1]]
    opacity = None if picture.opacity is None else picture.opacity[box]
    return replace(picture, values=picture.values[box], opacity=opacity)


def fitted(
    picture: Picture, shape: tuple[int, int, int], scale: Range, clip: bool, fit: Fit | None
) -> np.ndarray:
    """The picture as float32 C x H x W, with `scale` mapped to [-1, 1]."""
    channels, size = shape[0], shape[1:]
    values = picture.values
    if fit == "pad":
        factor = zoom(values.shape, size, fit)
        size = max(1, round(values.shape[0] * factor)), max(1, round(values.shape[1] * factor))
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
    if size != shape[1:]:
        gaps = [((a - b) // 2, (a - b + 1) // 2) for a, b in zip(shape[1:], size, strict=True)]
        values = np.pad(values, [*gaps, (0, 0)], constant_values=-1)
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
