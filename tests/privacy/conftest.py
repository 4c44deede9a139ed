from pathlib import Path

import pytest

from harness.in_process import untrained_model
from quality.conftest import clothes, on_the_cpu

__all__ = ["clothes", "on_the_cpu"]


@pytest.fixture(scope="session")
def model(tmp_path_factory) -> Path:
    """An untrained model of 14x14 grey images in two classes, inside a run's folder."""
    return untrained_model(
        tmp_path_factory.mktemp("run") / "model", 14, {"dark": 1, "light": 1}, 10
    )
