"""Hands a ledger's tasks to the workers that have dialled in."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, Generic

import grpc

from sfbd.config.schema import Flow
from sfbd.errors import SfbdError
from sfbd.flow.ledger import Ledger, Result, Task
from sfbd.limits import MAX_WORKERS
from sfbd.v1.weights_pb2 import VersionRange
from sfbd_services.trainer.control import Control
from sfbd_services.trainer.flow.publisher import Publisher

_POLL_SECONDS = 0.5


class Board(Generic[Result]):
    """`ledger` is used only under `control.changed`."""

    def __init__(self, role: str, flow: Flow, control: Control, publisher: Publisher) -> None:
        self.role, self._flow, self._control, self._publisher = role, flow, control, publisher
        self.ledger: Ledger[Result] = Ledger()
        self.workers = 0
        self.bad_answers_in_a_row, self.refusal = 0, ""

    def versions_needed(self) -> set[int]:
        with self._control.changed:
            exact = self._flow.pacing == "exact"
            return {task.version for task in self.ledger.uncommitted() if exact}

    def serve(
        self,
        answers: Iterator[Any],
        context: grpc.ServicerContext,
        describe: Callable[[Task], Any],
        accept: Callable[[Task, Any], Result],
    ) -> Iterator[Any]:
        """One worker's stream. `accept` raises SfbdError for an answer that cannot be right."""
        control = self._control
        with control.changed:
            if self.workers >= MAX_WORKERS:
                reason = f"the limit is {MAX_WORKERS} {self.role}s"
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, reason)
            self.workers += 1
        task, reader = None, ThreadPoolExecutor(1, "answers")
        try:
            context.send_initial_metadata((("admitted", "yes"),))
            while task := self._lease(context):
                message = describe(task)
                message.id = task.id
                message.weights.CopyFrom(self._versions_for(task))
                yield message
                # Read on another thread, so that a busy worker too hears that the run is over.
                reading = reader.submit(next, answers, None)
                while not (wait([reading], _POLL_SECONDS).done or control.ended):
                    pass
                if control.ended or (answer := reading.result()) is None:
                    break
                try:
                    self._check_heading(answer, message)
                    result = accept(task, answer)
                except SfbdError as error:
                    self.bad_answers_in_a_row += 1
                    self.refusal = f"refused an answer from the {self.role}: {error}"
                    control.trouble("bad_answer", self.refusal)
                    context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"bad answer: {error}")
                with control.changed:
                    self.bad_answers_in_a_row = 0
                    control.recovered("bad_answer")
                    self.ledger.answer(task, result)
                    control.changed.notify_all()
            if control.ended == "interrupted":
                context.abort(grpc.StatusCode.UNAVAILABLE, "the trainer was interrupted")
        finally:
            reader.shutdown(wait=False)
            with control.changed:
                self.workers -= 1
                if task:
                    self.ledger.release(task)
                control.changed.notify_all()

    def _lease(self, context: grpc.ServicerContext) -> Task | None:
        with self._control.changed:
            while context.is_active() and not self._control.ended:
                if task := self.ledger.lease(time.monotonic(), self._flow.retry_seconds):
                    return task
                self._control.changed.wait(_POLL_SECONDS)
        return None

    def _versions_for(self, task: Task) -> VersionRange:
        if self._flow.pacing == "exact":
            return VersionRange(oldest=task.version, newest=task.version)
        newest = self._publisher.newest
        # Reuse spares a remote denoiser a download a round. An evaluation wants the newest.
        reuse = self._flow.weight_reuse_steps if self.role == "denoiser" else 0
        return VersionRange(oldest=max(0, newest - reuse), newest=newest)

    def _check_heading(self, answer: Any, message: Any) -> None:
        if answer.id != message.id:
            raise SfbdError("it answers another task")
        if not message.weights.oldest <= answer.weights_version <= self._publisher.newest:
            raise SfbdError("it was made with the wrong weights")
