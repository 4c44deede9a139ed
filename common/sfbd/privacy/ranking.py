"""How well scores tell a model's training images from others, and how sure that figure is."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from sfbd.errors import SfbdError

AUC_LIMIT = 0.60
"""The most that the strongest attack may reach on a model that is to be shared."""

FALSE_ALARMS = 0.01

Z = NormalDist().inv_cdf(0.95)
"""Intervals hold 90%, so that each end is a one-sided bound at 95%."""


@dataclass(frozen=True)
class Ranking:
    """The members' scores against the others'."""

    members: int
    others: int
    """Both count only the images that were compared: those of a group that has both kinds."""
    auc: float
    """The chance that a member scores above another image. 0.5 is guessing."""
    error: float
    """The standard error of `auc`, if members and others were both drawn again."""
    others_error: float
    """The standard error for these very members, if only the others were drawn again."""
    found: float
    """The share of members found at 1% false alarms. Guessing finds 1%."""

    @property
    def interval(self) -> tuple[float, float]:
        return interval(self.auc, self.error)

    def beyond_chance(self, level: float, tries: int = 1) -> bool:
        """Whether the best of `tries` guessers strays this far from 0.5 less often than `level`."""
        return abs(self.auc - 0.5) > self.error * NormalDist().inv_cdf(1 - level / tries / 2)


def rank(
    members: ArrayLike,
    others: ArrayLike,
    member_groups: ArrayLike = 0,
    other_groups: ArrayLike = 0,
) -> Ranking:
    """Compare scores, of which the higher says "member". Ties count a half.

    Given each image's group, such as its class, images are compared within groups only, so that
    differing mixes tell nothing. Every member has the same weight.

    The errors are DeLong's (1988), but never below those of guessing: DeLong's alone is zero for
    a few images that happen to be in order.
    """
    inside, outside = _by_group(members, member_groups), _by_group(others, other_groups)
    pairs = [(inside[group], outside[group]) for group in inside if group in outside]
    if not pairs:
        raise SfbdError("a ranking needs a member and another image of the same class")
    sizes, other_sizes = np.array([(len(a), len(b)) for a, b in pairs]).T
    above = np.concatenate([_share_below(a, b) for a, b in pairs])
    below = np.concatenate([1 - _share_below(b, a) for a, b in pairs])
    weights = np.repeat(sizes / sizes.sum() / other_sizes, other_sizes)
    auc = float(above.mean())
    members_variance = max(float(above.var()), 1 / 12) / len(above)
    others_variance = max(np.square(weights * (below - auc)).sum(), np.square(weights).sum() / 12)
    return Ranking(
        members=len(above),
        others=len(below),
        auc=auc,
        error=math.sqrt(members_variance + others_variance),
        others_error=math.sqrt(others_variance),
        found=_found(pairs),
    )


def interval(auc: float, error: float) -> tuple[float, float]:
    return max(auc - Z * error, 0.0), min(auc + Z * error, 1.0)


def share_interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's interval for a share of `count` independent trials."""
    pull = Z**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + side * reach) / (1 + pull) for side in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def _by_group(scores: ArrayLike, groups: ArrayLike) -> dict[object, np.ndarray]:
    """Each group's scores, in rising order."""
    values = np.asarray(scores, np.float64)
    if not np.isfinite(values).all():
        raise SfbdError("a membership score is not finite: the model's weights or input are bad")
    keys = np.broadcast_to(groups, values.shape)
    order = np.lexsort((values, keys))
    names, starts = np.unique(keys[order], return_index=True)
    return dict(zip(names.tolist(), np.split(values[order], starts)[1:], strict=True))


def _share_below(scores: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    ranks = ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")
    return ranks / (2 * len(ordered))


def _found(pairs: list[tuple[np.ndarray, np.ndarray]]) -> float:
    """One threshold serves all groups, since few have the 100 images that their own would need.

    Each group is first centred on its median. Under 100 others, the threshold is their highest.
    """
    centred = [(a - (middle := np.median(np.r_[a, b])), b - middle) for a, b in pairs]
    members, others = map(np.concatenate, zip(*centred, strict=True))
    threshold = np.sort(others)[-max(1, int(FALSE_ALARMS * (len(others) + 1)))]
    return float((members > threshold).mean())
