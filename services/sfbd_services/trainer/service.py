"""The entry point of one rank of the trainer."""

import json
import logging
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from sfbd.config.settings import Settings, toml_lines
from sfbd.data.pool import Pool
from sfbd.device import SMALLER, out_of_memory
from sfbd.errors import FailedRun, SfbdError
from sfbd.flow.schedule import Rounds, Schedule
from sfbd.limits import FEWEST_OF_A_CLASS
from sfbd.memory import keep_freed_memory
from sfbd.model.origin import record_of
from sfbd.model.record import Verdict
from sfbd.training.batch_plan import Planner
from sfbd.training.learner import Learner
from sfbd.training.pace import measure_link, measure_pace
from sfbd.training.resolve import Machine
from sfbd.v1.admin_pb2 import Status
from sfbd_services.cache.redis_cache import RedisCache
from sfbd_services.disk import write_file
from sfbd_services.rpc.status import Ending
from sfbd_services.signals import Interrupted, Signals, catching_signals
from sfbd_services.trainer.api.admin import AdminService
from sfbd_services.trainer.api.server import serving
from sfbd_services.trainer.api.workers import DenoisingService, EvaluationService
from sfbd_services.trainer.batches import Batches
from sfbd_services.trainer.control import Control
from sfbd_services.trainer.hosting import Hosting, Running
from sfbd_services.trainer.inbox import Inbox
from sfbd_services.trainer.lead import Lead
from sfbd_services.trainer.lockstep import Lockstep
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.ranks import Ranks, join_ranks
from sfbd_services.trainer.run.checkpoint import set_aside_later
from sfbd_services.trainer.run.cover import (
    check_cover,
    open_cover,
    receive_stand_ins,
    send_stand_ins,
    spend,
)
from sfbd_services.trainer.run.job import Job, open_pool, plan_job, rebuild_job
from sfbd_services.trainer.run.overrides import Overrides
from sfbd_services.trainer.run.run_folder import OwnFolder, RunFolder
from sfbd_services.trainer.state import State

log = logging.getLogger(__name__)


def run_trainer(
    datasets: Sequence[Path], out: Path, asked: Settings, hosting: Hosting
) -> Status | None:
    """Train, or resume. Rank 0 returns the last status, and raises Interrupted after a signal."""
    with catching_signals() as signals, join_ranks(hosting.device) as ranks, ExitStack() as stack:
        stack.enter_context(out_of_memory(f"lower --batch-size, or {SMALLER}"))
        keep_freed_memory()
        link, pool = measure_link(ranks), open_pool(datasets)
        if ranks.rank:
            _follow(pool, hosting, ranks, signals, stack)
            return None
        folder = RunFolder(out)
        folder.check_usable()
        # A job that is refused leaves no folder behind.
        own = stack.enter_context(folder.locked()) if out.exists() else None
        if unspent := check_cover(pool, out, asked):
            own = own or stack.enter_context(folder.locked())
            own.check_no_model()
            spend(pool, out, unspent)
        if cover := open_cover(pool, out, asked):
            pool, asked = cover.pool, cover.asked
        machine = Machine.of(ranks.device, ranks.size, hosting.own_workers)
        job = plan_job(
            pool,
            folder if own else None,
            asked,
            machine,
            partial(measure_pace, pool, ranks, link=link),
        )
        job = replace(job, cover=cover)
        if ranks.size > 1 and job.config.has_cache and not hosting.redis:
            raise SfbdError("several ranks need a cache that they can all read: give --redis URL")
        if not own:
            if hosting.redis and job.config.has_cache:
                hosting.redis.connect().close()
            own = stack.enter_context(folder.locked())
        if not job.checkpoint:
            own.check_no_model()
            if few := job.pool.unnamed_classes:
                log.info(
                    "%d of the classes have under %d people, so their images count as unlabelled",
                    few,
                    FEWEST_OF_A_CLASS,
                )
        return _lead(job, own, hosting, ranks, signals, stack)


def _follow(pool: Pool, hosting: Hosting, ranks: Ranks, signals: Signals, stack: ExitStack) -> None:
    told = json.loads(ranks.share())
    job = rebuild_job(receive_stand_ins(ranks) if told["covered"] else pool, told, "rank 0")
    learner, shared = _learner(job, ranks), _share(job, told["id"], hosting, stack)
    signals.deferred = True
    _train(job, told["step"], learner, ranks, shared, lambda: bool(signals.number), None)
    ranks.barrier()  # torchrun would end rank 0's last checkpoint with this process.


