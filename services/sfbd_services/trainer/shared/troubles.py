"""Faults that the run expects to outlive."""

import logging
import threading
from enum import StrEnum

log = logging.getLogger(__name__)


class Trouble(StrEnum):
    SKIPPED_STEP = "skipped_step"
    BAD_ANSWER = "bad_answer"
    CACHE = "cache"
    DISK = "disk"
    LOST_WORKER = "lost_worker"


class Troubles:
    """Any thread may report one."""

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
