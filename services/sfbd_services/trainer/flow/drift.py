"""The cache's drift, which transforms millions of pixels: too slow to measure every round."""

from sfbd.data.pool import ImageSet
from sfbd.quality.health import Drift
from sfbd_services.trainer.flow.store import Store

_MEASUREMENTS_A_TURNOVER = 4


class DriftGauge:
    def __init__(self, noisy: ImageSet, store: Store) -> None:
        self._store, self._survey = store, noisy.survey()
        self._drift = Drift(noisy.read(self._survey), noisy.sigmas[self._survey])
        self._due_at = 0
        self.value: float | None = None
        self.step: int | None = None

    def measure(self, step: int) -> None:
        if self._store.is_filled:
            self.value, self.step = self._drift.of(self._store.own.read(self._survey)), step

    def keep_up(self, step: int, refreshed: int) -> None:
        """Measure if enough has changed. `refreshed` counts the samples replaced in the run."""
        if refreshed >= self._due_at:
            self._due_at = refreshed + max(1, self._store.slots // _MEASUREMENTS_A_TURNOVER)
            self.measure(step)
