"""What a GPU would compile, counted by a backend that generates no code."""

import sys

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounter

from harness import free_port, train
from harness.one_step import gradient
from sfbd_services.denoiser.worker import DenoiserWorker
from sfbd_services.trainer.ranks import Ranks

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def whole(tiny_dataset):
    return gradient(tiny_dataset, Ranks(CPU), {})


def error(got, true):
    return np.linalg.norm(got - true) / np.linalg.norm(true)


def test_micro_batches_give_the_gradient_of_one_batch(tiny_dataset, whole):
    assert error(gradient(tiny_dataset, Ranks(CPU), {"train.micro_batch": 3}), whole) < 1e-4


def test_two_ranks_compile_one_graph_each_and_give_the_gradient_of_one_batch(
    tiny_dataset, whole, tmp_path, processes
):
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    command = sys.executable, "-m", "harness.one_step", tiny_dataset, tmp_path
    shared["PYTHONPATH"] = ":".join(sys.path)
    for rank in [processes.start(*command, env=shared | {"RANK": rank}) for rank in "01"]:
        rank.finish()
    first, second = (np.load(tmp_path / f"{rank}.npz") for rank in "01")
    assert (first["graphs"], second["graphs"]) == (1, 1)
    assert (first["gradient"] == second["gradient"]).all()
    assert error(first["gradient"], whole) < 1e-4


def test_a_compiler_that_fails_leaves_training_uncompiled(tiny_dataset, whole, caplog):
    def broken(graph, inputs):
        raise OSError("no Python.h")

    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=broken):
        got = gradient(tiny_dataset, Ranks(CPU), {"train.compile": "on"})
    assert (got == whole).all()
    [said] = [line for line in caplog.messages if line.startswith("running uncompiled")]
    assert "no Python.h" in said


def test_the_denoiser_compiles_once_for_tasks_of_any_size(tiny_dataset, tmp_path):
    torch.compiler.reset()
    counter, worker = CompileCounter(), DenoiserWorker(CPU, None, "float32", compile=True)
    # Tasks of 7, 5 and 3 images, on several versions of the weights.
    settings = {"flow.task_size": 7, "denoise.boost": 1.1}
    with torch.compiler.set_stance(force_backend=counter):
        train(tiny_dataset, tmp_path / "compiled", settings, workers=[worker])
    assert counter.frame_count == 1
    plain = DenoiserWorker(CPU, None, "float32")
    train(tiny_dataset, tmp_path / "plain", settings, workers=[plain])
    noisy = np.random.default_rng(0).normal(size=(3, 1, 8, 8))
    with torch.compiler.set_stance("force_eager"):
        assert error(worker._model.denoise(noisy, 0.3), plain._model.denoise(noisy, 0.3)) < 1e-3
