"""Draws the test set and the clean set, by person, from rows that are in random order."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from sfbd.data.people import people_by_class, turns
from sfbd.errors import SfbdError
from sfbd.limits import FEWEST_OF_A_CLASS
from sfbd.sources.labels import UNLABELLED


def divide(
    rows: np.ndarray, labels: np.ndarray, people: np.ndarray, hold_out: float, keep_clean: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The noisy, the clean and the test rows, which share no person. The last two are sorted."""
    test = rows[:0]
    if hold_out:
        held = held_out(labels[rows], people[rows].tolist(), hold_out)
        test, rows = np.sort(rows[held]), rows[~held]
    kept = np.sort(rows[kept_clean(labels[rows], people[rows], keep_clean)])
    return rows[~np.isin(people[rows], people[kept])], kept, test


def held_out(labels: np.ndarray, people: Sequence[int], share: float) -> np.ndarray:
    """Marks the rows of about `share` of each class's people, and never of its last one.

    `people` are random numbers, which say who goes first.
    """
    members = defaultdict(list)
    for row, person in enumerate(people):
        members[person].append(row)
    by_class = defaultdict(list)
    names = labels.tolist()
    for _, rows in sorted(members.items()):
        commonest = Counter(names[row] for row in rows).most_common(1)[0][0]
        by_class[commonest].append(rows)

    held, owed = np.zeros(len(labels), bool), 0.0
    for candidates in by_class.values():
        owed = min(owed, 0.5) + share * len(candidates)  # What rounding left is carried over.
        for rows in candidates[1:]:
            if owed > 0.5:
                held[rows] = True
                owed -= 1
    if not held.any():
        raise SfbdError(
            f"--hold-out {share:g} sets nothing aside from {len(labels):,} images of "
            f"{len(members):,} people: give a larger share"
        )
    return held


def kept_clean(labels: np.ndarray, people: np.ndarray, count: int) -> np.ndarray:
    """One row each of `count` people, evenly by class, and of nobody in a small class."""
    sizes = people_by_class(labels, people)
    small = np.flatnonzero(sizes < FEWEST_OF_A_CLASS)
    rows = np.unique(people, return_index=True)[1]
    rows = rows[~np.isin(people[rows], people[np.isin(labels, small)])]
    if len(rows) < count:
        raise SfbdError(
            f"--keep-clean {count} needs as many people, and {len(rows):,} can be drawn (a "
            f"class of under {FEWEST_OF_A_CLASS} people gives none): ask for fewer, or give --clean"
        )
    own = labels[rows]
    turn = turns(own)
    shrinks = np.append(sizes, len(labels) + FEWEST_OF_A_CLASS)[own] - turn <= FEWEST_OF_A_CLASS
    # One of each class in turn, then the unlabelled, and last those that leave a class small.
    return rows[np.lexsort((turn, own == UNLABELLED, shrinks))[:count]]
