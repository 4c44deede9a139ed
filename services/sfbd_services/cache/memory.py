"""The cache in this process's memory."""

from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

_RESERVE_BYTES = 8 << 20


class MemoryCache:
    def __init__(self, slots: int, shape: tuple[int, int, int], spill: Path | None = None) -> None:
        """With `spill`, a nameless file in that folder backs it, so it may exceed memory."""
        if spill is None:
            self._images = np.zeros((slots, *shape), np.float16)
            return
        with TemporaryFile(dir=spill) as file:
            # Written out now: a disk that fills under a sparse mapping kills the process.
            size = slots * int(np.prod(shape)) * 2
            for start in range(0, size, _RESERVE_BYTES):
                file.write(bytes(min(_RESERVE_BYTES, size - start)))
            file.flush()
            self._images = np.memmap(file, np.float16, "r+", shape=(slots, *shape))

    def read(self, slots: np.ndarray) -> np.ndarray:
        return np.asarray(self._images[slots])

    def write(self, slots: np.ndarray, images: np.ndarray) -> None:
        self._images[slots] = images
