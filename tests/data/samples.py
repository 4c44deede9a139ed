"""Small images for the tests, and short ways to store and read them."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image

from sfbd.data.dataset import open_dataset
from sfbd.sources.source import open_source


def photos(count, height=16, width=16, seed=0):
    """Distinct smooth colour images, uint8 N x H x W x 3."""
    corners = np.random.default_rng(seed).integers(0, 256, (count, 3, 3, 3), np.uint8)
    return np.array(
        [Image.fromarray(c).resize((width, height), Image.Resampling.BILINEAR) for c in corners]
    )


def encoded(image, format="PNG"):
    file = io.BytesIO()
    Image.fromarray(image).save(file, format)
    return file.getvalue()


def save(path: Path, image, **options) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def save_all(folder: Path, images) -> Path:
    for index, image in enumerate(images):
        save(folder / f"{index:04}.png", image)
    return folder


def save_dicom(path, values, interpretation="MONOCHROME2", bits=12, packed=None, **tags):
    """`packed` is a transfer syntax, and the function that encodes a frame in it."""
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.CTImageStorage
    scan.PatientName = "Doe^Jane"
    scan.set_pixel_data(values, interpretation, 8 if values.itemsize == 1 else bits)
    if packed:
        scan.file_meta.TransferSyntaxUID = packed[0]
        scan.PixelData = pydicom.encaps.encapsulate([packed[1](values)])
    scan.update(tags)
    for tag in scan.group_dataset(0x28):
        if tag.VR == "US or SS":
            scan[tag.tag].VR = "SS" if tag.value < 0 else "US"
    path.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(path, enforce_file_format=True)
    return path


def png(width, height, depth, colour_type, rows, **chunks):
    """A PNG of a kind that Pillow cannot write."""
    chunks = {
        "IHDR": struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0),
        **chunks,
        "IDAT": zlib.compress(b"".join(b"\0" + row for row in rows)),
        "IEND": b"",
    }
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I4s", len(data), name.encode())
        + data
        + struct.pack(">I", zlib.crc32(name.encode() + data))
        for name, data in chunks.items()
    )


def read(source, **options):
    """Every image of a source, as uint8 N x H x W x C."""
    return np.concatenate(list(open_source(source, **options).batches(64))).transpose(0, 2, 3, 1)


def stored_classes(dataset, originals):
    """The class of each noisy image, by its index among `photos`."""
    opened = open_dataset(dataset)
    names = [[*opened.classes, None][label] for label in opened.noisy_labels]
    return dict(zip(nearest(opened.noisy, originals), names, strict=True))


def partition(people, images):
    """The sets of images that go together, whatever their people are called."""
    return {frozenset(np.array(images)[np.array(people) == one].tolist()) for one in set(people)}


def difference(first, second):
    return np.abs(first.astype(float) - second).max()


def nearest(images, originals):
    """For each N x C x H x W image on the pixel scale, the index of the nearest of `photos`."""
    scaled = originals.transpose(0, 3, 1, 2) / 127.5 - 1
    return [int(((scaled - image) ** 2).sum(axis=(1, 2, 3)).argmin()) for image in images]
