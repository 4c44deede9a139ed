import json
import stat
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from typer.testing import CliRunner

from benchmarks.audit import jpeg, plant
from sfbd.config.schema import Network, Sampler, Scale, Solver
from sfbd.errors import SfbdError
from sfbd.model.files import ModelFiles, ModelSpec
from sfbd.model.trained import Model, load
from sfbd.quality import audit as auditing
from sfbd.quality import inputs
from sfbd.quality.audit import audit
from sfbd.quality.copies import copy_rate
from sfbd.quality.distances import fid, kid, pixel_distance
from sfbd.quality.evaluation import evaluate
from sfbd.quality.features import load_extractor
from sfbd_services.cli.quality import app


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """On a GPU the default extractor would need a download."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(scope="module")
def model(tmp_path_factory) -> Path:
    """An untrained model of 12x12 grey images, inside a run's folder."""
    spec = ModelSpec(
        shape=(1, 12, 12),
        classes={},
        network=Network(width=16),
        scale=Scale(),
        denoise=Solver(),
        sample=Sampler(levels=2),
    )
    state = Model(spec, torch.device("cpu")).denoiser.state_dict()
    files = ModelFiles.encode(spec, {name: value.numpy() for name, value in state.items()})
    folder = tmp_path_factory.mktemp("run") / "model"
    folder.mkdir()
    for name, data in files.by_name().items():
        (folder / name).write_bytes(data)
    return folder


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


def run(command: str):
    return CliRunner().invoke(app, command.split(), catch_exceptions=False)


def test_streamed_figures_are_those_of_the_whole_sets(clothes, monkeypatch):
    monkeypatch.setattr(inputs, "_BATCH_IMAGES", 64)
    samples, references = clothes[:300, :, ::2, ::2], clothes[270:530, :, ::2, ::2]
    result = evaluate(samples, references)
    a, b = map(load_extractor("random", "cpu"), (samples, references))
    assert (result.samples, result.references, result.extractor) == (300, 260, "random")
    assert (result.fid, result.kid) == pytest.approx((fid(a, b), kid(a, b)), abs=1e-4)
    assert result.pixel_distance == pytest.approx(pixel_distance(samples, references))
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
    for command in ("evaluate {} --reference originals", "audit {} --originals originals"):
        direct = json.loads(run(command.format(model) + " --count 6 --seed 3 --json").stdout)
        assert direct == json.loads(run(command.format("drawn.npy") + " --json").stdout)
        assert direct["copy_rate"] == 0


def test_audit_counts_copies_against_a_control_and_writes_nothing_unasked(files):
    before = set(files.rglob("*"))
    command = "audit samples.npy --originals originals --control control.npy"
    result = json.loads(run(command + " --json").stdout)
    assert (result["copy_rate"], result["copies"], result["originals_copied"]) == (0.25, 10, 10)
    assert (result["originals"], result["mirrored_copies"]) == (60, 5)
    assert (result["control"]["images"], result["control"]["copy_rate"]) == (30, 0)
    assert "25.00%" in run(command).stdout
    assert set(files.rglob("*")) == before


def test_mirrored_copies_are_found_in_features(clothes):
    assert audit(clothes[:10, ..., ::-1], clothes[:60]).feature_copy_rate == 1


def test_the_sheet_is_private_even_over_a_public_file(files):
    Path("pairs.png").touch(0o644)
    run("audit samples.npy --originals originals --sheet pairs.png")
    assert stat.S_IMODE(Path("pairs.png").stat().st_mode) == 0o600
    assert Image.open("pairs.png").width > 12 * 28
    assert not list(files.glob(".*"))


def test_the_sheet_pairs_each_copy_with_its_original(clothes, tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(auditing, "_save_private", lambda _, rows: drawn.update(rows))
    samples = np.concatenate([clothes[100:110], clothes[20:23], clothes[30:33, ..., ::-1]])
    audit(samples, clothes[[0, 0, 1, 1, *range(60)]], sheet=tmp_path / "pairs.png")
    in_pixels, their_originals, in_features, theirs_too = drawn.values()
    np.testing.assert_array_equal(in_pixels[:6], their_originals[:6])
    np.testing.assert_array_equal(in_features[:6], theirs_too[:6])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("audit {model} --originals originals --sheet {model}/pairs.png", "inside the model"),
        ("audit samples.npy --originals originals --sheet originals/0.png", "inside originals"),
        ("audit samples.npy --originals originals --sheet pairs.txt", r"a \.png file"),
        ("audit samples.npy --originals originals --sheet no/pairs.png", "no folder no"),
        ("audit samples.npy --originals originals/0.png", "2 different originals"),
        ("audit samples.npy --originals originals --size 4", "too small"),
        ("audit {model.parent} --originals originals", "is a run"),
        ("evaluate samples.npy --reference originals/0.png", "at least 4 images"),
        ("evaluate samples.npy --reference nowhere", "nowhere does not exist"),
        ("evaluate samples.npy --reference originals --count 5", "--count is for a MODEL"),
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
