"""Trains the labeller: a private linear classifier, on features that are learnt from draws."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.guarantee.mechanisms import Curator
from sfbd.measures.classifier import train_classifier
from sfbd.model.labeller import STRIDES, Labeller, Tensors, deep, in_batches, patterns

STEPS, RATE = 300, 0.25
_BOUND = 0.5
"""On a row's gradient. Features have norm 1, so it clips those that are more than a third wrong."""
_WANDER = 1.5
"""How far all the steps' noise alone would move a weight. It sets the learning rate."""
_MOMENTUM, _FASTEST = 0.9, 1000.0
_FIRST_STEPS, _FIRST_RATE = 20, 20.0
"""On the draws' own labels, which are what is left if the budget teaches nothing."""
_FILTERS, _PATCH, _PATCHES = 64, 5, 20_000
_PATCH_AXES, _DEEP_AXES, SURVEYED = 512, 128, 2500
_CONSTANT = 0.2


@dataclass(frozen=True)
class Features:
    """Of coarse, noisy images: partly whitened, and of norm 1. They know only the draws."""

    tensors: Tensors
    means: tuple[Tensor, ...]
    axes: tuple[Tensor, ...]

    @classmethod
    def learn(cls, images: Tensor, noisy: Tensor, labels: Tensor) -> Self:
        """From coarse draws in random order."""
        tensors = _commonest_patches(images) | _network(noisy, labels)
        means, axes = zip(
            _whitening(in_batches(lambda x: patterns(tensors, x), noisy[:SURVEYED]), _PATCH_AXES),
            _whitening(in_batches(lambda x: deep(tensors, x), noisy[:SURVEYED]), _DEEP_AXES),
            strict=True,
        )
        return cls(tensors, means, axes)

    def __call__(self, images: Tensor) -> Tensor:
        def features(x: Tensor) -> Tensor:
            parts = zip((patterns, deep), self.means, self.axes, strict=True)
            white = torch.cat([(part(self.tensors, x) - mean) @ to for part, mean, to in parts], 1)
            return F.normalize(F.pad(white, (0, 1), value=_CONSTANT))

        return in_batches(features, images)

    def labeller(self, weights: Tensor, noise_levels: list[float]) -> Labeller:
        """The norm changes no image's likeliest class, so the rest folds into one matrix."""
        head = torch.block_diag(*self.axes) @ weights[:-1]
        bias = _CONSTANT * weights[-1] - torch.cat(self.means) @ head
        own = {"head.weight": head, "head.bias": bias, "noise_levels": torch.tensor(noise_levels)}
        return Labeller({**self.tensors, **own})


def fit_weights(curator: Curator, people: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Noisy gradient descent, from a fit to the draws. `people` is each class's noisy count.

    The counts are added to the logits only here, so the weights take every class as equally common.
    """
    classes = len(people)

    def wrong(logits: Tensor, labels: Tensor) -> Tensor:
        truth = F.one_hot(labels, classes + 1)[:, :-1]
        return (logits.softmax(1) - truth) * (labels < classes)[:, None]

    weights = torch.zeros(features.shape[1], classes)
    for _ in range(_FIRST_STEPS):
        weights -= _FIRST_RATE * features.T @ wrong(features @ weights, labels) / len(labels)

    def gradient(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return rows, wrong(rows @ weights + people.log(), labels)

    noise = curator.deviation("gradients") * _BOUND
    rate = min(_WANDER / noise / STEPS**0.5, _FASTEST / _BOUND / RATE / float(people.sum()))
    velocity, mean = torch.zeros_like(weights), torch.zeros_like(weights)
    for step in range(STEPS):
        velocity = _MOMENTUM * velocity + curator.sum("gradients", gradient, _BOUND)
        weights -= rate * (1 - _MOMENTUM) * velocity
        mean.lerp_(weights, 3 / (step + 3))
    return mean


def _commonest_patches(images: Tensor) -> dict[str, Tensor]:
    """Spherical k-means on whitened patches, as in Coates and Ng (2012)."""
    patches = F.unfold(F.pad(images[:300], (_PATCH // 2,) * 4, "replicate"), _PATCH)
    patches = patches.mT.flatten(0, 1)
    patches = patches[torch.randint(len(patches), (_PATCHES,))]
    mean = patches.mean(0)
    variances, axes = torch.linalg.eigh(patches.T.cov())
    # Patterns that are fainter than this are mostly noise in a private image.
    whiten = axes * variances.clamp(min=0).sqrt() / (variances + 0.05)
    white = (patches - mean) @ whiten
    centres = F.normalize(white[:_FILTERS])
    for _ in range(5):
        match, nearest = (white @ centres.T).max(1)
        centres = F.normalize(centres.index_add(0, nearest, white * match[:, None]))
    filters = centres @ whiten.T
    filters /= (patches @ filters.T).std(0)[:, None] + 1e-6
    kernels = filters.view(_FILTERS, -1, _PATCH, _PATCH)
    return {"patterns.weight": kernels, "patterns.bias": -filters @ mean}


def _network(noisy: Tensor, labels: Tensor) -> dict[str, Tensor]:
    steps, tensors = len(labels) // 20, dict[str, Tensor]()
    network = train_classifier(noisy.numpy(), labels.numpy(), steps, symmetry="turns").network
    layers = list(network.children())
    for n in range(len(STRIDES)):
        fused = torch.nn.utils.fuse_conv_bn_eval(layers[3 * n], layers[3 * n + 1])  # type: ignore[type-var, arg-type]
        tensors |= {f"{n}.{name}": tensor for name, tensor in fused.state_dict().items()}
    return tensors


def _whitening(rows: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The mean, and principal axes that raise the weak ones part of the way to the strong."""
    mean = rows.mean(0)
    _, values, axes = torch.svd_lowrank(rows - mean, min(most, *rows.shape), niter=1)
    axes = axes * (values**2 + values[:100].min() ** 2 + 1e-6) ** -0.3
    return mean, axes / (((rows - mean) @ axes).square().sum(1).mean().sqrt() + 1e-6)
