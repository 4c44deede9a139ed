"""The Admin gRPC service. It reads the bulletin and writes to the inbox, and touches no state."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from typing import Any

import grpc

from sfbd.config.gamma import GammaSetting, check_gamma
from sfbd.errors import SfbdError
from sfbd.limits import MAX_WATCHERS
from sfbd.v1.admin_pb2 import SetGammaRequest, Status
from sfbd.v1.admin_pb2_grpc import AdminServicer
from sfbd_services.rpc.status import Wait
from sfbd_services.trainer.inbox import Inbox
from sfbd_services.trainer.observe.journal import Journal
from sfbd_services.trainer.run.overrides import Overrides

Context = grpc.ServicerContext

_STEP_SECONDS = 10
"""How long a call waits for the step under way. Its command holds even if that takes longer."""


class AdminService(AdminServicer):
    def __init__(self, method: str, inbox: Inbox, overrides: Overrides, journal: Journal) -> None:
        self._method, self._inbox, self._bulletin = method, inbox, journal.bulletin
        self._overrides, self._journal = overrides, journal
        self._steering = threading.Lock()
        self._watchers = threading.Semaphore(MAX_WATCHERS)

    def GetStatus(self, request: Any, context: Context) -> Status:
        return self._bulletin.read()

    def Watch(self, request: Any, context: Context) -> Iterator[Status]:
        if not self._watchers.acquire(blocking=False):
            context.abort(
                grpc.StatusCode.RESOURCE_EXHAUSTED, f"the limit is {MAX_WATCHERS} watchers"
            )
        try:
            while context.is_active():
                yield (status := self._bulletin.read())
                if status.ending:
                    return
                self._bulletin.ends_within(1.0)
        finally:
            self._watchers.release()

    def SetGamma(self, request: SetGammaRequest, context: Context) -> Status:
        if self._method != "online":
            context.abort(
                grpc.StatusCode.FAILED_PRECONDITION, f"the method {self._method} has no γ to set"
            )
        try:
            gamma: GammaSetting = "auto" if request.adaptive else check_gamma(request.gamma)
        except SfbdError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        with self._command(context, "set-gamma", gamma=gamma):
            done = self._steer(context, gamma=gamma)
        status = self._status_once(done)
        status.adaptive = gamma == "auto"  # A long step may still be under way.
        status.gamma = status.gamma if gamma == "auto" else gamma
        return status

    def Pause(self, request: Any, context: Context) -> Status:
        with self._command(context, "pause"):
            done = self._steer(context, paused=True)
        return self._status_once(lambda: done() and self._bulletin.read().waiting_for == Wait.ADMIN)

    def Resume(self, request: Any, context: Context) -> Status:
        with self._command(context, "resume"):
            done = self._steer(context, paused=False)
        return self._status_once(done)

    def Checkpoint(self, request: Any, context: Context) -> Status:
        with self._command(context, "checkpoint"):
            saved = self._inbox.save()
            while context.is_active() and not (saved.done() or self._bulletin.ends_within(0)):
                wait([saved], 0.2)
            if not saved.done():
                return self._saved_status(context)
            step = saved.result()  # The status says so only after the step under way.
            status = self._status_once(lambda: self._bulletin.read().checkpoint_step >= step)
            status.checkpoint_step = step
            return status

    def Stop(self, request: Any, context: Context) -> Status:
        with self._command(context, "stop"):
            self._inbox.stop("an admin asked")
        while context.is_active() and not self._bulletin.ends_within(1.0):
            pass
        return self._saved_status(context)

    def _steer(self, context: Context, **change: Any) -> Callable[[], bool]:
        """Put a change on disk, and queue it. The result says whether it has been made."""
        if self._bulletin.ends_within(0):
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "the run has ended")
        with self._steering:
            self._overrides.record(change)
            return self._inbox.steer(change).done

    def _status_once(self, done: Callable[[], bool]) -> Status:
        deadline = time.monotonic() + _STEP_SECONDS
        while not (done() or self._bulletin.ends_within(0.01) or time.monotonic() > deadline):
            pass
        return self._bulletin.read()

    def _saved_status(self, context: Context) -> Status:
        status = self._bulletin.read()
        if not status.HasField("checkpoint_step") or status.checkpoint_step != status.step:
            context.abort(grpc.StatusCode.ABORTED, "the trainer ended without a checkpoint")
        return status

    @contextmanager
    def _command(self, context: Context, name: str, **fields: Any) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, f"cannot write to the run: {error}")
        self._journal.note("admin", command=name, **fields)
