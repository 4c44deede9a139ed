"""Online SFBD, Algorithm 1, on every rank."""

from collections.abc import Callable
from contextlib import closing

from sfbd.flow.schedule import Rounds
from sfbd.training.batch import Batch
from sfbd_services.cache.base import CacheFault
from sfbd_services.cache.redis_cache import RedisCache
from sfbd_services.trainer.batches import Batches
from sfbd_services.trainer.leader import Leader
from sfbd_services.trainer.learner import Learner
from sfbd_services.trainer.ranks import Ranks
from sfbd_services.trainer.run.job import Job

_GO, _NO_BATCH, _STOP = range(3)


def run_loop(
    job: Job,
    learner: Learner,
    shared: RedisCache | None,
    ranks: Ranks,
    leader: Leader | None,
    signalled: Callable[[], bool],
) -> None:
    """Train until the last step, or until any rank is told to stop. Only rank 0 has a `leader`."""
    train = job.config.train
    rounds = Rounds(train.pretrain_steps, job.config.flow.round_steps)

    def agree_on_batch(step: int) -> Batch | None:
        """Every rank gets its batch, however long the cache is away, or all get None."""
        while True:
            batch, verdict, cause = None, _STOP, "another rank cannot read the cache"
            if not (leader.stopping if leader else signalled()):
                try:
                    horizon = min(rounds.next_after(step), train.steps)
                    batch, verdict = batches.take(step, horizon), _GO
                except CacheFault as fault:
                    verdict, cause = _NO_BATCH, str(fault)
            if (verdict := ranks.highest(verdict)) != _NO_BATCH:
                return batch if verdict == _GO else None
            batches.discard()
            if leader:
                leader.wait_for_cache(cause)
            ranks.barrier()

    first = ranks.highest(leader.progress.step if leader else 0)
    cache = leader.store.cache if leader else shared
    with closing(Batches(job.config, job.pool, cache, ranks)) as batches:
        for step in range(first, train.steps):
            # Every rank has read its last batch by now, so the leader may change the cache.
            if leader:
                leader.before_step(step)  # γ-D-Proj, when a round begins.
            if shared and (step == first or rounds.begins(step)):
                # The others wait here, and learn how to tell the new cache from an old one.
                shared.seal = ranks.highest(shared.seal if leader else 0)
            if (batch := agree_on_batch(step)) is None:
                return
            learner.step(step, batch)  # Pretraining, and then M-Proj.
            if leader:
                leader.after_step(step + 1)
