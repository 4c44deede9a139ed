"""Fetches the images of each step ahead of time."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from sfbd.data.pool import Pool
from sfbd.training.batch import Batch, read_batch
from sfbd.training.batch_plan import Planner
from sfbd_services.cache.base import Cache
from sfbd_services.trainer.ranks import Ranks

_PREFETCH_STEPS = 4


class Batches:
    """This rank's share of each step's batch. A batch depends only on the seed and the step."""

    def __init__(self, planner: Planner, pool: Pool, cache: Cache | None, ranks: Ranks) -> None:
        self._planner, self._pool, self._cache, self._ranks = planner, pool, cache, ranks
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
        ranks = self._ranks
        plan = self._planner.plan(step).share(ranks.rank, ranks.size)
        batch = read_batch(plan, self._pool, self._cache)
        if ranks.device.type == "cuda":
            with torch.cuda.device(ranks.device):
                return batch.map(Tensor.pin_memory)
        return batch
