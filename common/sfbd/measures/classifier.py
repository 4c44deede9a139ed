"""A small classifier that trains in seconds, to measure what a set of images can teach."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sfbd.config.schema import Symmetry
from sfbd.data.symmetry import features_of
from sfbd.device import inference_batch, pick_dtype
from sfbd.errors import SfbdError
from sfbd.pixels import as_unit
from sfbd.sources.source import Progress

_BATCH = 64
_FEWEST_TO_JUDGE, _CLASS_LOST = 64, 0.3
_SYMMETRY_IMAGES = 4096
_WIDTHS = (16, 32, 64, 96)
_WORKING_SIDE = 32
"""The first layer strides down to about this, so that larger images cost little more."""


@dataclass(frozen=True)
class Classifier:
    """Images are N x C x H x W: uint8, or floats on the pixel scale, which may be noisy."""

    network: nn.Module
    device: torch.device

    @torch.inference_mode()
    def predict(self, images: np.ndarray) -> np.ndarray:
        """The likeliest label of each image."""
        step = inference_batch(images.shape[1:], self.device)
        batches = (images[start : start + step] for start in range(0, len(images), step))
        return torch.cat([self.logits(batch).argmax(dim=1) for batch in batches]).cpu().numpy()

    def logits(self, images: np.ndarray) -> Tensor:
        x = torch.from_numpy(as_unit(images)).to(self.device, memory_format=torch.channels_last)
        # Not float16, which would need its gradients scaled.
        fast = pick_dtype(self.device) == torch.bfloat16
        with torch.autocast(self.device.type, torch.bfloat16, enabled=fast):
            return self.network(x).float()


def train_classifier(
    images: np.ndarray,
    labels: np.ndarray,
    steps: int = 500,
    *,
    seed: int = 0,
    symmetry: Symmetry | None = None,
    device: torch.device | str = "cpu",
    progress: Progress | None = None,
) -> Classifier:
    """Learn `labels`, which count from 0; -1 leaves an image out. Torch's global RNG is left alone.

    Every class is drawn equally often. Images are mirrored or turned as far as `symmetry`
    allows, which by default is their own.
    """
    if len(images) != len(labels) or not len(known := np.flatnonzero(labels >= 0)):
        raise SfbdError("a classifier needs images that have labels")
    symmetry = symmetry or symmetry_of(images, labels)
    rng, sizes = np.random.default_rng(seed), np.bincount(labels[known])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = _network(images.shape[1:], len(sizes), symmetry)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    classifier = Classifier(network, torch.device(device))
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    draws = rng.choice(known, (steps, _BATCH), p=1 / sizes[labels[known]] / np.count_nonzero(sizes))
    for step, rows in enumerate(draws):
        if progress:
            progress("Training a classifier", step, steps)
        done = (step + 0.5) / steps
        optimizer.param_groups[0]["lr"] = 8e-3 * min(done / 0.2, (1 - done) / 0.8)
        logits = classifier.logits(_varied(images[rows], rng, symmetry))
        targets = torch.tensor(labels[rows], dtype=torch.int64, device=device)
        optimizer.zero_grad()
        F.cross_entropy(logits, targets, label_smoothing=0.1).backward()
        optimizer.step()
    network.eval()
    return classifier


def symmetry_of(images: np.ndarray, labels: np.ndarray) -> Symmetry:
    """The turns that keep each image's class: a linear rule still knows it in the turned image."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(labels >= 0))[:_SYMMETRY_IMAGES]
    if len(rows) < _FEWEST_TO_JUDGE:
        return "none"
    known, tested = np.array_split(rows, 2)

    def view(rows: np.ndarray, turn: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
        parts = np.array_split(rows, 16)
        return torch.cat([features_of(torch.from_numpy(as_unit(images[p])), turn) for p in parts])

    x, y = view(known), F.one_hot(torch.from_numpy(labels[known]).long()).float()
    mean, spread = x.mean(0), x.std(0) + 1e-4
    x, truth = (x - mean) / spread, torch.from_numpy(labels[tested]).long()
    weights = torch.linalg.solve(x.T @ x + len(x) * torch.eye(x.shape[1]), x.T @ y)
    weights /= y.sum(0).clamp(min=1)

    def accuracies(turn: Callable[[Tensor], Tensor]) -> Tensor:
        right = ((view(tested, turn) - mean) / spread @ weights).argmax(1) == truth
        return truth.bincount(right.float()) / truth.bincount()

    upright = accuracies(lambda x: x)

    def harms(turn: Callable[[Tensor], Tensor]) -> bool:
        return bool((accuracies(turn) < upright - _CLASS_LOST).any())

    # A rule that cannot tell the classes apart says nothing of what does.
    if upright.nanmean() < 1 / len(truth.unique()) + _CLASS_LOST or harms(lambda x: x.flip(3)):
        return "none"
    square = images.shape[2] == images.shape[3]
    return "mirror" if harms(lambda x: x.flip(2)) or (square and harms(lambda x: x.mT)) else "turns"


def balanced_accuracy(predicted: np.ndarray, labels: np.ndarray) -> float:
    """The mean over classes of the share that is right. Guessing among K classes gives 1/K."""
    sizes = np.bincount(labels)
    return float(np.mean(np.bincount(labels, predicted == labels)[sizes > 0] / sizes[sizes > 0]))


def _network(shape: tuple[int, ...], classes: int, symmetry: Symmetry) -> nn.Module:
    first = max(1, min(shape[1:]) // _WORKING_SIDE)
    layers: list[nn.Module] = []
    channels = shape[0]
    for width, stride in zip(_WIDTHS, (first, 2, 2, 2), strict=True):
        reach = max(1, stride // 2)  # No pixel is stepped over.
        convolution = nn.Conv2d(channels, width, 2 * reach + 1, stride, reach, bias=False)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU()]
        channels = width
    parts = 1 if symmetry == "turns" else 2  # A mean over the whole image forgets the side.
    head = nn.AdaptiveAvgPool2d(parts), nn.Flatten(), nn.Linear(channels * parts**2, classes)
    return nn.Sequential(*layers, *head)


def _varied(batch: np.ndarray, rng: np.random.Generator, symmetry: Symmetry) -> np.ndarray:
    """Moves whole pixels only, which leaves any noise as it is."""
    mirror, upend, transpose = rng.random((3, len(batch))) < 0.5
    if symmetry != "none":
        batch[mirror] = batch[mirror, :, :, ::-1]
    if symmetry == "turns":
        batch[upend] = batch[upend, :, ::-1]
        if batch.shape[2] == batch.shape[3]:
            batch[transpose] = batch[transpose].swapaxes(2, 3)
    return batch
