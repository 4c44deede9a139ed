"""The end of a run: the last evaluation, the last checkpoint, and why it ended."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sfbd.config.schema import Config
from sfbd.errors import SfbdError
from sfbd_services.rpc.status import Ending, Wait
from sfbd_services.trainer.flow.drift import DriftGauge
from sfbd_services.trainer.lead.control import Control
from sfbd_services.trainer.lead.flow import EvalWaiter
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.observe.progress import Progress
from sfbd_services.trainer.run.gate import Gate
from sfbd_services.trainer.shared.inbox import Inbox, Save, Stopping

_LAST_EVALUATION_SECONDS = 900
_RETRY_SECONDS = 1


@dataclass(frozen=True)
class Closing:
    config: Config
    folder: Path
    progress: Progress
    inbox: Inbox
    drift: DriftGauge
    eval_waiter: EvalWaiter
    gate: Gate
    control: Control
    journal: Journal
    post_status: Callable[[], None]

    def finish(self) -> None:
        """Evaluate a finished model, save whatever there is, and raise any thread's failure."""
        with self.inbox.guard("the last evaluation"), suppress(Stopping):
            self.drift.measure(self.progress.step)
            if self.progress.step == self.config.train.steps:
                self.eval_waiter.keep_up(_LAST_EVALUATION_SECONDS)
        self._save()
        if self.inbox.failure:
            raise self.inbox.failure

    @contextmanager
    def announced(self) -> Iterator[None]:
        """However the block ends, the status says how."""
        try:
            yield
        except BaseException as error:
            ending = Ending.FAILED if isinstance(error, Exception) else Ending.INTERRUPTED
            self._announce(ending, str(error))
            raise
        if self.progress.step == self.config.train.steps and not self.gate.has_failed:
            self._announce(Ending.FINISHED)
        elif self.inbox.stop_reason:
            self._announce(Ending.STOPPED, self.inbox.stop_reason)
        else:
            self._announce(Ending.INTERRUPTED, "a signal came")

    def _announce(self, ending: Ending, reason: str = "") -> None:
        self.progress.ending, self.progress.end_reason = ending, reason
        self.post_status()
        self.journal.note_status()

    def _save(self) -> None:
        deadline = time.monotonic() + self.config.checkpoint.retry_seconds
        saved, retry_at = self.inbox.ask(Save()), time.monotonic() + _RETRY_SECONDS

        def settled() -> bool:
            nonlocal saved, retry_at
            if not saved.done():
                return False
            if (error := saved.exception()) is None:
                return True
            if time.monotonic() >= deadline or not isinstance(error, OSError):
                cause = str(error) or repr(error)
                raise SfbdError(f"cannot save in {self.folder}: {cause}") from error
            if time.monotonic() >= retry_at:
                saved, retry_at = self.inbox.ask(Save()), time.monotonic() + _RETRY_SECONDS
            return False

        self.control.wait(Wait.DISK, settled, stoppable=False)
