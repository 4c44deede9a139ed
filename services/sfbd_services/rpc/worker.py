"""What the denoiser and the evaluator share: dialling in, holding weights, and answering tasks."""

import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import grpc
import torch
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sfbd.device import out_of_memory
from sfbd.errors import SfbdError
from sfbd.model.files import ModelFiles, ModelSpec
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
_WORK_FOR_A_DOWNLOAD = 4
"""Where it may, a worker keeps weights so many times as long as they took to arrive."""
_REFUSALS = (
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Worker(Collector, ABC):
    """Answers the trainer's tasks until the run is over, dialling again whenever it must."""

    device: torch.device
    batch_size: int | None = None
    precision: str = "auto"
    channel: grpc.Channel = field(init=False, repr=False)
    connection: Connection = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self._model: Model | None = None
        self.version: int | None = None
        self._kept_until = 0.0
        self._received = BytesIO()  # Kept, since new memory costs more than the copy into it.
        self.connected = self.proved = False
        self._greeting: dict[str, str] = {}
        self.tasks, self.busy_seconds, self.disconnections = 0, 0.0, 0

    @abstractmethod
    def open_stream(self, answers: Iterator[Any]) -> Any:
        """Begin the service's Work call. Anything learnt from an earlier one is out of date."""

    @abstractmethod
    def answer(self, task: Any, model: Model) -> Any:
        """Do one task."""

    @abstractmethod
    def prove(self, model: Model, count: int) -> None:
        """Do what a task of `count` images would, so that a fault shows before the run needs it."""

    def build(self, spec: ModelSpec) -> Model:
        model = Model(spec, self.device, self.precision)
        model.batch_size = self.batch_size or model.batch_size
        return model

    @property
    def work_metadata(self) -> tuple[tuple[str, str], ...]:
        """With the process id, by which `sfbd train` knows the workers that it started."""
        return (*self.connection.metadata, ("process", str(os.getpid())))

    def collect(self) -> Iterator[Metric]:
        """For Prometheus."""
        yield GaugeMetricFamily("sfbd_worker_connected", "1 if admitted.", self.connected)
        for name, meaning, value in (
            ("tasks", "Tasks answered.", self.tasks),
            ("busy_seconds", "Time on tasks, with their downloads.", self.busy_seconds),
            ("disconnections", "Connections to the trainer lost.", self.disconnections),
        ):
            yield CounterMetricFamily(f"sfbd_worker_{name}", meaning, value)
        if (version := self.version) is not None:
            yield GaugeMetricFamily("sfbd_worker_weights_step", "The step of its weights.", version)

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
            self._greeting = dict(tasks.initial_metadata() or ())
            if self._greeting.get("admitted"):
                self.connected = True
                log.info("connected to %s, working on %s", self.connection.address, self.device)
                if not self.proved:
                    self._try_out()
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

    def _try_out(self) -> None:
        model = self._model_for(VersionRange())
        # A whole pass finds out whether a GPU has the memory.
        self.prove(model, model.batch_size if self.device.type == "cuda" else 1)
        # These weights may be untrained, and no task is to reuse them.
        self.version, self.proved = None, True

    def _serves(self, wanted: VersionRange) -> bool:
        if self.version is None or self.version > wanted.newest:
            return False
        may_keep = wanted.oldest < wanted.newest and time.monotonic() < self._kept_until
        return may_keep or wanted.oldest <= self.version

    def _model_for(self, wanted: VersionRange) -> Model:
        if self._model and self._serves(wanted):
            return self._model
        began = time.monotonic()
        version, files = self._download(wanted.newest)
        download_seconds = time.monotonic() - began
        # Beyond loopback, TLS has vouched for every byte.
        spec, weights = files.decode("the trainer's model", verify=False)
        if self._model is None or self._model.spec != spec:
            with out_of_memory(f"the network does not fit on {self.device}: give another --device"):
                self._model = self.build(spec)
        self._model.set_weights(weights)
        self.version = version
        self._kept_until = time.monotonic() + _WORK_FOR_A_DOWNLOAD * download_seconds
        return self._model

    def _download(self, wanted: int) -> tuple[int, ModelFiles]:
        request, version, config = FetchRequest(version=wanted), wanted, b""
        self._received.seek(0)
        fetch = WeightsStub(self.channel).Fetch
        for chunk in fetch(request, TRANSFER_SECONDS, self.connection.metadata):
            version, config = chunk.version, config + chunk.config
            self._received.write(chunk.weights)
        self._received.truncate()
        return version, ModelFiles(config, self._received.getvalue())


def _ends_soon(call: grpc.Future) -> bool:
    with suppress(grpc.FutureTimeoutError, grpc.FutureCancelledError):
        call.exception(_PENALTY_SECONDS)
    return call.done()
