import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.audit import jpeg, plant
from harness.in_process import run, untrained_model
from sfbd.errors import SfbdError
from sfbd.measures import inputs
from sfbd.measures.copies import copy_rate
from sfbd.measures.distances import Moments, fid, frechet, kid
from sfbd.measures.features import load_extractor
from sfbd.model.trained import load
from sfbd.pixels import to_unit
from sfbd.quality.evaluation import evaluate


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> Path:
    """An untrained model of 12x12 grey images, inside a run's folder."""
    return untrained_model(tmp_path_factory.mktemp("run") / "model", 12, {}, 2)


@pytest.fixture
def files(clothes, tmp_path, monkeypatch) -> Path:
    """A working folder with 60 originals, a control, and 40 samples of which 10 are copies."""
    monkeypatch.chdir(tmp_path)
    Path("originals").mkdir()
    for index, image in enumerate(clothes[[*range(60), 3, 4]]):
        Image.fromarray(image[0]).save(f"originals/{index}.png")
    copies = plant(clothes[:10], jpeg, np.random.default_rng(0))
    np.save("samples.npy", np.concatenate([copies, clothes[100:130]]).transpose(0, 2, 3, 1))
    np.save("control.npy", clothes[200:230])
    return tmp_path


def test_streamed_figures_are_those_of_the_whole_sets(clothes, monkeypatch):
    monkeypatch.setattr(inputs, "_BATCH_IMAGES", 64)
    samples, references = clothes[:300, :, ::2, ::2], clothes[270:530, :, ::2, ::2]
    result = evaluate(samples, references)
    a, b = map(load_extractor("random", "cpu"), (samples, references))
    assert (result.samples, result.references, result.extractor) == (300, 260, "random")
    assert (result.fid, result.kid) == pytest.approx((fid(a, b), kid(a, b)), abs=1e-4)
    pixels = frechet(Moments(to_unit(samples)), Moments(to_unit(references)))
    assert result.pixel_distance == pytest.approx(pixels)
    assert result.copy_rate == copy_rate(samples, references) == pytest.approx(0.1, abs=0.01)
    assert not result.fid_biased and not result.pixel_distance_biased


def test_samples_are_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(inputs, "_BATCH_IMAGES", 8)
    images = np.zeros((1000, 1, 64, 64), np.uint8)
    samples = inputs.Samples(images, None, 0, None, torch.device("cpu"), None)
    samples._batches = iter(np.split(images, 125))
    tracemalloc.start()
    mapped = samples.read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert mapped.shape == images.shape and peak < images.nbytes / 10


def test_evaluate_names_its_extractor_its_bias_and_what_it_left_out(files):
    Path("originals/broken.png").write_bytes(b"")
    result = run("evaluate samples.npy --reference originals --size 14")
    assert "40 samples against 62 references, at 1x14x14" in result.stdout
    assert all(
        f"{name} (random)" in result.stdout for name in ("FID", "KID", "Precision", "Recall")
    )
    assert "biased" in result.stdout and "Copy rate" in result.stdout
    assert "broken.png" in result.stderr


def test_grey_samples_meet_large_colour_references_in_colour():
    rng = np.random.default_rng(0)
    samples = rng.integers(0, 256, (5, 1, 40, 40), np.uint8)
    result = evaluate(samples, rng.integers(0, 256, (5, 3, 60, 50), np.uint8))
    assert result.shape == (3, 40, 40) and result.pixel_distance is None


def test_a_model_is_measured_as_its_samples_are(model, files):
    np.save("drawn.npy", load(model).sample(6, seed=3))
    command = "evaluate {} --reference originals"
    direct = json.loads(run(command.format(model) + " --count 6 --seed 3 --json").stdout)
    assert direct == json.loads(run(command.format("drawn.npy") + " --json").stdout)
    assert direct["copy_rate"] == 0


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate samples.npy --reference originals/0.png", "at least 4 images"),
        ("evaluate samples.npy --reference nowhere", "nowhere does not exist"),
        ("evaluate samples.npy --reference originals --count 5", "--count is for a MODEL"),
        ("evaluate samples.npy --reference originals --originals originals", "with --utility"),
        ("evaluate {model} --reference originals --count 0", "--count is from 1"),
        ("evaluate {model} --reference originals --size 8", "--size is for a SOURCE"),
        ("evaluate {model} --reference originals --extractor vgg", "no extractor 'vgg'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, cause, model, files):
    with pytest.raises(SfbdError, match=cause):
        run(command.format(model=model))


def test_the_commands_load_without_torch_or_numpy():
    code = "import sys, sfbd_services.cli.quality; print({'torch', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
