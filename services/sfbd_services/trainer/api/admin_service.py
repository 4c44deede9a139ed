"""The Admin gRPC service."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any

import grpc

from sfbd.errors import SfbdError
from sfbd.flow.gamma import check_gamma
from sfbd.limits import MAX_WATCHERS
from sfbd.v1.admin_pb2 import SetGammaRequest, Status
from sfbd.v1.admin_pb2_grpc import AdminServicer
from sfbd_services.trainer.leader import Leader
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.observe.status import status_of

Context = grpc.ServicerContext

_PAUSE_SECONDS = 10


class AdminService(AdminServicer):
    def __init__(self, leader: Leader, journal: Journal) -> None:
        self._leader, self._control, self._journal = leader, leader.control, journal
        self._watchers = threading.Semaphore(MAX_WATCHERS)

    def GetStatus(self, request: Any, context: Context) -> Status:
        return status_of(self._leader)

    def Watch(self, request: Any, context: Context) -> Iterator[Status]:
        if not self._watchers.acquire(blocking=False):
            context.abort(
                grpc.StatusCode.RESOURCE_EXHAUSTED, f"the limit is {MAX_WATCHERS} watchers"
            )
        try:
            while context.is_active():
                ended = self._control.ended
                yield status_of(self._leader)
                if ended:
                    return
                self._await_end(1.0)
        finally:
            self._watchers.release()

    def SetGamma(self, request: SetGammaRequest, context: Context) -> Status:
        self._check_running(context)
        if (method := self._leader.job.config.method) != "online":
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, f"the method {method} has no γ to set"
            )
        try:
            gamma: Any = "auto" if request.adaptive else check_gamma(request.gamma)
        except SfbdError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        with self._command(context, "set-gamma", gamma=gamma):
            self._control.override(gamma=gamma)
            self._leader.refresher.recent.clear()
        return status_of(self._leader)

    def Pause(self, request: Any, context: Context) -> Status:
        self._check_running(context)
        with self._command(context, "pause"):
            self._control.override(paused=True)
        deadline = time.monotonic() + _PAUSE_SECONDS
        while self._control.paused and "admin" not in self._leader.progress.waiting_for:
            if self._await_end(0.02) or time.monotonic() > deadline:
                break
        return status_of(self._leader)

    def Resume(self, request: Any, context: Context) -> Status:
        self._check_running(context)
        with self._command(context, "resume"):
            self._control.override(paused=False)
        return status_of(self._leader)

    def Checkpoint(self, request: Any, context: Context) -> Status:
        with self._command(context, "checkpoint"):
            saved = self._leader.saver.request()
            while context.is_active() and not (saved.done() or self._control.ended):
                wait([saved], 0.2)
            if saved.done():
                saved.result()
            else:
                self._check_saved(context)
        return status_of(self._leader)

    def Stop(self, request: Any, context: Context) -> Status:
        with self._command(context, "stop"):
            self._control.stop_asked = True
            self._control.notify()
        while context.is_active() and not self._await_end(1.0):
            pass
        self._check_saved(context)
        return status_of(self._leader)

    def _await_end(self, seconds: float) -> bool:
        with self._control.changed:
            return bool(self._control.changed.wait_for(lambda: self._control.ended, seconds))

    def _check_running(self, context: Context) -> None:
        if self._control.ended:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "the run has ended")

    def _check_saved(self, context: Context) -> None:
        if self._leader.saver.saved_step != self._leader.progress.step:
            context.abort(grpc.StatusCode.ABORTED, "the trainer ended without a checkpoint")

    @contextmanager
    def _command(self, context: Context, name: str, **fields: Any) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"cannot write to the run: {error}")
        self._journal.note("admin", command=name, **fields)
