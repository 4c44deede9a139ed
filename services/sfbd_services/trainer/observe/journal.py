"""The run's history: metrics.jsonl, the previews and the report."""

import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from sfbd.config.settings import toml_lines
from sfbd.data.pixels import to_bytes
from sfbd.output.pictures import grid
from sfbd_services.disk import write_file
from sfbd_services.periodic import repeating
from sfbd_services.report.history import History
from sfbd_services.report.page import page
from sfbd_services.rpc.status import status_fields
from sfbd_services.trainer.leader import Leader
from sfbd_services.trainer.observe.status import status_of

_LINES_A_RUN = 5000
_REPORT_SECONDS = 10


class Journal:
    """A full disk costs history, never the run."""

    def __init__(self, leader: Leader) -> None:
        self._leader, self._folder = leader, leader.folder
        self._next_step, self._drift_at = 0, -1
        self._history = History(self._folder.metrics)

    def reporting(self) -> AbstractContextManager[None]:
        """Keep the drift and report.html fresh from another thread, up to the end of the block."""

        def refresh() -> None:
            self._measure_drift()
            self._write_report()

        return repeating(refresh, _REPORT_SECONDS, "report")

    def note_progress(self) -> None:
        step, steps = self._leader.progress.step, self._leader.job.config.train.steps
        if step >= min(self._next_step, steps):
            self._next_step = step + steps // _LINES_A_RUN
            self.note_status()

    def note_status(self) -> None:
        self.note("status", **status_fields(status_of(self._leader)))

    def note_evaluation(self, figures: dict[str, Any], preview: np.ndarray) -> None:
        self.note("evaluation", **figures)
        picture = io.BytesIO()
        grid(to_bytes(preview), len(preview)).save(picture, "PNG")
        with self._best_effort():
            write_file(self._preview(figures["kid_step"]), picture.getvalue())

    def note(self, event: str, **fields: Any) -> None:
        with self._best_effort():
            self._folder.record(event, **{"step": self._leader.progress.step} | fields)

    def _measure_drift(self) -> None:
        """It transforms millions of pixels: too slow for every round, or for every status."""
        leader = self._leader
        if leader.job.config.has_cache and leader.refresher.refreshed != self._drift_at:
            self._drift_at = leader.refresher.refreshed
            if (drift := leader.refresher.drift()) is not None:
                leader.progress.drift = drift

    def _write_report(self) -> None:
        name, status = self._folder.path.resolve().name, status_fields(status_of(self._leader))
        settings = toml_lines(self._leader.job.config)
        with self._best_effort():
            self._history.catch_up()
            text = page(name, status, self._history, self._preview, settings)
            write_file(self._folder.report, text.encode(errors="replace"))

    def _preview(self, step: int) -> Path:
        return self._folder.previews / f"step-{step:010d}.png"

    @contextmanager
    def _best_effort(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._leader.control.trouble("disk", f"cannot save in {self._folder.path}: {error}")
