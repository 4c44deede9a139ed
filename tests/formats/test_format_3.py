"""A dataset, a model and a checkpoint of format 3. Never rewrite them."""

import shutil
from pathlib import Path

import numpy as np

import sfbd
from harness import saved, train
from sfbd.data.dataset import open_dataset

STORED = Path(__file__).parent / "format-3"


def test_the_dataset_knows_its_people():
    dataset = open_dataset(STORED / "dataset")
    assert dataset.knows_people and np.bincount(dataset.people).tolist() == [2] * 24


def test_the_model_draws_the_same_images_and_keeps_its_verdict():
    model = sfbd.load(STORED / "model")
    assert np.abs(model.sample(4).astype(int) - np.load(STORED / "samples.npy")).mean() < 1
    assert model.spec.privacy.verdict == "limit lifted"


def test_the_checkpoint_opens_whole_and_trains_on(tmp_path):
    run, held = shutil.copytree(STORED / "run", tmp_path / "run"), {"privacy.unseen": 10}
    train(STORED / "dataset", run, held | {"train.steps": 10})
    assert saved(run) == saved(STORED / "run")
    assert train(STORED / "dataset", run, held).model_step == 20
