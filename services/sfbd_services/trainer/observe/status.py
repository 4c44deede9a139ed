"""The run's state as the admin, the metrics and the report all see it."""

import time

from sfbd.v1.admin_pb2 import Status
from sfbd_services.trainer.leader import Leader
from sfbd_services.trainer.observe.advice import Recent, advice, stale_figures

PHASES = ("pretraining", "filling", "training", "paused", "finished", "stopped")


def status_of(leader: Leader) -> Status:
    config, progress, refresher = leader.job.config, leader.progress, leader.refresher
    recent = Recent(_whole_rounds(leader), len(leader.store.versions), progress.waiting_share)
    status = Status(
        phase=_phase(leader),
        step=progress.step,
        steps=config.train.steps,
        loss=progress.loss,
        drift=progress.drift,
        drift_step=progress.drift_step,
        denoisers=refresher.board.workers,
        evaluators=leader.monitor.board.workers,
        waiting_for=progress.waiting_for,
        waiting_seconds=progress.waiting_seconds,
        checkpoint_step=leader.saver.saved_step,
        errors=leader.control.errors,
        **leader.monitor.latest,
    )
    if status.phase == "paused" or (status.waiting_for and progress.is_idle):
        status.images_per_second = 0
    elif rate := progress.steps_per_second:
        status.images_per_second = rate * config.train.batch_size
        if status.phase != "stopped":
            status.seconds_left = (status.steps - status.step) / rate
    if leader.monitor.latest:
        status.kid_age_seconds = time.time() - leader.monitor.arrived_at
    if config.has_cache:
        store = leader.store
        status.gamma, status.adaptive = leader.gamma, leader.control.gamma == "auto"
        status.cache_filled = store.filled / len(store.versions)
        status.refreshed_samples, status.owed_samples = refresher.refreshed, refresher.owed
        if store.filled:
            status.cache_age_steps = status.step - store.version_sum / store.filled
        if refresher.staleness is not None:
            status.weight_staleness_steps = refresher.staleness
        if recent.rounds:
            status.effective_gamma = recent.delivered
    status.stale.extend(stale_figures(status, config, recent))
    status.advice.extend(list(leader.control.troubles.values()))
    status.advice.extend(advice(status, config, recent, leader.has_own_workers))
    return status


def _whole_rounds(leader: Leader) -> list[tuple[float, float]]:
    """What recent rounds asked for, and what came in the round that could first answer each."""
    flow, rounds = leader.job.config.flow, list(leader.refresher.recent)
    if leader.progress.waiting_for == "denoisers":
        rounds = rounds[:-1]  # Its answers are still coming in.
    later = rounds[1 if flow.pacing == "async" else flow.lag :]
    return [(asked, delivered) for (asked, _), (_, delivered) in zip(rounds, later, strict=False)]


def _phase(leader: Leader) -> str:
    config, control = leader.job.config, leader.control
    if control.ended:
        return "finished" if control.ended == "finished" else "stopped"
    if control.paused:
        return "paused"
    if leader.progress.step < config.train.pretrain_steps:
        return "pretraining"
    return "filling" if config.has_cache and not leader.refresher.is_filled else "training"
