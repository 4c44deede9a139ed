"""Writes checkpoints and the model in the background."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfbd.model.card import model_card
from sfbd.model.files import ModelFiles
from sfbd.model.record import Record, Verdict
from sfbd_services.trainer.inbox import Inbox, Trouble
from sfbd_services.trainer.run.checkpoint import write_checkpoint
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.run.model_folder import read_model, withdraw_model, write_model
from sfbd_services.trainer.run.run_folder import OwnFolder

_RETRY_SECONDS = 10


@dataclass(frozen=True)
class Snapshot:
    """The whole system at one step. Training may go on while it is written."""

    step: int
    state: dict[str, Any]
    arrays: Iterable[tuple[str, np.ndarray]]
    model: dict[str, np.ndarray] | None
    """The averaged weights, if they may be shared."""
    model_step: int | None
    record: Record
    """Both are of `model`, or else of the weights that were last shared."""
    failed: bool
    figures: dict[str, Any]
    release: Callable[[], None]


class Saver:
    """Only the training thread calls it, and only between steps."""

    def __init__(
        self, job: Job, folder: OwnFolder, snapshot: Callable[[bool], Snapshot], inbox: Inbox
    ) -> None:
        self._job, self._folder, self._snapshot, self._inbox = job, folder, snapshot, inbox
        self.saved_step: int | None = job.checkpoint.state["step"] if job.checkpoint else None
        self._next_time = time.monotonic() + job.config.checkpoint.every_seconds
        self._writer = ThreadPoolExecutor(1, "saver")
        self._writing: Future[None] | None = None

    def poll(self) -> None:
        """Begin a checkpoint if one is wanted and the last is done."""
        if self._writing and not self._writing.done():
            return
        saves = self._inbox.saves
        if saves or time.monotonic() >= self._next_time:
            requests = [saves.popleft() for _ in range(len(saves))]
            snapshot = self._snapshot(bool(requests))
            self._writing = self._writer.submit(self._save, snapshot, requests)
            self._writing.add_done_callback(lambda _: self._inbox.wake())

    def close(self) -> None:
        self._writer.shutdown()

    def _save(self, snapshot: Snapshot, requests: list[Future[int]]) -> None:
        pause = self._job.config.checkpoint.every_seconds
        with self._inbox.guard("saving"):
            try:
                self._write(snapshot)
            except Exception as error:
                self._next_time = time.monotonic() + min(_RETRY_SECONDS, pause)
                for request in requests:
                    request.set_exception(error)
                if not isinstance(error, OSError):
                    raise
                self._inbox.troubles.report(Trouble.DISK, self._folder.cannot_save(error))
            else:
                self._inbox.troubles.over(Trouble.DISK)
                self._next_time = time.monotonic() + pause
                for request in requests:
                    request.set_result(snapshot.step)

    def _write(self, snapshot: Snapshot) -> None:
        job, folder = self._job, self._folder
        try:
            keep = job.config.checkpoint.keep
            write_checkpoint(folder.checkpoints, snapshot.state, snapshot.arrays, keep)
        finally:
            snapshot.release()
        self.saved_step = snapshot.step
        if snapshot.model_step is not None:
            self._share(snapshot, snapshot.model_step)

    def _share(self, snapshot: Snapshot, step: int) -> None:
        job, folder, record = self._job, self._folder, snapshot.record
        weights = snapshot.model
        if snapshot.failed and (kept := read_model(folder.model)):
            stored, weights = kept.decode(f"the model {folder.model}")
            record = (stored.privacy or record).after_failure()
        if weights is None:
            return
        spec = job.spec.model_copy(update={"privacy": record})
        files = ModelFiles.encode(spec, weights | (job.cover.labeller if job.cover else {}))
        figures, sources = snapshot.figures, job.mixture.describe()
        card = model_card(job.config, job.pool, step, figures, spec, files.weights, sources)
        write_model(folder.model, files, card)
        if record.verdict == Verdict.FAIL:
            withdraw_model(folder.model, folder.withdrawn, files, card)
