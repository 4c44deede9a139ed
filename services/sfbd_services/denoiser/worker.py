"""The γ-D-Proj step of Algorithm 1, a task at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from sfbd.model.files import ModelSpec
from sfbd.model.trained import Model
from sfbd.training.compiling import compiled
from sfbd.v1.denoising_pb2 import DenoiseAnswer, DenoiseTask
from sfbd.v1.denoising_pb2_grpc import DenoisingStub
from sfbd_services.rpc.codec import decode_images, encode_images
from sfbd_services.rpc.worker import Worker


@dataclass(eq=False)
class DenoiserWorker(Worker):
    compile: bool = False

    def build(self, spec: ModelSpec) -> Model:
        model = super().build(spec)
        if self.compile:
            model.batch_size = min(model.batch_size, int(self._greeting["task-size"]))
            forward = compiled(model.predictor.forward, self.device)
            model.predictor.forward = _at_one_size(forward, model.batch_size)  # type: ignore[method-assign]
        return model

    def prove(self, model: Model, count: int) -> None:
        model.denoise(np.zeros((count, *model.shape), np.float16), model.spec.scale.sigma_data)

    def open_stream(self, answers: Iterator[DenoiseAnswer]) -> Any:
        return DenoisingStub(self.channel).Work(answers, metadata=self.work_metadata)

    def answer(self, task: DenoiseTask, model: Model) -> DenoiseAnswer:
        noisy = decode_images(task.noisy)
        denoised = model.denoise(noisy, list(task.sigmas), list(task.labels), seed=task.seed)
        return DenoiseAnswer(denoised=encode_images(denoised))


def _at_one_size(forward: Callable[..., Tensor], size: int) -> Callable[..., Tensor]:
    """Inputs are copied into new tensors of `size` images: a new shape or stride would compile."""

    def padded(tensor: Tensor) -> Tensor:
        whole = tensor.new_empty(size, *tensor.shape[1:])
        whole[: len(tensor)], whole[len(tensor) :] = tensor, tensor[-1]  # A valid σ and label.
        return whole

    def call(*inputs: Any) -> Tensor:
        output = forward(*(padded(one) if isinstance(one, Tensor) else one for one in inputs))
        return output[: len(inputs[0])]

    return call
