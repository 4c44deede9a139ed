from pathlib import Path

import pytest
import torch

from quality.conftest import clothes
from sfbd.config.schema import Network, Sampler, Scale, Solver
from sfbd.model.files import ModelFiles, ModelSpec
from sfbd.model.trained import Model

__all__ = ["clothes"]


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """On a GPU the default extractor would need a download."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


@pytest.fixture(scope="session")
def model(tmp_path_factory) -> Path:
    """An untrained model of 14x14 grey images in two classes, inside a run's folder."""
    spec = ModelSpec(
        shape=(1, 14, 14),
        classes={"dark": 1, "light": 1},
        network=Network(width=16),
        scale=Scale(),
        denoise=Solver(),
        sample=Sampler(levels=10),
    )
    state = Model(spec, torch.device("cpu")).predictor.state_dict()
    files = ModelFiles.encode(spec, {name: value.numpy() for name, value in state.items()})
    folder = tmp_path_factory.mktemp("run") / "model"
    folder.mkdir()
    for name, data in files.by_name().items():
        (folder / name).write_bytes(data)
    return folder
