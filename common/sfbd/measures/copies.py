"""The copy rate: a quick sign of memorising, to read beside FID and KID, which reward it."""

import numpy as np
import torch

from sfbd.errors import SfbdError
from sfbd.measures.neighbours import Distinct, Nearest

COPY_RATIO = 1 / 3


def copy_rate(samples: np.ndarray, references: np.ndarray) -> float:
    """The share of uint8 samples whose nearest reference is under a third as far as the next."""
    counter = CopyCounter(samples)
    for start in range(0, len(references), 2048):
        counter.add(references[start : start + 2048])
    return counter.rate()


class CopyCounter:
    """`copy_rate` against references that arrive in batches."""

    def __init__(self, samples: np.ndarray, device: torch.device | str = "cpu") -> None:
        if not len(samples):
            raise SfbdError("the copy rate needs at least 1 sample")
        self._shape = samples.shape[1:]
        self._nearest = Nearest(samples, 2, device=device)
        self._distinct = Distinct()  # A repeated reference would be its own next, and hide a copy.

    def add(self, references: np.ndarray) -> None:
        if references.shape[1:] != self._shape:
            raise SfbdError(
                f"samples of shape {self._shape} cannot be compared with {references.shape[1:]}"
            )
        self._nearest.add(references[self._distinct.new_rows(references)])

    def rate(self) -> float:
        if self._nearest.count < 2:
            raise SfbdError("the copy rate needs at least 2 different reference images")
        return float(stands_out(self._nearest.distances).mean())


def stands_out(distances: np.ndarray) -> np.ndarray:
    """For rows of a nearest and a next distance, whether the nearest marks a copy."""
    return distances[:, 0] < COPY_RATIO * distances[:, 1]
