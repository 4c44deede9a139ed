"""Which image a step trains on at which noise level: each is used for what it can teach."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sfbd.config.schema import Config, Training
from sfbd.data.pool import Pool

CLEAN, NOISY, CACHED = range(3)
_MARGIN = 1.001
"""The ambient loss has no gradient at σ_n itself, and divides by zero there."""
_MOST_FAVOUR = 10
"""How much more often a quieter image may be drawn. Without a bound, a few would be memorised."""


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


def plan_step(config: Config, pool: Pool, step: int) -> Plan:
    """It depends only on the seed and the step."""
    train, flow, size = config.train, config.flow, config.train.batch_size
    random = np.random.default_rng([config.seed, step])
    pretraining = step < train.pretrain_steps
    cached = config.has_cache and not pretraining
    consistency = config.method == "consistency" and not pretraining
    noise, has_clean = pool.noisy.sigmas, len(pool.clean) > 0
    quietest = noise[0]

    def chance(share: np.ndarray | float) -> np.ndarray:
        return random.random(size) < share

    # If no image can teach the levels below the lowest noise, none is drawn there.
    teachable = has_clean or cached or consistency
    sigma = _draw_sigmas(train, 0.0 if teachable else quietest * _MARGIN**2, random)
    # Noisy images are in order of their noise, so those usable at σ are the first `usable`.
    usable = np.searchsorted(noise, sigma / np.float32(_MARGIN))
    # They teach without bias, where a few clean images would decide the shapes, and the cache
    # would recycle the model's own errors.
    above = chance(np.log(sigma / quietest) / np.log(flow.handover))
    if config.method == "clean" or (pretraining and train.pretrain == "clean"):
        source = np.full(size, CLEAN)
    elif cached:
        clean = chance(flow.clean_weight) | chance(flow.detail_weight) & ~above
        source = np.select([clean, flow.ambient & above & (usable > 0)], [CLEAN, NOISY], CACHED)
    else:
        clean = (usable == 0) | has_clean & chance(train.jitter) & ~above
        source = np.where(clean, CLEAN, NOISY)
    if has_clean:
        source[~chance(config.privacy.private_share)] = CLEAN
    rolled = np.zeros(size, bool)
    if consistency:
        rolled = (sigma * _MARGIN < quietest) & chance(0.5) | (usable == 0) & (not has_clean)
        source[rolled], usable[rolled] = NOISY, len(noise)
        sigma[rolled] = sigma[rolled].clip(max=quietest / _MARGIN)

    # With several noise levels, up to half the cached images are those that lost least at this σ.
    faithful = np.searchsorted(noise, sigma.clip(min=quietest), "right")
    favoured = chance(np.minimum(0.5, _MOST_FAVOUR * faithful / len(noise)))
    slots = np.where(favoured, faithful, len(noise))
    place = random.integers(np.choose(source, [len(pool.clean), usable, slots]))
    jittered = (source == CLEAN) & chance(train.jitter)
    return Plan(sigma, source, place, jittered, chance(train.label_dropout), rolled)


def _draw_sigmas(train: Training, lowest: float, random: np.random.Generator) -> np.ndarray:
    """One σ from each of a batch of equally likely strata of EDM's log-normal, above `lowest`."""
    law, size = NormalDist(train.log_sigma_mean, train.log_sigma_std), train.batch_size
    first = law.cdf(np.log(lowest)) if lowest else 0.0
    shares = first + (1 - first) * (np.arange(size) + random.random(size)) / size
    logs = [law.inv_cdf(share) for share in shares.clip(1e-9, 1 - 1e-9).tolist()]
    return np.exp(logs).clip(min=lowest).astype(np.float32)
