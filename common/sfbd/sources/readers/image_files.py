"""Image files, decoded by Pillow into upright grey or RGB pictures on a white background."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from sfbd.sources.entries import (
    Content,
    Entry,
    NotAnImage,
    Picture,
    as_file,
    check_pixels,
    too_many_pixels,
    upright,
)
from sfbd.sources.tables import Key

# Not everything that Pillow opens: it hands EPS to Ghostscript, and others are stubs or icons.
_WANTED = {"JPEG", "PNG", "WEBP", "BMP", "GIF", "AVIF", "JPEG2000", "PPM"}
_READABLE = {
    suffix: name for suffix, name in Image.registered_extensions().items() if name in _WANTED
}
_FORMATS = sorted(set(_READABLE.values()), key=lambda name: name not in ("JPEG", "PNG"))

# Photographs that Pillow cannot read are tried all the same, so that the summary names them.
SUFFIXES = {*_READABLE, ".mpo", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}

_HEAVY_BYTES = 8 << 10


def image_entry(name: str, tag: Key, content: Content) -> Entry:
    heavy = isinstance(content, Path) or len(content) > _HEAVY_BYTES
    channels = partial(_byte_channels, name, content)
    return Entry(name, tag, partial(decode, name, content), heavy, channels)


def decode(name: str, content: Content) -> Picture:
    with _open(name, content) as image:
        # The further frames of a camera's MPO are previews and depth maps.
        if getattr(image, "is_animated", False) and image.format != "MPO":
            raise ValueError("it is an animation; save the frames you want as separate files")
        if _needs_libpng(image):
            import imagecodecs

            png = content.read_bytes() if isinstance(content, Path) else content
            values = imagecodecs.png_decode(png)
        else:
            values = np.asarray(_plain(image))
        values = upright(np.atleast_3d(values), image.getexif().get(Tag.Orientation))
    if values.shape[2] in (2, 4):
        opacity = values[..., -1:] / np.float32(np.iinfo(values.dtype).max)
        return Picture.of(values[..., :-1], opacity)
    return Picture.of(values)


def _byte_channels(name: str, content: Content) -> int | None:
    with _open(name, content) as image:
        if image.mode[0] in "IF" or _needs_libpng(image):
            return None
        return 1 if image.mode in ("1", "L", "LA") else 3


def _open(name: str, content: Content) -> ImageFile.ImageFile:
    try:
        image = Image.open(as_file(content), formats=_FORMATS)
    except Image.DecompressionBombError:
        raise too_many_pixels(name) from None
    except Image.UnidentifiedImageError:
        raise ValueError("it is empty, damaged or in a format that is not supported") from None
    check_pixels(name, image.height, image.width)
    if image.info.get("sfbd") == "sheet":
        image.close()
        raise NotAnImage("sheets made by sfbd")
    return image


def _needs_libpng(image: ImageFile.ImageFile) -> bool:
    """Pillow cuts 16-bit colour to 8 bits, and misses the transparent grey at other depths."""
    if image.format != "PNG":
        return False
    if image.mode == "L" or image.mode[0] == "I":
        return "transparency" in image.info
    return ";16" in str(image.tile[0].args)


def _plain(image: Image.Image) -> Image.Image:
    """As grey or RGB, with alpha if it has any transparency."""
    if image.mode[0] in "IF":
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" * image.has_transparency_data
    return image if image.mode == mode else image.convert(mode)
