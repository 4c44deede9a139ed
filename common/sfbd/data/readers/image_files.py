"""Image files, decoded by Pillow into upright grey or RGB pictures on a white background."""

import io
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps
from PIL.ExifTags import Base as Tag

from sfbd.data.readers.entries import Entry, Picture, check_pixels, too_many_pixels

# Not everything that Pillow opens: it hands EPS to Ghostscript, and others are stubs or icons.
_WANTED = {"JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM"}
_READABLE = {
    suffix: name for suffix, name in Image.registered_extensions().items() if name in _WANTED
}
_FORMATS = sorted(set(_READABLE.values()), key=lambda name: name not in ("JPEG", "PNG"))

# Photographs that Pillow cannot read are tried all the same, so that the summary names them.
SUFFIXES = {*_READABLE, ".mpo", ".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw"}

# Pillow keeps only the high byte of 16-bit colour. Told the opposite byte order, it keeps the low.
_OPPOSITE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {
    f"{mode};16{order}": f"{mode};16{opposite}"
    for mode in ("RGB", "RGBA")
    for order, opposite in _OPPOSITE.items()
}
# It stretches 2-bit and 4-bit grey to 8 bits, but not the value that is marked transparent.
_STRETCH = {"L;2": 85, "L;4": 17}
_HEAVY_BYTES = 8 << 10


@dataclass(frozen=True, slots=True)
class ImageEntry(Entry):
    content: Path | bytes

    def decode(self) -> Picture:
        with self._open() as image:
            _check_supported(image)
            raw_mode, deep = _raw_mode(image), _is_deep(image)
            key = image.info.get("transparency")
            if key is not None and raw_mode in _STRETCH and key * _STRETCH[raw_mode] <= 255:
                image.info["transparency"] = key * _STRETCH[raw_mode]
            _load_upright(image)
            if not deep:
                return Picture.of(np.asarray(_flatten(image)))
            values = np.atleast_3d(np.asarray(image))
        if raw_mode in _LOW_BYTES:
            values = values.astype(np.uint16) << 8 | self._decode_as(_LOW_BYTES[raw_mode])
        if values.shape[2] == 4:
            return Picture(values[..., :3], "integer", opacity=values[..., 3:] / np.float32(65535))
        if key is not None:
            return Picture(values, "integer", opacity=(values != key).any(axis=2, keepdims=True))
        return Picture.of(values)

    def byte_channels(self) -> int | None:
        with self._open() as image:
            return None if _is_deep(image) else 1 if image.mode in ("1", "L", "LA") else 3

    def is_heavy(self) -> bool:
        return isinstance(self.content, Path) or len(self.content) > _HEAVY_BYTES

    def _open(self) -> ImageFile.ImageFile:
        file = self.content if isinstance(self.content, Path) else io.BytesIO(self.content)
        try:
            image = Image.open(file, formats=_FORMATS)
        except Image.DecompressionBombError:
            raise too_many_pixels(self.name) from None
        except Image.UnidentifiedImageError:
            raise ValueError("it is empty, damaged or in a format that is not supported") from None
        check_pixels(self.name, image.height, image.width)
        return image

    def _decode_as(self, raw_mode: str) -> np.ndarray:
        with self._open() as image:
            image.tile = [
                tile._replace(
                    args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode
                )
                for tile in image.tile
            ]
            _load_upright(image)
            return np.asarray(image)


def _check_supported(image: ImageFile.ImageFile) -> None:
    # The further frames of a camera's MPO are previews and depth maps.
    if getattr(image, "is_animated", False) and image.format != "MPO":
        raise ValueError("it has several frames; save those you want as separate files")
    tags = getattr(image, "tag_v2", {})
    if tags.get(Tag.PlanarConfiguration) == 2 and 16 in tags.get(Tag.BitsPerSample, ())[1:]:
        raise ValueError("Pillow misreads 16-bit colour in separate planes; save it interleaved")


def _raw_mode(image: ImageFile.ImageFile) -> str:
    """How the file stores its pixels. Pillow forgets this once they are loaded."""
    args = image.tile[0].args if image.tile else None
    return str(args[0] if isinstance(args, tuple) else args)


def _is_deep(image: ImageFile.ImageFile) -> bool:
    return image.mode[0] in "IF" or _raw_mode(image) in _LOW_BYTES


def _load_upright(image: Image.Image) -> None:
    image.load()
    ImageOps.exif_transpose(image, in_place=True)


def _flatten(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
