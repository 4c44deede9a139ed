"""Whether samples are worth training on: a classifier learns from them, and meets real images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from sfbd.data.pool import ImageSet
from sfbd.data.symmetry import find_symmetry
from sfbd.errors import SfbdError
from sfbd.measures.classifier import train_classifier
from sfbd.sources.source import Progress

SAMPLES_A_CLASS = 400
_STEPS = 1000


class Labelled(NamedTuple):
    images: np.ndarray
    """N x C x H x W: uint8, or floats on the pixel scale."""
    names: Sequence[str | None]


@dataclass(frozen=True)
class Score:
    images: int
    """How many the classifier was trained on."""
    accuracy: float
    by_class: dict[str, float]


@dataclass(frozen=True)
class Utility:
    references: int
    """The real images that have a class."""
    synthetic: Score
    clean: Score | None
    """From the clean images alone, if any have a class."""
    better: bool | None
    """Whether the samples beat those by more than the draw of the references could explain."""
    verdict: str


def measure_utility(
    samples: Labelled,
    clean: Labelled | None,
    references: Labelled,
    *,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: Progress | None = None,
) -> Utility:
    label_of = shared_classes(samples.names, references.names)
    tested, truth = _indexed(references, label_of)
    sizes = np.bincount(truth, minlength=len(label_of))

    def score(taught: Labelled) -> tuple[Score, np.ndarray]:
        images, labels = _indexed(taught, label_of)
        classifier = train_classifier(
            images, labels, _STEPS, seed=seed, turns=turns, device=device, progress=progress
        )
        right = classifier.predict(tested) == truth
        hits = np.bincount(truth, right, len(label_of))
        by_class = {name: float(hits[n] / sizes[n]) for name, n in label_of.items() if sizes[n]}
        return Score(len(labels), float(right.mean()), by_class), right

    turns = _has_no_upright(tested, truth)
    synthetic, right = score(samples)
    if not clean or not label_of.keys() & set(clean.names):
        verdict = (
            "There are no clean images with these classes to compare with: "
            "give --dataset, if it has some."
        )
        return Utility(len(truth), synthetic, None, None, verdict)
    baseline, also_right = score(clean)
    gain = synthetic.accuracy - baseline.accuracy
    # McNemar's test: only the images on which the two disagree say anything.
    better = gain > 2 * math.sqrt((right != also_right).sum()) / len(truth)
    verdict = (
        f"The synthetic set is {'better' if better else 'no better'} than the "
        f"{baseline.images:,} clean images alone: {100 * gain:+.1f} points"
        f"{', which may be chance' * (gain > 0 and not better)}."
    )
    return Utility(len(truth), synthetic, baseline, better, verdict)


def shared_classes(ours: Sequence[str | None], theirs: Sequence[str | None]) -> dict[str, int]:
    """A label for each class of either set. A class that the samples lack counts as missed."""
    taught, tested = (sorted({name for name in names if name}) for names in (ours, theirs))
    if len(set(taught) & set(tested)) < 2:
        shown = [", ".join(names[:5]) or "none" for names in (taught, tested)]
        raise SfbdError(
            "--utility needs two or more classes that the samples and the reference share: "
            f"the samples have {shown[0]}, and the reference has {shown[1]}"
        )
    return {name: label for label, name in enumerate(sorted({*taught, *tested}))}


def _indexed(given: Labelled, label_of: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    labels = np.array([label_of.get(name or "", -1) for name in given.names])
    known = labels >= 0
    return given.images if known.all() else given.images[known], labels[known]


def _has_no_upright(images: np.ndarray, labels: np.ndarray) -> bool:
    return find_symmetry(ImageSet.of(images, labels)) == "turns"
