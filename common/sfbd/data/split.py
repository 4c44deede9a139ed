"""Which people a run never trains on, and which classes it names."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sfbd.data.dataset import Dataset
from sfbd.data.people import people_by_class, turns
from sfbd.limits import FEWEST_OF_A_CLASS, FEWEST_UNSEEN
from sfbd.sources.labels import class_order

_SCATTER = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ over the golden ratio. Unlike a generator's, the order that it gives is the same for ever."""


def usual_unseen(people: int) -> int:
    """Of one dataset: a fifth, until there are enough for a narrow interval."""
    fifth = min(people // 5, max(250, people // 50), 1000)
    return max(fifth, min(FEWEST_UNSEEN, people // 2))


def apportion(unseen: int, people: Sequence[int]) -> list[int]:
    """Share `unseen` among datasets of so many `people`, as their usual numbers are shared."""
    ends = np.cumsum([0, *map(usual_unseen, people)])
    return np.diff(unseen * ends // max(ends[-1], 1)).tolist()


def unseen_rows(people: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Marks every image of `count` people, from each class in proportion, but never all of one."""
    if not count:
        return np.zeros(len(people), bool)
    _, person = np.unique(people.astype(np.uint64) * _SCATTER, return_inverse=True)
    _, label, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    # A person of several classes counts towards the rarest.
    stratum = np.full(person.max() + 1, len(sizes))
    np.minimum.at(stratum, person, sizes.argsort(kind="stable").argsort()[label])
    turn = (turns(stratum) + 0.5) / np.bincount(stratum)[stratum]
    kept = np.zeros(len(sizes), int)
    np.maximum.at(kept, label, person)
    turn[kept] = np.inf
    chosen = turn.argsort(kind="stable")[:count]
    return np.isin(person, chosen[turn[chosen] < np.inf])


def named_classes(datasets: Sequence[Dataset], clean_rows: Sequence[np.ndarray]) -> list[str]:
    """Those with enough people that the name points at nobody. A clean image counts as one."""
    people = Counter[str]()
    for dataset, rows in zip(datasets, clean_rows, strict=True):
        if dataset.noisy_labels is None or dataset.clean_labels is None:
            continue
        labels = np.r_[dataset.noisy_labels, dataset.clean_labels[rows]]
        whose = np.r_[dataset.people, dataset.people.max() + 1 + rows]
        counts = people_by_class(labels, whose, len(dataset.classes))
        people.update(dict(zip(dataset.classes, counts.tolist(), strict=True)))
    return sorted((name for name in people if people[name] >= FEWEST_OF_A_CLASS), key=class_order)


def rounded(count: int) -> int:
    """To tens, and to two figures. An exact count would show that one more person had joined."""
    return round(count, -max(1, len(str(count)) - 2))
