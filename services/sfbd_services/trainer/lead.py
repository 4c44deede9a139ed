"""What rank 0 does beside its optimiser steps: Algorithm 1's fill, γ and refresh."""

import logging
import math
import time
from contextlib import suppress

from sfbd.errors import SfbdError
from sfbd.flow.schedule import Rounds
from sfbd_services.rpc.status import Wait
from sfbd_services.trainer.control import Control
from sfbd_services.trainer.inbox import Stopping, Trouble

TALLY_STEPS = 20
_MOST_SKIPPED_STEPS_IN_A_ROW = 60
_REREAD_SECONDS = 0.2
_LAST_EVALUATION_SECONDS = 900

log = logging.getLogger(__name__)


class Lead:
    def __init__(self, control: Control) -> None:
        self.control, self.state, self._journal = control, control.state, control.journal
        config, self._progress = self.state.config, self.state.progress
        self._steps, self._inbox = config.train.steps, self.state.inbox
        self._rounds = Rounds(config.train.pretrain_steps, config.flow.round_steps)
        self._skipped_in_a_row = 0

    # Every rank has read its last batch when these three are called, so the cache may change.

    def fill(self) -> None:
        if not self.state.store.is_filled:
            self.state.refresher.issue_fill(self._progress.step)
            self._await_denoised()
            self._progress.restart_clock()

    def adapt_gamma(self) -> float:
        self._await_evaluations()
        return self.state.gamma.value

    def refresh(self, gamma: float) -> None:
        if self._rounds.begins(self._progress.step):  # A run may resume within a round.
            self.state.refresher.issue_round(self._progress.step, gamma)
            self._await_denoised()

    def before_step(self) -> None:
        self._await_evaluations()

    def after_step(self, taken: int) -> None:
        progress, last = self._progress, taken == self._steps
        progress.mark(taken)
        if self.state.store.in_sync:
            self._inbox.troubles.over(Trouble.CACHE)
        slow = progress.loss is None or (progress.steps_per_second or 0) < 0.2
        if tallying := slow or last or taken % TALLY_STEPS == 0:
            self._tally()
        if self.state.gate.is_due(taken) and not last:
            self._inbox.save()
        self.control.attend()
        if tallying:
            self._journal.note_progress(taken)
        if not last:
            self.control.hold_while_paused()

    def await_repair(self, cause: str) -> None:
        """Some rank could not read its batch. The store's keeper is mending that."""
        store, until = self.state.store, time.monotonic() + _REREAD_SECONDS
        if store.in_sync:
            self._inbox.troubles.report(Trouble.CACHE, cause)
        self.control.wait(Wait.REDIS, lambda: store.in_sync and time.monotonic() >= until)

    def finish(self) -> None:
        """Evaluate a finished model, save whatever there is, and raise any thread's failure."""
        with self._inbox.guard("the last evaluation"), suppress(Stopping):
            self.state.drift.measure(self._progress.step)
            if self._progress.step == self._steps:
                self._await_evaluations(_LAST_EVALUATION_SECONDS)
        self.control.save_last()
        if self._inbox.failure:
            raise self._inbox.failure

    def _await_denoised(self) -> None:
        step, refresher = self._progress.step, self.state.refresher

        def delivered() -> bool:
            refresher.commit(step)
            return not refresher.must_wait(step)

        self.control.wait(Wait.DENOISERS, delivered)
        self.control.wait(Wait.REDIS, lambda: self.state.store.in_sync)
        self.state.drift.keep_up(step, refresher.refreshed)

    def _await_evaluations(self, most_seconds: float = math.inf) -> None:
        """Issue this step's evaluation, if it has one, and take in those that are due."""
        step, deadline = self._progress.step, time.monotonic() + most_seconds
        evaluations = self.state.evaluations
        if evaluations.is_due(step):
            evaluations.issue(step)
            self.state.drift.measure(step)

        def delivered() -> bool:
            for evaluation in evaluations.commit(step):
                self._journal.note_evaluation(evaluation)
            return not evaluations.must_wait(step)

        self.control.wait(Wait.EVALUATOR, lambda: delivered() or time.monotonic() > deadline)
        if time.monotonic() > deadline:
            log.warning("gave up on the evaluation after %d s: lower eval.samples", most_seconds)

    def _tally(self) -> None:
        """The only place where the host waits for the device's figures."""
        loss, taken, skipped = self.state.learner.take_tally()
        self._inbox.troubles.count(Trouble.SKIPPED_STEP, skipped)
        self._skipped_in_a_row = 0 if taken else self._skipped_in_a_row + skipped
        if taken:
            self._progress.loss = loss / taken
        if self._skipped_in_a_row >= min(_MOST_SKIPPED_STEPS_IN_A_ROW, self._steps):
            raise SfbdError(
                f"the loss or its gradient was not finite for {self._skipped_in_a_row} steps in a "
                "row: lower train.learning_rate, or set train.precision = float32"
            )
