"""A step's images, read as its plan says."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from sfbd.data.pool import Pool
from sfbd.training.batch_plan import Plan
from sfbd.training.mixture import CACHED, CLEAN, NOISY


class Reader(Protocol):
    def read(self, indices: np.ndarray, /) -> np.ndarray: ...


class Batch(NamedTuple):
    """One entry for each image."""

    images: Tensor
    held_sigma: Tensor
    """The noise that the image already holds."""
    sigma: Tensor
    labels: Tensor
    jittered: Tensor
    consistency: Tensor
    """Whether its input and target come from the consistency loss's path."""

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        return Batch(*map(change, self))

    def split(self, size: int) -> list["Batch"]:
        return [Batch(*part) for part in zip(*(one.split(size) for one in self), strict=True)]


def read_batch(plan: Plan, pool: Pool, cache: Reader | None) -> Batch:
    source, index = plan.source, plan.place
    images = np.empty((len(index), *pool.shape), np.float16)
    held, labels = np.zeros_like(plan.sigma), np.empty_like(index)
    readers: dict[int, Reader | None] = {CLEAN: pool.clean, NOISY: pool.noisy, CACHED: cache}
    for kind, reader in readers.items():
        if (rows := source == kind).any():
            assert reader is not None
            images[rows] = reader.read(index[rows])
            labels[rows] = (pool.clean if kind == CLEAN else pool.noisy).labels[index[rows]]
    held[source == NOISY] = pool.noisy.sigmas[index[source == NOISY]]
    labels[plan.unlabelled] = -1
    levels = held.reshape(-1, 1, 1, 1), plan.sigma.reshape(-1, 1, 1, 1)
    arrays = images, *levels, labels, plan.jittered, plan.consistency
    return Batch(*(torch.from_numpy(np.ascontiguousarray(array)) for array in arrays))
