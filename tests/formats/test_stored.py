"""What a release stored still opens. Never rewrite these folders: add one for a new format."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sfbd
from harness import train
from sfbd.data.dataset import open_dataset

pytestmark = pytest.mark.parametrize("stored", [Path(__file__).parent / "format-1"])


def distance(model, stored, name):
    """In grey levels. Processors differ in precision."""
    expected = np.load(stored / "samples.npz")[name]
    return np.abs(sfbd.load(model).sample(4).astype(int) - expected).mean()


def test_the_dataset_opens(stored):
    dataset = open_dataset(stored / "dataset")
    assert (dataset.sigma, dataset.classes) == (0.3, ("a", "b"))
    assert (dataset.noisy.shape, dataset.clean.shape) == ((12, 1, 8, 8), (4, 1, 8, 8))


def test_the_model_draws_the_same_images(stored):
    assert distance(stored / "model", stored, "stored") < 1


def test_the_checkpoint_resumes_to_the_same_model(stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    assert train(stored / "dataset", run).step == 20
    assert (
        distance(run / "model", stored, "finished") < 2 < distance(run / "model", stored, "stored")
    )
