"""Attacks: from what was measured about each image to a score that is higher for a member."""

from collections.abc import Iterator, Sequence

import numpy as np

from sfbd.data.people import per_person, shuffled
from sfbd.privacy.probing import INPUT_LEVELS, LEVELS, Probes

_FOLDS = 10
_RIDGE, _NEARER_RIDGE = 0.01, 0.2


def attack_scores(
    probes: Probes,
    is_member: np.ndarray,
    groups: np.ndarray,
    people: np.ndarray,
    inputs: Sequence[str],
) -> Iterator[tuple[str, float | None, np.ndarray]]:
    """Each attack's name, its σ if it has one, and its scores."""
    looks, noisy, quiet, altered, further = (within(columns, groups) for columns in probes[1:-1])
    levels = LEVELS[-noisy.shape[1] :]
    for level, sigma in enumerate(levels):
        yield "plain", sigma, -noisy[:, level]
    for level, sigma in enumerate(levels):
        yield "calibrated", sigma, surprise(quiet[:, level], np.c_[looks, altered[:, level]])
    for at, name in enumerate(inputs):
        scores = [
            surprise(error, np.c_[looks, altered[:, level]])
            for error, level in zip(further[:, at].T, INPUT_LEVELS, strict=True)
        ]
        yield name, None, np.sum([x / (x.std() + 1e-6) for x in scores], axis=0)
    # Every fold gets its share of members, and a person is in one fold.
    folds = np.unique(shuffled(people) + is_member * len(people), return_inverse=True)[1] % _FOLDS
    if probes.moments.size:
        scores = [_nearer(x, is_member, folds) for x in probes.moments.transpose(1, 0, 2)]
        yield "stored", None, np.sum(scores, axis=0)
    flat = (x.reshape(len(looks), x[0].size) for x in (altered, further))
    yield "learned", None, _learned(np.c_[looks, noisy, quiet, *flat], is_member, folds)


def within(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Less the mean of each image's group, so that no attack learns the mix of classes."""
    return columns - per_person(columns, groups)[0][np.unique(groups, return_inverse=True)[1]]


def surprise(error: np.ndarray, difficulty: np.ndarray) -> np.ndarray:
    """How much lower each error is than the image's difficulty predicts."""
    return _predict(difficulty, error, difficulty) - error


def _nearer(offsets: np.ndarray, is_member: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A stored mean differs from that of other people towards its members (Homer et al. 2008).

    The others are the control of the earlier folds, for the reason given in `_learned`.
    """
    centred, scores = offsets - offsets.mean(axis=0), np.zeros(len(offsets))
    spread = centred.T @ centred / len(centred) + _NEARER_RIDGE * np.eye(offsets.shape[1])
    for fold in range(1, _FOLDS):
        if (known := (folds < fold) & ~is_member).any():
            others = offsets[known].mean(axis=0)
            towards = np.linalg.solve(spread, -others)
            scores[folds == fold] = (offsets[folds == fold] - others) @ towards
            scores[folds == fold] /= np.sqrt(-others @ towards) + 1e-6
    return scores


def _learned(features: np.ndarray, is_member: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """The attacker knows some members. Each fold is scored by a rule fitted to those before it.

    Were it fitted to all the others, every pair of images would count twice, and the AUC would
    vary by a third more than its standard error says.
    """
    scores = np.zeros(len(features))
    for fold in range(1, _FOLDS):
        known, next_ = folds < fold, folds == fold
        scores[next_] = _predict(features[known], 1.0 * is_member[known], features[next_])
    return scores


def _predict(features: np.ndarray, target: np.ndarray, unknown: np.ndarray) -> np.ndarray:
    """Ridge regression on standardised features, as a difference from the target's mean."""
    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-6
    x = (features - centre) / spread
    weights = np.linalg.solve(x.T @ x + _RIDGE * len(x) * np.eye(x.shape[1]), x.T @ target)
    return (unknown - centre) / spread @ weights
