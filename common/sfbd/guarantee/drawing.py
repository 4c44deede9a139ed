"""Stand-ins for the private images: all that they know of them came through the curator."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sfbd.guarantee import teacher
from sfbd.guarantee.ledger import Query
from sfbd.guarantee.mechanisms import Curator
from sfbd.guarantee.moments import MEAN_ROUNDS, Transport, chunk_sizes, fit_transports
from sfbd.guarantee.public import Public
from sfbd.guarantee.teacher import Teacher, fit_weights, learn_features
from sfbd.guarantee.variants import clouds, coarse, tinted
from sfbd.sources.labels import encode

_CLOUDS = 200
_FOR_FEATURES, _FOR_WEIGHTS = 8000, 2500


def _query(share: float, times: int = 1, rate: float = 1.0) -> Query:
    """Precisions add up, so this takes about that share of the budget."""
    return Query(noise=rate * (times / share) ** 0.5, rate=rate, times=times)


QUERIES = {
    "classes": _query(0.03),
    "means": _query(0.07, MEAN_ROUNDS),
    "covariances": _query(0.2),
    "gradients": _query(0.7, teacher.STEPS, teacher.RATE),
}


@dataclass(frozen=True)
class Drawer:
    public: Public
    classes: tuple[str, ...]
    people: Tensor
    """The noisy count of each class, and last of those who have none."""
    transports: list[Transport]
    teacher: Teacher | None = None

    def draw(self, count: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Images in the classes' proportions, in chunks, with their labels. -1 is no class."""
        for size in chunk_sizes(count, int(np.prod(self.public.shape))):
            labels = torch.multinomial(self.people, size, replacement=True)
            images = torch.empty(size, *self.public.shape)
            for label, own in zip(*labels.unique(return_counts=True), strict=True):
                images[labels == label] = tinted(self.transports[label].draw(int(own)))
            named = labels < len(self.classes)
            if self.teacher:
                labels = self.teacher(self.as_private(images)).argmax(1)
            yield images, labels.where(named, -1)

    def as_private(self, images: Tensor) -> Tensor:
        """As the curator's rows look: with a dataset's noise, and coarse."""
        levels = torch.tensor(self.public.noise_levels)
        sigma = levels[torch.randint(len(levels), (len(images), 1, 1, 1))]
        return coarse(images + sigma * torch.randn_like(images))


def fit_drawer(curator: Curator, public: Public, conditional: bool, count: int) -> Drawer:
    """Spends all of `QUERIES`. Torch's generator draws only what may be known."""
    named, others = curator.count_classes("classes", conditional)
    # A count that noise could explain is taken as nobody.
    others = others * (others > 3 * curator.deviation("classes")) if named else 1.0
    classes, people = tuple(named), torch.tensor([*named.values(), others])

    clean, labels = torch.from_numpy(public.clean), encode(public.names, classes)
    anything = clean if len(clean) else clouds(_CLOUDS, public.shape)
    sources = [clean[labels == n] if n in labels else anything for n in range(len(classes))]
    averaged = anything[0].numel() / coarse(anything[:1].float()).numel()
    curator.replace_rows(coarse)
    noise = public.noise_levels[0] ** 2 / averaged
    drawer = Drawer(public, classes, people, fit_transports(curator, [*sources, anything], noise))
    if not classes:
        return drawer

    even = Drawer(public, classes, (people > 0).float(), drawer.transports)
    even.people[-1] = 0
    chunks = [(coarse(x), even.as_private(x), y) for x, y in even.draw(min(count, _FOR_FEATURES))]
    images, noisy, own = map(torch.cat, zip(*chunks, strict=True))
    features = learn_features(images, noisy, own)
    curator.replace_rows(features)
    known = torch.cat([features(batch) for batch in noisy[:_FOR_WEIGHTS].split(128)])
    weights = fit_weights(curator, people[:-1], known, own[:_FOR_WEIGHTS])
    return Drawer(public, classes, people, drawer.transports, Teacher(features, weights))
