"""The run's state as the admin, the metrics and the report all see it, with what to do about it."""

import math
import time
from collections.abc import Iterator

from sfbd.v1.admin_pb2 import Status
from sfbd_services.trainer.leader import Leader

PHASES = ("pretraining", "filling", "training", "paused", "finished", "stopped")

_ROUNDS_TO_JUDGE = 5
_DRIFT_TO_WARN = 0.6
_COPY_RATE_TO_WARN = 0.05


def status_of(leader: Leader) -> Status:
    config, progress, refresher = leader.job.config, leader.progress, leader.refresher
    status = Status(
        phase=_phase(leader),
        step=progress.step,
        steps=config.train.steps,
        loss=progress.loss,
        drift=progress.drift,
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
        if rounds := _whole_rounds(leader):
            status.effective_gamma = sum(delivered for _, delivered in rounds) / len(rounds)
    status.advice.extend([*list(leader.control.troubles.values()), *_advice(leader, status)])
    return status


def _whole_rounds(leader: Leader) -> list[list[float]]:
    """Recent rounds, less one whose answers are still coming in."""
    rounds = list(leader.refresher.recent)
    return rounds[:-1] if leader.progress.waiting_for == "denoisers" else rounds


def _phase(leader: Leader) -> str:
    config, control = leader.job.config, leader.control
    if control.ended:
        return "finished" if control.ended == "finished" else "stopped"
    if control.paused:
        return "paused"
    if leader.progress.step < config.train.pretrain_steps:
        return "pretraining"
    return "filling" if config.has_cache and not leader.refresher.is_filled else "training"


def _advice(leader: Leader, status: Status) -> Iterator[str]:
    flow, rounds = leader.job.config.flow, _whole_rounds(leader)
    if status.phase == "paused":
        yield "the run is paused: `sfbd admin resume` continues it"
    if status.waiting_for == "denoisers" and not status.denoisers and not leader.has_own_workers:
        yield "no denoiser is connected, and training waits for one: start `sfbd denoiser`"
    elif flow.pacing == "async" and len(rounds) >= _ROUNDS_TO_JUDGE:
        asked = sum(gamma for gamma, _ in rounds) / len(rounds)
        delivered = status.effective_gamma
        # Less than one task behind is only the grain of the deliveries.
        behind = (asked - delivered) * len(rounds) * len(leader.store.versions)
        if delivered < 0.8 * asked and behind > min(flow.task_size, status.owed_samples - 1):
            more = math.ceil(max(1, status.denoisers) * (asked / delivered - 1)) if delivered else 0
            remedy = f"add about {more}" if more else "start one, or check those there are"
            yield f"denoisers deliver γ = {delivered:.2g} of the {asked:.2g} asked: {remedy}"
    elif flow.lag and len(rounds) >= _ROUNDS_TO_JUDGE and leader.progress.waiting_share > 0.2:
        share = leader.progress.waiting_share
        yield f"training waits for its workers {share:.0%} of the time: add denoisers, or lower γ"
    steered = status.adaptive and leader.job.config.eval.every
    if (
        steered
        and not status.evaluators
        and not leader.has_own_workers
        and not leader.control.ended
    ):
        yield "no evaluator is connected to steer γ: start `sfbd evaluator`, or set a fixed γ"
    if status.phase in ("training", "finished"):
        if status.drift > _DRIFT_TO_WARN:
            yield "the cache is filling with grain: use denoise.solver = heun, or fewer levels"
        if status.drift < -_DRIFT_TO_WARN:
            yield "the cache is losing fine detail: raise denoise.levels or flow.clean_weight"
        if status.copy_rate > _COPY_RATE_TO_WARN:
            yield f"{status.copy_rate:.0%} of samples copy a clean image: lower flow.clean_weight"
