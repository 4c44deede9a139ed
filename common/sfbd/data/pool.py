"""The datasets of one run, as one clean set and one noisy set with a σ for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sfbd.config.schema import Scale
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


class Pool:
    """Noisy images are in order of rising σ, and an image's index is its slot in the cache."""

    def __init__(self, datasets: Sequence[Dataset], *, conditional: bool = True) -> None:
        _check(datasets)
        datasets = sorted(datasets, key=lambda dataset: (dataset.sigma, dataset.fingerprint))
        self._datasets, self.shape = datasets, datasets[0].shape
        self.fingerprints = [dataset.fingerprint for dataset in datasets]
        self.noise_levels = sorted({dataset.sigma for dataset in datasets})
        names = sorted({name for d in datasets for name in d.classes}) if conditional else []
        label_of = {name: label for label, name in enumerate(names)}

        def join(parts: list[tuple[Dataset, np.ndarray, np.ndarray | None, float]]) -> ImageSet:
            sigmas, labels = [], []
            for dataset, images, own, sigma in parts:
                sigmas.append(np.full(len(images), sigma, np.float32))
                if own is None or not names:
                    labels.append(np.full(len(images), -1))
                else:
                    labels.append(np.array([*map(label_of.get, dataset.classes), -1])[own])
            return ImageSet([p[1] for p in parts], np.concatenate(sigmas), np.concatenate(labels))

        self.noisy = join([(d, d.noisy, d.noisy_labels, d.sigma) for d in datasets])
        self.clean = join([(d, d.clean, d.clean_labels, 0.0) for d in datasets])
        labels = np.concatenate([self.noisy.labels, self.clean.labels])
        counts = np.bincount(labels + 1, minlength=len(names) + 1)[1:]
        self.classes = dict(zip(names, counts.tolist(), strict=True))

    def without_classes(self) -> "Pool":
        return Pool(self._datasets, conditional=False)

    @cached_property
    def scale(self) -> Scale:
        """The clean pixels' mean and deviation: the noise's variance is known, and subtracted."""
        total = square = count = 0.0
        for images in (self.clean, self.noisy):
            indices = images.survey()
            values = images.read(indices).astype(np.float64)
            variances = np.square(images.sigmas[indices], dtype=np.float64)[:, None, None, None]
            # Noisier images say less.
            weights = np.broadcast_to((variances + 0.01) ** -2, values.shape)
            total += (weights * values).sum()
            square += (weights * (values**2 - variances)).sum()
            count += weights.sum()
        mean = total / count
        deviation = max(square / count - mean**2, 0.02**2) ** 0.5
        return Scale(mean=round(mean, 3), sigma_data=round(deviation, 3))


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
