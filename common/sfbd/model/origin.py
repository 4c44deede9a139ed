"""Finds the dataset of a model that still lies in its run. The model itself names none."""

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


def dataset_of(model: Path) -> Dataset | None:
    """The run's one dataset, if it is still where it was and unchanged."""
    with suppress(OSError, ValueError, SfbdError):
        [(fingerprint, path)] = json.loads((model.resolve().parent / RECORD).read_bytes()).items()
        if (dataset := open_dataset(path)).fingerprint == fingerprint:
            return dataset
    return None
