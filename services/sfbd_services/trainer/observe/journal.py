"""The run's history: metrics.jsonl, the previews, the report and the last status."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sfbd.config.settings import toml_lines
from sfbd.output.pictures import grid
from sfbd.pixels import to_bytes
from sfbd_services.disk import Place, write_file
from sfbd_services.periodic import repeating
from sfbd_services.report.history import History
from sfbd_services.report.page import page
from sfbd_services.rpc.status import status_fields
from sfbd_services.trainer.flow.evaluations import EvalResult
from sfbd_services.trainer.inbox import Inbox, Trouble
from sfbd_services.trainer.observe.bulletin import Bulletin
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.run.run_folder import OwnFolder

_LINES_A_RUN = 5000
_REPORT_SECONDS = 10


class Journal:
    """A full disk costs history, never the run."""

    def __init__(self, job: Job, folder: OwnFolder, inbox: Inbox) -> None:
        self._config, self._folder, self._inbox = job.config, folder, inbox
        self._name = folder.path.resolve().name
        self._about = [f"It trains on {job.mixture.describe()}."]
        if guarantee := job.guarantee:
            self._about += [guarantee.meaning, f"The private images have spent {guarantee.total}."]
        self.bulletin, self._next_step = Bulletin(), 0
        self._history = History(folder.metrics)

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Keep report.html and status.json fresh from another thread, to the end of the block."""
        self._folder.status.remove()  # It says that the run has ended.
        write = self._inbox.guard("the report")(self._write_report)
        with repeating(write, _REPORT_SECONDS, "report"):
            yield

    def note_progress(self, step: int) -> None:
        steps = self._config.train.steps
        if step >= min(self._next_step, steps):
            self._next_step = step + steps // _LINES_A_RUN
            self.note_status()

    def note_status(self) -> None:
        self.note("status", **status_fields(self.bulletin.read()))

    def note_evaluation(self, evaluation: EvalResult) -> None:
        self.note("evaluation", **evaluation.fields, classes=evaluation.classes)
        picture = io.BytesIO()
        grid(to_bytes(evaluation.preview), len(evaluation.preview)).save(picture, "PNG")
        with self._best_effort():
            write_file(self._preview(evaluation.step), picture.getvalue())

    def note(self, event: str, **fields: Any) -> None:
        """Any thread may call this."""
        with self._best_effort():
            self._folder.record(event, **{"step": self.bulletin.read().step} | fields)

    def _write_report(self) -> None:
        status = status_fields(self.bulletin.read())
        with self._best_effort():
            write_file(self._folder.status, json.dumps(status).encode())
            self._history.catch_up()
            settings = toml_lines(self._config)
            text = page(self._name, status, self._history, self._preview, settings, self._about)
            write_file(self._folder.report, text.encode(errors="replace"))

    def _preview(self, step: int) -> Place:
        return self._folder.previews / f"step-{step:010d}.png"

    @contextmanager
    def _best_effort(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._inbox.troubles.report(Trouble.DISK, self._folder.cannot_save(error))
