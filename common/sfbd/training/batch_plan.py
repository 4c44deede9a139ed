"""Which image each row of a step shows, and at which noise level."""

import math
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sfbd.config.schema import Config
from sfbd.data.pool import ImageSet, Pool
from sfbd.training.budget import allowances
from sfbd.training.mixture import CACHED, CLEAN, NOISY, Mixture, Used


class Plan(NamedTuple):
    """One entry for each row of the whole batch."""

    sigma: np.ndarray
    source: np.ndarray
    place: np.ndarray
    """The image's index in its source."""
    jittered: np.ndarray
    unlabelled: np.ndarray
    consistency: np.ndarray

    def share(self, rank: int, ranks: int) -> "Plan":
        return Plan(*(values[rank::ranks] for values in self))


class Turns:
    """People take turns, lap after lap, so that a budget holds for each of them.

    Those of a dataset with fewer `uses` than the most sit out some laps.
    """

    def __init__(self, images: ImageSet, uses: np.ndarray, seed: list[int]) -> None:
        self._images = images.people.argsort(kind="stable")
        _, self._first, self._counts = np.unique(
            images.people[self._images], return_index=True, return_counts=True
        )
        self._sites, self._seed = images.sites[self._images[self._first]], seed
        self._sizes = np.bincount(self._sites, minlength=len(uses))
        self._uses = [math.ceil(one) for one in uses]
        self._lap = lru_cache(2)(self._images_of)

    def images(self, start: int, stop: int) -> np.ndarray:
        """Those of these turns."""
        lap = bisect_right(range(stop + 1), start, key=self._turns_before) - 1
        found = [self._images[:0]]
        while start < stop:
            first = self._turns_before(lap)
            found.append(self._lap(lap)[start - first : stop - first])
            start, lap = start + len(found[-1]), lap + 1
        return np.concatenate(found)

    def _taken(self, lap: int) -> np.ndarray:
        """The turns that a person of each dataset has had before `lap`."""
        return np.array([lap * uses // max(self._uses) for uses in self._uses])

    def _turns_before(self, lap: int) -> int:
        return int(self._taken(lap) @ self._sizes)

    def _images_of(self, lap: int) -> np.ndarray:
        """A person's images take turns too."""
        taken = self._taken(lap)[self._sites]
        people = np.flatnonzero(self._taken(lap + 1)[self._sites] > taken)
        np.random.default_rng([*self._seed, lap]).shuffle(people)
        return self._images[self._first[people] + taken[people] % self._counts[people]]


class Planner:
    """A step's plan depends only on the seed and the step."""

    def __init__(self, config: Config, pool: Pool, start: Used | None = None) -> None:
        self._config, self._noisy = config, pool.noisy
        self._mixture = Mixture(config, pool, start)
        self._clean = Turns(pool.clean, np.ones(len(pool.datasets)), [config.seed, CLEAN, 1])
        self._private = Turns(pool.noisy, allowances(config, pool)[1], [config.seed, NOISY, 1])

    def plan(self, step: int) -> Plan:
        train, odds = self._config.train, self._mixture.phase_of(step).odds
        random = np.random.default_rng([self._config.seed, step])
        before, after = self._mixture.used(step), self._mixture.used(step + 1)
        clean = self._clean.images(before.clean, after.clean)
        private = self._private.images(before.private, after.private)

        sites, level = self._noisy.sites[private], np.empty(len(private), int)
        for site in np.unique(sites):
            rows = sites == site
            level[rows] = _spread(odds[NOISY:, site].sum(0), rows.sum(), random)
        noisy, cached = odds[NOISY:, sites, level]
        source = np.where(random.random(len(private)) * (noisy + cached) < cached, CACHED, NOISY)
        source = np.r_[np.full(len(clean), CLEAN), source]
        level = np.r_[_spread(odds[CLEAN].sum(0), len(clean), random), level]

        rolled = (source == CACHED) & (self._config.method == "consistency")
        source[rolled] = NOISY
        jitter, dropout = random.random((2, train.batch_size))
        sigma, place = self._mixture.levels[level], np.r_[clean, private]
        jittered = (source == CLEAN) & (jitter < train.jitter)
        if rolled.any():
            sigma[rolled] = sigma[rolled].clip(max=0.999 * self._noisy.sigmas[place[rolled]])
        return Plan(sigma, source, place, jittered, dropout < train.label_dropout, rolled)


def _spread(odds: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """One index from each of `count` equally likely stretches of `odds`."""
    ends = odds.cumsum()
    shares = (np.arange(count) + random.random(count)) / max(1, count)
    return ends.searchsorted(shares * ends[-1], "right")
