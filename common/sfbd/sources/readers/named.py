"""The paper's public data sets, which torchvision downloads and checks."""

import os
from collections.abc import Container, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from sfbd.errors import SfbdError
from sfbd.sources.entries import Entry, Listing, Picture
from sfbd.sources.readers.arrays import list_array
from sfbd.sources.readers.image_files import decode
from sfbd.sources.tables import Key

NAMES = ("cifar10", "celeba", "fashion-mnist")


def _face(path: Path) -> Picture:
    """As DDIM, which the paper follows: 128 x 128 around (89, 121), resized bilinearly."""
    face = Image.fromarray(decode(path.name, path).values).crop((25, 57, 153, 185))
    return Picture.of(np.asarray(face.resize((64, 64), Image.Resampling.BILINEAR)))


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
        return (Entry(f, f, partial(_face, folder / f)) for f in data.filename if f in wanted)

    if name == "celeba":
        return Listing(data.filename, faces, has_splits=True)
    labels = [data.classes[target] for target in np.asarray(data.targets)]
    return replace(
        list_array(np.asarray(data.data), source, None, {"labels": labels}), has_splits=True
    )
