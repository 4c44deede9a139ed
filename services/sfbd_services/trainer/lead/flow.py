"""Algorithm 1's fill, γ and refresh on rank 0: issue the tasks, and wait for what is due."""

import logging
import math
import time
from dataclasses import dataclass

from sfbd.flow.gamma import Gamma
from sfbd.flow.schedule import Rounds
from sfbd_services.rpc.status import Wait
from sfbd_services.trainer.flow.drift import DriftGauge
from sfbd_services.trainer.flow.evaluations import EvalScheduler
from sfbd_services.trainer.flow.refresher import Refresher
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.lead.control import Control
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.observe.progress import Progress

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvalWaiter:
    progress: Progress
    evaluations: EvalScheduler
    drift: DriftGauge
    journal: Journal
    control: Control

    def keep_up(self, most_seconds: float = math.inf) -> None:
        """Issue this step's evaluation, if it has one, and take in those that are due."""
        step, deadline = self.progress.step, time.monotonic() + most_seconds
        if self.evaluations.is_due(step):
            self.evaluations.issue(step)
            self.drift.measure(step)

        def delivered() -> bool:
            for evaluation in self.evaluations.commit(step):
                self.journal.note_evaluation(evaluation)
            return not self.evaluations.must_wait(step)

        self.control.wait(Wait.EVALUATOR, lambda: delivered() or time.monotonic() > deadline)
        if time.monotonic() > deadline:
            log.warning("gave up on the evaluation after %d s: lower eval.samples", most_seconds)


@dataclass(frozen=True)
class LeadingFlow:
    """Every rank has read its last batch when these are called, so the cache may change."""

    rounds: Rounds
    progress: Progress
    gamma: Gamma
    store: Store
    refresher: Refresher
    drift: DriftGauge
    eval_waiter: EvalWaiter
    control: Control

    def fill(self) -> None:
        if not self.store.is_filled:
            self.refresher.issue_fill(self.progress.step)
            self._await_denoised()
            self.progress.restart_clock()

    def adapt_gamma(self) -> float:
        self.eval_waiter.keep_up()
        return self.gamma.value

    def refresh(self, gamma: float) -> None:
        if self.rounds.begins(self.progress.step):  # A run may resume within a round.
            self.refresher.issue_round(self.progress.step, gamma)
            self._await_denoised()

    def _await_denoised(self) -> None:
        step = self.progress.step

        def delivered() -> bool:
            self.refresher.commit(step)
            return not self.refresher.must_wait(step)

        self.control.wait(Wait.DENOISERS, delivered)
        self.control.wait(Wait.REDIS, lambda: self.store.in_sync)
        self.drift.keep_up(step, self.refresher.refreshed)
