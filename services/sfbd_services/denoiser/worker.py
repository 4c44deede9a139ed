"""The γ-D-Proj step of Algorithm 1, a task at a time."""

from collections.abc import Iterator
from typing import Any

from sfbd.model.trained import Model
from sfbd.v1.denoising_pb2 import DenoiseAnswer, DenoiseTask
from sfbd.v1.denoising_pb2_grpc import DenoisingStub
from sfbd_services.rpc.codec import decode_images, encode_images
from sfbd_services.rpc.worker import Worker


class DenoiserWorker(Worker):
    def open_stream(self, answers: Iterator[DenoiseAnswer]) -> Any:
        return DenoisingStub(self.channel).Work(answers, metadata=self.work_metadata)

    def answer(self, task: DenoiseTask, model: Model) -> DenoiseAnswer:
        noisy = decode_images(task.noisy)
        denoised = model.denoise(noisy, list(task.sigmas), list(task.labels), seed=task.seed)
        return DenoiseAnswer(denoised=encode_images(denoised))
