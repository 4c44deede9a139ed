"""The run's state as the admin, the metrics and the report all see it."""

import time
from dataclasses import dataclass

from sfbd.config.schema import Config
from sfbd.flow.gamma import Gamma
from sfbd.training.sizing import denoising_passes, passes_of
from sfbd.v1.admin_pb2 import Status
from sfbd_services.rpc.status import Ending, Phase, Wait
from sfbd_services.trainer.flow.drift import DriftGauge
from sfbd_services.trainer.flow.evaluations import EvalScheduler
from sfbd_services.trainer.flow.refresher import Refresher
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.observe.advice import Recent, advice, stale_figures
from sfbd_services.trainer.observe.progress import Progress
from sfbd_services.trainer.run.gate import Gate
from sfbd_services.trainer.run.saver import Saver
from sfbd_services.trainer.shared.bulletin import Bulletin
from sfbd_services.trainer.shared.troubles import Troubles

_PASSES_A_STEP = 3
"""An image in a step costs about this many passes of the network."""


@dataclass(frozen=True)
class StatusWriter:
    """It only reads these parts, and only on the training thread."""

    config: Config
    progress: Progress
    gamma: Gamma
    store: Store
    refresher: Refresher
    evaluations: EvalScheduler
    drift: DriftGauge
    saver: Saver
    gate: Gate
    troubles: Troubles
    own_workers: bool
    bulletin: Bulletin

    def post(self) -> None:
        config, progress = self.config, self.progress
        rounds = self.refresher.recent_rounds(last_is_open=progress.waiting_for is Wait.DENOISERS)
        recent = Recent(rounds, self.store.slots, progress.waiting_share)
        status = Status(
            phase=self._phase(),
            ending=progress.ending,
            end_reason=progress.end_reason,
            step=progress.step,
            steps=config.train.steps,
            loss=progress.loss,
            drift=self.drift.value,
            drift_step=self.drift.step,
            denoisers=self.refresher.workers,
            evaluators=self.evaluations.workers,
            waiting_for=progress.waiting_for,
            this_wait_seconds=progress.this_wait_seconds,
            waiting_seconds=progress.waiting_seconds,
            checkpoint_step=self.saver.saved_step,
            errors=self.troubles.counts(),
            model_step=self.gate.shared_step,
            **self.evaluations.latest,
            **self.gate.latest,
        )
        self._add_pace(status)
        if self.evaluations.latest:
            status.kid_age_seconds = time.time() - self.evaluations.arrived_at
        if config.has_cache:
            self._add_cache(status, recent)
        status.stale.extend(stale_figures(status, config, recent))
        status.advice.extend(self.troubles.causes())
        status.advice.extend(advice(status, config, recent, self.own_workers))
        self.bulletin.post(status)

    def _phase(self) -> Phase:
        progress = self.progress
        if progress.ending:
            return Phase.FINISHED if progress.ending is Ending.FINISHED else Phase.STOPPED
        if progress.paused:
            return Phase.PAUSED
        if progress.step < self.config.train.pretrain_steps:
            return Phase.PRETRAINING
        filling = self.config.has_cache and not self.store.is_filled
        return Phase.FILLING if filling else Phase.TRAINING

    def _add_pace(self, status: Status) -> None:
        progress = self.progress
        if status.phase == Phase.PAUSED or (progress.waiting_for and progress.is_idle):
            status.images_per_second = 0
        elif rate := progress.steps_per_second:
            status.images_per_second = rate * self.config.train.batch_size
            if status.phase != Phase.STOPPED:
                status.seconds_left = self._work_left() / rate

    def _work_left(self) -> float:
        """In steps at the present rate, which counts no denoising until the cache is filled."""
        config, store = self.config, self.store
        left = config.train.steps - self.progress.step
        if not config.has_cache or store.is_filled:
            return left
        in_turn = config.flow.pacing == "exact" and config.flow.lag == 0
        passes = denoising_passes(config, store.slots, in_turn) - store.filled * passes_of(
            config.denoise
        )
        return left + passes / _PASSES_A_STEP / config.train.batch_size

    def _add_cache(self, status: Status, recent: Recent) -> None:
        store, refresher = self.store, self.refresher
        status.gamma, status.adaptive = self.gamma.value, self.gamma.is_adaptive
        status.cache_filled = store.filled / store.slots
        status.refreshed_samples, status.owed_samples = refresher.refreshed, refresher.owed
        if store.filled:
            status.cache_age_steps = status.step - store.version_sum / store.filled
        if refresher.staleness is not None:
            status.weight_staleness_steps = refresher.staleness
        if recent.rounds:
            status.effective_gamma = recent.delivered
