"""Draws the test set and the clean set from rows that are in random order."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from sfbd.errors import SfbdError
from sfbd.sources.labels import UNLABELLED


def held_out(labels: np.ndarray, groups: Sequence[Hashable], share: float) -> np.ndarray:
    """Marks about `share` of each class, in whole groups, and never a class's last group."""
    members = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    by_class = defaultdict(list)
    names = labels.tolist()
    for rows in members.values():
        commonest = Counter(names[row] for row in rows).most_common(1)[0][0]
        by_class[commonest].append(rows)

    held, owed = np.zeros(len(labels), bool), 0.0
    for candidates in by_class.values():
        owed = min(owed, 0.5) + share * sum(map(len, candidates))
        for rows in candidates[1:]:
            if len(rows) < 2 * owed:
                held[rows] = True
                owed -= len(rows)
        owed = max(owed, -0.5)  # What rounding leaves is carried to the next class, and no more.
    if not held.any():
        raise SfbdError(
            f"--hold-out {share:g} sets nothing aside from {len(labels):,} images in "
            f"{len(members):,} groups that must stay whole: give a larger share"
        )
    return held


def evenly_first(labels: np.ndarray) -> np.ndarray:
    """An order that takes one row of each class in turn, and unlabelled rows last."""
    order = labels.argsort(kind="stable")
    turn = np.empty(len(labels), np.int64)
    turn[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return np.lexsort((turn, labels == UNLABELLED))
