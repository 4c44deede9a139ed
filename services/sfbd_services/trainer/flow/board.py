"""Where the training thread leaves tasks, and the workers' streams leave answers."""

import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from sfbd.config.schema import Flow
from sfbd.errors import SfbdError
from sfbd.flow.ledger import Ledger, Task
from sfbd.limits import MAX_WORKERS
from sfbd_services.trainer.inbox import Inbox, Trouble

_MOST_BAD_ANSWERS_IN_A_ROW = 5


class Role(StrEnum):
    DENOISER = "denoiser"
    EVALUATOR = "evaluator"


@dataclass(frozen=True)
class Seat:
    """One connected worker."""

    process: str
    """Its process id, by its own word."""
    task: Task | None = None
    busy_since: float = 0.0
    slowest_seconds: float | None = None
    """Its longest task so far."""


class Board[Result]:
    """A ledger under a lock. With `own_workers`, no better worker is coming than those there."""

    def __init__(self, role: Role, flow: Flow, inbox: Inbox, own_workers: bool) -> None:
        self.role, self._flow, self._inbox, self._own_workers = role, flow, inbox, own_workers
        self._changed = threading.Condition()
        self._ledger: Ledger[Result] = Ledger()
        self._seats: dict[object, Seat] = {}
        self._bad_answers_in_a_row = 0

    def seats(self) -> list[Seat]:
        with self._changed:
            return list(self._seats.values())

    @property
    def is_served(self) -> bool:
        """Whether a worker is there, or on its way."""
        return self._own_workers or bool(self.seats())

    # For the training thread.

    def issue(self, version: int, due: int, parts: Iterable[Sequence[int]] = ((),)) -> None:
        """One task for each part of the slots."""
        with self._changed:
            for slots in parts:
                self._ledger.issue(version, due, slots)
            self._changed.notify_all()

    def collect(self, step: int) -> list[tuple[Task, Result]]:
        with self._changed:
            return self._ledger.collect(step)

    def owes(self, step: int) -> bool:
        with self._changed:
            return self._ledger.owes(step)

    def uncommitted(self) -> list[Task]:
        with self._changed:
            return self._ledger.uncommitted()

    def versions_needed(self) -> set[int]:
        exact = self._flow.pacing == "exact"
        return {task.version for task in self.uncommitted() if exact}

    def state_dict(self) -> dict[str, Any]:
        with self._changed:
            return self._ledger.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        with self._changed:
            self._ledger.load_state_dict(state)

    # For a worker's `stream`, which is any object that stands for it.

    def admit(self, stream: object, process: str) -> bool:
        with self._changed:
            if len(self._seats) >= MAX_WORKERS:
                return False
            self._seats[stream] = Seat(process)
        self._inbox.wake()
        return True

    def lease(self, stream: object, seconds: float) -> Task | None:
        """A task, if there is one within `seconds`."""
        with self._changed:
            task = self._changed.wait_for(
                lambda: self._ledger.lease(time.monotonic(), self._flow.retry_seconds), seconds
            )
            seat = self._seats[stream]
            self._seats[stream] = replace(seat, task=task, busy_since=time.monotonic())
        return task

    def answer(self, stream: object, result: Result) -> None:
        with self._changed:
            seat = self._seats[stream]
            assert seat.task
            self._ledger.answer(seat.task, result)
            slowest = max(seat.slowest_seconds or 0, time.monotonic() - seat.busy_since)
            self._seats[stream] = replace(seat, task=None, slowest_seconds=slowest)
            self._bad_answers_in_a_row = 0
        self._inbox.troubles.over(Trouble.BAD_ANSWER)
        self._inbox.wake()

    def refuse(self, fault: SfbdError) -> None:
        refusal = f"refused an answer from the {self.role}: {fault}"
        self._inbox.troubles.report(Trouble.BAD_ANSWER, refusal)
        with self._changed:
            self._bad_answers_in_a_row += 1
            if self._own_workers and self._bad_answers_in_a_row >= _MOST_BAD_ANSWERS_IN_A_ROW:
                self._inbox.fail(SfbdError(f"again and again the trainer {refusal}"))

    def leave(self, stream: object) -> None:
        with self._changed:
            if task := self._seats.pop(stream).task:
                self._ledger.release(task)
            self._changed.notify_all()
        self._inbox.wake()
