"""TIFF images and stacks, decoded by tifffile."""

import logging
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from sfbd.sources.entries import Picture, as_file, upright, wrong_channels
from sfbd.sources.readers.ome import Part, read_part
from sfbd.sources.readers.stacks import MOST_CHANNELS, Outline, Stack

_COLOURS = {
    **dict.fromkeys([PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.PALETTE], 1),
    **dict.fromkeys([PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB], 3),
    PHOTOMETRIC.SEPARATED: 4,
}
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_DECODED_AS_RGB = (COMPRESSION.JPEG, COMPRESSION.OJPEG)

# Its remarks on odd tags would fill the terminal, and a fault reaches us as an exception.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


class _Layout:
    """How one series of pages is arranged. It outlives the open file."""

    def __init__(self, file: Any, series: Any) -> None:
        page = series.keyframe
        self.photometric, self.bits = page.photometric, page.bitspersample
        self.orientation = page.tags.valueof("Orientation")
        self.colormap = page.colormap if self.photometric == PHOTOMETRIC.PALETTE else None
        self.alpha = next((kind for kind in page.extrasamples[:1] if kind in _ALPHA), None)
        if self.photometric == PHOTOMETRIC.YCBCR and page.compression in _DECODED_AS_RGB:
            self.photometric = PHOTOMETRIC.RGB
        if self.photometric not in _COLOURS:
            sense = getattr(self.photometric, "name", self.photometric)
            raise ValueError(f"its photometric interpretation, {sense}, is not supported")

        axes = series.axes
        sizes = dict(zip(axes, series.shape, strict=True))
        # tifffile calls the slices of an ImageJ stack channels. Older ones left them grayscale.
        plain = (file.imagej_metadata or {}).get("mode") == "grayscale" and axes == "CYX"
        channel = "".join(axis for axis in "CS" if axis in axes)
        if plain and sizes["C"] > MOST_CHANNELS:
            channel = ""
        self.samples = math.prod(sizes[axis] for axis in channel)
        self.colours = _COLOURS[self.photometric]
        if "C" in channel and sizes["C"] > 1:
            self.alpha = None
        if self.samples == 3 and self.colours == 1 and self.alpha is None:
            self.colours, self.colormap = 3, None
        if self.samples != self.colours + (self.alpha is not None):
            raise wrong_channels(self.samples)
        if "Q" in axes and not channel and sizes["X"] <= MOST_CHANNELS < sizes["Y"]:
            raise wrong_channels(sizes["X"])  # tifffile saves H x W x C as H pages of W x C.
        # Time comes last, so that the repeats of a slice are its neighbours.
        inner = [axes.index(axis) for axis in f"TYX{channel}" if axis in axes]
        self.order = [axis for axis in range(len(axes)) if axis not in inner] + inner
        self.size = sizes["Y"], sizes["X"]
        self.images = math.prod(series.shape) // max(1, math.prod(self.size) * self.samples)
        self.is_bytes = series.dtype in (np.uint8, np.bool_) and self.alpha is None


class TiffStack(Stack):
    _parsed: tuple[Any, list[tuple[Any, _Layout]]] | None = None
    _part: Part | None = None

    def outline(self) -> Outline:
        self._parsed = self._parse()
        if self._part and self._part.pictures:
            return Outline(0, part=self._part)
        layouts = [layout for _, layout in self._parsed[1]]
        grey = all(layout.colours == 1 and layout.colormap is None for layout in layouts)
        channels = (1 if grey else 3) if all(layout.is_bytes for layout in layouts) else None
        return Outline(sum(layout.images for layout in layouts), channels)

    def _parse(self) -> tuple[Any, list[tuple[Any, _Layout]]]:
        """The file, closed, and its series."""
        with tifffile.TiffFile(as_file(self._content)) as file:
            if file.pages and file.is_ome and not file.is_mmstack:
                self._part = read_part(file.ome_metadata or "", self.name)
            if not self._part:
                return file, self._series(file)
        # Left to itself, tifffile would read all the files of the set once for each.
        with tifffile.TiffFile(as_file(self._content), is_ome=False) as file:
            return file, self._series(file)

    def _series(self, file: Any) -> list[tuple[Any, _Layout]]:
        """Those of the largest size. The others are thumbnails, slide labels and masks."""
        if not file.pages:
            raise ValueError("it is cut short, or holds no image")
        # Working out series is slow, and a lone page serves as one unless it stands for more.
        page = file.pages.first
        lone = len(file.pages) == 1 and not (page.description or page.subifds or page.is_stk)
        series = [page] if lone else file.series
        full = [s for s in series if not (s.keyframe.is_reduced or s.keyframe.is_mask)]
        areas = [(s, s.keyframe.imagelength * s.keyframe.imagewidth) for s in full or series]
        largest = max(area for _, area in areas)
        found = [(s, _Layout(file, s)) for s, area in areas if area == largest]
        first = found[0][1]
        self._check_size(sum(layout.images for _, layout in found), *first.size, first.samples)
        return found

    def _load(self) -> Callable[[int], Picture]:
        file, found = self._parsed or self._parse()
        file.filehandle.open()
        with file:
            images = [
                (values, layout)
                for series, layout in found
                for values in series.asarray(maxworkers=1)
                .transpose(layout.order)
                .reshape(-1, *layout.size, layout.samples)
            ]
        return lambda index: _interpret(*images[index])


def _interpret(samples: np.ndarray, layout: _Layout) -> Picture:
    samples = upright(samples, layout.orientation)
    if layout.colormap is not None:
        # The standard's entries have 16 bits, but some writers store 8.
        palette = layout.colormap >> (8 if layout.colormap.max() > 255 else 0)
        return Picture.of(palette.T.astype(np.uint8)[samples[..., 0].astype(np.intp)])

    signed = samples.dtype.kind == "i"
    white = 1 if samples.dtype.kind == "f" else (1 << int(np.max(layout.bits)) - signed) - 1
    if samples.dtype.kind in "bu" and white < 255:
        samples, white = np.rint(samples * (255 / white)).astype(np.uint8), 255
    values, opacity = samples[..., : layout.colours], None
    if layout.alpha is not None:
        opacity = samples[..., layout.colours, None] / np.float32(white)
        if not _is_transparency(opacity):
            raise wrong_channels(layout.samples)
        if layout.alpha == EXTRASAMPLE.ASSOCALPHA:
            straight = values / np.where(opacity > 0, opacity, 1)
            values = straight.clip(max=white).astype(values.dtype)
    if layout.photometric == PHOTOMETRIC.MINISWHITE:
        values = ~values if signed else white - values
    elif layout.photometric == PHOTOMETRIC.SEPARATED:
        light = (white - values[..., :3]) * (1 - values[..., 3:] / white)
        values = (light if white == 1 else np.rint(light)).astype(values.dtype)
    elif layout.photometric in (PHOTOMETRIC.YCBCR, PHOTOMETRIC.CIELAB):
        mode = "LAB" if layout.photometric == PHOTOMETRIC.CIELAB else "YCbCr"
        if values.itemsize > 1:
            raise ValueError(f"{mode} colour of more than 8 bits is not supported")
        image = Image.frombytes(mode, values.shape[1::-1], values.tobytes())
        values = np.asarray(image.convert("RGB"))
    return Picture.of(values, opacity)


def _is_transparency(opacity: np.ndarray) -> bool:
    """Writers call any fourth channel alpha. A real one is even, or mostly solid where it shows."""
    visible = opacity[opacity > 0]
    return len(visible) > 0 and bool(np.ptp(opacity) == 0 or np.mean(visible >= 1) >= 0.5)
