"""Writes a stream of images as one .npy file or a folder of PNGs, never over anything."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from sfbd.errors import SfbdError
from sfbd.output.staging import new_output


def write_images(
    out: Path, batches: Iterable[np.ndarray], count: int, *, first: int = 0, private: bool = False
) -> None:
    """`batches` are uint8, N x H x W x C. PNGs are numbered from `first`."""
    as_array = out.suffix.lower() == ".npy"
    if out.suffix.lower() in (".png", ".jpg", ".npz"):
        raise SfbdError(f"--out is a folder for PNG files, or FILE.npy, not {out.name}")
    with new_output(out, folder=not as_array, private=private) as staged:
        if as_array:
            _write_array(staged, batches, count)
        else:
            _write_pictures(staged, batches, first)


def _write_array(path: Path, batches: Iterable[np.ndarray], count: int) -> None:
    with path.open("wb") as file:
        for batch in batches:
            if not file.tell():
                header = {
                    "descr": "|u1",
                    "fortran_order": False,
                    "shape": (count, *batch.shape[1:]),
                }
                np.lib.format.write_array_header_1_0(file, header)
            file.write(batch.tobytes())


def _write_pictures(folder: Path, batches: Iterable[np.ndarray], first: int) -> None:
    for number, image in enumerate((image for batch in batches for image in batch), first):
        Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(
            folder / f"{number:06d}.png"
        )
