"""The membership test: can someone who holds the model and an image tell if it was trained on?"""

from dataclasses import dataclass
from itertools import chain

import numpy as np

from sfbd.errors import SfbdError
from sfbd.model.trained import Model
from sfbd.privacy.attacks import attack_scores
from sfbd.privacy.cohort import Cohort
from sfbd.privacy.probing import Probes, probe
from sfbd.privacy.ranking import AUC_LIMIT, interval, rank, share_interval

MOST_IMAGES = 2000
"""Of each kind. More would narrow the interval by little."""

_MOST_GUESSED_CLASSES = 100
_ALIKE_AUC = 0.05


@dataclass(frozen=True)
class Attack:
    name: str
    sigma: float | None
    auc: float
    auc_interval: tuple[float, float]
    """For these originals, so it allows for the draw of the control, and of any sample of them."""
    found: float
    """The share of originals found at 1% false alarms."""
    found_interval: tuple[float, float]
    beyond_chance: bool
    """Whether the best of all the attacks would stray this far from 0.5 under once in 100 times."""


@dataclass(frozen=True)
class Membership(Attack):
    """The strongest attack, and how it was measured."""

    members: int
    controls: int
    unmatched: int
    """Originals that were not tested, as the control has none of their class."""
    classes: str
    """Within which images were compared: "given", "guessed" by the model, or "none"."""
    comparable: bool
    """False if the control differs from the originals in ways that owe nothing to training."""
    attacks: list[Attack]


def measure_membership(
    model: Model, originals: Cohort, control: Cohort, unseen: np.ndarray
) -> Membership | None:
    """Attack the originals against the `unseen` rows of the control. None if no class is shared."""
    rng = np.random.default_rng(0)
    rows = [np.sort(rng.permutation(x)[:MOST_IMAGES]) for x in (len(originals), unseen)]
    is_member = np.repeat([True, False], [len(part) for part in rows])
    names = np.r_[originals.classes[rows[0]], control.classes[rows[1]]]
    labels, classes = _choose_labels(model.classes, names, is_member)
    batches = chain(originals.batches(rows[0]), control.batches(rows[1]))
    probes = probe(model, batches, labels)
    if len(probes.labels) != len(names):
        raise SfbdError("the originals or the control changed while they were being read")
    groups = {"given": names, "guessed": probes.labels, "none": np.zeros(len(names))}[classes]
    if not np.isin(groups[is_member], groups[~is_member]).any():
        return None
    return rank_attacks(probes, is_member, groups, classes, census=len(originals) <= MOST_IMAGES)


def rank_attacks(
    probes: Probes, is_member: np.ndarray, groups: np.ndarray, classes: str, *, census: bool
) -> Membership:
    """In a `census` every original was probed, so only the control is a sample."""
    sides = groups[is_member], groups[~is_member]
    scored = list(attack_scores(probes, is_member, groups))
    attacks = []
    for name, sigma, scores in scored:
        ranking = rank(scores[is_member], scores[~is_member], *sides)
        attacks.append(
            Attack(
                name=name,
                sigma=sigma,
                auc=ranking.auc,
                auc_interval=interval(
                    ranking.auc, ranking.others_error if census else ranking.error
                ),
                found=ranking.found,
                found_interval=share_interval(ranking.found, ranking.members),
                beyond_chance=ranking.beyond_chance(0.01, len(scored)),
            )
        )
    blind = [rank(look[is_member], look[~is_member], *sides) for look in probes.looks.T]
    unlike = any(abs(r.auc - 0.5) > _ALIKE_AUC and r.beyond_chance(0.01, len(blind)) for r in blind)
    # A control that is easier than the originals would hide a leak, or was itself trained on.
    easier = any(attack.auc < 1 - AUC_LIMIT and attack.beyond_chance for attack in attacks)
    return Membership(
        **vars(max(attacks, key=lambda attack: attack.auc)),
        members=ranking.members,
        controls=ranking.others,
        unmatched=int(is_member.sum()) - ranking.members,
        classes=classes,
        comparable=not unlike and not easier,
        attacks=attacks,
    )


def _choose_labels(
    known: tuple[str, ...], names: np.ndarray, is_member: np.ndarray
) -> tuple[np.ndarray | None, str]:
    """What to tell the model, or None to have it guess, and the classes to compare within.

    Both sets are treated alike: telling the model the class of only one would set them apart.
    """
    indices = {name: index for index, name in enumerate(known)}
    labels = np.array([indices.get(name, -1) for name in names.tolist()])
    if all((labels[side] >= 0).any() for side in (is_member, ~is_member)):
        return labels, "given"
    if 0 < len(known) <= _MOST_GUESSED_CLASSES:
        return None, "guessed"
    shared = (set(names[is_member]) & set(names[~is_member])) - {""}
    return np.full(len(names), -1), "given" if shared else "none"
