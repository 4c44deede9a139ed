"""A model and a checkpoint of format 2, trained on format 1's dataset. Never rewrite them."""

import shutil
from pathlib import Path

import numpy as np

import sfbd
from harness import saved, train

STORED = Path(__file__).parent / "format-2"
DATASET = Path(__file__).parent / "format-1/dataset"


def test_the_model_draws_the_same_images():
    drawn = sfbd.load(STORED / "model").sample(4).astype(int)
    assert np.abs(drawn - np.load(STORED / "samples.npy")).mean() < 1


def test_the_checkpoint_opens_whole_and_trains_on(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    held = {"privacy.unseen": 5, "privacy.limit": 0.6}
    assert train(DATASET, run, held | {"train.steps": 10}).membership_step == 10
    assert saved(run) == saved(STORED / "run")
    assert train(DATASET, run, held).model_step == 20
    assert sfbd.load(run / "model").classes == ("a", "b")
