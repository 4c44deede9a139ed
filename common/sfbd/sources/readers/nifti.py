"""NIfTI volumes, decoded by nibabel, as the slices in which they were stored."""

import gzip
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sfbd.sources.entries import Picture
from sfbd.sources.readers.extras import require
from sfbd.sources.readers.stacks import MOST_CHANNELS, Outline, Stack


class NiftiStack(Stack):
    def outline(self) -> Outline:
        with self._open() as volume:
            extra = math.prod(volume.shape[3:])
            timed = volume.header.get_xyzt_units()[1] != "unknown"
            if extra > 1 and not (timed and volume.shape[3] == extra > MOST_CHANNELS):
                raise ValueError(
                    f"it has {extra} channels, such as contrasts, along its fourth axis; save the "
                    "one that you want as a volume"
                )
            images = math.prod(volume.shape[2:])
            self._check_size(images, volume.shape[0], volume.shape[1], 1)
            return Outline(images)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        nibabel = require("nibabel", "nifti", self.name)
        with ExitStack() as stack:
            source = self._file()
            file: Any = (
                stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
            )
            if self.name.lower().endswith(".gz"):
                file = stack.enter_context(gzip.open(file))
            second = nibabel.Nifti2Header.may_contain_header(file.read(540))
            yield (nibabel.Nifti2Image if second else nibabel.Nifti1Image).from_stream(file)

    def _load(self) -> tuple[np.ndarray, bool]:
        """Slices x H x W, and whether the file holds integers, which its slope may hide."""
        with self._open() as volume:
            values = np.asarray(volume.dataobj).reshape(*volume.shape[:2], -1, order="F")
            depth = volume.shape[2] if len(volume.shape) > 2 else 1
        # Time comes last, so that the repeats of a slice are its neighbours.
        values = values[..., np.arange(values.shape[2]).reshape(-1, depth).T.ravel()]
        # Of the axes to the right, front and top, the later one in the slice is drawn upwards.
        directions = require("nibabel", "nifti", self.name).io_orientation(volume.affine)[:2]
        values = np.flip(values, tuple(np.flatnonzero(directions[:, 1] < 0)))
        if directions[0, 0] > directions[1, 0]:
            values = values.swapaxes(0, 1)
        return np.rot90(values).transpose(2, 0, 1), volume.get_data_dtype().kind in "ui"

    def _picture(self, loaded: tuple[np.ndarray, bool], index: int) -> Picture:
        slices, integers = loaded
        picture = Picture.of(slices[index])
        return replace(picture, kind="integer") if integers and picture.kind == "float" else picture
