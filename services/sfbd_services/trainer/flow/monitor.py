"""The trainer's side of evaluation: it issues the tasks, and steers γ by their answers."""

import math
import time
from collections.abc import Iterator
from typing import Any

import grpc
import numpy as np

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.flow.gamma import GammaController
from sfbd.flow.ledger import Task
from sfbd.v1.evaluation_pb2 import EvaluateAnswer, EvaluateTask, ReferenceChunk, ReferencesRequest
from sfbd.v1.evaluation_pb2_grpc import EvaluationServicer
from sfbd_services.rpc.codec import CHUNK_BYTES, decode_images, encode_images
from sfbd_services.trainer.control import Control
from sfbd_services.trainer.flow.board import Board
from sfbd_services.trainer.flow.publisher import Publisher

FIGURES = ("kid", "noisy_kid", "copy_rate")
_MOST_REFERENCES = 1000


class Monitor(EvaluationServicer):
    def __init__(self, config: Config, pool: Pool, control: Control, publisher: Publisher) -> None:
        self._config, self._pool, self._control = config, pool, control
        flow = config.flow
        self.board: Board[EvaluateAnswer] = Board("evaluator", flow, control, publisher)
        self.controller = GammaController(flow.gamma_initial, flow.gamma_ceiling, flow.gamma_memory)
        self.issued_step = 0
        self.latest: dict[str, Any] = {}
        """The newest figures, under their names in the status."""
        self.arrived_at = time.time()

    @property
    def steers(self) -> bool:
        """Whether the run's result depends on the evaluations."""
        exact = self._config.flow.pacing == "exact"
        return exact and self._config.has_cache and self._control.gamma == "auto"

    def is_due(self, step: int) -> bool:
        every = self._config.eval.every
        if not every or step % every or step <= self.issued_step:
            return False
        with self._control.changed:
            return self.steers or not self.board.ledger.uncommitted()

    def issue(self, step: int) -> None:
        flow, last = self._config.flow, step == self._config.train.steps
        lag = 0 if last or flow.pacing == "async" else flow.lag * flow.round_steps
        with self._control.changed:
            self.board.ledger.issue(step, step + lag)
            self._control.changed.notify_all()
        if not last:  # A run that is extended evaluates this step again, as a longer one would.
            self.issued_step = step

    def owes(self, step: int) -> bool:
        with self._control.changed:
            return self.board.ledger.owes(step)

    def commit(self, step: int) -> list[tuple[dict[str, Any], np.ndarray]]:
        """Take in the answers that are due, and return the figures and the preview of each."""
        with self._control.changed:
            answers = self.board.ledger.collect(step)
        train, results = self._config.train, []
        for task, answer in answers:
            figures = {name: getattr(answer, name) for name in FIGURES if answer.HasField(name)}
            if answer.extractor != self.latest.get("extractor"):
                self.controller.worst_kid = 0.0  # Each extractor has a scale of its own.
            if train.pretrain_steps <= task.version < train.steps:
                signal = figures.get("kid", figures.get("noisy_kid", math.nan))
                self.controller.observe(signal, answer.copy_rate)
            self.latest = figures | {
                "extractor": answer.extractor,
                "kid_step": answer.weights_version,
            }
            self.arrived_at = time.time()
            results.append((self.latest, decode_images(answer.preview)))
        return results

    def state_dict(self) -> dict[str, Any]:
        with self._control.changed:
            return {
                "ledger": self.board.ledger.state_dict(),
                "mean_square": self.controller.mean_square,
                "worst_kid": self.controller.worst_kid,
                "issued_step": self.issued_step,
                "latest": self.latest,
                "arrived_at": self.arrived_at,
            }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._config.eval.every:
            self.board.ledger.load_state_dict(state["ledger"])
        self.controller.mean_square = state["mean_square"]
        self.controller.worst_kid = state["worst_kid"]
        self.issued_step, self.latest = state["issued_step"], state["latest"]
        self.arrived_at = state["arrived_at"]

    def Work(
        self, answers: Iterator[EvaluateAnswer], context: grpc.ServicerContext
    ) -> Iterator[EvaluateTask]:
        return self.board.serve(answers, context, self._describe, self._accept)

    def References(
        self, request: ReferencesRequest, context: grpc.ServicerContext
    ) -> Iterator[ReferenceChunk]:
        clean, noisy = self._pool.clean, self._pool.noisy
        # Of several noise levels, the lowest shows the most.
        quietest = np.arange(np.searchsorted(noisy.sigmas, noisy.sigmas[0], "right"))
        most = min(_MOST_REFERENCES, 2 * self._config.eval.samples)
        chunk = max(1, CHUNK_BYTES // (2 * math.prod(self._pool.shape)))
        for images, indices in ((clean, clean.survey(_MOST_REFERENCES)), (noisy, quietest[:most])):
            for start in range(0, len(indices), chunk):
                part = indices[start : start + chunk]
                sigma = float(images.sigmas[part[0]])
                yield ReferenceChunk(images=encode_images(images.read(part)), sigma=sigma)

    def _describe(self, task: Task) -> EvaluateTask:
        settings = self._config.eval
        extractor = "" if settings.extractor == "auto" else settings.extractor
        return EvaluateTask(samples=settings.samples, extractor=extractor)

    def _accept(self, task: Task, answer: EvaluateAnswer) -> EvaluateAnswer:
        if not all(math.isfinite(getattr(answer, name)) for name in FIGURES):
            raise SfbdError("a figure is NaN or infinite")
        if not 0 <= answer.copy_rate <= 1:
            raise SfbdError("its copy rate is not a share")
        if decode_images(answer.preview).shape[1:] != self._pool.shape:
            raise SfbdError(f"its preview has shape {tuple(answer.preview.shape)}")
        return answer
