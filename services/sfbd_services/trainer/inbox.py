"""How other threads reach the training thread."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

from sfbd.errors import SfbdError

log = logging.getLogger(__name__)


class Trouble(StrEnum):
    SKIPPED_STEP = "skipped_step"
    BAD_ANSWER = "bad_answer"
    CACHE = "cache"
    DISK = "disk"
    LOST_WORKER = "lost_worker"


class Troubles:
    """Faults that the run expects to outlive."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts = dict.fromkeys(Trouble, 0)
        self._causes: dict[Trouble, str] = {}

    def count(self, kind: Trouble, times: int) -> None:
        with self._lock:
            self._counts[kind] += times

    def report(self, kind: Trouble, cause: str) -> None:
        """Count it, and show `cause` in the status until it is `over`."""
        with self._lock:
            is_new, self._causes[kind] = self._causes.get(kind) != cause, cause
            self._counts[kind] += 1
        if is_new:
            log.warning("%s", cause)

    def over(self, kind: Trouble) -> None:
        with self._lock:
            self._causes.pop(kind, None)

    def counts(self) -> dict[str, int]:
        with self._lock:
            return {kind.value: count for kind, count in self._counts.items()}

    def causes(self) -> list[str]:
        with self._lock:
            return list(self._causes.values())


class Stopping(Exception):
    """The run is to stop, so a wait is over."""


class Inbox:
    """Any thread may call it. Only the training thread empties the queues, and calls `sleep`."""

    def __init__(self, signalled: Callable[[], bool]) -> None:
        self._signalled, self._news = signalled, threading.Event()
        self.changes: deque[tuple[dict[str, Any], Future[int]]] = deque()
        self.saves: deque[Future[int]] = deque()
        self.troubles, self.stop_reason = Troubles(), ""
        self.failure: SfbdError | None = None

    def steer(self, change: dict[str, Any]) -> Future[int]:
        """Set `gamma` or `paused`. The result is the step at which that was done."""
        self.changes.append((change, done := Future[int]()))
        self.wake()
        return done

    def save(self) -> Future[int]:
        """The result is the step of a checkpoint taken after this call, once that is on disk."""
        self.saves.append(done := Future[int]())
        self.wake()
        return done

    def stop(self, reason: str) -> None:
        """Have the run save and end in good order."""
        self.stop_reason = self.stop_reason or reason
        self.wake()

    def fail(self, error: SfbdError) -> None:
        """Have the run save, and then raise `error`."""
        self.failure = self.failure or error
        self.wake()

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """For all work beside the training thread: a failure ends the run with its cause."""
        try:
            yield
        except SfbdError as error:
            self.fail(error)
        except Exception as error:
            cause = error if isinstance(error, OSError) else repr(error)
            failure = SfbdError(f"{what} failed: {cause}")
            failure.__cause__ = error
            self.fail(failure)

    def wake(self) -> None:
        """Say that a wait might be over."""
        self._news.set()

    def stopping(self) -> bool:
        return self._signalled() or bool(self.stop_reason or self.failure)

    def sleep(self, seconds: float) -> None:
        """Until `wake`, at most."""
        self._news.wait(seconds)
        self._news.clear()
