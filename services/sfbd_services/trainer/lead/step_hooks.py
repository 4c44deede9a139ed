"""What rank 0 does around each optimiser step."""

import time

from sfbd.errors import SfbdError
from sfbd.training.learner import Learner
from sfbd_services.rpc.status import Wait
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.lead.control import Control
from sfbd_services.trainer.lead.flow import EvalWaiter
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.observe.progress import Progress
from sfbd_services.trainer.run.gate import Gate
from sfbd_services.trainer.shared.inbox import Save
from sfbd_services.trainer.shared.troubles import Trouble, Troubles

TALLY_STEPS = 20
_MOST_SKIPPED_STEPS_IN_A_ROW = 60
_REREAD_SECONDS = 0.2


class StepHooks:
    def __init__(
        self,
        steps: int,
        progress: Progress,
        learner: Learner,
        store: Store,
        eval_waiter: EvalWaiter,
        gate: Gate,
        control: Control,
        journal: Journal,
        troubles: Troubles,
    ) -> None:
        self._steps, self._progress, self._learner, self._store = steps, progress, learner, store
        self._eval_waiter, self._gate, self._control = eval_waiter, gate, control
        self._journal, self._troubles = journal, troubles
        self._skipped_in_a_row = 0

    def before_first_step(self) -> None:
        self._control.do()
        self._control.hold_while_paused()

    def before_step(self) -> None:
        self._eval_waiter.keep_up()

    def after_step(self, taken: int) -> None:
        progress, last = self._progress, taken == self._steps
        progress.mark(taken)
        if self._store.in_sync:
            self._troubles.over(Trouble.CACHE)
        slow = progress.loss is None or (progress.steps_per_second or 0) < 0.2
        if tallying := slow or last or taken % TALLY_STEPS == 0:
            self._tally()
        if self._gate.is_due(taken) and not last:
            self._control.inbox.ask(Save())
        self._control.do()
        if tallying:
            self._journal.note_progress(taken)
        if not last:
            self._control.hold_while_paused()

    def await_repair(self, cause: str) -> None:
        """Some rank could not read its batch. The store's keeper is mending that."""
        if self._store.in_sync:
            self._troubles.report(Trouble.CACHE, cause)
        until = time.monotonic() + _REREAD_SECONDS
        self._control.wait(Wait.REDIS, lambda: self._store.in_sync and time.monotonic() >= until)

    def _tally(self) -> None:
        """The only place where the host waits for the device's figures."""
        loss, taken, skipped = self._learner.take_tally()
        self._troubles.count(Trouble.SKIPPED_STEP, skipped)
        self._skipped_in_a_row = 0 if taken else self._skipped_in_a_row + skipped
        if taken:
            self._progress.loss = loss / taken
        if self._skipped_in_a_row >= min(_MOST_SKIPPED_STEPS_IN_A_ROW, self._steps):
            raise SfbdError(
                f"the loss or its gradient was not finite for {self._skipped_in_a_row} steps in a "
                "row: lower train.learning_rate, or set train.precision = float32"
            )
