"""What the denoiser and the evaluator share: dialling in, holding weights, and answering tasks."""

import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc
import torch

from sfbd.device import out_of_memory
from sfbd.errors import SfbdError
from sfbd.model.files import ModelFiles
from sfbd.model.trained import Model
from sfbd.v1.weights_pb2 import FetchRequest, VersionRange
from sfbd.v1.weights_pb2_grpc import WeightsStub
from sfbd_services.rpc.connection import Connection

TRANSFER_SECONDS = 3600
"""The deadline for fetching weights or references, which may cross a slow link."""

_REDIAL_SECONDS = 0.5
_COMPLAINT_SECONDS = 60
_PENALTY_SECONDS = 5.0
"""The wait after a refused answer: every new connection downloads the weights again."""
_REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)

log = logging.getLogger(__name__)


class Worker(ABC):
    """Answers the trainer's tasks until the run is over, dialling again whenever it must."""

    channel: grpc.Channel
    connection: Connection

    def __init__(
        self, device: torch.device, batch_size: int | None = None, compile: bool = False
    ) -> None:
        self.device, self._batch_size, self._compile = device, batch_size, compile
        self._model: Model | None = None
        self.version: int | None = None
        self.connected = False
        self.tasks, self.busy_seconds, self.disconnections = 0, 0.0, 0

    @abstractmethod
    def open_stream(self, answers: Iterator[Any]) -> Any:
        """Begin the service's Work call. Anything learnt from an earlier one is out of date."""

    @abstractmethod
    def answer(self, task: Any, model: Model) -> Any:
        """Do one task."""

    @property
    def work_metadata(self) -> tuple[tuple[str, str], ...]:
        """With the process id, by which `sfbd train` knows the workers that it started."""
        return (*self.connection.metadata, ("process", str(os.getpid())))

    def run(self, trainer: Path | Connection, address: str | None = None) -> None:
        """A connection file is read each time it dials: a new trainer may be at another port."""
        complained_at: dict[str, float] = {}
        alone_since = time.monotonic()
        while True:
            pause = _REDIAL_SECONDS
            try:
                self.connection = (
                    Connection.read(trainer, address) if isinstance(trainer, Path) else trainer
                )
                with self.connection.dial() as self.channel:
                    self._serve()
                log.info("the run is over")
                return
            except FileNotFoundError:
                if isinstance(trainer, Connection) or trainer.exists():
                    raise
                cause = f"{trainer} does not exist yet"
            except grpc.RpcError as error:
                if error.code() in _REFUSALS:
                    raise SfbdError(f"the trainer refused: {error.details()}") from None
                if error.code() == grpc.StatusCode.INVALID_ARGUMENT:
                    pause = _PENALTY_SECONDS
                cause = f"{self.connection.address}: {error.details()}"
            if self.connected:
                self.connected, self.disconnections = False, self.disconnections + 1
                complained_at, alone_since = {}, time.monotonic()
            now = time.monotonic()
            if now - complained_at.get(cause, -math.inf) >= _COMPLAINT_SECONDS:
                log.warning("waiting for the trainer, %d s so far (%s)", now - alone_since, cause)
                complained_at[cause] = now
            time.sleep(pause)

    def _serve(self) -> None:
        answers: SimpleQueue[Any] = SimpleQueue()
        self.version = None
        tasks = self.open_stream(iter(answers.get, None))
        try:
            # The trainer greets a worker that it admits. Otherwise the stream raises its error.
            if dict(tasks.initial_metadata() or ()).get("admitted"):
                self.connected = True
                log.info("connected to %s, working on %s", self.connection.address, self.device)
            for task in tasks:
                began = time.monotonic()
                answer = self.answer(task, self._model_for(task.weights))
                answer.id, answer.weights_version = task.id, self.version
                answers.put(answer)
                self.tasks += 1
                self.busy_seconds += time.monotonic() - began
        except grpc.RpcError:
            # A download fails if the run ends meanwhile, and only the stream says that it has.
            if not (_ends_soon(tasks) and tasks.code() == grpc.StatusCode.OK):
                raise
        finally:
            answers.put(None)

    def _model_for(self, wanted: VersionRange) -> Model:
        held = self.version is not None and wanted.oldest <= self.version <= wanted.newest
        if self._model and held:
            return self._model
        request, metadata = FetchRequest(version=wanted.newest), self.connection.metadata
        chunks = list(WeightsStub(self.channel).Fetch(request, TRANSFER_SECONDS, metadata))
        files = ModelFiles(b"".join(c.config for c in chunks), b"".join(c.weights for c in chunks))
        spec, weights = files.decode("the trainer's model")
        if self._model is None or self._model.spec != spec:
            with out_of_memory(f"the network does not fit on {self.device}: give another --device"):
                self._model = Model(spec, self.device)
            self._model.batch_size = self._batch_size or self._model.batch_size
            if self._compile:
                self._model.predictor.compile(dynamic=True)
        self._model.set_weights(weights)
        self.version = chunks[0].version
        return self._model


def _ends_soon(call: grpc.Future) -> bool:
    with suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
        call.exception(_PENALTY_SECONDS)
    return call.done()
