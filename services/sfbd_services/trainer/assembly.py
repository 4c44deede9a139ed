"""Builds rank 0's parts, each from those before it, and starts its threads."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

from sfbd.config.settings import toml_lines
from sfbd.flow.gamma import Gamma, GammaController
from sfbd.flow.schedule import Rounds
from sfbd.model.origin import record_of
from sfbd.training.learner import Learner
from sfbd_services.cache.base import Cache
from sfbd_services.cache.redis_cache import RedisCache
from sfbd_services.disk import write_file
from sfbd_services.trainer.api.admin import AdminService
from sfbd_services.trainer.api.denoising import DenoisingService
from sfbd_services.trainer.api.evaluation import EvaluationService
from sfbd_services.trainer.api.server import Services, serving
from sfbd_services.trainer.api.weights import WeightsService
from sfbd_services.trainer.api.work import WorkStreams
from sfbd_services.trainer.flow.board import Board, Role
from sfbd_services.trainer.flow.drift import DriftGauge
from sfbd_services.trainer.flow.evaluations import EvalResult, EvalScheduler
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.flow.refresher import Denoised, Refresher
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.hosting import Hosting, Running
from sfbd_services.trainer.lead.closing import Closing
from sfbd_services.trainer.lead.control import Control
from sfbd_services.trainer.lead.flow import EvalWaiter, LeadingFlow
from sfbd_services.trainer.lead.state import SavedParts
from sfbd_services.trainer.lead.step_hooks import StepHooks
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.observe.progress import Progress
from sfbd_services.trainer.observe.status import StatusWriter
from sfbd_services.trainer.ranks import Ranks
from sfbd_services.trainer.run.checkpoint import set_aside_later
from sfbd_services.trainer.run.gate import Gate
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.run.overrides import Overrides
from sfbd_services.trainer.run.run_folder import OwnFolder
from sfbd_services.trainer.run.saver import Saver
from sfbd_services.trainer.shared.bulletin import Bulletin
from sfbd_services.trainer.shared.inbox import Inbox
from sfbd_services.trainer.shared.troubles import Troubles

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Assembled:
    """What the entry point needs in order to run Algorithm 1."""

    cache: Cache
    flow: LeadingFlow
    hooks: StepHooks
    closing: Closing
    running: Running


def assemble(
    job: Job,
    folder: OwnFolder,
    learner: Learner,
    shared: RedisCache | None,
    ranks: Ranks,
    hosting: Hosting,
    inbox: Inbox,
    stack: ExitStack,
) -> Assembled:
    """The threads and the server last as long as `stack`."""
    config, pool, own = job.config, job.pool, hosting.own_workers

    # Shared with other threads.
    bulletin, troubles = Bulletin(), Troubles()
    denoising = Board[Denoised](Role.DENOISER, config.flow, inbox, troubles, own)
    evaluation = Board[EvalResult](Role.EVALUATOR, config.flow, inbox, troubles, own)
    publisher = Publisher(job.spec, learner.ema_on_device, [denoising, evaluation])
    journal = Journal(config, job.mixture.describe(), folder, bulletin, troubles)

    # The training thread's state.
    progress, flow = Progress(), config.flow
    controller = GammaController(flow.gamma_initial, flow.gamma_ceiling, flow.gamma_memory)
    gamma = Gamma(flow.gamma, controller)
    slots = len(pool.noisy) if config.has_cache else 0
    store = Store(slots, pool.shape, shared, inbox, troubles, folder.path)
    refresher = Refresher(config, denoising, publisher, store)
    evaluations = EvalScheduler(config, evaluation, publisher, gamma)
    drift = DriftGauge(pool.noisy, store)
    gate = Gate(job, ranks.device, inbox)
    saved = SavedParts(
        job, progress, learner, publisher, store, refresher, evaluations, gamma, gate
    )
    saver = Saver(job, folder, saved.snapshot, inbox, troubles)

    # What it does with that state.
    post = StatusWriter(
        config,
        progress,
        gamma,
        store,
        refresher,
        evaluations,
        drift,
        saver,
        gate,
        troubles,
        own,
        bulletin,
    ).post
    control = Control(inbox, progress, gamma, refresher, saver, post)
    eval_waiter = EvalWaiter(progress, evaluations, drift, journal, control)
    rounds = Rounds(config.train.pretrain_steps, flow.round_steps)
    leading = LeadingFlow(rounds, progress, gamma, store, refresher, drift, eval_waiter, control)
    steps = config.train.steps
    hooks = StepHooks(
        steps, progress, learner, store, eval_waiter, gate, control, journal, troubles
    )
    closing = Closing(
        config, folder.path, progress, inbox, drift, eval_waiter, gate, control, journal, post
    )

    # What the gRPC threads get.
    overrides = Overrides(folder.overrides, flow.gamma)
    streams = WorkStreams(flow, publisher, inbox, bulletin)
    services = Services(
        AdminService(config.method, inbox, bulletin, overrides, journal),
        DenoisingService(pool, config.seed, denoising, streams),
        EvaluationService(pool, config, evaluation, streams),
        WeightsService(publisher, inbox),
    )

    if job.checkpoint:
        saved.restore(job.checkpoint)
    publisher.publish(progress.step)
    stack.callback(store.close)
    stack.callback(saver.close)
    store.open()
    write_file(folder.config, "\n".join([*toml_lines(config), ""]).encode())
    write_file(folder.datasets, record_of(pool.datasets))
    if job.checkpoint:
        set_aside_later(folder.checkpoints, progress.step)
        log.info("resuming from step %d of %d", progress.step, steps)
    for command in overrides.replay():
        inbox.ask(command)
    drift.measure(progress.step)
    control.obey()
    journal.note("start", ranks=ranks.size, device=str(ranks.device))
    stack.enter_context(journal.reporting(inbox))
    server = serving(services, folder, hosting.listen, hosting.advertise, hosting.worker_file)
    connection = stack.enter_context(server)
    seats = {board.role: board.seats for board in (denoising, evaluation)}
    running = Running(config, bulletin.read, inbox, troubles, seats, connection, folder.logs)
    return Assembled(store.cache, leading, hooks, closing, running)
