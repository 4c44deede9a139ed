"""NIfTI volumes, decoded by nibabel, as the slices in which they were stored."""

import gzip
import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sfbd.sources.entries import Picture, require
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
        content, packed = self._content, self.name.lower().endswith(".gz")
        with (
            content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as stored,
            gzip.open(stored) if packed else nullcontext(stored) as file,
        ):
            second = nibabel.Nifti2Header.may_contain_header(file.read(540))
            yield (nibabel.Nifti2Image if second else nibabel.Nifti1Image).from_stream(file)

    def _load(self) -> Callable[[int], Picture]:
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
        slices = np.rot90(values).transpose(2, 0, 1)
        # The file may hold integers, which its slope hides.
        if volume.get_data_dtype().kind in "ui" and slices.dtype.kind == "f":
            return lambda index: replace(Picture.of(slices[index]), kind="integer")
        return lambda index: Picture.of(slices[index])
