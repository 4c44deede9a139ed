"""What a GPU would compile, counted by a backend that generates no code."""

import sys

import numpy as np
import pytest
import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounter
from torch._functorch.compilers import nop
from torch._inductor.graph import GraphLowering

from harness import free_port, train
from harness.one_step import gradient
from sfbd.networks.layers import label_table
from sfbd.training.compiling import compiled
from sfbd_services.denoiser.worker import DenoiserWorker, _at_one_size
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


def test_a_compiler_that_fails_on_the_backward_pass_alone_does_too(tiny_dataset, whole, caplog):
    def broken(graph, inputs):
        raise OSError("out of registers")

    torch.compiler.reset()
    backend = aot_autograd(fw_compiler=nop, bw_compiler=broken)
    with torch.compiler.set_stance(force_backend=backend):
        got = gradient(tiny_dataset, Ranks(CPU), {"train.compile": "on"})
    assert (got == whole).all()
    assert any("uncompiled" in line and "out of registers" in line for line in caplog.messages)


def test_the_compiler_keeps_channels_last_where_a_convolution_halves_its_channels(monkeypatch):
    decisions = []

    def decide(graph, inputs):
        decisions.append(GraphLowering.decide_layout_opt(graph, is_inference=False))
        return nop(graph, inputs)

    def compile_fx(graph, inputs, config_patches, **_):
        with torch._inductor.config.patch(config_patches):
            return aot_autograd(fw_compiler=decide)(graph, inputs)

    monkeypatch.setattr("torch._inductor.compile_fx.compile_fx", compile_fx)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)  # As for a GPU.
    inputs = torch.zeros(1, 256, 4, 4), torch.zeros(128, 256, 3, 3)
    for wrap in (torch.compile, lambda function: compiled(function, CPU)):
        torch.compiler.reset()
        wrap(lambda x, weight: torch.conv2d(x, weight))(*inputs)
    assert decisions == [False, True]


def test_a_short_task_is_padded_with_labels_that_the_network_has():
    table = label_table(0, 2)  # As a diffusers network with no classes has it.
    forward = _at_one_size(lambda labels: table(labels + 1), 4)
    assert forward(torch.full((3,), -1)).shape == (3, 2)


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
