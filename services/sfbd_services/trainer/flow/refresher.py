"""The trainer's side of γ-D-Proj: it issues denoising tasks and commits their answers."""

import time
from collections import deque
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from sfbd.config.schema import Config
from sfbd.flow.schedule import Refresh
from sfbd_services.trainer.flow.board import Board
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.flow.store import Store

_RECENT_ROUNDS = 20
_DEBT_ROUNDS = 4


class Denoised(NamedTuple):
    images: np.ndarray
    version: int
    """The step of the weights that made them."""


class Refresher:
    def __init__(
        self, config: Config, board: Board[Denoised], publisher: Publisher, store: Store
    ) -> None:
        self._flow, self._board, self._publisher, self._store = config.flow, board, publisher, store
        self._refresh = Refresh(store.slots, config.seed)
        self._issued_step = -1
        self.refreshed = self.owed = 0
        self.staleness: int | None = None
        self._recent: deque[list[float]] = deque(maxlen=_RECENT_ROUNDS)
        """The γ asked for and the γ delivered, in recent rounds."""
        self._silent_since: float | None = None

    def issue_fill(self, step: int) -> None:
        """Ask for every slot, at once. Asking again changes nothing."""
        if self._issued_step < 0:
            self._issue(step, step, range(self._store.slots))

    def issue_round(self, step: int, gamma: float) -> None:
        """Ask for a share γ of the slots. Asking again at the same step changes nothing."""
        if step <= self._issued_step:
            return
        flow, slots = self._flow, self._refresh.draw(step, gamma)
        self._recent.append([gamma, 0.0])
        if flow.pacing == "exact":
            self._issue(step, step + flow.lag * flow.round_steps, slots)
        else:
            cap = max(_DEBT_ROUNDS * len(slots), 2 * flow.task_size * len(self._board.seats()))
            self._issue(step, step, slots[: max(0, cap - self.owed)])

    def _issue(self, step: int, due: int, slots: Sequence[int]) -> None:
        size = self._flow.task_size
        self._publisher.publish(step)
        self._board.issue(step, due, (slots[at : at + size] for at in range(0, len(slots), size)))
        self._issued_step, self.owed = step, self.owed + len(slots)

    def commit(self, step: int) -> None:
        """Write the answers that are due into the cache."""
        for task, (images, version) in self._board.collect(step):
            if self._store.is_filled:
                self.refreshed += len(images)
                if self._recent:
                    self._recent[-1][1] += len(images) / self._store.slots
            self._store.commit(np.asarray(task.slots), images, version)
            self.owed -= len(images)
            self.staleness, self._silent_since = step - version, None

    def must_wait(self, step: int) -> bool:
        """Whether training has to wait for the denoisers before it takes `step`."""
        if self._flow.pacing == "exact" or not self._store.is_filled:
            return self._board.owes(step)
        if not self.owed:
            return False
        self._silent_since = self._silent_since or time.monotonic()
        return time.monotonic() - self._silent_since > self._flow.stall_seconds

    def recent_rounds(self, *, last_is_open: bool) -> list[tuple[float, float]]:
        """What each asked for, and what came in the round that could first answer it."""
        rounds = list(self._recent)[: -1 if last_is_open else None]
        later = rounds[1 if self._flow.pacing == "async" else self._flow.lag :]
        return [(asked, came) for (asked, _), (_, came) in zip(rounds, later, strict=False)]

    def forget_rounds(self) -> None:
        self._recent.clear()

    def state_dict(self) -> dict[str, Any]:
        return {
            "ledger": self._board.state_dict(),
            "carry": str(self._refresh.carry),
            "issued_step": self._issued_step,
            "refreshed": self.refreshed,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._board.load_state_dict(state["ledger"])
        self._refresh.carry = Fraction(state["carry"])
        self._issued_step, self.refreshed = state["issued_step"], state["refreshed"]
        self.owed = sum(len(task.slots) for task in self._board.uncommitted())
