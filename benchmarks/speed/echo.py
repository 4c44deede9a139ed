"""A denoiser that does all of a worker's talking and none of its arithmetic."""

import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch

from sfbd.config.settings import Settings
from sfbd.model.trained import Model
from sfbd.v1.denoising_pb2 import DenoiseAnswer, DenoiseTask
from sfbd_services.denoiser.worker import DenoiserWorker
from sfbd_services.rpc.codec import decode_images, encode_images
from sfbd_services.rpc.connection import Connection
from sfbd_services.trainer.hosting import Hosting, Running
from sfbd_services.trainer.service import run_trainer


class _Echo(DenoiserWorker):
    def answer(self, task: DenoiseTask, model: Model) -> DenoiseAnswer:
        return DenoiseAnswer(denoised=encode_images(decode_images(task.noisy).clip(-1, 1)))


def _serve(connection: Connection) -> None:
    _Echo(torch.device("cpu")).run(connection)


@contextmanager
def _echoing(run: Running) -> Iterator[None]:
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=[run.connection])
    process.start()
    try:
        yield
    finally:
        process.kill()


def train_with_echo(datasets: Sequence[Path], out: Path, asked: Settings, hosting: Hosting) -> None:
    hosting = replace(hosting, own_workers=True, companions=[_echoing, *hosting.companions])
    run_trainer(datasets, out, asked, hosting)
