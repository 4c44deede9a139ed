"""From the attacks' scores for images to figures for people, in all and part by part."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Literal

import numpy as np

from sfbd.data.people import per_person
from sfbd.privacy.attacks import attack_scores
from sfbd.privacy.probing import Probes
from sfbd.privacy.ranking import AUC_LIMIT, Ranking, interval, rank, share_interval

_ALIKE_AUC = 0.05
_FALSE_DOUBTS = 0.1
"""At most so often does chance alone put some part in doubt, in a model that is well within."""

PartKind = Literal["site", "class", "no class", "other pictures"]


@dataclass(frozen=True)
class Attack:
    name: str
    sigma: float | None
    auc: float
    auc_interval: tuple[float, float]
    """For these people, so it allows for the draw of the control, and of any sample of them."""
    found: float
    """The share of the people found at 1% false alarms."""
    found_interval: tuple[float, float]
    beyond_chance: bool
    """Whether the best of all the attacks would stray this far from 0.5 under once in 100 times."""


@dataclass(frozen=True)
class Part:
    """The strongest attack on some of the people. `auc` is None if nobody could be compared."""

    kind: PartKind
    number: int | None
    """Of the dataset, from 1, or the class's label: both as on the model's card."""
    members: int
    controls: int
    auc: float | None = None
    error: float = 0.0
    comparable: bool = True

    def least(self, tries: int) -> float:
        """What the AUC surely exceeds, although it is the highest of so many figures."""
        return (self.auc or 0) - self.error * NormalDist().inv_cdf(1 - _FALSE_DOUBTS / tries)


@dataclass(frozen=True)
class Trial:
    """Probed images of members and of a control. Only images of one group are compared."""

    probes: Probes
    is_member: np.ndarray
    people: np.ndarray
    groups: np.ndarray
    inputs: Sequence[str] = ()
    """The names of `probes.inputs`."""

    def take(self, rows: np.ndarray) -> "Trial":
        probes = Probes(*(column[rows] for column in self.probes))
        return Trial(
            probes, self.is_member[rows], self.people[rows], self.groups[rows], self.inputs
        )

    @cached_property
    def scores(self) -> list[tuple[str, float | None, np.ndarray]]:
        found = attack_scores(self.probes, self.is_member, self.groups, self.people, self.inputs)
        return list(found)

    def can_compare(self, rows: np.ndarray | slice = slice(None)) -> bool:
        first = np.unique(self.people[rows], return_index=True)[1]
        groups, inside = self.groups[rows][first], self.is_member[rows][first]
        return bool(np.isin(groups[inside], groups[~inside]).any())

    def rank(self, scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> Ranking:
        """A person's score is the mean of their pictures', and their group is the first one's."""
        means, first = per_person(scores[rows], self.people[rows])
        groups, inside = self.groups[rows][first], self.is_member[rows][first]
        return rank(means[inside], means[~inside], groups[inside], groups[~inside])

    def attacks(self, *, census: bool) -> list[Attack]:
        """In a `census` every member was probed, so only the control is a sample."""
        rankings = ((name, sigma, self.rank(scores)) for name, sigma, scores in self.scores)
        return [
            Attack(
                name=name,
                sigma=sigma,
                auc=r.auc,
                auc_interval=interval(r.auc, r.others_error if census else r.error),
                found=r.found,
                found_interval=share_interval(r.found, r.members),
                beyond_chance=r.beyond_chance(0.01, len(self.scores)),
            )
            for name, sigma, r in rankings
        ]

    def is_comparable(self) -> bool:
        """False if the control differs from the members in ways that owe nothing to training."""
        blind = [self.rank(look) for look in self.probes.looks.T]
        if any(abs(r.auc - 0.5) > _ALIKE_AUC and r.beyond_chance(0.01, len(blind)) for r in blind):
            return False
        # A control that is easier than the originals would hide a leak, or was itself trained on.
        # That would turn every fixed attack the same way, and a leak in one is still a leak.
        clear = [a for a in self.attacks(census=False) if a.beyond_chance]
        aucs = [a.auc for a in clear if a.name != "learned"]
        return min(aucs, default=0.5) >= 1 - AUC_LIMIT or max(aucs) > AUC_LIMIT

    def part(self, kind: PartKind, number: int | None, rows: np.ndarray | None = None) -> Part:
        """Of `rows`, by attacks that were fitted to all. Without, the control is checked too."""
        chosen = slice(None) if rows is None else rows
        if not self.can_compare(chosen):
            return Part(
                kind, number, len(np.unique(self.people[chosen][self.is_member[chosen]])), 0
            )
        best = max((self.rank(scores, chosen) for *_, scores in self.scores), key=lambda r: r.auc)
        comparable = rows is not None or self.is_comparable()
        return Part(kind, number, best.members, best.others, best.auc, best.error, comparable)
