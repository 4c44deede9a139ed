"""The run's own membership test. It needs no originals, only noisy images that are held out."""

import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from sfbd.config.schema import Config
from sfbd.data.people import per_person, shuffled, turns
from sfbd.data.pool import ImageSet, Pool
from sfbd.data.split import apportion
from sfbd.diffusion.losses import add_noise, denoising_loss
from sfbd.errors import SfbdError
from sfbd.limits import (
    FEW_CLEAN,
    FEWEST_OF_A_CLASS,
    FEWEST_PEOPLE,
    FEWEST_PEOPLE_ALONE,
    FEWEST_UNSEEN,
)
from sfbd.model.record import Figure, Verdict
from sfbd.model.trained import Model
from sfbd.privacy.attacks import surprise, within
from sfbd.privacy.probing import without_overflow
from sfbd.privacy.ranking import AUC_LIMIT, Z, rank

_MOST_MEMBERS = 500
"""People, of each dataset."""
_MOST_IMAGES, _PICTURES = 2000, 4
"""Of each dataset, unless that leaves a person fewer pictures than this."""
_LEVELS = (1.5, 3.0)
"""As multiples of each image's σ_n."""
_FALSE_ALARMS = 0.006
"""The chance that one test ends a run that leaks nothing. A run is tested again and again."""
_LIFT = "To train all the same, --set privacy.limit=1 lifts the limit, and the model says so"


class Leak(Figure):
    held_out_loss: float
    """The ambient loss on the unseen images. A Gaussian that fits the data has 1."""
    sites: tuple[Figure | None, ...] = ()
    """Each dataset by itself, if any of its people are unseen. Format 2 has none."""

    def verdict(self, limit: float) -> Verdict:
        if limit == 1:
            return Verdict.LIFTED
        if self.failure(limit):
            return Verdict.FAIL
        if self.failure(AUC_LIMIT):  # A pass under a higher limit is no pass.
            return Verdict.LIFTED
        limit = min(limit, AUC_LIMIT)
        doubts = [figure for figure in self._figures() if figure.auc + Z * figure.error > limit]
        # An interval this wide could hardly fit under the limit, whatever the weights.
        if None in self.sites or any(Z * figure.error > (limit - 0.5) / 2 for figure in doubts):
            return Verdict.FEW
        return Verdict.CLOSE if doubts else Verdict.PASS

    def failure(self, limit: float) -> Figure | None:
        """The worst figure that is over the limit. With few people, a little over may be chance."""
        sure = NormalDist().inv_cdf(1 - _FALSE_ALARMS / max(1, len(self.sites)))
        over = [x for x in self._figures() if x.auc > max(limit, 0.5 + sure * x.error)]
        return max(over, key=lambda figure: figure.auc, default=None)

    def _figures(self) -> list[Figure]:
        return [*filter(None, self.sites), self]


def check_testable(config: Config, pool: Pool) -> None:
    """Refuse a run whose model would be written on no evidence. A released format's goes on."""
    if config.privacy.limit == 1 or config.method == "clean" or not pool.by_person:
        return
    alone = len(pool.clean) < FEW_CLEAN
    if pool.people < (fewest := FEWEST_PEOPLE_ALONE if alone else FEWEST_PEOPLE):
        remedy = f", or {FEW_CLEAN} clean images, with which {FEWEST_PEOPLE} are enough" * alone
        raise SfbdError(
            f"these are the images of {pool.people:,} people, and a model of under "
            f"{fewest} is likely to give them away: add more people{remedy}, "
            f"or bound the leak with --epsilon. {_LIFT}"
        )
    counts = zip(pool.site_people, apportion(config.privacy.unseen, pool.site_people), strict=True)
    for dataset, (people, unseen) in zip(pool.datasets, counts, strict=True):
        if unseen < FEWEST_UNSEEN:
            remedy = "raise privacy.unseen" if people >= 2 * FEWEST_UNSEEN else "leave it out"
            raise SfbdError(
                f"the dataset {dataset.path} cannot be tested: the run would hold out {unseen} of "
                f"its {people:,} people, and needs {FEWEST_UNSEEN}: {remedy}. {_LIFT}"
            )


