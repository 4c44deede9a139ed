"""The person is the unit: an attacker who has several pictures of someone uses them all."""

import numpy as np


def turns(keys: np.ndarray) -> np.ndarray:
    """For each row, how many earlier rows have its key."""
    order = keys.argsort(kind="stable")
    found = np.empty(len(keys), int)
    found[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return found


def shuffled(people: np.ndarray) -> np.ndarray:
    """The same people, numbered from 0 in a random order that is the same every time."""
    names, index = np.unique(people, return_inverse=True)
    return np.random.default_rng(0).permutation(len(names))[index]


def per_person(values: np.ndarray, people: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each person's mean of `values`, and their first row."""
    _, first, index, sizes = np.unique(people, True, True, True)
    sums = np.zeros((len(sizes), *values.shape[1:]))
    np.add.at(sums, index, values)
    return (sums.T / sizes).T, first


def people_by_class(labels: np.ndarray, people: np.ndarray, classes: int = 0) -> np.ndarray:
    pairs = np.unique((labels.astype(np.int64) + 1 << 32) + people)
    return np.bincount(pairs >> 32, minlength=classes + 1)[1:]
