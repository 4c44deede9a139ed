"""The denoiser's default batch fits a small GPU, counted on tensors that hold no data."""

import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from sfbd import corrupt
from sfbd.device import inference_batch
from sfbd.diffusion.precondition import build_predictor
from sfbd.training.resolve import Machine, resolve
from sfbd_services.trainer.run.job import open_pool


class PeakBytes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.peak, self._alive = 0, weakref.WeakSet()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        for value in result if isinstance(result, tuple | list) else [result]:
            if isinstance(value, torch.Tensor):
                self._alive.add(value.untyped_storage())
        self.peak = max(self.peak, sum(storage.nbytes() for storage in self._alive))
        return result


@pytest.mark.parametrize(("preset", "side"), [("cifar10", 32), ("celeba", 64)])
def test_a_task_takes_under_2_gb_even_in_float32(preset, side, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # It refuses "meta".
    card = SimpleNamespace(total_memory=4 * 10**9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    images = np.random.default_rng(0).integers(0, 256, (2, side, side, 3), np.uint8)
    corrupt(images, tmp_path / "dataset", 0.2)
    pool, shape = open_pool([tmp_path / "dataset"]), (3, side, side)
    config = resolve({"preset": preset}, pool, Machine(gpu=True), {})
    count = min(config.flow.task_size, inference_batch(shape, torch.device("cuda")))
    with torch.device("meta"), torch.no_grad():
        denoiser = build_predictor(config.network, config.scale, shape, 0).eval()
        with PeakBytes() as activations:
            labels = torch.full((count,), -1)
            denoiser(torch.empty(count, *shape), torch.ones(count, 1, 1, 1), labels)
    weights = sum(parameter.nbytes for parameter in denoiser.parameters())
    assert activations.peak > count * config.network.width * side**2 * 4
    assert weights + activations.peak < 2e9
