"""Cheap, old and absent cards. Only torch's answers about the card are made up."""

import tomllib

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from harness import TINY
from sfbd import corrupt
from sfbd.device import pick_device
from sfbd.errors import SfbdError
from sfbd.model.files import ModelSpec
from sfbd.model.trained import Model
from sfbd.training.resolve import Machine, resolve
from sfbd_services.cli import app
from sfbd_services.trainer.run.job import open_pool


def pretend(monkeypatch, card, driver_works=True):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    for name, answer in {
        "device_count": 1,
        "is_available": driver_works,
        "get_device_capability": card,
        "get_device_name": "card",
        "get_arch_list": ["sm_75", "sm_80", "sm_90a", "compute_120"],
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)


@pytest.mark.parametrize("card", [(7, 5), (8, 9), (9, 0), (13, 0)])
def test_a_card_with_kernels_is_the_default(card, monkeypatch):
    pretend(monkeypatch, card)
    assert pick_device() == torch.device("cuda:0")


@pytest.mark.parametrize(
    ("card", "driver_works", "advice"),
    [
        ((6, 1), True, "no kernels.*--torch-backend=cu126"),
        ((7, 0), True, "no kernels.*--torch-backend=cu126"),
        ((10, 0), True, "no kernels.*--torch-backend=auto"),
        ((8, 0), False, "too old.*--torch-backend=auto"),
    ],
)
def test_a_card_that_cannot_work_is_not_passed_over(card, driver_works, advice, monkeypatch):
    pretend(monkeypatch, card, driver_works)
    with pytest.raises(SfbdError, match=advice):
        pick_device()
    assert pick_device("cpu") == torch.device("cpu")


def test_the_micro_batch_fits_the_free_memory(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3), np.uint8)
    corrupt(images, tmp_path / "dataset", 0.2)
    pool = open_pool([tmp_path / "dataset"])

    def fitted(gigabytes, **train):
        asked = {"preset": "cifar10"} | {f"train.{key}": value for key, value in train.items()}
        machine = Machine(gpu=True, free_bytes=gigabytes * 10**9)
        return resolve(asked, pool, machine, {}).train.micro_batch

    assert [fitted(free) for free in (1, 4, 8, 16, 80)] == [1, 8, 32, 64, 512]
    assert (fitted(8, precision="float32"), fitted(8, micro_batch=100)) == (16, 100)


def test_a_model_leaves_float16_when_it_overflows(tiny_dataset, caplog):
    pool = open_pool([tiny_dataset])
    spec = ModelSpec.of(resolve(TINY, pool, Machine(gpu=False), {}), pool)
    half, full = (Model(spec, torch.device("cpu"), name) for name in ("float16", "float32"))
    weights = {name: value.numpy() for name, value in full.predictor.state_dict().items()}
    weights["network.conditioning.mix.0.bias"][:] = 1e5
    half.set_weights(weights)
    assert (half.sample(2) == full.sample(2)).all()
    assert caplog.messages == ["float16 overflowed: going on in float32"]


def test_a_dry_run_plans_for_a_gpu_that_is_not_there(tiny_dataset, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    words = ["train", str(tiny_dataset), "--dry-run", "--device=cuda", "--set=privacy.limit=1"]
    plan = tomllib.loads(CliRunner().invoke(app, words).stdout)
    assert (plan["train"]["batch_size"], plan["checkpoint"]["every_seconds"]) == (64, 300)
    assert "this machine has none" in str(CliRunner().invoke(app, [*words, "--time=1h"]).exception)
