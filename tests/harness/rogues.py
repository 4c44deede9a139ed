"""Real workers that spoil every answer before they send it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from sfbd_services.denoiser.worker import DenoiserWorker
from sfbd_services.evaluator.worker import EvaluatorWorker
from sfbd_services.rpc.codec import decode_images, encode_images
from sfbd_services.rpc.worker import Worker

type Spoil = Callable[[np.ndarray], np.ndarray]
SPOILS: dict[str, Spoil] = {
    "NaN": lambda images: np.full_like(images, np.nan),
    "the wrong shape": lambda images: images[..., 1:],
    "values out of range": lambda images: images + 3,
}


def rogue(role: str, spoil: Spoil) -> Worker:
    """A denoiser whose images, or an evaluator whose preview and KID, go through `spoil`."""
    worker = {"denoiser": DenoiserWorker, "evaluator": EvaluatorWorker}[role](torch.device("cpu"))
    honest = worker.answer

    def answer(task: Any, model: Any) -> Any:
        message = honest(task, model)
        field = message.denoised if role == "denoiser" else message.preview
        images = spoil(decode_images(field))
        if role == "evaluator" and np.isnan(images).any():
            message.kid = np.nan
        else:
            field.CopyFrom(encode_images(images))
        return message

    worker.answer = answer
    return worker
