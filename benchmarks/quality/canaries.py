"""An audit of `--epsilon` in one run, after Steinke, Nasr and Jagielski (2023).

Each of many made-up people takes part on the toss of a coin. The attacker knows them all, sees
every answer of the curator, of which the model is only a function, and guesses who took part.
"""

import math
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from scipy.stats import beta
from torch import Tensor
from torch.nn import functional as F

from sfbd.config.schema import DELTA
from sfbd.data.dataset import Dataset
from sfbd.guarantee import mechanisms
from sfbd.guarantee.drawing import QUERIES, fit_drawer
from sfbd.guarantee.ledger import calibrated
from sfbd.guarantee.public import Public

_CANARIES, _COPIES, _GUESSES, _SHAPE = 1400, 3, 200, (1, 12, 12)
_RIDGES = 4.0, 1e-4
"""Two attacks by least squares: one expects the stated noise, and the other hardly any."""


class Found(NamedTuple):
    right: int
    guesses: int
    epsilon: float
    """What that many right guesses prove, with 95% confidence."""


class _Watched(mechanisms.Curator):
    """Scores each canary by how far the answers lean its way."""

    rows: Tensor
    labels: Tensor
    scores: Tensor
    overlaps: Tensor
    """How alike each two canaries' parts in the answers are."""

    def replace_rows(self, change):
        super().replace_rows(change)
        self.rows = change(self.rows)

    def sum(self, name, terms, bound):
        answer, query = super().sum(name, terms, bound), self._spending.queries[name]
        left, right = terms(self.rows, self.labels)
        shrink = (bound / (left.norm(dim=1) * right.norm(dim=1))).clamp(max=1)
        right = right * shrink[:, None] * query.rate / (query.noise * bound)
        surprise = answer / (query.noise * bound) - left.T @ right / 2
        self.scores += ((left @ surprise) * right).sum(1)
        self.overlaps += _gram(left) * (right @ right.T)
        return answer


@lru_cache(1)  # The gradients' steps all have the same features.
def _gram(rows: Tensor) -> Tensor:
    return rows @ rows.T


def audit(epsilon: float, *, noise: bool = True, seed: int = 0) -> Found:
    """Without `noise`, the same code runs with none added."""
    random = torch.Generator().manual_seed(seed)
    blocks = torch.randn(_CANARIES, 1, 6, 6, generator=random).sign()
    images, labels = F.interpolate(blocks, _SHAPE[1:]), torch.arange(_CANARIES) % 2
    inside = (torch.rand(_CANARIES, generator=random) < 0.5).numpy()
    people = np.flatnonzero(inside).repeat(_COPIES)
    noisy, clean = images.half().numpy()[people], np.empty((0, *_SHAPE), np.float16)
    own = labels.numpy()[people]
    dataset = Dataset(Path(), 0.2, noisy, clean, own, own[:0], people, ("a", "b"), _SHAPE, "")

    curator = _Watched([dataset], calibrated(QUERIES, epsilon, DELTA))
    curator.rows, curator.labels, curator.scores = images, labels, torch.zeros(_CANARIES)
    curator.overlaps = torch.zeros(_CANARIES, _CANARIES)
    added = mechanisms.noised if noise else lambda total, deviation: total.double()
    with patch.object(mechanisms, "noised", added):
        fit_drawer(curator, Public.of([dataset]), conditional=True, count=200)

    def guessed(ridge: float) -> int:
        leaning = torch.linalg.solve(
            curator.overlaps + ridge * torch.eye(_CANARIES), curator.scores
        )
        order, half = leaning.argsort().numpy(), _GUESSES // 2
        return int((~inside[order[:half]]).sum() + inside[order[-half:]].sum())

    right = max(map(guessed, _RIDGES))
    least = beta.ppf(0.05 / len(_RIDGES), right, _GUESSES - right + 1)
    return Found(right, _GUESSES, max(0.0, math.log(least / (1 - least))))
