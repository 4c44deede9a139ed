"""Assembles one rank of the trainer."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from sfbd.config.resolve import Machine
from sfbd.config.settings import Settings, toml_lines
from sfbd.data.pool import Pool
from sfbd.device import out_of_memory
from sfbd.errors import SfbdError
from sfbd.v1.admin_pb2 import Status
from sfbd_services.addresses import Address
from sfbd_services.cache.redis_cache import RedisCache
from sfbd_services.cache.redis_server import RedisServer
from sfbd_services.disk import write_file
from sfbd_services.signals import Interrupted, Signals, catching_signals
from sfbd_services.trainer.api.server import serving
from sfbd_services.trainer.leader import Leader
from sfbd_services.trainer.learner import Learner
from sfbd_services.trainer.loop import run_loop
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.observe.status import status_of
from sfbd_services.trainer.ranks import Ranks, join_ranks
from sfbd_services.trainer.run.checkpoint import set_aside_later
from sfbd_services.trainer.run.job import Job, open_pool, plan_job, rebuild_job
from sfbd_services.trainer.run.run_folder import RunFolder

Companion = Callable[[Leader], AbstractContextManager[object]]
"""Something that runs beside rank 0 for as long as it trains, such as a progress display."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hosting:
    """Where the trainer runs, as opposed to what it trains."""

    device: str | None = None
    redis: RedisServer | None = None
    listen: Address = Address("127.0.0.1", 0)  # noqa: RUF009
    advertise: str | None = None
    worker_file: Path | None = None
    linger_seconds: float = 0
    own_workers: bool = False
    companions: Sequence[Companion] = ()


def run_trainer(
    datasets: Sequence[Path], out: Path, asked: Settings, hosting: Hosting
) -> Status | None:
    """Train, or resume. Rank 0 returns the last status, and raises Interrupted after a signal."""
    with catching_signals() as signals, join_ranks(hosting.device) as ranks, ExitStack() as stack:
        pool = open_pool(datasets)
        if ranks.rank:
            _follow(pool, hosting, ranks, signals, stack)
            return None
        folder = RunFolder(out)
        folder.check_usable()
        # A job that is refused leaves no folder behind.
        if existed := out.exists():
            stack.enter_context(folder.locked())
        machine = Machine.of(ranks.device, ranks.size, hosting.own_workers)
        job = plan_job(pool, folder if existed else None, asked, machine)
        if ranks.size > 1 and job.config.has_cache and not hosting.redis:
            raise SfbdError("several ranks need a cache that they can all read: give --redis URL")
        if not existed:
            if hosting.redis and job.config.has_cache:
                hosting.redis.connect().close()
            stack.enter_context(folder.locked())
        return _lead(job, folder, hosting, ranks, signals, stack)


def _follow(pool: Pool, hosting: Hosting, ranks: Ranks, signals: Signals, stack: ExitStack) -> None:
    told = json.loads(ranks.share_text(""))
    job = rebuild_job(pool, told, "rank 0")
    learner, shared = _learner(job, ranks), _share(job, told["id"], hosting, stack)
    signals.deferred = True
    learner.start()
    run_loop(job, learner, shared, ranks, None, lambda: bool(signals.number))
    ranks.barrier()  # torchrun would end rank 0's last checkpoint with this process.


def _learner(job: Job, ranks: Ranks) -> Learner:
    with out_of_memory("choose a smaller --preset, or lower network.width"):
        return Learner(job.config, job.spec, ranks, job.init)


def _share(job: Job, name: str, hosting: Hosting, stack: ExitStack) -> RedisCache | None:
    if not (hosting.redis and job.config.has_cache):
        return None
    return stack.enter_context(closing(RedisCache(hosting.redis, name, job.pool.shape)))


def _lead(
    job: Job, folder: RunFolder, hosting: Hosting, ranks: Ranks, signals: Signals, stack: ExitStack
) -> Status:
    config = job.config
    shared = _share(job, folder.id, hosting, stack)
    learner = _learner(job, ranks)
    leader = Leader(job, folder, learner, shared, lambda: bool(signals.number))
    leader.has_own_workers = hosting.own_workers
    journal = Journal(leader)
    leader.on_tally, leader.on_evaluation = journal.note_progress, journal.note_evaluation
    stack.callback(leader.store.close)
    stack.callback(leader.saver.join)
    leader.store.open()
    write_file(folder.config, "\n".join([*toml_lines(config), ""]).encode())
    if job.checkpoint:
        set_aside_later(job.checkpoint)
        log.info("resuming from step %d of %d", leader.progress.step, config.train.steps)
    journal.note("start", ranks=ranks.size, device=str(ranks.device))

    signals.deferred = True
    stack.enter_context(journal.reporting())
    server = serving(leader, journal, hosting.listen, hosting.advertise, hosting.worker_file)
    leader.address = str(stack.enter_context(server))
    for companion in hosting.companions:
        stack.enter_context(companion(leader))
    ranks.share_text(json.dumps(job.identity() | {"id": folder.id}))
    learner.start()
    run_loop(job, learner, shared, ranks, leader, lambda: bool(signals.number))
    leader.finish()
    ranks.barrier()

    control = leader.control
    if leader.progress.step == config.train.steps:
        control.ended = "finished"
    else:
        control.ended = "stopped" if control.stop_asked else "interrupted"
    control.notify()
    journal.note_status()
    if control.ended == "interrupted":
        if control.failure:
            raise control.failure
        log.info("saved at step %d: the same command resumes the run", leader.progress.step)
        raise Interrupted(signals.number or 15)
    leaving_at = time.monotonic() + hosting.linger_seconds
    while time.monotonic() < leaving_at and not signals.number:
        time.sleep(0.1)
    return status_of(leader)
