"""The data owner's commands, as typed."""

import os
import re
import signal
import sys

import numpy as np
import pytest

from data.samples import photos, save_all
from sfbd.data import writer
from sfbd.data.dataset import open_dataset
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


def test_corrupt_with_a_progress_bar(sfbd, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    status, output = sfbd("corrupt in --out data --sigma 0.2 --size 8x12 --fit crop --keep-clean 3")
    assert status == 0
    assert "Reading in" in output
    assert "17 noisy images at σ = 0.2 and 3 clean, 8x12 RGB" in output
    assert open_dataset("data").noisy.shape == (17, 3, 8, 12)


@pytest.mark.parametrize("command", ["corrupt", "import-noisy", "preview"])
@pytest.mark.parametrize(
    ("sigma", "cause"),
    [
        ("25", "25 on the 0-255 scale is 0.196"),
        ("0", "pixel scale [-1, 1]"),
        ("-0.2", "pixel scale [-1, 1]"),
        ("nan", "pixel scale [-1, 1]"),
        ("0,2", "like 0.2"),
    ],
)
def test_a_bad_sigma_gets_the_scale_or_the_spelling(sfbd, command, sigma, cause):
    status, output = sfbd(f"{command} in --out data.png --sigma {sigma}")
    assert status != 0
    assert cause in output
    assert output.count("\n") == 1


@pytest.mark.parametrize(
    "option", ["--size 3,4", "--size 0", "--range 255", "--range 0:x", "--mask 1,2", "--where view"]
)
def test_a_bad_option_is_named(sfbd, option):
    status, output = sfbd(f"corrupt in --out data --sigma 0.2 {option}")
    assert status != 0
    assert option.split()[0] in output


def test_rows_people_and_masks_are_chosen_as_typed(sfbd, tmp_path):
    rows = [f"{at:04}.png,{at % 2},{at // 4}" for at in range(19)]
    (tmp_path / "in/metadata.csv").write_text("\n".join(["file,view,who", *rows]))
    options = (
        "--no-labels --where view=1 --group who --unlisted skip --mask 0,0,2,4 --mask 9,9,12,12"
    )
    status, output = sfbd(f"corrupt in --out data --sigma 0.2 {options}")
    assert status == 0
    assert "9 noisy images" in output and "People: 5" in output and "--where: 10" in output
    assert open_dataset("data").masks == ((0, 0, 2, 4), (9, 9, 12, 12))


def test_sigterm_while_writing_leaves_nothing(sfbd, tmp_path, monkeypatch):
    monkeypatch.setattr(writer.Spool, "take", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
    assert sfbd("corrupt in --out data --sigma 0.2")[0] != 0
    assert [path.name for path in tmp_path.iterdir()] == ["in"]


def test_import_noisy(sfbd):
    np.save("noisy.npy", photos(40) + 25.5 * np.random.default_rng(0).normal(size=(40, 16, 16, 3)))
    status, output = sfbd("import-noisy noisy.npy --out data --sigma 0.2 --range 0:255")
    assert status == 0
    assert "Estimated σ: 0.2" in output


def test_a_dry_run_counts_and_explains_and_writes_nothing(sfbd, tmp_path):
    save_all(tmp_path / "lab/cat", photos(3))
    (save_all(tmp_path / "lab/dog", photos(2, seed=1)) / "cut.png").touch()
    command = "corrupt lab --out new/data --sigma 0.2 --hold-out 0.3 --dry-run"
    status, output = sfbd(f"{command} --labels")
    assert status == 0
    for line in ("Would write new/data: 4 noisy", "Scale: 8-bit", "dog/cut.png: it is empty"):
        assert line in output
    assert sum(map(int, re.search(r"(\d+) +(\d+)  cat", output).groups())) == 3
    status, output = sfbd(command)
    assert status == 1
    assert "a real run would stop: the folders of lab (cat, dog)" in output
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "lab"]
