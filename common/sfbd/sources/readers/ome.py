"""OME-TIFF pictures whose channels lie in several files, which tifffile joins only on a disk."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from sfbd.limits import MAX_IMAGES
from sfbd.sources.entries import Content, Entry, Notes, Picture, Place, as_file, wrong_channels

type Plane = tuple[str, int]
"""A file's UUID, and a page of it."""


class Part(NamedTuple):
    """One file of several, and the pictures that it has a channel of."""

    uuid: str
    pictures: list[tuple[list[Plane], Place | None]]


def read_part(xml: str, name: str) -> Part | None:
    """None if the file stands alone. A part of a set with one channel has no pictures."""
    try:
        root = ElementTree.fromstring(xml)
    except ElementTree.ParseError:  # Then tifffile reads its pages as they are.
        return None
    if root.find("{*}BinaryOnly") is not None:
        raise ValueError("its channels are described in another file: export it as one OME-TIFF")
    files = {tag.get("FileName"): tag.text or "" for tag in root.iterfind(".//{*}TiffData/{*}UUID")}
    if len(files) < 2:
        return None
    part = Part(root.get("UUID") or files.get(name.rpartition("/")[2], ""), [])
    for image, pixels in enumerate(root.iterfind("{*}Image/{*}Pixels")):
        axes = pixels.attrib["DimensionOrder"][2:]
        sizes = {axis: int(pixels.attrib[f"Size{axis}"]) for axis in axes}
        sizes["C"] = len(pixels.findall("{*}Channel")) or sizes["C"]
        if sizes["C"] not in (1, 3):
            raise wrong_channels(sizes["C"])
        if (count := math.prod(sizes.values())) > MAX_IMAGES:
            raise ValueError(f"it is past the limit of {MAX_IMAGES:,} slices")
        strides = {axis: math.prod(sizes[a] for a in axes[:at]) for at, axis in enumerate(axes)}
        found = defaultdict[int, dict[int, Plane]](dict)
        for data in pixels.iterfind("{*}TiffData") if sizes["C"] > 1 else ():
            start = sum(int(data.get(f"First{axis}", 0)) * strides[axis] for axis in axes)
            length = int(data.get("PlaneCount", 1 if "IFD" in data.attrib else count))
            for page, plane in enumerate(range(count)[start:][:length], int(data.get("IFD", 0))):
                z, c, t = (plane // strides[axis] % sizes[axis] for axis in "ZCT")
                found[z * sizes["T"] + t][c] = data.findtext("{*}UUID", part.uuid), page
        for number, channels in found.items():
            if len(channels) < 3:
                raise ValueError("one of its channels is missing")
            if any(uuid == part.uuid for uuid, _ in channels.values()):
                place = (f"{min(files.values())}/{image}", number) if len(found) > 1 else None
                part.pictures.append(([channels[c] for c in range(3)], place))
    return part


class Joiner:
    """Holds each file until the others that its pictures need have come."""

    def __init__(self) -> None:
        self._held: dict[str, tuple[str, Content]] = {}
        self._needed = Counter[str]()

    def add(self, name: str, content: Content, part: Part) -> Iterator[Entry]:
        self._held[part.uuid], self._needed[part.uuid] = (name, content), len(part.pictures)
        for planes, place in part.pictures:
            if all(uuid in self._held for uuid, _ in planes):
                first = self._held[planes[0][0]][0]
                pages = [(self._held[uuid][1], page) for uuid, page in planes]
                title = f"{first}[{place[1]}]" if place else first
                notes = Notes(volume=place[0] if place else None)
                yield Entry(title, first, partial(_joined, pages, place), notes=notes)
                for uuid in dict(planes):
                    self._needed[uuid] -= 1
                    if not self._needed[uuid]:
                        del self._held[uuid]

    def incomplete(self) -> list[str]:
        return [name for name, _ in self._held.values()]


def _joined(pages: list[tuple[Content, int]], place: Place | None) -> Picture:
    import tifffile

    planes = [tifffile.imread(as_file(content), key=page) for content, page in pages]
    return replace(Picture.of(np.stack(planes, axis=2)), place=place)
