"""M-Proj on all ranks at once: they agree on the cache, on each batch, and on when to stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from sfbd.training.batch import Batch
from sfbd.training.learner import Learner
from sfbd_services.cache.base import CacheFault
from sfbd_services.cache.redis_cache import SEAL_BITS, RedisCache
from sfbd_services.trainer.batches import Batches
from sfbd_services.trainer.lead.step_hooks import StepHooks
from sfbd_services.trainer.ranks import Ranks
from sfbd_services.trainer.shared.inbox import Stopping


class _Vote(IntEnum):
    """The highest wins. STOP is above any seal, so it is heard whatever the ranks meet for."""

    GO = 0
    NO_BATCH = 1
    STOP = 1 << SEAL_BITS


class _AllStop(Exception):
    """Every rank knows that the run is to stop."""


class Lockstep:
    """Only rank 0 has `hooks`."""

    def __init__(
        self,
        learner: Learner,
        batches: Batches,
        ranks: Ranks,
        shared: RedisCache | None,
        stopping: Callable[[], bool],
        hooks: StepHooks | None,
    ) -> None:
        self._learner, self._batches, self._ranks = learner, batches, ranks
        self._shared, self._stopping, self._hooks = shared, stopping, hooks

    def m_proj(self, steps: range) -> None:
        """Take `steps`, during which the cache does not change."""
        if self._shared and steps:
            # The others wait here, and learn how to tell the new cache from an old one.
            self._shared.seal = self._agree(self._shared.seal if self._hooks else 0)
        for step in steps:
            if self._hooks:
                self._hooks.before_step()
            self._learner.step(step, self._batch(step, steps.stop))
            if self._hooks:
                self._hooks.after_step(step + 1)

    @contextmanager
    def until_stopped(self) -> Iterator[None]:
        """If any rank is told to stop, all leave the block before the same step."""
        try:
            yield
        except Stopping:  # Rank 0 was in a wait of its own, and the others are waiting for it.
            self._ranks.highest(_Vote.STOP.value)
        except _AllStop:
            pass

    def _batch(self, step: int, horizon: int) -> Batch:
        """Every rank gets its batch, however long the cache is away."""
        while True:
            batch, cause = None, "another rank cannot read the cache"
            try:
                batch = None if self._stopping() else self._batches.take(step, horizon)
            except CacheFault as fault:
                cause = str(fault)
            if self._agree(_Vote.NO_BATCH if batch is None else _Vote.GO) == _Vote.GO:
                assert batch is not None
                return batch
            self._batches.discard()
            if self._hooks:
                self._hooks.await_repair(cause)
            self._agree(_Vote.GO)

    def _agree(self, value: int) -> int:
        agreed = self._ranks.highest(int(_Vote.STOP if self._stopping() else value))
        if agreed == _Vote.STOP:
            raise _AllStop
        return agreed
