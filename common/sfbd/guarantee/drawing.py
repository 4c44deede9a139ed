"""Stand-ins for the private images: all that they know of them came through the curator."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.guarantee import teacher
from sfbd.guarantee.ledger import Query
from sfbd.guarantee.mechanisms import Curator
from sfbd.guarantee.moments import MEAN_ROUNDS, Transport, fit_transports
from sfbd.guarantee.public import Public
from sfbd.guarantee.teacher import SURVEYED, Features, fit_weights
from sfbd.guarantee.variants import Collages, chunk_sizes, clouds
from sfbd.limits import FEWEST_OF_A_CLASS
from sfbd.model.labeller import Labeller, coarse
from sfbd.sources.labels import encode

_CLOUDS, _FOR_FEATURES = 200, 8000
_MOVED = 0.3
"""The share of proposals that are transported. That mends the layout, but leaves a haze."""
_CHOICE = 3
"""Proposals for each stand-in."""
_TILT_RIDGE, _TILT_STEPS = 0.003, 15


def _query(share: float, times: int = 1, rate: float = 1.0) -> Query:
    """Precisions add up, so this takes about that share of the budget."""
    return Query(noise=rate * (times / share) ** 0.5, rate=rate, times=times)


QUERIES = {
    "classes": _query(0.03),
    "means": _query(0.05, MEAN_ROUNDS),
    "covariances": _query(0.08),
    "features": _query(0.06),
    "gradients": _query(0.78, teacher.STEPS, teacher.RATE),
}


@dataclass(frozen=True)
class Proposals:
    """Images that may look like one class."""

    public: Public
    collages: Collages
    transport: Transport
    borrowed: bool
    """Whether the class has no clean image, so that only `transport` tells it from others."""

    def draw(self, count: int, *, plain: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        """In chunks: the images, and how they would look to the curator, noisy and coarse."""
        levels = torch.tensor(self.public.noise_levels)
        for size in chunk_sizes(count, math.prod(self.public.shape)):
            images = self.collages.draw(size, whole=plain)
            moved = torch.rand(size, 1, 1, 1) < (1 if self.borrowed else 0 if plain else _MOVED)
            images = self.transport(images).where(moved, images)
            sigma = levels[torch.randint(len(levels), (size, 1, 1, 1))]
            yield images, coarse(images + sigma * torch.randn_like(images))


@dataclass(frozen=True)
class Drawer:
    """Its lists have an entry for each class, and a last one for the people who have none."""

    classes: tuple[str, ...]
    people: Tensor
    proposals: list[Proposals]
    features: Features
    targets: Tensor
    """The private images' mean features."""
    labeller: Labeller | None

    def draw(self, count: int) -> Iterator[tuple[Tensor, int]]:
        """About `count` images in the classes' proportions, in chunks of one label. -1 is none."""
        for label, share in enumerate((self.people / self.people.sum()).tolist()):
            if not share:
                continue
            proposals = self.proposals[label]
            wanted = _CHOICE * max(2 * FEWEST_OF_A_CLASS, round(share * count))
            seen = [self.features(noisy) for _, noisy in proposals.draw(min(wanted, SURVEYED))]
            tilt = _tilt(torch.cat(seen), self.targets[label])
            for images, noisy in proposals.draw(wanted):
                # With Gumbel's noise, the highest are a weighted draw without replacement.
                keys = self.features(noisy) @ tilt - torch.empty(len(noisy)).exponential_().log()
                kept = keys.topk(math.ceil(len(keys) / _CHOICE)).indices
                yield images[kept], label if label < len(self.classes) else -1


def fit_drawer(curator: Curator, public: Public, conditional: bool, count: int) -> Drawer:
    """Spends `QUERIES`. Torch's generator draws only what may be known."""
    named, others = curator.count_classes("classes", conditional)
    # A count that noise could explain is taken as nobody.
    others = others * (others > 3 * curator.deviation("classes")) if named else 1.0
    classes, people = tuple(named), torch.tensor([*named.values(), others])
    curator.replace_rows(coarse)
    proposals = _fit_proposals(curator, public, classes)

    present = people.nonzero()[:, 0].tolist()
    each = math.ceil(min(count, _FOR_FEATURES) / len(present))
    chunks = [
        (coarse(x), noisy) for n in present for x, noisy in proposals[n].draw(each, plain=True)
    ]
    order = torch.randperm(each * len(present))
    images, noisy = (torch.cat(part)[order] for part in zip(*chunks, strict=True))
    labels = torch.tensor(present).repeat_interleave(each)[order]
    features = Features.learn(images, noisy, labels)
    curator.replace_rows(features)

    def by_class(rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        return F.one_hot(labels, len(people)).float(), F.pad(rows, (0, 1), value=0.5)

    bound = math.hypot(1, 0.5)
    sums = curator.sum("features", by_class, bound)
    targets = 0.5 * sums[:, :-1] / sums[:, -1:].clamp(min=3 * curator.deviation("features") * bound)
    labeller = None
    if classes:
        weights = fit_weights(curator, people[:-1], features(noisy[:SURVEYED]), labels[:SURVEYED])
        labeller = features.labeller(weights, public.noise_levels)
    return Drawer(classes, people, proposals, features, targets, labeller)


def _fit_proposals(curator: Curator, public: Public, classes: tuple[str, ...]) -> list[Proposals]:
    """A class with no clean image of its own starts from all that there are."""
    clean = torch.from_numpy(public.clean) if len(public.clean) else clouds(_CLOUDS, public.shape)
    labels = torch.from_numpy(encode(public.names, classes))
    owned = [(labels == label).nonzero()[:, 0] for label in (*range(len(classes)), -1)]
    collages = [Collages.of(clean, own if len(own) else torch.arange(len(clean))) for own in owned]
    averaged = clean[0].numel() / coarse(clean[:1].float()).numel()
    transports = fit_transports(curator, collages, public.noise_levels[0] ** 2 / averaged)
    return [
        Proposals(public, source, transport, borrowed=not len(own))
        for source, transport, own in zip(collages, transports, owned, strict=True)
    ]


def _tilt(features: Tensor, target: Tensor) -> Tensor:
    """The λ for which rows, weighted by exp(λ · features), have about the mean `target`."""
    ridge = _TILT_RIDGE * torch.eye(len(target))
    inverse, tilt = (features.T.cov() + ridge).inverse(), torch.zeros_like(target)
    for _ in range(_TILT_STEPS):
        tilt += 0.3 * inverse @ (target - (features @ tilt).softmax(0) @ features - ridge @ tilt)
    return tilt
