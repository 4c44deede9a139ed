"""The cache in this process's memory."""

import math
import os
import shutil
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from sfbd.errors import SfbdError

_RESERVE_BYTES = 8 << 20


class MemoryCache:
    def __init__(self, slots: int, shape: tuple[int, int, int], spill: Path | None = None) -> None:
        """With `spill`, a nameless file in that folder backs it, so it may exceed memory."""
        size = slots * math.prod(shape) * 2
        needs = f"the cache needs {size / 1e9:,.1f} GB"
        if spill is None:
            # Pages are taken only as they are filled, which would be after hours of pretraining.
            if size > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
                raise SfbdError(
                    f"{needs}, and this machine has {memory / 1e9:,.1f} GB of memory: "
                    "give --redis URL, for a server or cluster with room"
                )
            self._images = np.zeros((slots, *shape), np.float16)
            return
        if size > (free := shutil.disk_usage(spill).free):
            raise SfbdError(f"{needs} in {spill}, where {free / 1e9:,.1f} GB is free")
        try:
            with TemporaryFile(dir=spill) as file:
                # Written out now: a disk that fills under a sparse mapping kills the process.
                for start in range(0, size, _RESERVE_BYTES):
                    file.write(bytes(min(_RESERVE_BYTES, size - start)))
                file.flush()
                self._images = np.memmap(file, np.float16, "r+", shape=(slots, *shape))
        except OSError as error:
            raise SfbdError(f"{needs} in {spill}: {error}") from None

    def read(self, slots: np.ndarray) -> np.ndarray:
        return np.asarray(self._images[slots])

    def write(self, slots: np.ndarray, images: np.ndarray) -> None:
        self._images[slots] = images
