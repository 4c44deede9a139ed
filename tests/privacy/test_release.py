"""`sfbd release`, from a table of patients to the folder that is shared."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sfbd
from harness import train
from harness.in_process import command
from privacy.labs import DEFAULTS, noise
from sfbd.quality import utility
from sfbd_services.cli import printing


@pytest.fixture(scope="module")
def lab(clothes, tmp_path_factory):
    """700 patients, of whom one has a rare diagnosis, and a run on them that leaks nothing."""
    root, images = tmp_path_factory.mktemp("lab"), clothes[:1400, 0, ::2, ::2]
    (root / "scans").mkdir()
    rows = ["file_name,finding,ward,patient"]
    images = images[images.mean((1, 2)).argsort()]
    for n, image in enumerate(images):
        Image.fromarray(image).save(root / f"scans/Doe-{n}.png")
        finding = "Erdheim" if n < 2 else "dark" if n < 700 else "<b>light"
        rows.append(f"Doe-{n}.png,{finding},{n % 3},Roe-{n // 2}")
    (root / "scans/metadata.csv").write_text("\n".join(rows))
    options = {"label_column": "finding", "hold_out": 0.4, "insecure_seed": 0}
    sfbd.corrupt(root / "scans", root / "data", 0.3, **options)
    train(root / "data", root / "run", {"train.steps": 120}, base=DEFAULTS)
    return root


def release(lab, out, *more, model="run/model"):
    sources = "--originals", lab / "scans", "--control", lab / "data-test.npz"
    return command("release", lab / model, *sources, "--out", out, *more)


def test_a_pass_writes_the_whole_hand_over_and_nothing_private(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(utility, "_STEPS", 20)
    out = tmp_path / "shared"
    monkeypatch.setattr(printing, "_SECONDS_A_LINE", 0)
    typed = release(lab, out, "--per-class=60", "--seed=3", "--json")
    assert "Generating: 120 of 120\n" in typed.stderr
    result = json.loads(typed.stdout)
    assert (typed.exit_code, result["audit"]["images"]) == (0, 120), result["audit"]["reasons"]
    assert [path.name for path in tmp_path.iterdir()] == ["shared"]
    names = sorted(path.name for path in out.iterdir())
    assert names == ["README.md", "SHA256SUMS", "images", "model", "report.html", "sheet.png"]
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=out, check=True)
    files = [path for path in out.rglob("*") if path.is_file()]
    assert len((out / "SHA256SUMS").read_text().splitlines()) == len(files) - 1
    for file in files:
        for secret in ("Erdheim", "Doe-", "Roe-", str(lab)):
            assert secret.encode() not in file.read_bytes(), file

    drawn, _ = sfbd.load(out / "model").sample_per_class(60, seed=3)
    written = [np.asarray(Image.open(path)) for path in out.glob("images/*/*.png")]
    assert sorted(map(bytes, written)) == sorted(map(bytes, drawn))
    card = (out / "README.md").read_text("utf-8")
    assert "synthetic, and not for diagnosis" in card and "<b>" not in card
    assert f"| The samples | {result['utility'][0]['synthetic']['accuracy']:.1%} |" in card
    assert result["audit"]["samples_sha256"] in (out / "report.html").read_text("utf-8")


def test_a_leak_or_no_verdict_writes_nothing(leaky, lab, tmp_path):
    options = {"originals": noise(100), "control": noise(200), "count": 100}
    result = sfbd.release(leaky / "run/model", tmp_path / "a", **options)
    assert (result.out, result.audit.verdict) == (None, "leak")
    with np.load(lab / "data-test.npz") as test:
        few = test["images"][:30]
    np.save(tmp_path / "few.npy", few)
    words = "--originals", lab / "scans", "--control", tmp_path / "few.npy", "--count=100"
    assert command("release", lab / "run/model", *words, "--out", tmp_path / "b").exit_code == 4
    assert [path.name for path in tmp_path.iterdir()] == ["few.npy"]


@pytest.mark.parametrize(
    ("out", "more", "cause"),
    [
        ("new", [], "give either --per-class"),
        ("new", ["--per-class=10"], "needs 100 images or more, not 20"),
        ("scans/new", ["--per-class=60"], "cannot go inside"),
        ("run/model/new", ["--per-class=60"], "inside the model"),
        ("run", ["--per-class=60"], "already exists"),
    ],
)
def test_bad_input_is_refused_with_its_cause(out, more, cause, lab):
    with pytest.raises(sfbd.SfbdError, match=cause):
        release(lab, lab / out, *more)


def test_a_model_that_cannot_be_vouched_for_is_refused(lab, tmp_path):
    moved, out = shutil.copytree(lab / "run/model", tmp_path / "moved"), tmp_path / "out"
    with pytest.raises(sfbd.SfbdError, match="give --dataset"):
        release(lab, out, "--count=100", model=moved)
    (moved / "README.md").write_text("The card of other weights.")
    with pytest.raises(sfbd.SfbdError, match="does not describe these weights"):
        release(lab, out, "--count=100", "--dataset", lab / "data", model=moved)
    with pytest.raises(sfbd.SfbdError, match="older format"):
        release(lab, out, "--count=100", model=Path(__file__).parents[1] / "formats/format-2/model")
    assert not out.exists()
