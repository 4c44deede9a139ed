"""Pictures for people to look at: grids of images, and labelled sheets of them."""

import math
import os
from importlib.resources import as_file, files

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

SHEET_MARK = ("sfbd", "sheet")
"""The PNG text chunk by which readers know a sheet from an image."""

_GAP = 2
_MARGIN = 12
_LABEL_HEIGHT = 24
_SHEET_WIDTH = 1400
_SMALLEST_TILE = 80


def grid(images: np.ndarray, columns: int, zoom: int = 1) -> Image.Image:
    """Lay out uint8 N x C x H x W images in rows, each pixel enlarged `zoom` times."""
    height, width = (side * zoom + _GAP for side in images.shape[2:])
    rows = max(1, math.ceil(len(images) / columns))
    canvas = np.full((rows * height, columns * width, 3), 255, np.uint8)
    for index, image in enumerate(images):
        top, left = index // columns * height, index % columns * width
        tile = image.transpose(1, 2, 0).repeat(zoom, axis=0).repeat(zoom, axis=1)
        canvas[top : top + height - _GAP, left : left + width - _GAP] = tile
    return Image.fromarray(canvas[:-_GAP, :-_GAP])


def save_sheet(path: str | os.PathLike[str], rows: dict[str, np.ndarray]) -> None:
    """Save one labelled band of uint8 N x C x H x W images for each entry. Long bands wrap.

    A band of N x K x C x H x W shows N groups, each of K images side by side.
    """
    with as_file(files("sfbd.output") / "font/sans.ttf") as file:
        font = ImageFont.truetype(file, 15)  # Pillow's own font has no σ.
    bands = {label: _band(images) for label, images in rows.items()}
    width = max(max(band.width, math.ceil(font.getlength(label))) for label, band in bands.items())
    height = sum(_LABEL_HEIGHT + band.height + _MARGIN for band in bands.values())
    sheet = Image.new("RGB", (width + 2 * _MARGIN, height + _MARGIN), "white")
    top = _MARGIN
    for label, band in bands.items():
        ImageDraw.Draw(sheet).text((_MARGIN, top), label, fill="black", font=font)
        sheet.paste(band, (_MARGIN, top + _LABEL_HEIGHT))
        top += _LABEL_HEIGHT + band.height + _MARGIN
    mark = PngInfo()
    mark.add_text(*SHEET_MARK)
    sheet.save(path, "PNG", pnginfo=mark)


def _band(images: np.ndarray) -> Image.Image:
    zoom = math.ceil(_SMALLEST_TILE / max(images.shape[-2:]))
    if images.ndim == 5:
        groups = np.stack([np.asarray(grid(group, len(group), zoom)) for group in images])
        spaces = ((0, 0), (0, _MARGIN), (0, 2 * _MARGIN), (0, 0))
        images, zoom = np.pad(groups, spaces, constant_values=255).transpose(0, 3, 1, 2), 1
    columns = min(len(images), _SHEET_WIDTH // (images.shape[3] * zoom))
    return grid(images, max(1, columns), zoom)
