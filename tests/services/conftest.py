import shutil
from pathlib import Path

import pytest

from harness import train
from services.steering import save_at


@pytest.fixture(scope="session")
def calm_run(tiny_dataset, tmp_path_factory) -> Path:
    """The tiny job, left alone, with checkpoints at steps 10 and 20. It is shared."""
    run = tmp_path_factory.mktemp("calm") / "run"
    train(tiny_dataset, run, {"checkpoint.every_seconds": 3600}, companions=[save_at(10)])
    return run


@pytest.fixture
def finished_run(calm_run, tmp_path) -> Path:
    """A copy of `calm_run`, free to change."""
    return shutil.copytree(calm_run, tmp_path / "finished")


@pytest.fixture
def run(tmp_path) -> Path:
    return tmp_path / "run"
