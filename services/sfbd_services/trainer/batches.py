"""Fetches the images of each step ahead of time."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.training.batch_plan import CACHED, CLEAN, NOISY, plan_step
from sfbd_services.cache.base import Cache
from sfbd_services.trainer.ranks import Ranks

_PREFETCH_STEPS = 4


@dataclass(frozen=True)
class Batch:
    images: Tensor
    floor: Tensor
    """The noise that each image already holds. Above `sigma`, it asks for the consistency loss."""
    sigma: Tensor
    labels: Tensor
    jittered: Tensor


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
        sigma, source, index, jittered, unlabelled = (
            values[ranks.rank :: ranks.size] for values in plan_step(config, pool, step)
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

        arrays = images, floor.reshape(-1, 1, 1, 1), sigma.reshape(-1, 1, 1, 1), labels, jittered
        tensors = [torch.from_numpy(np.ascontiguousarray(array)) for array in arrays]
        if ranks.device.type == "cuda":
            with torch.cuda.device(ranks.device):
                tensors = [tensor.pin_memory() for tensor in tensors]
        return Batch(*tensors)
