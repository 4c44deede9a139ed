"""What metrics.jsonl holds, in a fixed amount of memory."""

import json
import math
from pathlib import Path

from sfbd_services.disk import Place

CURVES = {
    "status": (
        *("loss", "images_per_second", "gamma", "effective_gamma"),
        *("drift", "cache_age_steps", "weight_staleness_steps"),
        *("held_out_loss", "membership_auc", "membership_error"),
    ),
    "evaluation": ("kid", "copy_rate"),
}
"""The figures that each kind of event carries."""

MOST_POINTS = 400
MOST_EVENTS = 30


class Curve:
    """The first point, and the last of each span of steps. Spans double as the run grows."""

    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []
        self._span = 1

    def add(self, step: int, value: float) -> None:
        points = self.points
        while points and points[-1][0] >= step:
            points.pop()
        if len(points) > 1 and points[-1][0] // self._span == step // self._span:
            points.pop()
        points.append((step, value))
        while len(points) > MOST_POINTS:
            self._span *= 2
            points[1:] = {point[0] // self._span: point for point in points[1:]}.values()

    def rewind(self, step: int) -> None:
        self.points = [point for point in self.points if point[0] <= step]


class History:
    """Follows the file, and reads each line once."""

    def __init__(self, path: Path | Place) -> None:
        self._path, self._offset = path, 0
        self.curves = {name: Curve() for names in CURVES.values() for name in names}
        self.evaluations = Curve()
        """The steps that were evaluated."""
        self.classes: list[str] = []
        """The class of each sample that an evaluation shows."""
        self.events: list[tuple[float, int, str]] = []
        """The time, the step and the words of the newest starts and admin commands."""

    def catch_up(self) -> None:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break  # Still being written.
                self._offset += len(line)
                try:
                    self._take(json.loads(line))
                except (ValueError, KeyError, TypeError):
                    continue  # Torn by a crash or a full disk.

    def _take(self, record: dict) -> None:
        event, step = record["event"], int(record["step"])
        if event == "start":
            # What came after the checkpoint was lost, and is about to be done again.
            for curve in (*self.curves.values(), self.evaluations):
                curve.rewind(step)
            self._note(record, "resumed" if step else "started")
        elif event == "admin":
            self._note(record, f"admin {record['command']} {record.get('gamma', '')}".strip())
        elif event == "evaluation":
            step = int(record["kid_step"])
            self.evaluations.add(step, 0)
            self.classes = [str(name) for name in record.get("classes", ())]
        for name in CURVES.get(event, ()):
            if (value := record.get(name)) is not None and math.isfinite(value):
                self.curves[name].add(step, value)

    def _note(self, record: dict, words: str) -> None:
        self.events.append((float(record["time"]), int(record["step"]), words))
        del self.events[:-MOST_EVENTS]
