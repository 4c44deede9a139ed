"""The Denoising gRPC service."""

from collections.abc import Iterator

import grpc
import numpy as np

from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.flow.ledger import Task
from sfbd.v1.denoising_pb2 import DenoiseAnswer, DenoiseTask
from sfbd.v1.denoising_pb2_grpc import DenoisingServicer
from sfbd_services.rpc.codec import decode_images, encode_images
from sfbd_services.trainer.api.work import WorkStreams
from sfbd_services.trainer.flow.board import Board
from sfbd_services.trainer.flow.refresher import Denoised


class DenoisingService(DenoisingServicer):
    def __init__(self, pool: Pool, seed: int, board: Board[Denoised], streams: WorkStreams) -> None:
        self._pool, self._seed, self._board, self._streams = pool, seed, board, streams

    def Work(
        self, answers: Iterator[DenoiseAnswer], context: grpc.ServicerContext
    ) -> Iterator[DenoiseTask]:
        greeting = {"task-size": str(self._streams.flow.task_size)}
        return self._streams.serve(
            self._board, answers, context, self._describe, self._accept, greeting
        )

    def _describe(self, task: Task) -> DenoiseTask:
        noisy, slots = self._pool.noisy, np.asarray(task.slots)
        return DenoiseTask(
            noisy=encode_images(noisy.read(slots)),
            sigmas=noisy.sigmas[slots].tolist(),
            labels=noisy.labels[slots].tolist(),
            seed=self._seed << 32 | task.id,
        )

    def _accept(self, task: Task, answer: DenoiseAnswer) -> Denoised:
        images = decode_images(answer.denoised)
        if images.shape != (len(task.slots), *self._pool.shape):
            raise SfbdError(f"its shape is {images.shape}")
        if (np.abs(images) > 1).any():
            raise SfbdError("it lies outside the pixel range")
        return Denoised(images, answer.weights_version)
