"""Accuracy as the mean over classes, with an interval that counts people."""

from dataclasses import dataclass

import numpy as np

_Z_95 = 1.96


@dataclass(frozen=True)
class Score:
    images: int
    """How many the classifier was trained on."""
    accuracy: float
    """The mean over classes."""
    interval: tuple[float, float]
    overall: float
    """The share of all references, in which large classes count for more."""
    by_class: dict[str, float]


@dataclass(frozen=True)
class Gain:
    """One accuracy less another, on the same references."""

    mean: float
    interval: tuple[float, float]

    def __str__(self) -> str:
        low, high = self.interval
        return f"{100 * self.mean:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"


def class_mean(
    values: np.ndarray, labels: np.ndarray, people: np.ndarray, least: float
) -> tuple[float, tuple[float, float]]:
    """The mean over classes of values from `least` to 1, and its 95% interval.

    One person's images err together, so their errors are summed before they are squared.
    """
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    people = np.unique(people, return_inverse=True)[1]
    means = np.bincount(labels, values) / sizes
    errors = np.bincount(people, (values - means[labels]) / sizes[labels])
    heads = np.bincount(np.unique(np.stack([labels, people]), axis=1)[0])
    # As Agresti and Coull do, so that a class with no mistake among few people is still in doubt.
    variance = np.square(errors).sum() + (2 / (heads + 1) ** 2).sum()
    mean, margin = float(means.mean()), _Z_95 * float(variance) ** 0.5 / len(sizes)
    return mean, (max(least, mean - margin), min(1.0, mean + margin))
