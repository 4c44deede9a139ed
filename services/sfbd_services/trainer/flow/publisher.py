"""Versions of the EMA weights, for workers to fetch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from sfbd.model.files import ModelSpec, config_for
from sfbd_services.trainer.flow.board import Board
from sfbd_services.trainer.flow.packing import Packer, Version

type Weights = dict[str, torch.Tensor]


class Encoded(NamedTuple):
    version: int
    config: bytes
    weights: memoryview


class Publisher:
    """A version is the step at which the weights were copied.

    It stays on the trainer's device. The thread that first fetches it takes it from there.
    """

    def __init__(
        self, spec: ModelSpec, copy_weights: Callable[[], Weights], boards: Sequence[Board[Any]]
    ) -> None:
        self._spec, self._copy_weights, self._boards = spec, copy_weights, boards
        # Replaced, never changed, so that other threads may read it.
        self._versions: dict[int, Version] = {}
        self._encoding = threading.Lock()
        self._packer = Packer()
        self._encoded: Encoded | None = None

    @property
    def newest(self) -> int:
        return max(self._versions)

    def publish(self, step: int) -> None:
        """Add the current weights, and drop all older versions that no task needs."""
        if step not in self._versions:
            needed = self._needed()
            kept = {version: w for version, w in self._versions.items() if version in needed}
            self._versions = kept | {step: Version.of(self._copy_weights())}

    def fetch(self, version: int) -> Encoded:
        versions = self._versions
        version = version if version in versions else max(versions)
        with self._encoding:
            if self._encoded is None or self._encoded.version != version:
                weights = self._packer.pack(versions[version])
                self._encoded = Encoded(version, config_for(self._spec, weights), weights)
            return self._encoded

    def arrays(self) -> Iterator[tuple[str, np.ndarray]]:
        """Those that tasks need now. They leave the device as they are read."""
        held = self._needed() & self._versions.keys()
        named = {f"{v}/{name}": w for v in held for name, w in self._versions[v].weights.items()}
        return ((key, value.cpu().numpy()) for key, value in named.items())

    def load_arrays(self, arrays: Iterator[tuple[str, np.ndarray]]) -> None:
        for key, array in arrays:
            version, _, name = key.partition("/")
            weights = self._versions.setdefault(int(version), Version({})).weights
            weights[name] = torch.tensor(array)

    def _needed(self) -> set[int]:
        return {version for board in self._boards for version in board.versions_needed()}
