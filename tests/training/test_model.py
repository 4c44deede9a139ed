import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import sfbd
from harness import make_dataset, train
from sfbd import SfbdError
from sfbd.data.dataset import open_dataset
from sfbd.data.pixels import to_bytes
from sfbd.model.files import ModelFiles
from sfbd_services.cli.generate import app


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("model")
    train(make_dataset(root / "dataset", noisy=130), root / "run")
    return root / "run/model"


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.parametrize("solver", ["multistep", "sde"])
def test_an_image_depends_only_on_its_seed(folder, solver):
    model = sfbd.load(folder)
    batch = model.sample(8, solver=solver).astype(int)
    assert np.abs(model.sample(1, seed=7, solver=solver) - batch[7]).max() <= 2
    assert np.abs(batch[6] - batch[7]).max() > 20


def test_nan_weights_are_an_error_and_not_black_images(folder, tmp_path):
    spec, weights = ModelFiles.read(folder).decode("the model")
    weights["network.head.bias"] = weights["network.head.bias"] * np.nan
    for name, content in ModelFiles.encode(spec, weights).by_name().items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(SfbdError, match=r"network\.head\.bias holds NaN"):
        sfbd.load(tmp_path)


@pytest.mark.parametrize(
    ("images", "sigma", "cause"),
    [
        (np.zeros((2, 1, 8, 8), np.uint8), 0.3, "denoises floats"),
        (np.zeros((2, 8, 8, 1)), 0.3, "N x 1 x 8 x 8"),
        (np.zeros((2, 1, 8, 8)), 0, "positive"),
        (np.zeros((2, 1, 8, 8)), [0.1, 0.2, 0.3], "each of the 2"),
        (np.full((2, 1, 8, 8), np.nan), 0.3, "not finite"),
    ],
)
def test_denoise_names_what_is_wrong(folder, images, sigma, cause):
    with pytest.raises(SfbdError, match=cause):
        sfbd.load(folder).denoise(images, sigma)


def test_each_image_is_denoised_from_its_own_sigma(folder):
    model, noisy = sfbd.load(folder), open_dataset(folder.parents[1] / "dataset").noisy[:2]
    mixed = model.denoise(noisy, [0.1, 0.6])
    for row, sigma in enumerate([0.1, 0.6]):
        assert np.abs(mixed[row] - model.denoise(noisy, sigma)[row]).max() < 0.02
    assert np.abs(mixed[1] - model.denoise(noisy, 0.1)[1]).max() > 0.1


def test_sample_writes_the_same_images_as_pictures_and_as_an_array(folder, tmp_path):
    for out in ("images", "images.npy"):
        command(
            "sample", folder, "--count=5", "--seed=3", "--batch-size=2", "--out", tmp_path / out
        )
    array = np.load(tmp_path / "images.npy")
    assert (array.shape, array.dtype) == ((5, 8, 8, 1), np.uint8)
    assert (np.asarray(Image.open(tmp_path / "images/000007.png")) == array[4, ..., 0]).all()
    with pytest.raises(SfbdError, match="already exists"):
        command("sample", folder, "--out", tmp_path / "images.npy")


def test_denoise_restores_every_image_into_a_private_file(folder, tmp_path):
    dataset, out = folder.parents[1] / "dataset", tmp_path / "restored.npy"
    command("denoise", folder, dataset, "--batch-size=64", "--out", out)
    expected = to_bytes(sfbd.load(folder).denoise(open_dataset(dataset).noisy, 0.3))
    assert np.abs(np.load(out).transpose(0, 3, 1, 2).astype(int) - expected).max() <= 2
    assert (len(expected), out.stat().st_mode & 0o777) == (130, 0o600)
