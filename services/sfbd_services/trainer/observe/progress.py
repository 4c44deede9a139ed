"""How far the run has come, and how fast it is going."""

import time
from collections import deque
from dataclasses import dataclass, field

_RECENT_SECONDS = 30


@dataclass
class Progress:
    step: int = 0
    loss: float | None = None
    drift_step: int | None = None
    waiting_for: str = ""
    waiting_seconds: float = 0.0
    steps_per_second: float | None = None
    waiting_share: float = 0.0
    """The share of recent time that went to waiting."""
    _drift: float | None = None
    _marks: deque[tuple[float, int, float]] = field(default_factory=deque)

    @property
    def drift(self) -> float | None:
        return self._drift

    @drift.setter
    def drift(self, measured: float | None) -> None:
        self.drift_step, self._drift = None if measured is None else self.step, measured

    def mark(self, step: int) -> None:
        """Note that `step` steps have been taken."""
        now, self.step = time.monotonic(), step
        self._marks.append((now, step, self.waiting_seconds))
        while len(self._marks) > 2 and now - self._marks[1][0] > _RECENT_SECONDS:
            self._marks.popleft()
        then, first, waited = self._marks[0]
        if step > first:
            self.steps_per_second = (step - first) / (now - then)
            self.waiting_share = (self.waiting_seconds - waited) / (now - then)

    @property
    def is_idle(self) -> bool:
        """Whether the last step is too long ago for `steps_per_second` to hold."""
        return all(time.monotonic() - then > _RECENT_SECONDS for then, _, _ in list(self._marks))

    def restart_clock(self) -> None:
        """Leave what has just happened, a pause or the first fill, out of the rate."""
        self._marks.clear()
