"""Each method and feature through the one loop, with real workers."""

import json

import numpy as np
import pytest
import torch

import sfbd
from harness import TINY, saved, train
from sfbd import SfbdError
from sfbd.data.pool import Pool
from sfbd.model.files import ModelSpec
from sfbd.model.trained import Model
from sfbd.pixels import to_unit
from sfbd.training.resolve import Machine, resolve

LEARNS = {"train.steps": 120, "train.pretrain_steps": 40, "train.batch_size": 16}
LEARNS |= {"flow.round_steps": 20, "flow.task_size": 64, "sample.levels": 8}
# Flat images differ only in their mean, which even much noise does not hide.
LEARNS |= {"train.log_sigma_mean": 0.7, "train.steps": 480}


def brightness(samples):
    return to_unit(samples).mean((1, 2, 3))


def test_every_method_trains_and_each_is_different(dataset, tmp_path):
    data = dataset().path
    methods = [
        {},
        {"train.pretrain": "clean"},
        {"flow.clean_weight": 0.5},
        {"method": "sfbd", "flow.gamma": 1},
        {"method": "ambient"},
        {"method": "consistency"},
        {"method": "clean"},
        {"denoise.solver": "sde"},
        {"train.optimizer": "radam", "train.augment": 0.5},
    ]
    weights = set()
    for number, settings in enumerate(methods):
        run = tmp_path / f"run-{number}"
        assert train(data, run, settings).step == 20
        weights.add(saved(run)["learner"])
    assert len(weights) == len(methods)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 30, 30), (3, 32, 64), (1, 7, 13)])
def test_any_size_trains_and_samples(dataset, tmp_path, shape):
    deep = {"network.multipliers": [1, 1, 2], "network.blocks": [1, 1, 1], "train.steps": 8}
    train(dataset(noisy=5, clean=5, shape=shape).path, tmp_path / "run", deep)
    assert sfbd.load(tmp_path / "run/model").sample(2).shape == (2, *shape[1:], shape[0])


@pytest.mark.parametrize("clean", [0, 1, 2])
def test_few_or_no_clean_images_still_train(dataset, tmp_path, clean):
    settings = LEARNS | {"flow.gamma": "auto", "eval.every": 20, "eval.samples": 16}
    settings |= {"flow.gamma_initial": 0.05, "flow.gamma_ceiling": 1}
    status = train(dataset(clean=clean).path, tmp_path / "run", settings)
    assert (status.gamma > 0.05) == (clean == 2)
    assert status.HasField("kid") == (clean == 2)
    levels = brightness(sfbd.load(tmp_path / "run/model").sample(64))
    assert np.median(np.abs(levels)) == pytest.approx(0.78, abs=0.15)


def test_a_class_is_drawn_on_request_and_survives_a_warm_start(dataset, tmp_path):
    train(dataset(labelled=True).path, tmp_path / "first", LEARNS)
    start = {"init": str(tmp_path / "first/model"), "train.steps": 4, "sample.levels": 8}
    start |= {"train.learning_rate": 1e-5, "train.muon_learning_rate": 1e-5}
    train(dataset(labelled=True).path, tmp_path / "second", start)
    for run in ("first", "second"):
        model = sfbd.load(tmp_path / run / "model")
        assert (brightness(model.sample(16, label="dark")) < -0.3).all()
        assert (brightness(model.sample(16, label="light")) > 0.3).all()
        assert 0.2 < (brightness(model.sample(64)) > 0).mean() < 0.8
    with pytest.raises(SfbdError, match="no class 'grey'; it has dark, light"):
        model.sample(1, label="grey")


def test_a_warm_start_of_another_shape_is_refused(dataset, tmp_path):
    train(dataset().path, tmp_path / "first")
    with pytest.raises(SfbdError, match=r"shape \(1, 8, 8\), not \(3, 8, 8\)"):
        train(dataset(shape=(3, 8, 8)).path, tmp_path / "second", {"init": str(tmp_path / "first")})


def test_the_model_folder_holds_no_path(dataset, tmp_path):
    train(dataset().path, tmp_path / "first")
    train(dataset().path, tmp_path / "run", {"init": str(tmp_path / "first"), "eval.every": 20})
    model = tmp_path / "run/model"
    assert all(str(tmp_path).encode() not in file.read_bytes() for file in model.iterdir())
    card = (model / "README.md").read_text("utf-8")
    assert "| About 40 images, each counted as a person, at σ = 0.3 |" in card
    assert "random features" in card
    assert json.loads((model / "config.json").read_text())["format"] == 3


def test_unlabelled_images_are_sampled_in_their_proportion(dataset):
    pool = Pool([dataset(noisy=180, clean=0), dataset(noisy=20, clean=0, labelled=True)])
    model = Model(
        ModelSpec.of(resolve(TINY, pool, Machine(gpu=False), {}), pool), torch.device("cpu")
    )
    asked = []
    model.predictor.register_forward_pre_hook(lambda _, inputs: asked.extend(inputs[2].tolist()))
    model.sample(500, levels=1, guidance=1)
    assert asked.count(-1) / len(asked) == pytest.approx(0.9, abs=0.04)
    assert set(asked) == {-1, 0, 1}


def test_a_start_without_classes_denoises_as_its_conditional_parent(dataset, tmp_path):
    data = dataset(labelled=True)
    train(data.path, tmp_path / "first", {"train.precision": "float32"})
    still = {"train.learning_rate": 1e-12, "train.muon_learning_rate": 1e-12}
    train(dataset().path, tmp_path / "second", {"init": str(tmp_path / "first")} | still)
    parent, child = (sfbd.load(tmp_path / run / "model").predictor for run in ("first", "second"))
    inputs = torch.zeros(1), torch.tensor([-1]), torch.zeros(1, 15)
    assert torch.allclose(*(d.network.conditioning(*inputs) for d in (parent, child)), atol=1e-6)
    with pytest.raises(SfbdError, match="init = None, which cannot change"):
        train(data.path, tmp_path / "first", {"init": str(tmp_path / "second")})


def test_float16_learns_with_a_scaled_loss(dataset, tmp_path):
    data, losses = dataset().path, []
    for precision in ("float32", "float16"):
        status = train(data, tmp_path / precision, {"train.precision": precision})
        losses.append(status.loss)
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
    assert losses[1] != losses[0]
