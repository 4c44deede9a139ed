"""The Evaluation gRPC service."""

import math
from collections.abc import Iterator

import grpc

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.flow.ledger import Task
from sfbd.v1.evaluation_pb2 import EvaluateAnswer, EvaluateTask, ReferenceChunk, ReferencesRequest
from sfbd.v1.evaluation_pb2_grpc import EvaluationServicer
from sfbd_services.rpc.codec import CHUNK_BYTES, decode_images, encode_images
from sfbd_services.trainer.api.work import WorkStreams, or_failing
from sfbd_services.trainer.flow.board import Board
from sfbd_services.trainer.flow.evaluations import EvalResult

FIGURES = ("kid", "copy_rate")
"""Each is an optional field of both EvaluateAnswer and Status."""
_MOST_REFERENCES = 1000


class EvaluationService(EvaluationServicer):
    def __init__(
        self, pool: Pool, config: Config, board: Board[EvalResult], streams: WorkStreams
    ) -> None:
        self._pool, self._settings, self._board, self._streams = pool, config.eval, board, streams

    def Work(
        self, answers: Iterator[EvaluateAnswer], context: grpc.ServicerContext
    ) -> Iterator[EvaluateTask]:
        greeting = {"extractor": self._settings.extractor} if self._settings.every else {}
        return self._streams.serve(
            self._board, answers, context, self._describe, self._accept, greeting
        )

    def References(
        self, request: ReferencesRequest, context: grpc.ServicerContext
    ) -> Iterator[ReferenceChunk]:
        return or_failing(self._references(), "sending references", self._streams.inbox, context)

    def _references(self) -> Iterator[ReferenceChunk]:
        indices = self._pool.clean.survey(_MOST_REFERENCES)
        chunk = max(1, CHUNK_BYTES // (2 * math.prod(self._pool.shape)))
        for start in range(0, len(indices), chunk):
            images = self._pool.clean.read(indices[start : start + chunk])
            yield ReferenceChunk(images=encode_images(images))

    def _describe(self, task: Task) -> EvaluateTask:
        settings = self._settings
        extractor = "" if settings.extractor == "auto" else settings.extractor
        return EvaluateTask(samples=settings.samples, extractor=extractor)

    def _accept(self, task: Task, answer: EvaluateAnswer) -> EvalResult:
        figures = {name: getattr(answer, name) for name in FIGURES if answer.HasField(name)}
        if not all(map(math.isfinite, figures.values())):
            raise SfbdError("a figure is NaN or infinite")
        if not 0 <= answer.copy_rate <= 1:
            raise SfbdError("its copy rate is not a share")
        if (preview := decode_images(answer.preview)).shape[1:] != self._pool.shape:
            raise SfbdError(f"its preview has shape {preview.shape}")
        names = dict(enumerate(self._pool.classes))
        classes = [names.get(label, "") for label in answer.preview_labels[: len(preview)]]
        return EvalResult(answer.weights_version, answer.extractor, figures, preview, classes)
