"""What a run trains on: the shares of clean, noisy and cached rows at each noise level."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.training.budget import allowances, budget

CLEAN, NOISY, CACHED = range(3)
_LEVELS = 1024
_MARGIN = 1.001
"""The ambient loss has no gradient at σ_n itself, and divides by zero there."""


def shares(
    config: Config, sigma: np.ndarray, noise: np.ndarray, pretraining: bool, lean: float
) -> np.ndarray:
    """The shares of CLEAN, NOISY and CACHED at the level `sigma`, for private images of `noise`.

    Where they add up to less than one, the level is drawn less often. `lean` is how far the run
    leans on the clean images, and the budgets set it. At 0 it reads none. At 1 they have every row
    that they can teach best, and at 2 they have all.
    """
    flow, reach = config.flow, min(lean, 1.0)
    # The share of a row's noise that we added ourselves: only that is a lesson.
    added = (1 - np.square(noise * _MARGIN / sigma)).clip(min=0)
    noisy = added if flow.ambient else 1.0 * (added > 0)
    if config.method == "clean" or (pretraining and config.train.pretrain == "clean"):
        return np.stack([np.ones_like(noisy), 0 * noisy, 0 * noisy])
    if pretraining or config.method == "ambient":
        clean, cached = reach * (1 - noisy), 0 * noisy
    elif config.method == "consistency":  # Its paths from the noisy images stand for a cache.
        noisy = 1.0 * (added > 0)
        clean = reach * (1 - noisy) / 2
        cached = 1 - noisy - clean
    elif flow.ambient:
        # Clean images take the lowest levels: there the cache lost most, and the layout is given.
        clean = (1 - noisy) * (2 - sigma / max(reach, 1e-9) / noise).clip(0, 1)
        cached = 1 - noisy - clean
    else:
        clean, noisy, cached = 0 * noisy, 0 * noisy, np.ones_like(noisy)
    anywhere = max(reach * flow.clean_weight, lean - 1)  # α of Eq. 36.
    mixed = (1 - anywhere) * np.stack([clean, noisy, cached])
    mixed[CLEAN] += anywhere
    return mixed


class Used(NamedTuple):
    """The rows of the steps before `step`."""

    step: int = 0
    clean: int = 0
    private: int = 0
    cached: int = 0
    """About how many of the private ones were the cache's."""


@dataclass(frozen=True)
class Phase:
    start: Used
    end: int
    clean_a_step: Fraction
    odds: np.ndarray
    """Sources x datasets x levels: the chance of each kind of row."""

    def used(self, step: int, batch_size: int) -> Used:
        start, odds = self.start, self.odds[NOISY:].sum((1, 2))
        clean = int(self.clean_a_step * step) - int(self.clean_a_step * start.step)
        private = (step - start.step) * batch_size - clean
        cached = round(private * odds[1] / (odds.sum() or 1))
        return Used(step, start.clean + clean, start.private + private, start.cached + cached)


class Mixture:
    """`shares` over the rest of a run, leaning on the clean images as the budgets allow.

    `start` is where the run's settings last changed.
    """

    def __init__(self, config: Config, pool: Pool, start: Used | None = None) -> None:
        self._config, self._pool, self._start = config, pool, start or Used()
        train = config.train
        self._noise = np.array([[dataset.sigma] for dataset in pool.datasets])
        # EDM's log-normal, as far as the noisiest dataset needs.
        mean, deviation = train.log_sigma_mean, train.log_sigma_std
        highest = max(mean + 4 * deviation, math.log(2 * self._noise.max()))
        logs = np.linspace(mean - 4 * deviation, highest, _LEVELS)
        self.levels = np.exp(logs).astype(np.float32)
        density = np.exp(-np.square((logs - mean) / deviation) / 2) + 1e-30
        self._prior = np.outer(np.multiply(*allowances(config, pool)), density)

    @cached_property
    def phases(self) -> list[Phase]:
        train, start, phases = self._config.train, self._start, []
        allowed = budget(self._config, self._pool)
        for end, pretraining in (
            (min(train.pretrain_steps, train.steps), True),
            (train.steps, False),
        ):
            if end <= start.step:
                continue
            left = max(0, allowed.clean - start.clean), max(0, allowed.private - start.private)
            ahead = (train.steps - start.step) * train.batch_size
            # What is left is spread evenly. A length that was asked for may overrun both alike.
            over = Fraction(max(0, ahead - sum(left)), max(1, sum(allowed)))
            most = (left[0] + over * allowed.clean) / ahead
            least = 1 - (left[1] + over * allowed.private) / ahead
            share, odds = self._leaning(pretraining, least, most)
            phases.append(Phase(start, end, share * train.batch_size, odds))
            start = phases[-1].used(end, train.batch_size)
        return phases

    def phase_of(self, step: int) -> Phase:
        return next((phase for phase in self.phases if step < phase.end), self.phases[-1])

    def used(self, step: int) -> Used:
        if step <= self._start.step:
            return self._start
        return self.phase_of(step).used(step, self._config.train.batch_size)

    def totals(self) -> np.ndarray:
        """The rows of each source, over the whole run."""
        _, clean, private, cached = self.used(self._config.train.steps)
        return np.array([clean, private - cached, cached])

    def overrun(self) -> float:
        """The run's rows over their budget, for the budget that is the more used."""
        used, allowed = self.used(self._config.train.steps), budget(self._config, self._pool)
        return max(used.clean / max(1, allowed.clean), used.private / max(1, allowed.private))

    def describe(self) -> str:
        """To whole percents, since the shares follow from the number of people."""
        clean, noisy, cached = self.totals() / self.totals().sum()
        return f"{clean:.0%} clean, {noisy:.0%} noisy and {cached:.0%} denoised images"

    def _leaning(
        self, pretraining: bool, least: Fraction, most: Fraction
    ) -> tuple[Fraction, np.ndarray]:
        """The clean images' share, as near its usual one as the bounds allow, and the odds."""

        def odds(lean: float) -> np.ndarray:
            weights = (
                shares(self._config, self.levels, self._noise, pretraining, lean) * self._prior
            )
            return weights / weights.sum()

        usual = odds(1.0)
        if not usual[NOISY:].any():
            return Fraction(1), usual
        share = max(min(Fraction(usual[CLEAN].sum()), most), least)
        low, high = 0.0, 1.999
        for _ in range(16):
            lean = (low + high) / 2
            low, high = (lean, high) if odds(lean)[CLEAN].sum() < float(share) else (low, lean)
        return share, odds(high)
