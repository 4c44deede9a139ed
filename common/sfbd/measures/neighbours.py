"""Exact nearest neighbours among references that arrive in batches."""

import hashlib

import numpy as np
import torch

_BLOCK_VALUES = 1 << 22


class Nearest:
    """For each query, the k nearest of the references seen so far, in Euclidean distance.

    Queries are read a block at a time, so they may be a mapped file.
    """

    def __init__(self, queries: np.ndarray, k: int, device: torch.device | str = "cpu") -> None:
        self.count = 0
        self._queries, self._k, self._device = queries, k, device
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
        return torch.from_numpy(block.copy()).to(self._device).float().flatten(1)


class Distinct:
    """Notes the images of a stream, so that each is taken once."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()

    def new_rows(self, images: np.ndarray) -> list[int]:
        """The rows of this batch that have not come before."""
        new = []
        for row, image in enumerate(images):
            digest = hashlib.sha256(image.tobytes()).digest()
            if digest not in self._seen:
                self._seen.add(digest)
                new.append(row)
        return new
