"""The trainer's side of γ-D-Proj: it issues denoising tasks and commits their answers."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any

import grpc
import numpy as np

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.flow.ledger import Task
from sfbd.flow.schedule import Refresh
from sfbd.quality.health import Drift
from sfbd.v1.denoising_pb2 import DenoiseAnswer, DenoiseTask
from sfbd.v1.denoising_pb2_grpc import DenoisingServicer
from sfbd_services.rpc.codec import decode_images, encode_images
from sfbd_services.trainer.control import Control
from sfbd_services.trainer.flow.board import Board
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.flow.store import Store

_RECENT_ROUNDS = 20
_DEBT_ROUNDS = 4


class Refresher(DenoisingServicer):
    def __init__(
        self, config: Config, pool: Pool, store: Store, control: Control, publisher: Publisher
    ) -> None:
        self._config, self._noisy, self._control = config, pool.noisy, control
        self._shape, self.store = pool.shape, store
        self.board: Board[tuple[np.ndarray, int]] = Board(
            "denoiser", config.flow, control, publisher
        )
        self._refresh = Refresh(len(pool.noisy), config.seed)
        self.issued_step = -1
        self.refreshed = self.owed = 0
        self.staleness: int | None = None
        self.recent: deque[list[float]] = deque(maxlen=_RECENT_ROUNDS)
        """The γ asked for and the γ delivered, in recent rounds."""
        self._silent_since: float | None = None
        self._survey = pool.noisy.survey()
        self._drift = Drift(pool.noisy.read(self._survey), pool.noisy.sigmas[self._survey])

    @property
    def is_filled(self) -> bool:
        return self.store.filled == len(self._noisy)

    def issue(self, step: int, gamma: float) -> None:
        """Begin a round. The first one denoises every image, and is due at once."""
        flow = self._config.flow
        slots: Sequence[int]
        if self.issued_step < 0:
            slots, due = range(len(self._noisy)), step
        else:
            slots = self._refresh.draw(step, gamma)
            self.recent.append([gamma, 0.0])
            due = step + flow.lag * flow.round_steps
            if flow.pacing == "async":
                cap = max(_DEBT_ROUNDS * len(slots), 2 * flow.task_size * self.board.workers)
                slots, due = slots[: max(0, cap - self.owed)], step
        with self._control.changed:
            for start in range(0, len(slots), flow.task_size):
                self.board.ledger.issue(step, due, slots[start : start + flow.task_size])
            self._control.changed.notify_all()
        self.issued_step, self.owed = step, self.owed + len(slots)

    def commit(self, step: int) -> None:
        """Write the answers that are due into the cache."""
        with self._control.changed:
            answers = self.board.ledger.collect(step)
        for task, (images, version) in answers:
            if self.is_filled:
                self.refreshed += len(images)
                for newest in list(self.recent)[-1:]:  # The admin's thread may clear it.
                    newest[1] += len(images) / len(self._noisy)
            self.store.commit(np.asarray(task.slots), images, version)
            self.owed -= len(images)
            self.staleness, self._silent_since = step - version, None

    def must_wait(self, step: int) -> bool:
        """Whether training has to wait for the denoisers before it takes `step`."""
        if self._config.flow.pacing == "exact" or not self.is_filled:
            with self._control.changed:
                return self.board.ledger.owes(step)
        if not self.owed:
            return False
        self._silent_since = self._silent_since or time.monotonic()
        return time.monotonic() - self._silent_since > self._config.flow.stall_seconds

    def drift(self) -> float | None:
        return self._drift.of(self.store.own.read(self._survey)) if self.is_filled else None

    def state_dict(self) -> dict[str, Any]:
        with self._control.changed:
            return {
                "ledger": self.board.ledger.state_dict(),
                "carry": str(self._refresh.carry),
                "issued_step": self.issued_step,
                "refreshed": self.refreshed,
            }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.board.ledger.load_state_dict(state["ledger"])
        self._refresh.carry = Fraction(state["carry"])
        self.issued_step, self.refreshed = state["issued_step"], state["refreshed"]
        self.owed = sum(len(task.slots) for task in self.board.ledger.uncommitted())

    def Work(
        self, answers: Iterator[DenoiseAnswer], context: grpc.ServicerContext
    ) -> Iterator[DenoiseTask]:
        return self.board.serve(answers, context, self._describe, self._accept)

    def _describe(self, task: Task) -> DenoiseTask:
        slots = np.asarray(task.slots)
        return DenoiseTask(
            noisy=encode_images(self._noisy.read(slots)),
            sigmas=self._noisy.sigmas[slots].tolist(),
            labels=self._noisy.labels[slots].tolist(),
            seed=self._config.seed << 32 | task.id,
        )

    def _accept(self, task: Task, answer: DenoiseAnswer) -> tuple[np.ndarray, int]:
        images = decode_images(answer.denoised)
        if images.shape != (len(task.slots), *self._shape):
            raise SfbdError(f"its shape is {images.shape}")
        if (np.abs(images) > 1).any():
            raise SfbdError("it lies outside the pixel range")
        return images, answer.weights_version
