import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import sfbd
from harness import make_dataset, train
from harness.in_process import command
from sfbd import SfbdError
from sfbd.data.dataset import open_dataset
from sfbd.model.files import ModelFiles
from sfbd.pixels import to_bytes
from sfbd.sources.labels import image_classes
from sfbd.sources.source import open_source


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("model")
    train(make_dataset(root / "dataset", noisy=130), root / "run")
    return root / "run/model"


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """16-bit images, with class names that no file system would take as they are."""
    root, names = tmp_path_factory.mktemp("labelled"), ["../up", "Zoë, <b>"]
    images = np.random.default_rng(0).integers(1000, 3001, (40, 8, 8), np.uint16)
    options = {"labels": names * 20, "keep_clean": 4, "value_range": (1000, 3000)}
    sfbd.corrupt(images, root / "dataset", 0.3, insecure_seed=0, **options)
    train(root / "dataset", root / "run", {"sample.levels": 5, "network.attention": True})
    return root / "run/model"


@pytest.mark.parametrize("solver", ["multistep", "multistep-sde"])
def test_an_image_depends_only_on_its_seed_class_and_index(labelled, solver):
    model = sfbd.load(labelled)
    together, labels = model.sample_per_class(8, 5, solver=solver)
    model.batch_size = 1
    alone = model.sample(8, 5, label=model.classes[1], solver=solver)
    assert np.abs(alone.astype(int) - together[labels == 1]).max() <= 3


def test_seeds_and_classes_give_independent_images(labelled):
    model = sfbd.load(labelled)
    images = np.concatenate([model.sample_per_class(8, seed)[0] for seed in (0, 1)])
    correlations = np.corrcoef(images.reshape(32, -1) - images.mean(0).flatten()) - np.eye(32)
    assert correlations.max() < 0.7


def test_per_class_writes_folders_a_table_and_a_sheet_that_read_back(labelled, tmp_path):
    for out in ("set", "other.npz"):
        command("sample", labelled, "--per-class=3", "--out", tmp_path / out)
    assert {path.name for path in tmp_path.iterdir()} == {
        *("set", "set-sheet.png", "other.npz", "other-sheet.png")
    }
    arrays = np.load(tmp_path / "other.npz")
    assert arrays["labels"].tolist() == [0, 0, 0, 1, 1, 1]
    with (tmp_path / "set/metadata.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row, image, label in zip(rows, arrays["images"], arrays["labels"], strict=True):
        assert row["label"] == arrays["classes"][label]
        assert (np.asarray(Image.open(tmp_path / "set" / row["file_name"])) == image[..., 0]).all()
    for out in ("set", "other.npz"):
        assert sorted(image_classes(open_source(tmp_path / out))) == 3 * ["../up"] + 3 * [
            "Zoë, <b>"
        ]


def test_plain_sampling_records_its_labels(labelled, tmp_path):
    command("sample", labelled, "--count=9", "--seed=2", "--out", tmp_path / "a.npy")
    model = sfbd.load(labelled)
    with (tmp_path / "a-labels.csv").open(encoding="utf-8") as file:
        names = [row["label"] for row in csv.DictReader(file)]
    assert names == [model.classes[label] for label in model.labels(9, 2)]
    for index, (name, image) in enumerate(zip(names, np.load(tmp_path / "a.npy"), strict=True)):
        assert np.abs(model.sample(9, 2, label=name)[index].astype(int) - image).max() <= 3


@pytest.mark.parametrize(("form", "file"), [("png16", "000001.png"), ("tiff", "000001.tif")])
def test_a_16_bit_model_writes_the_sources_own_values(labelled, tmp_path, form, file):
    command("sample", labelled, "--count=2", f"--format={form}", "--out", tmp_path / "deep")
    expected = 1000 + sfbd.load(labelled).sample(2)[1, ..., 0] / 255 * 2000
    assert np.abs(np.asarray(Image.open(tmp_path / "deep" / file)) - expected).max() < 5


def test_the_card_names_the_classes_as_text(labelled):
    card = (labelled / "README.md").read_text("utf-8")
    assert "| 1 | Zoë, &#60;b&#62; | 20 |" in card
    assert "| Membership | limit lifted |" in card


def test_the_cards_lines_sample_the_exported_model_without_torch(labelled, tmp_path):
    command("export", labelled, "--out", tmp_path / "model.onnx")
    assert str(Path(sfbd.__file__).parent).encode() not in (tmp_path / "model.onnx").read_bytes()
    lines = (labelled / "README.md").read_text("utf-8").split("```python")[2].partition("```")[0]
    script = f"import sys; sys.modules.update(torch=None, sfbd=None){lines}np.save('a', images)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    model = sfbd.load(labelled)
    model.predictor.dtype = torch.float32
    assert (
        np.abs(np.load(tmp_path / "a.npy").astype(int) - model.sample(16, label="../up")).max() <= 1
    )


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
    assert (np.asarray(Image.open(tmp_path / "images/000004.png")) == array[4, ..., 0]).all()
    with pytest.raises(SfbdError, match="already exists"):
        command("sample", folder, "--out", tmp_path / "images.npy")


def test_denoise_restores_every_image_into_a_private_file(folder, tmp_path):
    dataset, out = folder.parents[1] / "dataset", tmp_path / "restored.npy"
    command("denoise", folder, dataset, "--batch-size=64", "--out", out)
    expected = to_bytes(sfbd.load(folder).denoise(open_dataset(dataset).noisy, 0.3))
    assert np.abs(np.load(out).transpose(0, 3, 1, 2).astype(int) - expected).max() <= 2
    assert (len(expected), out.stat().st_mode & 0o777) == (130, 0o600)
