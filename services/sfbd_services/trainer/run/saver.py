"""Writes checkpoints and the model in the background."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfbd.model.card import model_card
from sfbd.model.files import ModelFiles
from sfbd_services.trainer.control import Control
from sfbd_services.trainer.run.checkpoint import write_checkpoint
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.run.run_folder import RunFolder

_RETRY_SECONDS = 10


@dataclass(frozen=True)
class Snapshot:
    """The whole system at one step. Training may go on while it is written."""

    state: dict[str, Any]
    arrays: Iterable[tuple[str, np.ndarray]]
    model: dict[str, np.ndarray]
    release: Callable[[], None]


class Saver:
    """Only the training thread calls `poll`, and only between steps."""

    def __init__(
        self, job: Job, folder: RunFolder, control: Control, snapshot: Callable[[], Snapshot]
    ) -> None:
        self._job, self._folder, self._control, self._snapshot = job, folder, control, snapshot
        self.saved_step: int | None = job.checkpoint.state["step"] if job.checkpoint else None
        self._next_time = time.monotonic() + job.config.checkpoint.every_seconds
        self._requests: list[Future[None]] = []
        self._writer: threading.Thread | None = None

    def request(self) -> Future[None]:
        """Done when a checkpoint taken after this call is on disk."""
        request: Future[None] = Future()
        with self._control.changed:
            self._requests.append(request)
            self._control.changed.notify_all()
        return request

    def poll(self) -> None:
        """Begin a checkpoint if one is wanted and the last is done."""
        if self._writer and self._writer.is_alive():
            return
        if self._requests or time.monotonic() >= self._next_time:
            with self._control.changed:
                requests, self._requests = self._requests, []
            self._writer = threading.Thread(target=self._write, args=(self._snapshot(), requests))
            self._writer.start()

    def join(self) -> None:
        if self._writer:
            self._writer.join()

    def _write(self, snapshot: Snapshot, requests: list[Future[None]]) -> None:
        job, settings, step = self._job, self._job.config.checkpoint, snapshot.state["step"]
        try:
            write_checkpoint(
                self._folder.checkpoints, snapshot.state, snapshot.arrays, settings.keep
            )
            self.saved_step = step
            card = model_card(job.config, job.pool, step, snapshot.state["monitor"]["latest"])
            files = ModelFiles.encode(job.spec, snapshot.model).by_name()
            self._folder.replace_model(files | {"README.md": card.encode()})
        except Exception as error:
            self._control.trouble("disk", f"cannot save in {self._folder.path}: {error}")
            self._next_time = time.monotonic() + min(_RETRY_SECONDS, settings.every_seconds)
            for request in requests:
                request.set_exception(error)
        else:
            self._control.recovered("disk")
            self._next_time = time.monotonic() + settings.every_seconds
            for request in requests:
                request.set_result(None)
        finally:
            snapshot.release()
