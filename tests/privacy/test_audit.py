import json
import stat
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sfbd
from benchmarks.audit import jpeg, plant
from harness.in_process import run
from sfbd.data.dataset import open_dataset
from sfbd.errors import SfbdError
from sfbd.output.pictures import save_sheet
from sfbd.pixels import to_bytes
from sfbd.privacy import audit as auditing
from sfbd.privacy.audit import audit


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
    Path("taken.png").touch()
    return tmp_path


def test_audit_counts_copies_against_a_control_and_writes_nothing_unasked(files):
    before = set(files.rglob("*"))
    command = "audit samples.npy --originals originals --control control.npy"
    result = json.loads(run(command + " --json").stdout)
    assert (result["copy_rate"], result["copies"], result["originals_copied"]) == (0.25, 10, 10)
    assert (result["originals"], result["mirrored_copies"]) == (60, 5)
    assert (result["control"]["images"], result["control"]["copy_rate"]) == (30, 0)
    typed = run(command)
    assert "25.00%" in typed.stdout and (typed.exit_code, result["verdict"]) == (3, "leak")
    assert set(files.rglob("*")) == before


def test_mirrored_copies_are_found_in_features(clothes):
    assert audit(clothes[:10, ..., ::-1], clothes[:60]).feature_copy_rate == 1


def test_turned_copies_are_a_leak(clothes):
    result = audit(np.rot90(clothes[:40], 1, (2, 3)), clothes[:60])
    assert (result.verdict, result.turned_copies, result.exact_copies) == ("leak", 40, 40)


def test_samples_alone_never_pass(files, clothes):
    np.save("fresh.npy", clothes[300:450])
    result = run("audit fresh.npy --originals originals --control control.npy")
    assert result.exit_code == 4
    assert "needs the model" in result.stdout and "48 of 48 copies planted" in result.stdout


def test_the_dataset_s_crop_is_repeated_and_another_crop_is_noticed(clothes, tmp_path):
    originals, cut = clothes[:200], clothes[:120, :, 4:-4, 4:-4]
    blind = audit(cut, originals)
    assert blind.verdict == "no verdict" and not blind.look_alike
    assert audit(cut, originals, crop=20).exact_copies == 120
    sfbd.corrupt(originals, tmp_path / "data", 0.2, crop=20, keep_clean=30, insecure_seed=0)
    result = audit(cut, originals, dataset=tmp_path / "data")
    assert result.verdict == "leak" and result.look_alike
    assert (result.originals, result.clean_originals, result.provenance.traced) == (170, 30, 170)
    clean = {image.tobytes() for image in to_bytes(open_dataset(tmp_path / "data").clean)}
    assert result.exact_copies == sum(image.tobytes() not in clean for image in cut) < 120


def test_the_test_set_of_corrupt_is_a_control_for_the_whole_source(files, clothes):
    np.save("all.npy", clothes[:200])
    np.save("drawn.npy", clothes[300:400, :, 2:-2, 2:-2])
    sfbd.corrupt("all.npy", "data", 0.2, crop=24, hold_out=0.3, insecure_seed=0)
    command = "audit drawn.npy --originals all.npy --control data-test.npz --dataset data --json"
    result = json.loads(run(command).stdout)
    assert (result["originals"], result["provenance"]["unused"]) == (140, 60)
    assert (result["control"]["images"], result["control"]["exact_copies"]) == (60, 0)


def test_folders_whose_classes_are_unclear_need_an_option(files):
    for index, folder in enumerate(("a/x", "a/y", "b/x", "b/y")):
        Path("originals", folder).mkdir(parents=True)
        Path(f"originals/{index}.png").rename(f"originals/{folder}/0.png")
    for command in ("audit samples.npy --originals originals", "preview originals --sigma 0.2"):
        with pytest.raises(SfbdError, match="--label-level"):
            run(command)
        for option in ("--label-level 1", "--no-labels"):
            assert "originals" in run(f"{command} {option}").stdout


def test_the_dataset_s_scale_is_repeated(clothes, tmp_path):
    deep = clothes[:60].astype(np.uint16) * 4 + 1000
    sfbd.corrupt(deep, tmp_path / "data", 0.2, value_range=(1000, 2020), insecure_seed=0)
    assert not audit(clothes[100:200], deep).look_alike
    result = audit(clothes[100:200], deep, dataset=tmp_path / "data")
    assert result.look_alike and result.provenance.traced == 60


def test_originals_in_which_planted_copies_are_missed_give_no_verdict(clothes):
    flat = np.arange(60, dtype=np.uint8)[:, None, None, None] + np.zeros_like(clothes[0])
    result = audit(clothes[:10], flat)
    assert result.self_test.found == 0
    assert any("found only 0 of 48" in reason for reason in result.reasons)


def test_the_sheet_is_private(files):
    run("audit samples.npy --originals originals --sheet pairs.png")
    assert stat.S_IMODE(Path("pairs.png").stat().st_mode) == 0o600
    assert Image.open("pairs.png").width > 12 * 28
    assert not list(files.glob(".*"))


def test_the_sheet_pairs_each_copy_with_its_original(clothes, tmp_path, monkeypatch):
    drawn = {}
    monkeypatch.setattr(
        auditing, "save_sheet", lambda path, rows: (drawn.update(rows), save_sheet(path, rows))
    )
    turned = np.rot90(clothes[40:42], 1, (2, 3))
    samples = np.r_[clothes[100:110], clothes[20:23], clothes[30:33, ..., ::-1], turned]
    audit(samples, clothes[[0, 0, 1, 1, *range(60)]], sheet=tmp_path / "pairs.png")
    in_pixels, in_features = drawn.values()
    np.testing.assert_array_equal(in_pixels[:8, 0], in_pixels[:8, 1])
    np.testing.assert_array_equal(in_features[:6, 0], in_features[:6, 1])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("audit {model} --originals originals --sheet {model}/pairs.png", "would lie among"),
        ("audit samples.npy --originals originals --sheet originals/a.png", "in originals"),
        ("audit samples.npy --originals originals --sheet pairs.txt", r"a \.png file"),
        ("audit samples.npy --originals originals --sheet taken.png", "already exists"),
        ("audit samples.npy --originals originals --report page.txt", r"a \.html file"),
        ("audit samples.npy --originals originals --dataset originals", "not a dataset"),
        ("audit samples.npy --originals originals --dataset {data}", "1x8x8, and .* of 1x28x28"),
        ("audit samples.npy --originals originals/0.png", "2 different originals"),
        ("audit samples.npy --originals originals --size 4", "too small"),
        ("audit {model.parent} --originals originals", "is a run"),
    ],
)
def test_bad_input_is_refused_with_its_cause(command, cause, model, files, tiny_dataset):
    with pytest.raises(SfbdError, match=cause):
        run(command.format(model=model, data=tiny_dataset))
