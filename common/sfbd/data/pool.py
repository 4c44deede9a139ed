"""The datasets of one run, as one clean set and one noisy set with a σ for each image."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sfbd.config.schema import Method, Scale
from sfbd.data.dataset import Dataset
from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES

_SURVEY_VALUES = 1 << 22


@dataclass(frozen=True)
class ImageSet:
    """Several memory-mapped arrays that are read as one."""

    parts: Sequence[np.ndarray]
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

    `hold_out` of them are set apart as `held_out`, and are in no other set.
    """

    def __init__(
        self, datasets: Sequence[Dataset], *, conditional: bool = True, hold_out: int = 0
    ) -> None:
        _check(datasets)
        datasets = sorted(datasets, key=lambda dataset: (dataset.sigma, dataset.fingerprint))
        self.datasets, self.shape = datasets, datasets[0].shape
        self.private = sum(len(dataset.noisy) for dataset in datasets)
        if hold_out >= self.private:
            raise SfbdError(f"privacy.hold_out must be under the {self.private:,} noisy images")
        ranges = {dataset.value_range for dataset in datasets}
        self.value_range = ranges.pop() if len(ranges) == 1 else None
        self.fingerprints = [dataset.fingerprint for dataset in datasets]
        self.noise_levels = sorted({dataset.sigma for dataset in datasets})
        names = sorted({name for d in datasets for name in d.classes}) if conditional else []
        label_of = {name: label for label, name in enumerate(names)}

        def join(rows: Sequence[slice | np.ndarray], *, clean: bool = False) -> ImageSet:
            parts, sigmas, labels, people, sites = [], [], [], [], []
            for site, (dataset, chosen) in enumerate(zip(datasets, rows, strict=True)):
                parts.append((dataset.clean if clean else dataset.noisy)[chosen])
                sigmas.append(np.full(len(parts[-1]), 0 if clean else dataset.sigma, np.float32))
                persons = np.arange(len(dataset.clean)) if clean else dataset.people
                people.append(persons[chosen].astype(np.int64) * len(datasets) + site)
                sites.append(np.full(len(parts[-1]), site))
                own = dataset.clean_labels if clean else dataset.noisy_labels
                if own is None or not names:
                    labels.append(np.full(len(parts[-1]), -1))
                else:
                    labels.append(np.array([*map(label_of.get, dataset.classes), -1])[own[chosen]])
            return ImageSet(parts, *map(np.concatenate, (sigmas, labels, people, sites)))

        # A dataset's order is random, so its last images are a fair sample.
        ends = [len(d.noisy) - hold_out * len(d.noisy) // self.private for d in datasets]
        self.noisy = join([slice(end) for end in ends])
        self.held_out = join([slice(end, None) for end in ends])
        self.clean = join(_new_clean_rows(datasets), clean=True)
        labels = np.concatenate([self.noisy.labels, self.clean.labels])
        counts = np.bincount(labels + 1, minlength=len(names) + 1)[1:]
        self.classes = dict(zip(names, counts.tolist(), strict=True))

    def arranged(self, *, conditional: bool, hold_out: int) -> "Pool":
        return Pool(self.datasets, conditional=conditional, hold_out=hold_out)

    def teachers(self, method: Method) -> ImageSet:
        """The images whose distribution a run learns."""
        return self.clean if method == "clean" and len(self.clean) else self.noisy


def _new_clean_rows(datasets: Sequence[Dataset]) -> list[slice | np.ndarray]:
    """Each dataset's clean images that no earlier one has: sites may share a public set."""
    if len(datasets) == 1:
        return [slice(None)]
    seen, rows = set[bytes](), list[slice | np.ndarray]()
    for dataset in datasets:
        digests = [hashlib.sha256(image).digest() for image in dataset.clean]
        new = np.flatnonzero([digest not in seen for digest in digests])
        rows.append(slice(None) if len(new) == len(digests) else new)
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
