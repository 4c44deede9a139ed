"""A worker's stream: tasks from a board, and answers in turn."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any

import grpc

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.flow.ledger import Task
from sfbd.limits import MAX_WORKERS
from sfbd.v1.weights_pb2 import VersionRange
from sfbd_services.rpc.status import Ending
from sfbd_services.trainer.flow.board import Board, Role
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.inbox import Inbox
from sfbd_services.trainer.observe.bulletin import Bulletin

_POLL_SECONDS = 0.5


@dataclass(eq=False)
class WorkService[Result](ABC):
    board: Board[Result]
    config: Config
    pool: Pool
    publisher: Publisher
    inbox: Inbox
    bulletin: Bulletin

    @abstractmethod
    def greeting(self) -> dict[str, str]:
        """Tells the worker enough of the tasks to come for it to try one."""

    @abstractmethod
    def describe(self, task: Task) -> Any:
        """The task as a message."""

    @abstractmethod
    def accept(self, task: Task, answer: Any) -> Result:
        """It raises SfbdError for an answer that cannot be right."""

    def Work(self, answers: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        board = self.board
        if not board.admit(context, str(dict(context.invocation_metadata()).get("process"))):
            reason = f"the limit is {MAX_WORKERS} {board.role}s"
            context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
        refusal, reader = None, ThreadPoolExecutor(1, "answers")
        try:
            context.send_initial_metadata((("admitted", "yes"), *self.greeting().items()))
            with self.inbox.guard(f"serving the {board.role}"):
                while context.is_active() and not self._ended():
                    if not (task := board.lease(context, _POLL_SECONDS)):
                        continue
                    message = self.describe(task)
                    message.id = task.id
                    message.weights.CopyFrom(self._versions_for(task))
                    yield message
                    # Read on another thread, so that a busy worker too hears that the run is over.
                    reading = reader.submit(next, answers, None)
                    while not (wait([reading], _POLL_SECONDS).done or self._ended()):
                        pass
                    if self._ended() or reading.exception() or not (answer := reading.result()):
                        break
                    try:
                        self._check_heading(answer, message)
                        board.answer(context, self.accept(task, answer))
                    except SfbdError as fault:
                        board.refuse(fault)
                        refusal = f"bad answer: {fault}"
                        break
        finally:
            reader.shutdown(wait=False)
            board.leave(context)
        if refusal:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, refusal)
        if not Ending(self.bulletin.read().ending or Ending.INTERRUPTED).is_final:
            context.abort(grpc.StatusCode.UNAVAILABLE, "the trainer was interrupted")

    def _ended(self) -> bool:
        return self.bulletin.ends_within(0)

    def _versions_for(self, task: Task) -> VersionRange:
        if self.config.flow.pacing == "exact":
            return VersionRange(oldest=task.version, newest=task.version)
        newest = self.publisher.newest
        # Reuse spares a remote denoiser a download a round. An evaluation wants the newest.
        reuse = self.config.flow.weight_reuse_steps if self.board.role is Role.DENOISER else 0
        return VersionRange(oldest=max(0, newest - reuse), newest=newest)

    def _check_heading(self, answer: Any, message: Any) -> None:
        if answer.id != message.id:
            raise SfbdError("it answers another task")
        # Given a range, a worker on a slow link may keep weights from before it.
        oldest = message.weights.oldest if message.weights.oldest == message.weights.newest else 0
        if not oldest <= answer.weights_version <= self.publisher.newest:
            raise SfbdError("it was made with the wrong weights")
