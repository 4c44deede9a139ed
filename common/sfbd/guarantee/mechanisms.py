"""The only code under `--epsilon` that holds private images. All that it returns is noised."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import NormalDist
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from sfbd.data.dataset import Dataset
from sfbd.guarantee.ledger import Query, Spending
from sfbd.sources.labels import class_order, encode

type Terms = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From rows and their labels to two vectors for each. No row may affect another's."""

_CHUNK_VALUES = 1 << 19
_GRID = 2.0**-10
"""Of the noise's deviation. A float's last bits could show what the noise was added to."""


def uniform(count: int) -> Tensor:
    """On (0, 1), from 52 bits each of the operating system's secure source."""
    bits = np.frombuffer(os.urandom(8 * count), "<u8") >> 12
    return torch.from_numpy((bits + 0.5) * 2.0**-52)


def noised(total: Tensor, deviation: float) -> Tensor:
    # From 104 bits, so that the values lie closer than the grid as far out as 11 deviations.
    high, low, side = uniform(3 * total.numel()).view(3, *total.shape)
    tail = high - 2.0**-53 + low * 2.0**-52
    noise = torch.special.ndtri(tail / 2) * (side - 0.5).sign()
    return ((total.double() / deviation + noise) / _GRID).round() * _GRID * deviation


class Curator:
    """Answers the queries of one `Spending`, and no more. `count_classes` comes first."""

    def __init__(self, datasets: Sequence[Dataset], spending: Spending) -> None:
        self._datasets, self._spending, self._asked = datasets, spending, Counter[str]()
        self._rows: list[np.ndarray] = [dataset.noisy for dataset in datasets]
        self._people = [np.unique(dataset.people, return_inverse=True)[1] for dataset in datasets]
        self._weights = [1 / np.bincount(people)[people] for people in self._people]
        self._labels: list[np.ndarray] = []

    def deviation(self, name: str) -> float:
        """Of the noise in each number of a query's answer, if the bound is 1."""
        return self._spending.queries[name].noise

    def count_classes(self, name: str, conditional: bool) -> tuple[dict[str, float], float]:
        """The people of each class that is large enough to name, and all the others.

        A person counts once, in the class of their first image. From now on the labels are indices
        into the named classes, and the others have the next.
        """
        deviation, people = self._ask(name).noise, Counter[str | None]()
        for dataset, persons in zip(self._datasets, self._people, strict=True):
            names = _names(dataset, conditional)
            people.update(names[np.unique(persons, return_index=True)[1]])
        unlabelled = people.pop(None, 0)
        found = sorted(map(str, people), key=class_order)
        *counts, rest = noised(torch.tensor([*map(people.get, found), unlabelled]), deviation)
        least = 1 + deviation * (_GRID - NormalDist().inv_cdf(self._spending.naming))
        named = {n: float(count) for n, count in zip(found, counts, strict=True) if count > least}
        named = named if len(named) > 1 else {}  # As in a dataset, one class alone is none.
        for dataset in self._datasets:
            labels = encode(_names(dataset, conditional).tolist(), tuple(named))
            self._labels.append(np.where(labels < 0, len(named), labels).astype(np.int64))
        return named, float(rest)

    def sum(self, name: str, terms: Terms, bound: float) -> Tensor:
        """The sum over people of the mean, over their images, of the terms' outer product.

        Each product is first shrunk to a norm of at most `bound`, so each mean is too.
        """
        query = self._ask(name)
        # The shape comes from a blank row, so that it holds even if nobody is drawn.
        blank = terms(torch.zeros(1, *self._rows[0].shape[1:]), torch.zeros(1, dtype=torch.int64))
        total = torch.zeros(blank[0].shape[1], blank[1].shape[1], dtype=torch.float64)
        for rows, labels, weights in self._drawn(query.rate):
            left, right = (term.nan_to_num(0, 0, 0).double() for term in terms(rows, labels))
            shrink = (bound / (left.norm(dim=1) * right.norm(dim=1))).clamp(max=1)
            total += (left * (shrink * weights)[:, None]).T @ right
        return noised(total, query.noise * bound).float()

    def replace_rows(self, change: Callable[[Tensor], Tensor]) -> None:
        """From now on, `terms` are given `change` of each image. No row may affect another's."""
        for site, rows in enumerate(self._rows):
            with TemporaryFile() as file:
                for chunk in _chunks(np.arange(len(rows)), rows):
                    changed = change(torch.from_numpy(rows[chunk]).float())
                    file.write(changed.numpy().tobytes())
                file.flush()
                shape = len(rows), *changed.shape[1:]
                self._rows[site] = np.memmap(file, np.float32, "r", shape=shape)

    def _ask(self, name: str) -> Query:
        self._asked[name] += 1
        if self._asked[name] > (query := self._spending.queries[name]).times:
            raise RuntimeError(f"the query {name!r} was paid for only {query.times} times")
        return query

    def _drawn(self, rate: float) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Poisson sampling: each person by themselves, with all their images."""
        sites = zip(self._rows, self._people, self._labels, self._weights, strict=True)
        for rows, people, labels, weights in sites:
            drawn = uniform(len(people)).numpy() < rate
            for chunk in _chunks(np.flatnonzero(drawn[people]), rows):
                x, y, w = (torch.from_numpy(array[chunk]) for array in (rows, labels, weights))
                yield x.float(), y, w


def _names(dataset: Dataset, conditional: bool) -> np.ndarray:
    if dataset.noisy_labels is None or not conditional:
        return np.full(len(dataset.noisy), None)
    return np.array([*dataset.classes, None], object)[dataset.noisy_labels]


def _chunks(indices: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    size = max(1, _CHUNK_VALUES // math.prod(rows.shape[1:]))
    return (indices[start : start + size] for start in range(0, len(indices), size))
