"""The gRPC services that workers call: Denoising, Evaluation and Weights."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import grpc
import numpy as np

from sfbd.errors import SfbdError
from sfbd.flow.ledger import Task
from sfbd.v1.denoising_pb2 import DenoiseAnswer, DenoiseTask
from sfbd.v1.denoising_pb2_grpc import DenoisingServicer
from sfbd.v1.evaluation_pb2 import EvaluateAnswer, EvaluateTask, ReferenceChunk
from sfbd.v1.evaluation_pb2_grpc import EvaluationServicer
from sfbd.v1.weights_pb2 import FetchRequest, ModelChunk
from sfbd.v1.weights_pb2_grpc import WeightsServicer
from sfbd_services.rpc.codec import CHUNK_BYTES, decode_images, encode_images
from sfbd_services.trainer.api.work import WorkService
from sfbd_services.trainer.flow.evaluations import EvalResult
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.flow.refresher import Denoised
from sfbd_services.trainer.inbox import Inbox

_FIGURES = ("kid", "copy_rate")
"""Each is an optional field of both EvaluateAnswer and Status."""
_MOST_REFERENCES = 1000


class DenoisingService(WorkService[Denoised], DenoisingServicer):
    def greeting(self) -> dict[str, str]:
        return {"task-size": str(self.config.flow.task_size)}

    def describe(self, task: Task) -> DenoiseTask:
        noisy, slots = self.pool.noisy, np.asarray(task.slots)
        return DenoiseTask(
            noisy=encode_images(noisy.read(slots)),
            sigmas=noisy.sigmas[slots].tolist(),
            labels=noisy.labels[slots].tolist(),
            seed=self.config.seed << 32 | task.id,
        )

    def accept(self, task: Task, answer: DenoiseAnswer) -> Denoised:
        images = decode_images(answer.denoised)
        if images.shape != (len(task.slots), *self.pool.shape):
            raise SfbdError(f"its shape is {images.shape}")
        if (np.abs(images) > 1).any():
            raise SfbdError("it lies outside the pixel range")
        return Denoised(images, answer.weights_version)


class EvaluationService(WorkService[EvalResult], EvaluationServicer):
    def greeting(self) -> dict[str, str]:
        return {"extractor": self.config.eval.extractor} if self.config.eval.every else {}

    def describe(self, task: Task) -> EvaluateTask:
        settings = self.config.eval
        extractor = "" if settings.extractor == "auto" else settings.extractor
        return EvaluateTask(samples=settings.samples, extractor=extractor)

    def accept(self, task: Task, answer: EvaluateAnswer) -> EvalResult:
        figures = {name: getattr(answer, name) for name in _FIGURES if answer.HasField(name)}
        if not all(map(math.isfinite, figures.values())):
            raise SfbdError("a figure is NaN or infinite")
        if not 0 <= answer.copy_rate <= 1:
            raise SfbdError("its copy rate is not a share")
        if (preview := decode_images(answer.preview)).shape[1:] != self.pool.shape:
            raise SfbdError(f"its preview has shape {preview.shape}")
        names = dict(enumerate(self.pool.classes))
        classes = [names.get(label, "") for label in answer.preview_labels[: len(preview)]]
        return EvalResult(answer.weights_version, answer.extractor, figures, preview, classes)

    def References(self, request: Any, context: grpc.ServicerContext) -> Iterator[ReferenceChunk]:
        with _download("sending references", self.inbox, context):
            indices = self.pool.clean.survey(_MOST_REFERENCES)
            chunk = max(1, CHUNK_BYTES // (2 * math.prod(self.pool.shape)))
            for start in range(0, len(indices), chunk):
                images = self.pool.clean.read(indices[start : start + chunk])
                yield ReferenceChunk(images=encode_images(images))


@dataclass(eq=False)
class WeightsService(WeightsServicer):
    publisher: Publisher
    inbox: Inbox

    def Fetch(self, request: FetchRequest, context: grpc.ServicerContext) -> Iterator[ModelChunk]:
        with _download("sending weights", self.inbox, context):
            version, config, weights = self.publisher.fetch(request.version)
            yield ModelChunk(version=version, config=config)
            for at in range(0, len(weights), CHUNK_BYTES):
                yield ModelChunk(version=version, weights=bytes(weights[at : at + CHUNK_BYTES]))


@contextmanager
def _download(what: str, inbox: Inbox, context: grpc.ServicerContext) -> Iterator[None]:
    """If it fails the run does, as its worker would otherwise ask for ever."""
    with inbox.guard(what):
        yield
        return
    context.abort(grpc.StatusCode.UNAVAILABLE, f"{what} failed")
