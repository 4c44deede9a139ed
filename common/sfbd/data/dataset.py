"""The dataset format: a folder of .npy files and a manifest that holds their checksums."""

import hashlib
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt

from sfbd.errors import SfbdError
from sfbd.output.staging import MANIFEST
from sfbd.sources.entries import Kind, LabelOptions, Rank, Unlisted
from sfbd.sources.fitting import Box, Fit
from sfbd.sources.scales import Range, deep_range
from sfbd.sources.source import Source

FORMAT = 3
PIXEL_TYPE = np.dtype("<f2")
LABEL_TYPE = np.dtype("<i4")
PEOPLE = "people.npy"

Noise = Literal["secure", "seeded", "imported"]

_LABEL_OPTIONS = ("column", "level", "group", "where", "unlisted")


class Reading(BaseModel):
    """The options that chose the originals and their labels. Formats 1 and 2 record none."""

    model_config = ConfigDict(frozen=True)

    split: str | None = None
    layout: str | None = None
    key: str | None = None
    labels: bool = True
    table: bool = False
    """Whether `--label-table` was given. Its path is not kept."""
    column: str | None = None
    level: int | None = None
    group: str | Literal[False] | None = None
    where: tuple[tuple[str, Rank], ...] = ()
    unlisted: Unlisted | None = None

    @classmethod
    def of(cls, source: Source) -> "Reading":
        options = source.labelling
        fields = {name: getattr(options, name) for name in _LABEL_OPTIONS}
        fields |= {"labels": options.wanted, "table": options.table is not None}
        fields["where"] = tuple(source.catalogue.ranks.items())
        return cls.model_validate(fields | source.choices._asdict())


class Origin(BaseModel):
    """How the images were made. It names no file and no source."""

    noise: Noise
    insecure_seed: int | None
    scales: dict[Kind, tuple[float, float]]
    """The source values that became -1 and 1, for each kind of value that the source held."""
    stated_range: tuple[float, float] | None = None
    """`--range`. Without it, the images decided those of `scales` that are not 8-bit."""
    crop: tuple[PositiveInt, PositiveInt] | None = None
    """The height and width cut from the centre of each source image. Format 1 has none."""
    fit: Fit | None = None
    masks: tuple[Box, ...] = ()
    knows_people: bool = False
    kept_clean: bool | None = None
    reading: Reading = Reading()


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
    stated_range: Range | None = None
    knows_people: bool = False
    """False where images were taken as people, for want of better knowledge."""
    kept_clean: bool | None = None
    """Whether the clean images were drawn from the private ones. Formats 1 and 2 do not tell."""
    fit: Fit | None = None
    masks: tuple[Box, ...] = ()
    reading: Reading = field(default_factory=Reading)

    @property
    def value_range(self) -> Range | None:
        """Black and white in a source of integers deeper than 8 bits. Black may be negative."""
        return deep_range(self.scales)


def reading_options(dataset: Dataset) -> dict[str, Any]:
    """The keywords with which `open_source` fits any images as the dataset's were, given a size."""
    return {name: getattr(dataset, name) for name in ("crop", "scales", "fit", "masks")}


def originals_options(dataset: Dataset, given: LabelOptions | None = None) -> dict[str, Any]:
    """Those, and the ones that pick and label its originals. What is `given` goes first."""
    reading, given = dataset.reading, given or LabelOptions()
    stored = {name: getattr(reading, name) for name in _LABEL_OPTIONS}
    if given.column or given.level or not given.wanted:
        del stored["column"], stored["level"]
    unsaid = {name: value for name, value in stored.items() if getattr(given, name) in (None, ())}
    labelling = replace(given, wanted=given.wanted and reading.labels, **unsaid)
    choices = {name: getattr(reading, name) for name in ("split", "layout", "key")}
    return reading_options(dataset) | choices | {"labelling": labelling}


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

    count, origin = manifest.counts.get("noisy", 0), manifest.origin
    people = np.arange(count)
    if PEOPLE in manifest.checksums:
        people = np.array(read(PEOPLE, LABEL_TYPE, (count,)), np.int64)
    return Dataset(
        path=path,
        sigma=manifest.sigma,
        noisy=images("noisy"),
        clean=images("clean"),
        noisy_labels=labels("noisy"),
        clean_labels=labels("clean"),
        people=people,
        classes=manifest.classes,
        shape=manifest.shape,
        fingerprint=fingerprint,
        crop=origin.crop,
        scales=origin.scales,
        stated_range=origin.stated_range,
        knows_people=origin.knows_people,
        kept_clean=origin.kept_clean,
        fit=origin.fit,
        masks=origin.masks,
        reading=origin.reading,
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
