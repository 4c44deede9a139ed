"""Generates from the published weights, and compares the result with the run's own images."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sfbd.data.pixels import to_bytes, to_unit
from sfbd.model.trained import Model
from sfbd.quality.copies import copy_rate
from sfbd.quality.distances import kid
from sfbd.quality.features import Extractor, default_extractor, load_extractor
from sfbd.v1.evaluation_pb2 import EvaluateAnswer, EvaluateTask, ReferencesRequest
from sfbd.v1.evaluation_pb2_grpc import EvaluationStub
from sfbd_services.rpc.codec import CHUNK_BYTES, decode_images, encode_images
from sfbd_services.rpc.worker import TRANSFER_SECONDS, Worker

_PREVIEW_IMAGES = 16


@dataclass(frozen=True)
class _References:
    clean: np.ndarray
    clean_features: np.ndarray
    noisy_features: np.ndarray
    sigma: float


class EvaluatorWorker(Worker):
    def __init__(
        self, device: torch.device, batch_size: int | None = None, weights: Path | None = None
    ) -> None:
        super().__init__(device, batch_size)
        self._weights = weights
        self._extractor: Extractor | None = None
        self._references: _References | None = None

    def open_stream(self, answers: Iterator[EvaluateAnswer]) -> Any:
        self._references = None
        return EvaluationStub(self.channel).Work(answers, metadata=self.work_metadata)

    def answer(self, task: EvaluateTask, model: Model) -> EvaluateAnswer:
        name = task.extractor or default_extractor(self.device)
        if self._extractor is None or self._extractor.name != name:
            self._extractor = load_extractor(name, self.device, self._weights)
        extract = self._extractor
        references = self._references = self._references or self._fetch_references(extract)
        # The same seeds every time, so that a change in the figures is a change in the model.
        images = model.sample(task.samples).transpose(0, 3, 1, 2)
        shown = max(1, min(_PREVIEW_IMAGES, CHUNK_BYTES // images[0].size))
        answer = EvaluateAnswer(extractor=name, preview=encode_images(to_unit(images[:shown])))
        if len(references.clean) >= 2:
            answer.kid = kid(extract(images), references.clean_features)
            answer.copy_rate = copy_rate(images, references.clean)
        if len(references.noisy_features) >= 2:
            noise = np.random.default_rng(0).standard_normal(images.shape, np.float32)
            renoised = _squeeze(to_unit(images) + references.sigma * noise, references.sigma)
            answer.noisy_kid = kid(extract(renoised), references.noisy_features)
        return answer

    def _fetch_references(self, extract: Extractor) -> _References:
        call = EvaluationStub(self.channel).References
        chunks = list(call(ReferencesRequest(), TRANSFER_SECONDS, self.connection.metadata))
        noisy = np.concatenate([decode_images(chunk.images) for chunk in chunks if chunk.sigma])
        parts = [decode_images(chunk.images) for chunk in chunks if not chunk.sigma]
        clean, sigma = to_bytes(np.concatenate([noisy[:0], *parts])), chunks[-1].sigma
        features = extract(np.concatenate([clean, _squeeze(noisy, sigma)]))
        return _References(clean, features[: len(clean)], features[len(clean) :], sigma)


def _squeeze(noisy: np.ndarray, sigma: float) -> np.ndarray:
    """Noisy images in the 8 bits that an extractor takes, with little of the noise clipped."""
    return to_bytes(noisy / (1 + 2 * sigma))
