"""Pictures for people to look at: grids of images, and labelled sheets of them."""

import math
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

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
    """Save one labelled band of uint8 N x C x H x W images for each entry. Long bands wrap."""
    font = _font()
    bands = {label: _band(images) for label, images in rows.items()}
    width = max(max(band.width, math.ceil(font.getlength(label))) for label, band in bands.items())
    height = sum(_LABEL_HEIGHT + band.height + _MARGIN for band in bands.values())
    sheet = Image.new("RGB", (width + 2 * _MARGIN, height + _MARGIN), "white")
    top = _MARGIN
    for label, band in bands.items():
        ImageDraw.Draw(sheet).text((_MARGIN, top), label, fill="black", font=font)
        sheet.paste(band, (_MARGIN, top + _LABEL_HEIGHT))
        top += _LABEL_HEIGHT + band.height + _MARGIN
    sheet.save(path)


def _band(images: np.ndarray) -> Image.Image:
    zoom = math.ceil(_SMALLEST_TILE / max(images.shape[2:]))
    columns = min(len(images), _SHEET_WIDTH // (images.shape[3] * zoom))
    return grid(images, max(1, columns), zoom)


def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, found without its slow import. Pillow's own font has no σ."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", 15)
