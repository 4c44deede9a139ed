"""The work that has been issued to workers and not yet committed."""

from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any


@dataclass(frozen=True)
class Task:
    id: int
    version: int
    """The step of the weights to use."""
    due: int
    """The step at which the answer may be committed."""
    slots: Sequence[int]


class Ledger[Result]:
    """Every task is committed exactly once, however its answers are lost, late or repeated."""

    def __init__(self) -> None:
        self._issued = 0
        self._open: OrderedDict[int, Task] = OrderedDict()
        self._leased_at: dict[int, float] = {}
        self._answered: dict[int, tuple[Task, Result]] = {}

    def issue(self, version: int, due: int, slots: Sequence[int] = ()) -> None:
        self._open[self._issued] = Task(self._issued, version, due, slots)
        self._issued += 1

    def lease(self, now: float, patience: float) -> Task | None:
        """The oldest task that nobody has, or else one that somebody has had for too long."""
        # In this order, so that workers who are all slow do not repeat each other's work.
        free = (key for key in self._open if key not in self._leased_at)
        late = (key for key in self._open if now - self._leased_at[key] >= patience)
        if (key := next(chain(free, late), None)) is None:
            return None
        self._leased_at[key] = now
        return self._open[key]

    def release(self, task: Task) -> None:
        """Offer a task again at once: its worker has gone."""
        self._leased_at.pop(task.id, None)

    def answer(self, task: Task, result: Result) -> bool:
        """Record the first answer to a task, and say whether this was it."""
        if self._open.pop(task.id, None) is None:
            return False
        self.release(task)
        self._answered[task.id] = task, result
        return True

    def collect(self, step: int) -> list[tuple[Task, Result]]:
        """Hand over the answers that are due at `step`, in the order of issue."""
        due = sorted(key for key, (task, _) in self._answered.items() if task.due <= step)
        return [self._answered.pop(key) for key in due]

    def owes(self, step: int) -> bool:
        """Whether a task that is due at `step` has yet to be collected."""
        return any(task.due <= step for task in self._tasks())

    def uncommitted(self) -> list[Task]:
        return sorted(self._tasks(), key=lambda task: task.id)

    def _tasks(self) -> Iterator[Task]:
        return chain(self._open.values(), (task for task, _ in self._answered.values()))

    def state_dict(self) -> dict[str, Any]:
        """Answers are left out: after a restart their tasks are done again."""
        tasks = [[t.id, t.version, t.due, list(t.slots)] for t in self.uncommitted()]
        return {"issued": self._issued, "tasks": tasks}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._issued = state["issued"]
        self._open = OrderedDict((fields[0], Task(*fields)) for fields in state["tasks"])
