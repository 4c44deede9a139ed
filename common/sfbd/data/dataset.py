"""The dataset format: a folder of .npy files and a manifest that holds their checksums."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from sfbd.errors import SfbdError
from sfbd.output.staging import MANIFEST
from sfbd.sources.entries import Kind
from sfbd.sources.scales import Range, deep_range

FORMAT = 2
PIXEL_TYPE = np.dtype("<f2")
LABEL_TYPE = np.dtype("<i4")

Noise = Literal["secure", "seeded", "imported"]


class Origin(BaseModel):
    """How the images were made. It names no file and no source."""

    noise: Noise
    insecure_seed: int | None
    scales: dict[Kind, tuple[float, float]]
    """The source values that became -1 and 1, for each kind of value that the source held."""
    crop: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width cut from the centre of each source image. Format 1 has none."""


class Manifest(BaseModel):
    """The content of dataset.json, less its own checksum."""

    model_config = ConfigDict(allow_inf_nan=False)

    format: int = FORMAT
    sigma: PositiveFloat
    shape: tuple[PositiveInt, PositiveInt, PositiveInt]
    counts: dict[Literal["noisy", "clean"], int]
    classes: tuple[str, ...]
    origin: Origin
    checksums: dict[str, str]

    def dumps(self) -> str:
        fields = self.model_dump(mode="json")
        return json.dumps(fields | {"fingerprint": _fingerprint(fields)}, indent=2) + "\n"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Once-noised images and the clean ones that go with them."""

    path: Path
    sigma: float
    noisy: np.ndarray
    """Memory-mapped float16, N x C x H x W, on the pixel scale and unclipped."""
    clean: np.ndarray
    """Likewise, within [-1, 1]. It may have no rows."""
    noisy_labels: np.ndarray | None
    """Indices into `classes`, or -1 for an image with no label. None if there are no classes."""
    clean_labels: np.ndarray | None
    people: np.ndarray
    """A number for the person whom each noisy image shows."""
    classes: tuple[str, ...]
    shape: tuple[int, int, int]
    fingerprint: str
    """Identifies the content, wherever the folder is."""
    crop: tuple[int, int] | None = None
    """The height and width cut from the centre of each source image, before any resize."""
    scales: dict[Kind, Range] = field(default_factory=dict)
    """The source values that became -1 and 1, for each kind of value that the source held."""

    @property
    def value_range(self) -> Range | None:
        """Black and white in a source of integers deeper than 8 bits. Black may be negative."""
        return deep_range(self.scales)


def reading_options(dataset: Dataset) -> dict[str, Any]:
    """The keywords with which `open_source` crops and scales images as the dataset's were."""
    return {"crop": dataset.crop, "scales": dataset.scales}


def open_dataset(path: str | os.PathLike[str]) -> Dataset:
    """Open a dataset folder, after checking every file against its checksum."""
    path = Path(path)
    manifest, fingerprint = _read_manifest(path)

    def read(name: str, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
        if not (path / name).is_file():
            raise _damaged(path, f"{name} is missing")
        with (path / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != manifest.checksums.get(name):
                raise _damaged(path, f"{name} does not match its checksum")
        array = np.load(path / name, mmap_mode="r", allow_pickle=False)
        if (array.dtype, array.shape) != (dtype, shape):
            raise _damaged(path, f"{name} is not the array that {MANIFEST} describes")
        return array

    def images(part: Literal["noisy", "clean"]) -> np.ndarray:
        return read(f"{part}.npy", PIXEL_TYPE, (manifest.counts.get(part, 0), *manifest.shape))

    def labels(part: Literal["noisy", "clean"]) -> np.ndarray | None:
        if not manifest.classes:
            return None
        stored = read(f"{part}_labels.npy", LABEL_TYPE, (manifest.counts.get(part, 0),))
        return np.array(stored, np.int64)

    return Dataset(
        path=path,
        sigma=manifest.sigma,
        noisy=images("noisy"),
        clean=images("clean"),
        noisy_labels=labels("noisy"),
        clean_labels=labels("clean"),
        people=np.arange(manifest.counts.get("noisy", 0)),
        classes=manifest.classes,
        shape=manifest.shape,
        fingerprint=fingerprint,
        crop=manifest.origin.crop,
        scales=manifest.origin.scales,
    )


def _read_manifest(path: Path) -> tuple[Manifest, str]:
    if not path.exists():
        raise SfbdError(f"the dataset {path} does not exist")
    if not (path / MANIFEST).is_file():
        raise SfbdError(f"{path} is not a dataset: it has no {MANIFEST}; `sfbd corrupt` makes one")
    try:
        fields = json.loads((path / MANIFEST).read_bytes())
        if fields["format"] > FORMAT:
            raise SfbdError(
                f"the dataset {path} has format {fields['format']}, and this version of sfbd "
                f"reads up to format {FORMAT}: upgrade sfbd"
            )
        fingerprint = fields.pop("fingerprint")
        if fingerprint != _fingerprint(fields):
            raise _damaged(path, f"{MANIFEST} does not match its fingerprint")
        return Manifest.model_validate(fields), fingerprint
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(path, f"{MANIFEST} is not a valid manifest") from error


def _fingerprint(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()


def _damaged(path: Path, cause: str) -> SfbdError:
    return SfbdError(f"the dataset {path} is damaged: {cause}")