def measure_leak(model: Model, pool: Pool) -> Leak:
    """Each dataset is tested by itself, and counts in the whole by its number of people."""
    sites, rows, model = [], [], without_overflow(model)
    for site in range(len(pool.datasets)):
        members, unseen = _chosen(pool, site)
        sites.append(_test(model, pool, members, unseen) if len(members) and len(unseen) else None)
        rows.append(unseen)
    tested = [(x, people) for x, people in zip(sites, pool.site_people, strict=True) if x]
    total = sum(people for _, people in tested)
    return Leak(
        auc=sum(x.auc * people for x, people in tested) / total,
        error=math.hypot(*(x.error * people for x, people in tested)) / total,
        held_out_loss=_loss(model, pool.unseen, np.concatenate(rows)),
        sites=tuple(sites),
    )


def _chosen(pool: Pool, site: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to test, of members and of the unseen. Both have the same cap on pictures."""
    members, unseen = (np.flatnonzero(side.sites == site) for side in (pool.noisy, pool.unseen))
    members = members[shuffled(pool.noisy.people[members]) < _MOST_MEMBERS]
    people = pool.noisy.people[members], pool.unseen.people[unseen]
    most = max(_PICTURES, _MOST_IMAGES // len(np.union1d(*people)))
    return members[turns(people[0]) < most], unseen[turns(people[1]) < most]


def _test(model: Model, pool: Pool, members: np.ndarray, unseen: np.ndarray) -> Figure:
    """A member is someone whose images the model fits better than it fits shifted copies."""
    errors = np.r_[_errors(model, pool.noisy, members), _errors(model, pool.unseen, unseen)]
    people = np.r_[pool.noisy.people[members], pool.unseen.people[unseen]]
    labels = np.r_[pool.noisy.labels[members], pool.unseen.labels[unseen]]
    # Each class's mean is taken off. That of a handful would take their leak with it.
    labels[np.bincount(labels + 1)[labels + 1] < FEWEST_OF_A_CLASS] = -1
    levels = within(errors, labels).transpose(1, 2, 0)
    scores = np.sum([surprise(own, shifted[:, None]) for own, shifted in levels], axis=0)
    scores, first = per_person(scores, people)
    ranking = rank(scores[first < len(members)], scores[first >= len(members)])
    return Figure(auc=ranking.auc, error=ranking.error)


@torch.inference_mode()
def _errors(model: Model, images: ImageSet, rows: np.ndarray) -> np.ndarray:
    """N x levels x 2: how far the model moves each image, and a shifted copy, as logarithms."""
    found = []
    for y, held, labels in _batches(model, images, rows):
        shifted = y.roll((2, 2), (2, 3))
        moved = [
            (model.predictor(x, level * held, labels) - x).square().mean((1, 2, 3)).log()
            for level in _LEVELS
            for x in (y, shifted)
        ]
        found.append(torch.stack(moved, 1).view(len(y), len(_LEVELS), 2))
    return torch.cat(found).cpu().numpy()


@torch.inference_mode()
def _loss(model: Model, images: ImageSet, rows: np.ndarray) -> float:
    """With the same noise every time, so that a change in it is a change in the model."""
    random, losses = np.random.default_rng(0), []
    for y, held, labels in _batches(model, images, rows):
        sigma = _LEVELS[-1] * held
        noise = torch.from_numpy(random.standard_normal(y.shape, np.float32)).to(y.device)
        x = add_noise(y, held, sigma, noise)
        prediction = model.predictor(x, sigma, labels).clamp(-1, 1)
        losses.append(denoising_loss(prediction, x, y, held, sigma, model.predictor.variance))
    return float(torch.cat(losses).mean())


def _batches(model: Model, images: ImageSet, rows: np.ndarray) -> Iterator[tuple[Tensor, ...]]:
    for start in range(0, len(rows), model.batch_size):
        part = rows[start : start + model.batch_size]
        arrays = images.read(part), images.sigmas[part, None, None, None], images.labels[part]
        y, held, labels = (torch.from_numpy(array).to(model.device) for array in arrays)
        yield y.float(), held, labels
