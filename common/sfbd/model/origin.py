"""Finds the datasets of a model that still lies in its run. The model itself names none."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sfbd.data.dataset import Dataset, open_dataset
from sfbd.errors import SfbdError

RECORD = "datasets.json"
"""In RUN, beside the model's folder."""


def record_of(datasets: Sequence[Dataset]) -> bytes:
    return json.dumps({d.fingerprint: str(d.path.resolve()) for d in datasets}, indent=2).encode()


def datasets_of(model: Path) -> list[Dataset]:
    """The run's datasets, if all are still where they were and unchanged."""
    with suppress(OSError, ValueError, SfbdError):
        paths = json.loads((model.resolve().parent / RECORD).read_bytes())
        datasets = [open_dataset(path) for path in paths.values()]
        if [dataset.fingerprint for dataset in datasets] == list(paths):
            return datasets
    return []


def dataset_of(model: Path) -> Dataset | None:
    """Of a run that has just one."""
    datasets = datasets_of(model)
    return datasets[0] if len(datasets) == 1 else None
