"""Whether samples are worth training on: a classifier learns from them, and meets real images."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from sfbd.data.noise import Randomness, add_noise
from sfbd.errors import SfbdError
from sfbd.measures.classifier import symmetry_of, train_classifier
from sfbd.measures.inputs import in_batches
from sfbd.pixels import as_unit
from sfbd.quality.overlap import find_trained_on
from sfbd.quality.scores import Gain, Score, class_mean
from sfbd.quality.verdict import advice_on, is_better, verdict_on
from sfbd.sources.source import Progress
from sfbd.text import some

TITLES = {
    "synthetic": "samples",
    "clean": "clean images",
    "noisy": "noisy images",
    "originals": "originals",
}
_STEPS = 1000


class Labelled(NamedTuple):
    images: np.ndarray
    """N x C x H x W: uint8, or floats on the pixel scale."""
    names: Sequence[str | None]
    sigma: float = 0.0
    """The noise that they hold."""


@dataclass(frozen=True)
class Utility:
    references: int
    """The real images that were scored."""
    people: int
    synthetic: Score
    clean: Score | None
    """From the clean images alone, if any have a class."""
    noisy: Score | None
    """From the noisy images, and tested on references with as much noise."""
    originals: Score | None
    gains: dict[str, Gain]
    """Of the samples over each of those."""
    better: bool | None
    """Whether the samples beat the clean images beyond chance. None is no verdict."""
    verdict: str
    advice: str | None
    notes: list[str]


def measure_utility(
    samples: Labelled,
    clean: Labelled | None,
    references: Labelled,
    *,
    noisy: Labelled | None = None,
    originals: Labelled | None = None,
    people: np.ndarray | None = None,
    seed: int = 0,
    device: torch.device | str = "cpu",
    progress: Progress | None = None,
) -> Utility:
    """`people` has a number for the person of each reference. By default each is a person."""
    label_of = shared_classes(samples.names, references.names)
    given = dict(zip(TITLES, (samples, clean, noisy, originals), strict=True))
    sets = {kind: one for kind, one in given.items() if one and len(one.images)}
    labels = {kind: _labels(one, label_of) for kind, one in sets.items()}
    truth = _labels(references, label_of)

    if progress:
        progress("Looking for references that were trained on", 0, None)
    found = find_trained_on(
        references.images,
        {kind: one.images for kind, one in sets.items()},
        noisy.sigma if noisy else 0,
        device,
    )
    if not found.fault:
        truth[found.references] = -1
        if found.originals is not None:
            labels["originals"][found.originals] = -1
    labels = {kind: own for kind, own in labels.items() if (own >= 0).any()}
    fault = found.fault or _lacking(labels | {"references": truth}, label_of)

    rows = np.flatnonzero(truth >= 0)
    tested, truth = references.images[rows], truth[rows]
    people = rows if people is None else people[rows]
    symmetry = symmetry_of(tested, truth)
    right, scores = {}, {}
    for kind, own in labels.items():
        images, _, sigma = sets[kind]
        classifier = train_classifier(
            images, own, _STEPS, seed=seed, symmetry=symmetry, device=device, progress=progress
        )
        shown = _noised(tested, sigma, seed) if sigma else tested
        hits = right[kind] = (classifier.predict(shown) == truth).astype(float)
        by_class = {
            name: float(hits[truth == n].mean()) for name, n in label_of.items() if n in truth
        }
        mean, interval = class_mean(hits, truth, people, 0)
        scores[kind] = Score(int((own >= 0).sum()), mean, interval, float(hits.mean()), by_class)

    ours = right.pop("synthetic")
    gains = {
        kind: Gain(*class_mean(ours - hits, truth, people, -1)) for kind, hits in right.items()
    }
    better = None
    if fault:
        verdict = f"No verdict: {fault}."
    elif "clean" in gains:
        better, verdict = is_better(gains["clean"]), verdict_on(gains["clean"], scores["clean"])
    else:
        verdict = (
            "There are no clean images with these classes to compare with: "
            "give --dataset, if it has some."
        )
    return Utility(
        references=len(truth),
        people=len(np.unique(people)),
        synthetic=scores["synthetic"],
        clean=scores.get("clean"),
        noisy=scores.get("noisy"),
        originals=scores.get("originals"),
        gains=gains,
        better=better,
        verdict=verdict,
        advice=None if fault else advice_on(scores, gains),
        notes=found.notes,
    )


def shared_classes(ours: Sequence[str | None], theirs: Sequence[str | None]) -> dict[str, int]:
    """A label for each class of either set."""
    taught, tested = (sorted({name for name in names if name}) for names in (ours, theirs))
    if len(set(taught) & set(tested)) < 2:
        shown = [some(names, 5) or "none" for names in (taught, tested)]
        raise SfbdError(
            "--utility needs two or more classes that the samples and the reference share: "
            f"the samples have {shown[0]}, and the reference has {shown[1]}"
        )
    return {name: label for label, name in enumerate(sorted({*taught, *tested}))}


def _labels(given: Labelled, label_of: dict[str, int]) -> np.ndarray:
    return np.array([label_of.get(name or "", -1) for name in given.names])


def _lacking(labels: dict[str, np.ndarray], label_of: dict[str, int]) -> str | None:
    for kind, own in labels.items():
        has = set(own.tolist())
        if missing := [name for name, label in label_of.items() if label not in has]:
            return (
                f"the {TITLES.get(kind, kind)} lack {some(missing)}, so the sets do not compare; "
                "give every set the same classes"
            )
    return None


def _noised(images: np.ndarray, sigma: float, seed: int) -> np.ndarray:
    randomness = Randomness(seed)  # These never leave the process.
    batches = in_batches(images)
    return np.concatenate([add_noise(as_unit(x), sigma, randomness).astype("f2") for x in batches])
