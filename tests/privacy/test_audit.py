import json
import stat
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
from sfbd.model.trained import Model
from sfbd.quality import audit as auditing
from sfbd.quality.audit import audit
from sfbd_services.cli import app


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
    ],
)
def test_bad_input_is_refused_with_its_cause(command, cause, model, files):
    with pytest.raises(SfbdError, match=cause):
        run(command.format(model=model))
