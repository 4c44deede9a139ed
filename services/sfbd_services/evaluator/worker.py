"""Generates from the published weights, and compares the result with the run's own images."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sfbd.measures.copies import copy_rate
from sfbd.measures.distances import kid
from sfbd.measures.features import Extractor, extractor_name, load_extractor
from sfbd.model.trained import Model
from sfbd.pixels import to_bytes, to_unit
from sfbd.v1.evaluation_pb2 import EvaluateAnswer, EvaluateTask, ReferencesRequest
from sfbd.v1.evaluation_pb2_grpc import EvaluationStub
from sfbd_services.rpc.codec import CHUNK_BYTES, decode_images, encode_images
from sfbd_services.rpc.worker import TRANSFER_SECONDS, Worker

_PREVIEW_IMAGES = 16


class _References(NamedTuple):
    images: np.ndarray
    features: np.ndarray


@dataclass(eq=False)
class EvaluatorWorker(Worker):
    weights: Path | None = None
    """The extractor's."""
    _extractor: Extractor | None = None
    _references: _References | None = None

    def open_stream(self, answers: Iterator[EvaluateAnswer]) -> Any:
        self._references = None
        return EvaluationStub(self.channel).Work(answers, metadata=self.work_metadata)

    def prove(self, model: Model, count: int) -> None:
        if name := self._greeting.get("extractor"):
            self._extractor_called(name)(model.sample(count, levels=2).transpose(0, 3, 1, 2))

    def answer(self, task: EvaluateTask, model: Model) -> EvaluateAnswer:
        extract = self._extractor_called(task.extractor or "auto")
        references = self._references = self._references or self._fetch_references(extract, model)
        # The same seeds every time, so that a change in the figures is a change in the model.
        images = model.sample(task.samples).transpose(0, 3, 1, 2)
        shown = max(1, min(_PREVIEW_IMAGES, len(images), CHUNK_BYTES // images[0].size))
        answer = EvaluateAnswer(
            extractor=extract.name, preview=encode_images(to_unit(images[:shown]))
        )
        answer.preview_labels.extend(model.labels(shown).tolist())
        if len(references.images) >= 2:
            answer.kid = kid(extract(images), references.features)
            answer.copy_rate = copy_rate(images, references.images)
        return answer

    def _extractor_called(self, name: str) -> Extractor:
        name = extractor_name(name, self.device)
        if self._extractor is None or self._extractor.name != name:
            self._extractor = load_extractor(name, self.device, self.weights)
        return self._extractor

    def _fetch_references(self, extract: Extractor, model: Model) -> _References:
        call = EvaluationStub(self.channel).References
        chunks = call(ReferencesRequest(), TRANSFER_SECONDS, self.connection.metadata)
        parts = [decode_images(chunk.images) for chunk in chunks]
        clean = to_bytes(np.concatenate([np.empty((0, *model.shape), np.float16), *parts]))
        return _References(clean, extract(clean))
