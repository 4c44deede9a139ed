"""The paper's public data sets, which torchvision downloads and checks."""

import os
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from sfbd.errors import SfbdError
from sfbd.sources.entries import Entry, Listing, Picture
from sfbd.sources.readers.arrays import list_array
from sfbd.sources.readers.image_files import ImageEntry
from sfbd.sources.tables import Key

NAMES = ("cifar10", "celeba", "fashion-mnist")

_FACE_BOX = (25, 57, 153, 185)
_FACE_SIZE = (64, 64)


@dataclass(frozen=True, slots=True)
class _FaceEntry(ImageEntry):
    def decode(self) -> Picture:
        """As DDIM, which the paper follows: 128 x 128 around (89, 121), resized bilinearly."""
        face = Image.fromarray(ImageEntry.decode(self).values).crop(_FACE_BOX)
        return Picture.of(np.asarray(face.resize(_FACE_SIZE, Image.Resampling.BILINEAR)))


def list_named(source: str, split: str | None) -> Listing:
    """`cifar10` is the training split, and `cifar10:test` the test split."""
    name, _, suffix = source.partition(":")
    split = suffix or split or "train"
    if split not in ("train", "test"):
        raise SfbdError(f"{name} has the splits train and test, not {split!r}")
    root = Path(os.environ.get("SFBD_DOWNLOADS", "~/.cache/sfbd")).expanduser()

    from torchvision import datasets

    try:
        if name == "celeba":
            data = datasets.CelebA(root, split, download=True)
        else:
            loader = datasets.CIFAR10 if name == "cifar10" else datasets.FashionMNIST
            data = loader(root, train=split != "test", download=True)
    except Exception as error:  # urllib, gdown and torchvision share no base class.
        cause = " ".join(str(error).split())
        raise SfbdError(
            f"cannot fetch {name} into {root} (set by SFBD_DOWNLOADS): {cause}"
        ) from error

    def faces(wanted: Container[Key]) -> Iterator[Entry]:
        folder = root / data.base_folder / "img_align_celeba"
        return (_FaceEntry(f, f, folder / f) for f in data.filename if f in wanted)

    if name == "celeba":
        return Listing(data.filename, faces, has_splits=True)
    labels = [data.classes[target] for target in np.asarray(data.targets)]
    return replace(
        list_array(np.asarray(data.data), source, None, {"labels": labels}), has_splits=True
    )
