"""Commands and models for tests that start no process. Importing this imports torch."""

from pathlib import Path

import torch
from typer.testing import CliRunner, Result

from sfbd.config.schema import Network, Sampler, Scale, Solver
from sfbd.model.files import ModelFiles, ModelSpec
from sfbd.model.trained import Model
from sfbd_services.cli import app


def command(*words: object) -> Result:
    """`sfbd WORDS`, whose errors are raised."""
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def run(line: str) -> Result:
    return command(*line.split())


def untrained_model(folder: Path, side: int, classes: dict[str, int], levels: int) -> Path:
    """Of grey images."""
    spec = ModelSpec(
        shape=(1, side, side),
        classes=classes,
        network=Network(width=16),
        scale=Scale(),
        denoise=Solver(),
        sample=Sampler(levels=levels),
    )
    state = Model(spec, torch.device("cpu")).predictor.state_dict()
    files = ModelFiles.encode(spec, {name: value.numpy() for name, value in state.items()})
    folder.mkdir()
    for name, data in files.by_name().items():
        (folder / name).write_bytes(data)
    return folder
