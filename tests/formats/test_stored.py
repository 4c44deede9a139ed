"""What a release stored still opens. Never rewrite these folders: add one for a new format."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import sfbd
from harness import saved, train
from sfbd.data.dataset import open_dataset
from sfbd.pixels import to_bytes
from sfbd_services.trainer.run.checkpoint import newest_checkpoint

pytestmark = pytest.mark.parametrize("stored", [Path(__file__).parent / "format-1"])


def distance(model, stored, name):
    """In grey levels. Processors differ in precision."""
    expected = np.load(stored / "samples.npz")[name]
    model, randoms = sfbd.load(model), [np.random.default_rng(seed) for seed in range(4)]
    images = model.generate(randoms, released_labels(model), guidance=1)
    return np.abs(to_bytes(images).transpose(0, 2, 3, 1).astype(int) - expected).mean()


def released_labels(model):
    """Format 1's release drew image i's noise and then its class from the seed i."""
    counts = np.array([model.spec.unlabelled, *model.spec.classes.values()])
    for_each = [np.random.default_rng(seed) for seed in range(4)]
    for random in for_each:
        random.standard_normal(model.shape, np.float32)
    return [random.choice(len(counts), p=counts / counts.sum()) - 1 for random in for_each]


def test_the_dataset_opens(stored):
    dataset = open_dataset(stored / "dataset")
    assert (dataset.sigma, dataset.classes) == (0.3, ("a", "b"))
    assert (dataset.noisy.shape, dataset.clean.shape) == ((12, 1, 8, 8), (4, 1, 8, 8))


def test_the_model_draws_the_same_images(stored):
    assert distance(stored / "model", stored, "stored") < 1


def test_the_checkpoint_opens_whole_and_trains_on(stored, tmp_path):
    run = shutil.copytree(stored / "run", tmp_path / "run")
    as_stored = {"network.kind": "plain", "privacy.limit": 0.6}
    train(stored / "dataset", run, as_stored | {"train.steps": 10})
    assert newest_checkpoint(run / "checkpoints").state["format"] == 3
    assert saved(run) == saved(stored / "run")

    status = train(stored / "dataset", run, as_stored)
    assert (status.step, status.membership) == (20, "not measured")
    # Batches are drawn in another way now, so it ends near the release's result and not on it.
    assert distance(run / "model", stored, "finished") < distance(
        stored / "model", stored, "finished"
    )
