"""`sfbd preview`, as typed."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

from data.samples import photos, save_all
from sfbd.output.pictures import grid, save_sheet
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
