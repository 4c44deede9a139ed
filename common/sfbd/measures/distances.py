"""Distances between two sets, on precomputed features (N x D) or on raw pixels.

torch-fidelity imports torchvision, which is slow, so it is imported where it is used.
"""

import math

import numpy as np
import torch

from sfbd.errors import SfbdError

KID_BLOCK = 1000
"""The standard size of KID's subsets."""

NEIGHBOURS = 3
"""Precision and recall draw a ball around each point, out to this neighbour."""

_BLOCK_VALUES = 1 << 24


def kid(a: np.ndarray, b: np.ndarray) -> float:
    """Kernel distance: the unbiased MMD² under the cubic kernel. It can be negative.

    torch-fidelity's estimator draws subsets of equal size, so against 50 references it sees the
    samples 50 at a time. This one has its kernel and its expectation, and uses every row: sets
    are dealt into blocks of at most 1,000, and the blocks are paired off.
    """
    from torch_fidelity.metric_kid import kernel_poly

    def within(x: np.ndarray) -> float:
        kernel = kernel_poly(x, x)
        return (kernel.sum() - kernel.trace()) / (len(x) * (len(x) - 1))

    require("KID", 2, len(a), len(b))
    xs, ys = _deal(a), _deal(b)
    pairs = [(xs[i % len(xs)], ys[i % len(ys)]) for i in range(max(len(xs), len(ys)))]
    across = np.mean([kernel_poly(_rows(a, i), _rows(b, j)).mean() for i, j in pairs])
    own = [np.mean([within(_rows(x, i)) for i in blocks]) for x, blocks in ((a, xs), (b, ys))]
    return float(sum(own) - 2 * across)


def _deal(features: np.ndarray) -> list[np.ndarray]:
    """Row numbers in shuffled blocks: a source sorted by class must not give one class a block."""
    order = np.random.RandomState(0).permutation(len(features))
    return np.array_split(order, math.ceil(len(features) / KID_BLOCK))


def _rows(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return features[rows].astype(np.float64)


class Moments:
    """The mean and covariance of vectors that arrive in batches."""

    def __init__(self, vectors: np.ndarray | None = None) -> None:
        self.count = 0
        if vectors is not None:
            self.add(vectors)

    def add(self, vectors: np.ndarray) -> None:
        """Count a batch. Any axes after the first are flattened."""
        for start in range(0, len(vectors), 2048):
            block = vectors[start : start + 2048]
            x = block.reshape(len(block), -1).astype(np.float64)
            if not self.count:
                self._origin = x.mean(axis=0)  # Sums about a nearby point do not cancel.
                self._sum = np.zeros(x.shape[1])
                self._products = np.zeros((x.shape[1], x.shape[1]))
            x -= self._origin
            self.count += len(x)
            self._sum += x.sum(axis=0)
            self._products += x.T @ x

    @property
    def mean(self) -> np.ndarray:
        return self._origin + self._sum / self.count

    @property
    def covariance(self) -> np.ndarray:
        return (self._products - np.outer(self._sum, self._sum / self.count)) / (self.count - 1)


def fid(a: np.ndarray, b: np.ndarray) -> float:
    """Fréchet distance between Gaussians fitted to two sets of features."""
    from torch_fidelity.metric_fid import KEY_METRIC_FID, fid_statistics_to_metric

    require("FID", 2, len(a), len(b))
    statistics = [{"mu": m.mean, "sigma": m.covariance} for m in (Moments(a), Moments(b))]
    return max(fid_statistics_to_metric(*statistics, verbose=False)[KEY_METRIC_FID], 0.0)


def is_biased(samples: int, references: int, dimensions: int) -> bool:
    """Whether a set is too small to give a covariance of full rank, which inflates FID."""
    return min(samples, references) <= dimensions


def frechet(a: Moments, b: Moments) -> float:
    """The distance of `fid`, in a symmetric form that is quicker in thousands of dimensions.

    With A = L Lᵀ, the product A B has the eigenvalues of the symmetric Lᵀ B L.
    """
    require("the pixel distance", 2, a.count, b.count)
    first, second = a.covariance, b.covariance
    for covariance in (first, second):  # Singular whenever a pixel is constant.
        covariance[np.diag_indices_from(covariance)] += 1e-10
    root = np.linalg.cholesky(first)
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ second @ root).clip(min=0)).sum()
    distance = np.square(a.mean - b.mean).sum() + first.trace() + second.trace() - 2 * shared
    return max(float(distance), 0.0)


def precision_recall(
    samples: np.ndarray, references: np.ndarray, device: torch.device | str = "cpu"
) -> tuple[float, float]:
    """The share of samples that lie among the references, and of references among the samples."""
    from torch_fidelity.metric_prc import prc_features_to_metric

    require("precision and recall", NEIGHBOURS + 1, len(samples), len(references))
    result = prc_features_to_metric(
        torch.as_tensor(samples, dtype=torch.float32, device=device),
        torch.as_tensor(references, dtype=torch.float32, device=device),
        prc_neighborhood=NEIGHBOURS,
        # By default it holds whole distance matrices: 10 GB each at 50,000 a side.
        save_cpu_ram=True,
        prc_batch_size=max(1, _BLOCK_VALUES // max(len(samples), len(references))),
        verbose=False,
    )
    return result["precision"], result["recall"]


def require(figure: str, least: int, *counts: int) -> None:
    """Refuse sets that are too small for a figure."""
    if min(counts) < least:
        raise SfbdError(
            f"at least {least} images in each set are needed for {figure}, "
            f"and one has {min(counts)}"
        )
