"""Which images and noise levels a step trains on, and fetching them ahead of time."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from sfbd.config import Config
from sfbd.pool import Pool
from sfbd_services.cache.base import Cache
from sfbd_services.trainer.ranks import Ranks

CLEAN, NOISY, CACHED = range(3)
_PREFETCH_STEPS = 4
_MARGIN = 1.001
"""The ambient loss has no gradient at σ_n itself, and divides by zero there."""


@dataclass(frozen=True)
class Batch:
    images: Tensor
    floor: Tensor
    """The noise that each image already holds. Above `sigma`, it asks for the consistency loss."""
    sigma: Tensor
    labels: Tensor


def plan_step(
    config: Config, pool: Pool, step: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the whole batch: each σ, where its image comes from, and its index there."""
    train, size = config.train, config.train.batch_size
    pretraining = step < train.pretrain_steps
    cached = config.has_cache and not pretraining
    consistency = config.method == "consistency" and not pretraining
    clean_only = config.method == "clean" or (pretraining and train.pretrain == "clean")

    # One σ from each of `size` equally likely strata of EDM's log-normal. If no image can teach
    # the levels below the lowest noise, none is drawn there.
    law = NormalDist(train.log_sigma_mean, train.log_sigma_std)
    teachable = len(pool.clean) or cached or consistency
    lowest = 0.0 if teachable else pool.noise_levels[0] * _MARGIN**2
    first = law.cdf(np.log(lowest)) if lowest else 0.0
    shares = first + (1 - first) * (np.arange(size) + random.random(size)) / size
    logs = [law.inv_cdf(share) for share in shares.clip(1e-9, 1 - 1e-9).tolist()]
    sigma = np.exp(logs).clip(min=lowest).astype(np.float32)

    # Noisy images are in order of their noise, so those usable at σ are the first `usable`.
    usable = np.searchsorted(pool.noisy.sigmas, sigma / np.float32(_MARGIN))
    if cached:
        source = np.where(random.random(size) < config.flow.clean_weight, CLEAN, CACHED)
    else:
        source = np.where((usable > 0) & (not clean_only), NOISY, CLEAN)
    if consistency:
        below = sigma * _MARGIN < pool.noisy.sigmas[0]
        rolled = below & (random.random(size) < 0.5) | (usable == 0) & (len(pool.clean) == 0)
        source[rolled], usable[rolled] = NOISY, len(pool.noisy)
        sigma[rolled] = sigma[rolled].clip(max=pool.noisy.sigmas[0] / _MARGIN)
    choices = np.choose(source, [len(pool.clean), usable, len(pool.noisy)])
    return sigma, source, random.integers(choices)


class Batches:
    """This rank's share of each step's batch. A batch depends only on the seed and the step."""

    def __init__(self, config: Config, pool: Pool, cache: Cache | None, ranks: Ranks) -> None:
        self._config, self._pool, self._cache, self._ranks = config, pool, cache, ranks
        self._fetcher = ThreadPoolExecutor(1, "prefetch")
        self._ahead: deque[Future[Batch]] = deque()

    def take(self, step: int, horizon: int) -> Batch:
        """The batch for `step`. Nothing is read ahead past `horizon`, where the cache changes."""
        for later in range(step + len(self._ahead), min(step + _PREFETCH_STEPS, horizon)):
            self._ahead.append(self._fetcher.submit(self._fetch, later))
        return self._ahead.popleft().result()

    def discard(self) -> None:
        """Forget what has been read ahead, so that a step can be taken again."""
        while self._ahead:
            self._ahead.pop().cancel()

    def close(self) -> None:
        self._fetcher.shutdown(cancel_futures=True)

    def _fetch(self, step: int) -> Batch:
        config, pool, ranks = self._config, self._pool, self._ranks
        random = np.random.default_rng([config.seed, step])
        plan = plan_step(config, pool, step, random)
        unlabelled = random.random(config.train.batch_size) < config.train.label_dropout
        sigma, source, index, unlabelled = (
            a[ranks.rank :: ranks.size] for a in (*plan, unlabelled)
        )

        images = np.empty((len(index), *pool.shape), np.float16)
        floor, labels = np.zeros_like(sigma), np.empty_like(index)
        readers = {CLEAN: pool.clean, NOISY: pool.noisy, CACHED: self._cache}
        for kind, reader in readers.items():
            if (rows := source == kind).any():
                assert reader is not None
                images[rows] = reader.read(index[rows])
                labels[rows] = (pool.clean if kind == CLEAN else pool.noisy).labels[index[rows]]
        floor[source == NOISY] = pool.noisy.sigmas[index[source == NOISY]]
        labels[unlabelled] = -1

        arrays = images, floor.reshape(-1, 1, 1, 1), sigma.reshape(-1, 1, 1, 1), labels
        tensors = [torch.from_numpy(np.ascontiguousarray(array)) for array in arrays]
        if ranks.device.type == "cuda":
            with torch.cuda.device(ranks.device):
                tensors = [tensor.pin_memory() for tensor in tensors]
        return Batch(*tensors)
