from pathlib import Path
from unittest.mock import patch

import pytest

from harness import train
from harness.in_process import untrained_model
from privacy.labs import DEFAULTS, LEAKY, LIFTED, faces, noise, noised
from quality.conftest import clothes, on_the_cpu
from sfbd.privacy import guard

__all__ = ["clothes", "on_the_cpu"]


@pytest.fixture(scope="module", autouse=True)
def small_runs():
    """To leak within seconds, these runs have 100 people and no clean images."""
    with patch.object(guard, "FEWEST_PEOPLE_ALONE", 100):
        yield


@pytest.fixture(scope="session")
def model(tmp_path_factory) -> Path:
    """An untrained model of 14x14 grey images in two classes, inside a run's folder."""
    return untrained_model(
        tmp_path_factory.mktemp("run") / "model", 14, {"dark": 1, "light": 1}, 10
    )


@pytest.fixture(scope="session")
def leaky(tmp_path_factory) -> Path:
    """`data`, of `noise(100)`, and a `run` on it that leaks. It is shared, as is `crowd`."""
    root = tmp_path_factory.mktemp("leaky")
    train(noised(root / "data", noise(100)), root / "run", LEAKY | LIFTED, base=DEFAULTS)
    return root


@pytest.fixture(scope="session")
def crowd(tmp_path_factory) -> Path:
    """Likewise, of `faces(100, 30)`."""
    root, (images, who) = tmp_path_factory.mktemp("crowd"), faces(100, 30)
    train(noised(root / "data", images, people=who), root / "run", LEAKY | LIFTED, base=DEFAULTS)
    return root
