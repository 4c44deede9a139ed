"""Versions of the EMA weights, for workers to fetch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from sfbd.model.files import ModelFiles, ModelSpec
from sfbd_services.trainer.flow.board import Board

Weights = dict[str, np.ndarray]


class Publisher:
    """A version is the step at which the weights were copied. It is encoded only if fetched."""

    def __init__(
        self, spec: ModelSpec, copy_weights: Callable[[], Weights], boards: Sequence[Board[Any]]
    ) -> None:
        self._spec, self._copy_weights, self._boards = spec, copy_weights, boards
        # Replaced, never changed, so that other threads may read it.
        self._versions: dict[int, Weights] = {}
        self._encoding = threading.Lock()
        self._encoded: tuple[int, ModelFiles] | None = None

    @property
    def newest(self) -> int:
        return max(self._versions)

    def publish(self, step: int) -> None:
        """Add the current weights, and drop all older versions that no task needs."""
        if step not in self._versions:
            needed = self._needed()
            kept = {version: w for version, w in self._versions.items() if version in needed}
            self._versions = kept | {step: self._copy_weights()}

    def fetch(self, version: int) -> tuple[int, ModelFiles]:
        versions = self._versions
        version = version if version in versions else max(versions)
        with self._encoding:
            if self._encoded is None or self._encoded[0] != version:
                self._encoded = version, ModelFiles.encode(self._spec, versions[version])
            return self._encoded

    def arrays(self) -> list[tuple[str, np.ndarray]]:
        held = self._needed() & self._versions.keys()
        return [(f"{v}/{name}", array) for v in held for name, array in self._versions[v].items()]

    def load_arrays(self, arrays: Iterator[tuple[str, np.ndarray]]) -> None:
        for key, array in arrays:
            version, _, name = key.partition("/")
            self._versions.setdefault(int(version), {})[name] = array

    def _needed(self) -> set[int]:
        return {version for board in self._boards for version in board.versions_needed()}
