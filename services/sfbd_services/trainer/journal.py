"""The run's history: metrics.jsonl, the previews and the report."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from sfbd.pictures import grid
from sfbd.pixels import to_bytes
from sfbd_services.disk import write_file
from sfbd_services.rpc.status import status_fields
from sfbd_services.trainer.leader import Leader
from sfbd_services.trainer.status import status_of

_LINES_A_RUN = 5000


class Journal:
    """A full disk costs history, never the run."""

    def __init__(self, leader: Leader) -> None:
        self._leader, self._folder = leader, leader.folder
        self._next_step = 0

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
            name = f"step-{figures['kid_step']:010d}.png"
            write_file(self._folder.previews / name, picture.getvalue())

    def note(self, event: str, **fields: Any) -> None:
        with self._best_effort():
            self._folder.record(event, **{"step": self._leader.progress.step} | fields)

    @contextmanager
    def _best_effort(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._leader.control.trouble("disk", f"cannot save in {self._folder.path}: {error}")
