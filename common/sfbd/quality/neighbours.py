"""Exact nearest neighbours among references that arrive in batches."""

import hashlib
from collections.abc import Callable

import numpy as np
import torch

_BLOCK_VALUES = 1 << 22


class Nearest:
    """For each query, the k nearest of the references seen so far, in Euclidean distance.

    `embed` turns a block of queries or references into vectors, so that queries can stay on disk.
    """

    def __init__(
        self,
        queries: np.ndarray,
        k: int,
        embed: Callable[[torch.Tensor], torch.Tensor] = lambda block: block.flatten(1),
        device: torch.device | str = "cpu",
    ) -> None:
        self.count = 0
        self._queries, self._k, self._embed, self._device = queries, k, embed, device
        self._distances = torch.full((len(queries), k), torch.inf, device=device)
        self._indices = torch.full((len(queries), k), -1, device=device)

    def add(self, references: np.ndarray) -> None:
        """Search one more batch. References are numbered in order of arrival."""
        if not len(references):
            return
        keys = self._vectors(references)
        origin = keys.mean(dim=0)  # cdist expands the square, which cancels far from the origin.
        keys = keys - origin
        numbers = torch.arange(self.count, self.count + len(keys), device=self._device)
        step = max(1, _BLOCK_VALUES // max(len(keys), references[0].size))
        for start in range(0, len(self._queries), step):
            rows = slice(start, start + step)
            found = torch.cdist(self._vectors(self._queries[rows]) - origin, keys)
            distances = torch.cat([self._distances[rows], found], dim=1)
            indices = torch.cat([self._indices[rows], numbers.expand(len(found), -1)], dim=1)
            self._distances[rows], best = distances.topk(self._k, largest=False)
            self._indices[rows] = indices.gather(1, best)
        self.count += len(keys)

    @property
    def distances(self) -> np.ndarray:
        """Queries x min(k, references), nearest first."""
        return self._distances[:, : self.count].cpu().numpy()

    @property
    def indices(self) -> np.ndarray:
        """The number of the reference at each of `distances`."""
        return self._indices[:, : self.count].cpu().numpy()

    def _vectors(self, block: np.ndarray) -> torch.Tensor:
        return self._embed(torch.from_numpy(block.copy()).to(self._device).float())


class Distinct:
    """A filter that lets each image through once, however often it comes."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """The images of this batch that have not come before."""
        new = []
        for row, image in enumerate(images):
            digest = hashlib.sha256(image.tobytes()).digest()
            if digest not in self._seen:
                self._seen.add(digest)
                new.append(row)
        return images[new]
