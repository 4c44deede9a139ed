"""M-Proj on all ranks at once: they agree on the cache, on each batch, and on when to stop."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from sfbd.flow.schedule import Schedule
from sfbd.training.algorithm import Following, online_sfbd
from sfbd.training.batch import Batch
from sfbd.training.learner import Learner
from sfbd_services.cache.base import CacheFault
from sfbd_services.cache.redis_cache import SEAL_BITS, RedisCache
from sfbd_services.trainer.batches import Batches
from sfbd_services.trainer.inbox import Stopping
from sfbd_services.trainer.lead import Lead
from sfbd_services.trainer.ranks import Ranks


class _Vote(IntEnum):
    """The highest wins. STOP is above any seal, so it is heard whatever the ranks meet for."""

    GO = 0
    NO_BATCH = 1
    STOP = 1 << SEAL_BITS


class _AllStop(Exception):
    """Every rank knows that the run is to stop."""


@dataclass(frozen=True)
class Lockstep:
    learner: Learner
    batches: Batches
    ranks: Ranks
    shared: RedisCache | None
    stopping: Callable[[], bool]
    lead: Lead | None
    """Only rank 0 has one."""

    def train(self, schedule: Schedule) -> None:
        """To the last step. If any rank is told to stop, all return before the same step."""
        try:
            if self.lead and schedule.start < schedule.end:
                self.lead.control.attend()
                self.lead.control.hold_while_paused()
            online_sfbd(schedule, self.m_proj, self.lead or Following())
        except Stopping:  # Rank 0 was in a wait of its own, and the others are waiting for it.
            self.ranks.highest(_Vote.STOP.value)
        except _AllStop:
            pass

    def m_proj(self, steps: range) -> None:
        """Take `steps`, during which the cache does not change."""
        if self.shared and steps:
            # The others wait here, and learn how to tell the new cache from an old one.
            self.shared.seal = self._agree(self.shared.seal if self.lead else 0)
        for step in steps:
            if self.lead:
                self.lead.before_step()
            self.learner.step(step, self._batch(step, steps.stop))
            if self.lead:
                self.lead.after_step(step + 1)

    def _batch(self, step: int, horizon: int) -> Batch:
        """Every rank gets its batch, however long the cache is away."""
        while True:
            batch, cause = None, "another rank cannot read the cache"
            try:
                batch = None if self.stopping() else self.batches.take(step, horizon)
            except CacheFault as fault:
                cause = str(fault)
            if self._agree(_Vote.NO_BATCH if batch is None else _Vote.GO) == _Vote.GO:
                assert batch is not None
                return batch
            self.batches.discard()
            if self.lead:
                self.lead.await_repair(cause)
            self._agree(_Vote.GO)

    def _agree(self, value: int) -> int:
        agreed = self.ranks.highest(int(_Vote.STOP if self.stopping() else value))
        if agreed == _Vote.STOP:
            raise _AllStop
        return agreed
