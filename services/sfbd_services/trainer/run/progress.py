"""How far the run has come, what it waits for, and how fast it is going."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sfbd_services.rpc.status import Ending, Wait

_RECENT_SECONDS = 30


@dataclass
class Progress:
    step: int = 0
    loss: float | None = None
    paused: bool = False
    ending: Ending | None = None
    end_reason: str = ""
    waiting_for: Wait | None = None
    steps_per_second: float | None = None
    waiting_share: float = 0.0
    """The share of recent time that went to waiting."""
    _wait_began: float = 0.0
    _waited: float = 0.0
    _marks: deque[tuple[float, int, float]] = field(default_factory=deque)

    def mark(self, step: int) -> None:
        """Note that `step` steps have been taken."""
        now, self.step = time.monotonic(), step
        self._marks.append((now, step, self._waited))
        while len(self._marks) > 2 and now - self._marks[1][0] > _RECENT_SECONDS:
            self._marks.popleft()
        then, first, waited = self._marks[0]
        if step > first:
            self.steps_per_second = (step - first) / (now - then)
            self.waiting_share = (self._waited - waited) / (now - then)

    @contextmanager
    def waiting(self, what: Wait) -> Iterator[None]:
        """Every wait of the training thread is timed here."""
        self.waiting_for, self._wait_began = what, time.monotonic()
        try:
            yield
        finally:
            self._waited, self.waiting_for = self.waiting_seconds, None

    @property
    def this_wait_seconds(self) -> float:
        return time.monotonic() - self._wait_began if self.waiting_for else 0.0

    @property
    def waiting_seconds(self) -> float:
        return self._waited + self.this_wait_seconds

    @property
    def is_idle(self) -> bool:
        """Whether the last step is too long ago for `steps_per_second` to hold."""
        return not self._marks or time.monotonic() - self._marks[-1][0] > _RECENT_SECONDS

    def restart_clock(self) -> None:
        """Leave what has just happened, a pause or the first fill, out of the rate."""
        self._marks.clear()