def _lead(
    job: Job, folder: OwnFolder, hosting: Hosting, ranks: Ranks, signals: Signals, stack: ExitStack
) -> Status:
    shared, learner = _share(job, folder.id, hosting, stack), _learner(job, ranks)
    inbox = Inbox(lambda: bool(signals.number))
    with ExitStack() as threads:
        state = State(job, folder, learner, shared, ranks.device, inbox, hosting.own_workers)
        lead, running = _start(state, ranks, hosting, threads)
        with lead.control.announcing_the_end():
            signals.deferred = True
            for companion in hosting.companions:
                threads.enter_context(companion(running))
            step = state.progress.step
            told = {"id": folder.id, "step": step, "covered": bool(job.cover)}
            ranks.share(json.dumps(job.identity() | told).encode())
            if job.cover and ranks.size > 1:
                send_stand_ins(job.cover, ranks)
            _train(job, step, learner, ranks, shared, inbox.stopping, lead)
            lead.finish()
            ranks.barrier()
        status = running.status()
        if status.ending == Ending.INTERRUPTED:
            log.info("saved at step %d: the same command resumes the run", status.step)
            raise Interrupted(signals.number or signal.SIGTERM)
        leaving_at = time.monotonic() + hosting.linger_seconds
        while time.monotonic() < leaving_at and not signals.number:
            time.sleep(0.1)
    if inbox.failure:
        raise inbox.failure
    if status.membership == Verdict.FAIL:
        raise FailedRun(status.end_reason)
    if folder.has_moved():  # Whoever called would go on with another run's model, or none.
        raise SfbdError(f"the run is saved in its own folder, which is no longer at {folder.path}")
    return status


def _start(state: State, ranks: Ranks, hosting: Hosting, stack: ExitStack) -> tuple[Lead, Running]:
    """Start rank 0's threads and its server, which last as long as `stack`."""
    job, config, folder, inbox = state.job, state.config, state.folder, state.inbox
    journal, overrides = Journal(job, folder, inbox), Overrides(folder.overrides, config.flow.gamma)
    control, step = Control(state, journal), state.progress.step
    stack.callback(state.store.close)
    stack.callback(state.saver.close)
    state.store.open()
    write_file(folder.config, "\n".join([*toml_lines(config), ""]).encode())
    write_file(folder.datasets, job.cover.origin if job.cover else record_of(job.pool.datasets))
    if job.checkpoint:
        set_aside_later(folder.checkpoints, step)
        log.info("resuming from step %d of %d", step, config.train.steps)
    inbox.steer(overrides.replay())
    state.drift.measure(step)
    control.obey()
    journal.note("start", ranks=ranks.size, device=str(ranks.device))
    if guarantee := job.guarantee:
        journal.note("guarantee", **guarantee.model_dump(), meaning=guarantee.meaning)
    stack.enter_context(journal.reporting())

    admin = AdminService(config.method, inbox, overrides, journal)
    parts = config, job.pool, state.publisher, inbox, journal.bulletin
    work = DenoisingService(state.denoisers, *parts), EvaluationService(state.evaluators, *parts)
    connection = stack.enter_context(serving(admin, *work, folder, hosting))
    seats = {board.role: board.seats for board in state.boards}
    running = Running(
        config, journal.bulletin.read, inbox, seats, connection, folder.logs, job.guarantee
    )
    return Lead(control), running


def _train(
    job: Job,
    step: int,
    learner: Learner,
    ranks: Ranks,
    shared: RedisCache | None,
    stopping: Callable[[], bool],
    lead: Lead | None,
) -> None:
    """From `step` until the last, or until any rank is told to stop."""
    config, train = job.config, job.config.train
    rounds = Rounds(train.pretrain_steps, config.flow.round_steps) if config.has_cache else None
    learner.start()
    planner = Planner(config, job.pool, job.start)
    cache = lead.state.store.cache if lead else shared
    with closing(Batches(planner, job.pool, cache, ranks)) as batches:
        lockstep = Lockstep(learner, batches, ranks, shared, stopping, lead)
        lockstep.train(Schedule(step, train.steps, rounds))


def _learner(job: Job, ranks: Ranks) -> Learner:
    with out_of_memory("choose a smaller --preset, or lower network.width"):
        return Learner(job.config, job.spec, ranks, job.init)


def _share(job: Job, name: str, hosting: Hosting, stack: ExitStack) -> RedisCache | None:
    if not (hosting.redis and job.config.has_cache):
        return None
    return stack.enter_context(closing(RedisCache(hosting.redis, name, job.pool.shape)))
