"""The run's state as the admin, the metrics and the report all see it."""

import time

from sfbd.training.sizing import denoising_passes, passes_of
from sfbd.v1.admin_pb2 import Status
from sfbd_services.rpc.status import Ending, Phase, Wait
from sfbd_services.trainer.observe.advice import Recent, advice, stale_figures
from sfbd_services.trainer.state import State

_PASSES_A_STEP = 3
"""An image in a step costs about this many passes of the network."""


def status_of(state: State) -> Status:
    config, progress = state.config, state.progress
    rounds = state.refresher.recent_rounds(last_is_open=progress.waiting_for is Wait.DENOISERS)
    recent = Recent(rounds, state.store.slots, progress.waiting_share)
    status = Status(
        phase=_phase(state),
        ending=progress.ending,
        end_reason=progress.end_reason,
        step=progress.step,
        steps=config.train.steps,
        loss=progress.loss,
        drift=state.drift.value,
        drift_step=state.drift.step,
        denoisers=len(state.denoisers.seats()),
        evaluators=len(state.evaluators.seats()),
        waiting_for=progress.waiting_for,
        this_wait_seconds=progress.this_wait_seconds,
        waiting_seconds=progress.waiting_seconds,
        checkpoint_step=state.saver.saved_step,
        errors=state.inbox.troubles.counts(),
        model_step=state.gate.shared_step,
        **state.evaluations.latest,
        **state.gate.latest,
    )
    _add_pace(state, status)
    if state.evaluations.latest:
        status.kid_age_seconds = time.time() - state.evaluations.arrived_at
    if config.has_cache:
        _add_cache(state, status, recent)
    status.stale.extend(stale_figures(status, config, recent))
    status.advice.extend(state.inbox.troubles.causes())
    status.advice.extend(advice(status, config, recent, state.own_workers))
    return status


def _phase(state: State) -> Phase:
    progress = state.progress
    if progress.ending:
        return Phase.FINISHED if progress.ending is Ending.FINISHED else Phase.STOPPED
    if progress.paused:
        return Phase.PAUSED
    if progress.step < state.config.train.pretrain_steps:
        return Phase.PRETRAINING
    filling = state.config.has_cache and not state.store.is_filled
    return Phase.FILLING if filling else Phase.TRAINING


def _add_pace(state: State, status: Status) -> None:
    progress = state.progress
    if status.phase == Phase.PAUSED or (progress.waiting_for and progress.is_idle):
        status.images_per_second = 0
    elif rate := progress.steps_per_second:
        status.images_per_second = rate * state.config.train.batch_size
        if status.phase != Phase.STOPPED:
            status.seconds_left = _work_left(state) / rate


def _work_left(state: State) -> float:
    """In steps at the present rate, which counts no denoising until the cache is filled."""
    config, store = state.config, state.store
    left = config.train.steps - state.progress.step
    if not config.has_cache or store.is_filled:
        return left
    in_turn = config.flow.pacing == "exact" and config.flow.lag == 0
    passes = denoising_passes(config, store.slots, in_turn)
    passes -= store.filled * passes_of(config.denoise)
    return left + passes / _PASSES_A_STEP / config.train.batch_size


def _add_cache(state: State, status: Status, recent: Recent) -> None:
    store, refresher = state.store, state.refresher
    status.gamma, status.adaptive = state.gamma.value, state.gamma.setting == "auto"
    status.cache_filled = store.filled / store.slots
    status.refreshed_samples, status.owed_samples = refresher.refreshed, refresher.owed
    if store.filled:
        status.cache_age_steps = status.step - store.version_sum / store.filled
    if refresher.staleness is not None:
        status.weight_staleness_steps = refresher.staleness
    if recent.rounds:
        status.effective_gamma = recent.delivered
