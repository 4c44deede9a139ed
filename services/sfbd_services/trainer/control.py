"""What goes on between steps and during every wait: commands, checkpoints and the status."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sfbd.errors import SfbdError
from sfbd_services.rpc.status import Ending, Wait
from sfbd_services.trainer.inbox import Stopping
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.observe.status import status_of
from sfbd_services.trainer.state import State

_POLL_SECONDS = 0.2
_RETRY_SECONDS = 1


class Control:
    """A checkpoint may be taken during any wait, so whatever precedes a wait can be repeated."""

    def __init__(self, state: State, journal: Journal) -> None:
        self.state, self.journal = state, journal
        self._inbox, self._progress = state.inbox, state.progress

    def attend(self) -> None:
        self.obey()
        self.state.saver.poll()

    def obey(self) -> None:
        """Make the admin's changes, and post the status."""
        obeyed = []
        while self._inbox.changes:
            change, done = self._inbox.changes.popleft()
            if "gamma" in change:
                self.state.gamma.setting = change["gamma"]
                self.state.refresher.forget_rounds()
            self._progress.paused = change.get("paused", self._progress.paused)
            obeyed.append(done)
            self._inbox.wake()  # A pause may be over.
        self._post_status()
        for done in obeyed:
            done.set_result(self._progress.step)

    def wait(self, what: Wait, done: Callable[[], bool], *, stoppable: bool = True) -> None:
        """The one way to wait: the status says for what, and for how long. It raises Stopping."""
        if done():
            return
        with self._progress.waiting(what):
            while True:
                if stoppable and self._inbox.stopping():
                    raise Stopping
                self.attend()
                self._inbox.sleep(_POLL_SECONDS)
                if done():
                    break
        self._post_status()

    def hold_while_paused(self) -> None:
        if self._progress.paused:
            self.wait(Wait.ADMIN, lambda: not self._progress.paused)
            self._progress.restart_clock()

    def save_last(self) -> None:
        """A full disk is tried again for `checkpoint.retry_seconds`."""
        deadline = time.monotonic() + self.state.config.checkpoint.retry_seconds
        saved, retry_at = self._inbox.save(), time.monotonic() + _RETRY_SECONDS

        def settled() -> bool:
            nonlocal saved, retry_at
            if not saved.done():
                return False
            if (error := saved.exception()) is None:
                return True
            if time.monotonic() >= deadline or not isinstance(error, OSError):
                raise SfbdError(self.state.folder.cannot_save(error)) from error
            if time.monotonic() >= retry_at:
                saved, retry_at = self._inbox.save(), time.monotonic() + _RETRY_SECONDS
            return False

        self.wait(Wait.DISK, settled, stoppable=False)

    @contextmanager
    def announcing_the_end(self) -> Iterator[None]:
        """However the block ends, the status says how."""
        try:
            yield
        except BaseException as error:
            ending = Ending.FAILED if isinstance(error, Exception) else Ending.INTERRUPTED
            self._announce(ending, str(error))
            raise
        if self._progress.step == self.state.config.train.steps and not self.state.gate.has_failed:
            self._announce(Ending.FINISHED)
        elif self._inbox.stop_reason:
            self._announce(Ending.STOPPED, self._inbox.stop_reason)
        else:
            self._announce(Ending.INTERRUPTED, "a signal came")

    def _announce(self, ending: Ending, reason: str = "") -> None:
        self._progress.ending, self._progress.end_reason = ending, reason
        self._post_status()
        self.journal.note_status()

    def _post_status(self) -> None:
        self.journal.bulletin.post(status_of(self.state))
