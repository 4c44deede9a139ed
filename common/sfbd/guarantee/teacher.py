"""A private linear classifier, on features that are learnt from the public draws."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.guarantee.mechanisms import Curator
from sfbd.measures.classifier import train_classifier

type Features = Callable[[Tensor], Tensor]

STEPS, RATE = 300, 0.25
_BOUND = 0.5
"""On a row's gradient. Features have norm 1, so it clips those that are more than a third wrong."""
_WANDER = 1.5
"""How far all the steps' noise alone would move a weight. It sets the learning rate."""
_MOMENTUM, _FASTEST = 0.9, 1000.0
_FILTERS, _PATCH, _GRID, _RINGS = 64, 5, 7, 5
_PATCH_AXES, _DEEP_AXES = 512, 128
_SURVEYED, _PATCHES, _BATCH = 2500, 20_000, 128
_FIRST_STEPS, _FIRST_RATE = 20, 20.0
"""On the draws' own labels, which are what is left if the budget teaches nothing."""


@dataclass(frozen=True)
class Teacher:
    features: Features
    weights: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        """Logits for coarse, noisy images, as if every class were as common."""
        return _in_batches(self.features, images) @ self.weights


def learn_features(images: Tensor, noisy: Tensor, labels: Tensor) -> Features:
    """From coarse draws in random order: local patterns, and a small network's last layers."""
    patterns = _whitened(_patterns(images), noisy[:_SURVEYED], _PATCH_AXES)
    deep = _whitened(_deep(noisy, labels), noisy[:_SURVEYED], _DEEP_AXES)

    def features(images: Tensor) -> Tensor:
        joined = torch.cat([patterns(images), deep(images)], 1)
        return F.normalize(F.pad(joined, (0, 1), value=0.2))

    return features


def fit_weights(curator: Curator, people: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    """Noisy gradient descent, from a fit to the draws. `people` is each class's noisy count."""
    classes = len(people)
    weights = torch.zeros(features.shape[1], classes)
    for _ in range(_FIRST_STEPS):
        wrong = (features @ weights).softmax(1) - F.one_hot(labels, classes)
        weights -= _FIRST_RATE * features.T @ wrong / len(labels)

    def gradient(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        wrong = (rows @ weights + people.log()).softmax(1)
        return rows, (wrong - F.one_hot(labels, classes + 1)[:, :-1]) * (labels < classes)[:, None]

    noise = curator.deviation("gradients") * _BOUND
    rate = min(_WANDER / noise / STEPS**0.5, _FASTEST / _BOUND / RATE / float(people.sum()))
    velocity, mean = torch.zeros_like(weights), torch.zeros_like(weights)
    for step in range(STEPS):
        velocity = _MOMENTUM * velocity + curator.sum("gradients", gradient, _BOUND)
        weights -= rate * (1 - _MOMENTUM) * velocity
        mean.lerp_(weights, 3 / (step + 3))
    return mean


def _patterns(images: Tensor) -> Features:
    """Where each of the commonest whitened patches appears. See Coates and Ng (2012)."""

    def padded(images: Tensor) -> Tensor:
        return F.pad(images, (_PATCH // 2,) * 4, "replicate")

    patches = F.unfold(padded(images[:300]), _PATCH).mT.flatten(0, 1)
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

    def patterns(images: Tensor) -> Tensor:
        x = padded(images).contiguous(memory_format=torch.channels_last)
        found = F.conv2d(x, kernels, -filters @ mean).relu_()
        return (F.adaptive_avg_pool2d(found, _GRID) + 0.01).sqrt().flatten(1)

    return patterns


def _deep(noisy: Tensor, labels: Tensor) -> Features:
    """Learnt on turned images and averaged in rings: the patterns already tell the sides."""
    steps = len(labels) // 20
    network = train_classifier(noisy.numpy(), labels.numpy(), steps, symmetry="turns").network
    assert isinstance(network, torch.nn.Sequential) and not network.training
    network.requires_grad_(False)
    places = torch.arange(8) - 3.5
    radii = places[:, None].hypot(places).view(-1, 1)
    rings = F.normalize((1 - (radii - torch.arange(_RINGS)).abs()).clamp(min=0), p=1, dim=0)

    def deep(images: Tensor) -> Tensor:
        third = network[:9](images.contiguous(memory_format=torch.channels_last))
        ringed = F.adaptive_avg_pool2d(third, 8).flatten(2) @ rings
        return torch.cat([(ringed + 0.01).sqrt().flatten(1), network[9:12](third).mean((2, 3))], 1)

    return deep


def _whitened(block: Features, images: Tensor, most: int) -> Features:
    """Along the principal axes, with the weak ones raised part of the way, to a norm of about 1."""
    rows = _in_batches(block, images)
    mean = rows.mean(0)
    _, values, axes = torch.svd_lowrank(rows - mean, min(most, *rows.shape), niter=1)
    axes = axes * (values**2 + values[:100].min() ** 2 + 1e-6) ** -0.3
    axes /= ((rows - mean) @ axes).square().sum(1).mean().sqrt() + 1e-6
    return lambda images: (block(images) - mean) @ axes


def _in_batches(features: Features, images: Tensor) -> Tensor:
    return torch.cat([features(batch) for batch in images.split(_BATCH)])
