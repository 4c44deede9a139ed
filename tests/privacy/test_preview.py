"""`sfbd preview`, as typed."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from data.samples import photos, save_all
from sfbd.output.pictures import grid, save_sheet
from sfbd.privacy.preview import detail_spectrum
from sfbd_services.cli import main


@pytest.fixture
def sfbd(tmp_path, monkeypatch, capsys):
    """Runs a command beside a folder `in` of images, and returns its status and its output."""
    monkeypatch.chdir(tmp_path)
    save_all(tmp_path / "in", photos(20))

    def run(command):
        monkeypatch.setattr(sys, "argv", ["sfbd", *command.split()])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code or 0, "".join(capsys.readouterr())

    return run


def test_preview_measures_each_sigma_and_keeps_its_picture_private(sfbd, tmp_path):
    np.save("small.npy", photos(300, 6, 6))
    low, high = json.loads(sfbd("preview small.npy --sigma 0.2 4 --json")[1])["levels"]
    assert low["noisy_psnr"] == pytest.approx(20, abs=0.3)
    assert low["denoised_psnr"] > low["noisy_psnr"] + 2
    assert low["match_rate"] > 0.99
    assert high["match_rate"] < 0.2
    assert (tmp_path / "sfbd-preview.png").stat().st_mode & 0o777 == 0o600
    assert "100.0%" in sfbd("preview in --sigma 0.05 --sigma 0.1")[1]


def test_preview_does_not_add_its_picture_to_the_source(sfbd):
    status, output = sfbd("preview . --sigma 0.2")
    assert status != 0
    assert "--out" in output


def test_a_grid_keeps_every_pixel_and_a_sheet_takes_any_label(tmp_path):
    images = photos(3, 4, 6)
    picture = np.asarray(grid(images.transpose(0, 3, 1, 2), columns=2))
    assert picture.shape == (10, 14, 3)
    assert np.array_equal(picture[6:, :6], images[2])
    black = np.zeros((40, 1, 28, 28), np.uint8)
    save_sheet(tmp_path / "a.png", {r"σ $\bad{$": black, "none": black[:0]})
    assert (np.asarray(Image.open(tmp_path / "a.png"))[..., 0] == 0).sum() >= black.size * 9


def test_a_sheet_is_marked_and_draws_its_letters(tmp_path):
    drawn = set()
    for letter in "σéłЖ\u4e2d":  # The font lacks the last, which gives the box for any unknown.
        save_sheet(tmp_path / "a.png", {letter: np.zeros((1, 1, 8, 8), np.uint8)})
        with Image.open(tmp_path / "a.png") as sheet:
            assert sheet.info["sfbd"] == "sheet"
            drawn.add(sheet.tobytes())
    assert len(drawn) == 5


def test_preview_overwrites_nothing_and_stays_out_of_a_model(sfbd, tmp_path):
    (tmp_path / "sfbd-preview.png").write_text("mine")
    (tmp_path / "model").mkdir()
    (tmp_path / "model/model.safetensors").touch()
    assert "already exists" in sfbd("preview nowhere --sigma 0.2 --out sfbd-preview.png")[1]
    assert "inside the model" in sfbd("preview nowhere --sigma 0.2 --out model/a.png")[1]
    assert json.loads(sfbd("preview in --sigma 0.2 --json")[1])["picture"] == "sfbd-preview-2.png"
    assert (tmp_path / "sfbd-preview.png").read_text() == "mine"


@pytest.mark.parametrize("shape", [(1, 32, 32), (1, 20, 45)])
def test_white_noise_has_its_variance_at_every_width(shape):
    noise = np.random.default_rng(0).normal(0, 0.3, (400, *shape))
    widths, powers = detail_spectrum(noise)
    assert widths[-1] == pytest.approx(1, abs=0.03)
    assert powers == pytest.approx(0.09, rel=0.15)


def test_faint_stripes_and_the_classes_they_mark_survive_only_low_noise(
    sfbd, tmp_path, monkeypatch
):
    monkeypatch.setattr("sfbd.privacy.preview._CLASSIFIER_STEPS", 60)
    phases = np.random.default_rng(0).uniform(0, 2 * np.pi, (2, 80, 1, 1))
    shades = np.arange(80, 160)[:, None, None] + np.zeros((16, 16))
    upright, level = (shades + 5 * np.sin(np.arange(16) * np.pi / 2 + phases)).astype(np.uint8)
    save_all(tmp_path / "stripes/upright", upright)
    save_all(tmp_path / "stripes/level", level.swapaxes(1, 2))
    result = json.loads(sfbd("preview stripes --sigma 0.03 4 --json")[1])
    low, high = result["levels"]
    assert (result["classes"], result["tested"], result["original_accuracy"]) == (2, 40, 1)
    assert 1.5 < low["finest_detail"] <= 2 and low["accuracy"] > 0.9
    assert high["finest_detail"] is None and high["accuracy"] < 0.85
    monkeypatch.setattr("sfbd.privacy.preview._CLASSIFIER_STEPS", 2)
    assert "by about 16 points" in sfbd("preview stripes --sigma 4")[1]


@pytest.mark.parametrize("size", ["1", "1x9", "16"])
def test_one_image_of_any_size_is_previewed_without_an_accuracy(sfbd, size):
    status, output = sfbd(f"preview in/0000.png --sigma 0.2 --size {size}")
    assert status == 0 and "needs two or more classes" in output
