"""The datasets of one run, as one clean set and one noisy set with a σ for each image."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sfbd.config.schema import Method, Scale
from sfbd.data.dataset import Dataset
from sfbd.data.split import apportion, named_classes, unseen_rows, usual_unseen
from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES

_SURVEY_VALUES = 1 << 22


@dataclass(frozen=True)
class Rows:
    """Some rows of a memory-mapped array, which stay on the disk until they are read."""

    array: np.ndarray
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.array.shape[1:]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.array[self.rows[indices]]


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Several memory-mapped arrays that are read as one."""

    parts: Sequence[np.ndarray | Rows]
    sigmas: np.ndarray
    labels: np.ndarray
    people: np.ndarray
    """Each image's person, as a number that no other dataset uses."""
    sites: np.ndarray
    """Each image's dataset, as an index into `Pool.datasets`."""

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray, sigma: float = 0.0) -> "ImageSet":
        """One array, in which each image is a person."""
        count = len(images)
        sigmas = np.full(count, sigma, np.float32)
        return cls([images], sigmas, labels, np.arange(count), np.zeros(count, int))

    def __len__(self) -> int:
        return len(self.sigmas)

    def read(self, indices: np.ndarray) -> np.ndarray:
        images, start = np.empty((len(indices), *self.parts[0].shape[1:]), np.float16), 0
        for part in self.parts:
            inside = (indices >= start) & (indices < start + len(part))
            images[inside] = part[indices[inside] - start]
            start += len(part)
        return images

    def survey(self, most: int = MAX_IMAGES) -> np.ndarray:
        """Evenly spread indices, few enough that statistics cost the same at any size."""
        affordable = max(16, _SURVEY_VALUES // int(np.prod(self.parts[0].shape[1:])))
        count = min(len(self), most, affordable)
        return np.arange(count) * len(self) // max(count, 1)

    @cached_property
    def scale(self) -> Scale:
        """The clean pixels' mean and deviation: the noise's variance is known, and subtracted."""
        indices = self.survey()
        values = self.read(indices).astype(np.float64).reshape(len(indices), -1)
        noise = np.square(self.sigmas[indices], dtype=np.float64)
        weights = (noise + 0.25) ** -2  # Noisier images say less.
        mean = np.average(values.mean(1), weights=weights)
        variance = np.average(np.square(values - mean).mean(1) - noise, weights=weights)
        return Scale(mean=round(mean, 3), sigma_data=round(max(variance, 0.02**2) ** 0.5, 3))


class Pool:
    """Noisy images are in order of rising σ, and an image's index is its slot in the cache.

    The images of `unseen` people are set apart, and are in no other set. A class of few people is
    no class here. Without `by_person` it is arranged as runs of formats 1 and 2 were: `unseen`
    counts images, and every class is named.
    """

    def __init__(
        self,
        datasets: Sequence[Dataset],
        *,
        conditional: bool = True,
        unseen: int = 0,
        by_person: bool = True,
    ) -> None:
        _check(datasets)
        datasets = sorted(datasets, key=lambda dataset: (dataset.sigma, dataset.fingerprint))
        self.datasets, self.shape, self.by_person = datasets, datasets[0].shape, by_person
        self.private = sum(len(dataset.noisy) for dataset in datasets)
        self.site_people = [len(np.unique(dataset.people)) for dataset in datasets]
        self.people = sum(self.site_people)
        """Like `private`, which counts images, it includes the unseen."""
        self.default_unseen = sum(map(usual_unseen, self.site_people))
        if unseen >= self.people:
            raise SfbdError(f"privacy.unseen must be under the {self.people:,} people")
        ranges = {dataset.value_range for dataset in datasets}
        self.value_range = ranges.pop() if len(ranges) == 1 else None
        self.fingerprints = [dataset.fingerprint for dataset in datasets]
        self.noise_levels = sorted({dataset.sigma for dataset in datasets})
        clean_rows = _new_clean_rows(datasets)
        every = sorted({name for d in datasets for name in d.classes}) if conditional else []
        names = named_classes(datasets, clean_rows) if every and by_person else every
        self.unnamed_classes = len(every) - len(names)
        label_of = {name: label for label, name in enumerate(names)}

        def labels_of(dataset: Dataset, *, clean: bool = False) -> np.ndarray:
            own = dataset.clean_labels if clean else dataset.noisy_labels
            if own is None:
                return np.full(len(dataset.clean if clean else dataset.noisy), -1)
            return np.array([*(label_of.get(name, -1) for name in dataset.classes), -1])[own]

        def join(rows: Sequence[np.ndarray], *, clean: bool = False) -> ImageSet:
            parts, sigmas, labels, people, sites = [], [], [], [], []
            for site, (dataset, chosen) in enumerate(zip(datasets, rows, strict=True)):
                parts.append(Rows(dataset.clean if clean else dataset.noisy, chosen))
                sigmas.append(np.full(len(chosen), 0 if clean else dataset.sigma, np.float32))
                persons = np.arange(len(dataset.clean)) if clean else dataset.people
                people.append(persons[chosen].astype(np.int64) * len(datasets) + site)
                sites.append(np.full(len(chosen), site))
                labels.append(labels_of(dataset, clean=clean)[chosen])
            return ImageSet(parts, *map(np.concatenate, (sigmas, labels, people, sites)))

        if by_person:
            counts = zip(datasets, apportion(unseen, self.site_people), strict=True)
            apart = [unseen_rows(d.people, labels_of(d), count) for d, count in counts]
        else:
            sizes = [len(dataset.noisy) for dataset in datasets]
            apart = [np.arange(n) >= n - unseen * n // self.private for n in sizes]
        self.apart = apart
        """For each dataset, marks the noisy images that are in `unseen`."""
        self.noisy = join([np.flatnonzero(~marks) for marks in apart])
        self.unseen = join([np.flatnonzero(marks) for marks in apart])
        self.clean = join(clean_rows, clean=True)
        labels = np.concatenate([self.noisy.labels, self.clean.labels])
        totals = np.bincount(labels + 1, minlength=len(names) + 1)[1:]
        self.classes = dict(zip(names, totals.tolist(), strict=True))

    def arranged(self, *, conditional: bool, unseen: int, by_person: bool = True) -> "Pool":
        return Pool(self.datasets, conditional=conditional, unseen=unseen, by_person=by_person)

    def teachers(self, method: Method) -> ImageSet:
        """The images whose distribution a run learns."""
        return self.clean if method == "clean" and len(self.clean) else self.noisy


def _new_clean_rows(datasets: Sequence[Dataset]) -> list[np.ndarray]:
    """Each dataset's clean images that no earlier one has: sites may share a public set."""
    if len(datasets) == 1:
        return [np.arange(len(datasets[0].clean))]
    seen, rows = set[bytes](), list[np.ndarray]()
    for dataset in datasets:
        digests = [hashlib.sha256(image).digest() for image in dataset.clean]
        rows.append(np.flatnonzero([digest not in seen for digest in digests]))
        seen.update(digests)
    return rows


def _check(datasets: Sequence[Dataset]) -> None:
    if not datasets:
        raise SfbdError("give at least one dataset; `sfbd corrupt` makes one")
    first, seen = datasets[0], set()
    for dataset in datasets:
        if dataset.shape != first.shape:
            raise SfbdError(
                f"the datasets differ in shape: {first.path} is {first.shape} "
                f"and {dataset.path} is {dataset.shape}"
            )
        if dataset.fingerprint in seen:
            raise SfbdError(f"the dataset {dataset.path} is given twice")
        seen.add(dataset.fingerprint)
    count = sum(len(dataset.noisy) + len(dataset.clean) for dataset in datasets)
    if count > MAX_IMAGES:
        raise SfbdError(f"the datasets hold {count:,} images, and the limit is {MAX_IMAGES:,}")
