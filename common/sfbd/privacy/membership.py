"""The membership test: can someone who holds the model and a person's images tell who took part?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from sfbd.data.people import shuffled, turns
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.limits import FEWEST_OF_A_CLASS
from sfbd.measures.inputs import in_batches
from sfbd.model.trained import Model
from sfbd.privacy.cohort import Cohort
from sfbd.privacy.probing import probe, settable_inputs
from sfbd.privacy.scoring import Attack, Part, Trial
from sfbd.sources.source import Progress

MOST_PEOPLE = 2000
"""Of each kind. More would narrow the interval by little."""

_OF_A_PART = 100
"""People of each class of each site are probed too, however few the sample of all has."""
_MOST_IMAGES, _PICTURES = 4000, 4
"""Of each kind, unless that leaves a person fewer pictures than this."""
_MOST_CLEAN = 200
_MOST_GUESSED_CLASSES = 100
_MEMBER, _OTHER, _CONTROL, _CLEAN = range(4)


@dataclass(frozen=True)
class Membership(Attack):
    """The strongest attack on all the people, and how it was measured."""

    members: int
    controls: int
    unmatched: int
    """Those who were not tested, as the control has none of their class. All three are people."""
    classes: str
    """Within which people were compared: "given", "guessed" by the model, or "none"."""
    comparable: bool
    """False if the control differs from the originals in ways that owe nothing to training."""
    attacks: list[Attack]
    parts: Sequence[Part] = ()
    clean: Attack | None = None
    """The strongest attack on the clean images. It is no part of the verdict."""


def measure_membership(
    model: Model,
    members: Cohort,
    others: Cohort,
    control: Cohort,
    pool: Pool | None,
    progress: Progress | None = None,
) -> Membership | None:
    """Attack the `members`, their `others` pictures and a `pool`'s clean images.

    None if the control has none of the members' classes.
    """
    pictures = max(_PICTURES, _MOST_IMAGES // min(members.count_people, MOST_PEOPLE))
    cohorts, sampled = zip(*(_sample(x, pictures) for x in (members, others, control)), strict=True)
    clean, clean_names = _clean_images(pool, model)
    sizes = [*map(len, cohorts), len(clean)]
    kinds = np.repeat(np.arange(4), sizes)
    names = np.concatenate([*(x.classes for x in cohorts), clean_names])
    people = np.concatenate([*(x.people for x in cohorts), np.arange(len(clean))]) * 4 + kinds
    sites = np.concatenate([*(x.sites for x in cohorts), np.zeros(len(clean), int)])
    labels, classes = _choose_labels(model.classes, names, kinds)

    inputs = settable_inputs(model)
    batches = chain(*(x.batches() for x in cohorts), in_batches(clean, "", None))
    probes = probe(model, _counted(batches, len(kinds), progress), labels, inputs)
    if len(probes.labels) != len(kinds):
        raise SfbdError("the originals or the control changed while they were being read")
    if classes != "given":
        names = np.array([*model.classes, ""])[probes.labels]
    names = _without_rare(names, people, kinds == _MEMBER, model.classes)
    groups = np.unique(names, return_inverse=True)[1]
    is_control = kinds == _CONTROL
    everyone = Trial(probes, ~is_control, people, groups, list(inputs))
    # Where each site has its own control, people are compared within their site too.
    paired = len(control.sources) > 1
    by_site = Trial(probes, ~is_control, people, groups + paired * sites * len(names), list(inputs))

    main = is_control | (kinds == _MEMBER)
    whole = by_site.take(main & np.r_[*sampled, np.zeros(len(clean), bool)])
    if not whole.can_compare():
        return None
    parts = []
    for site in range(len(members.sources)) if len(members.sources) > 1 else ():
        own = main & ((sites == site) | is_control & (not paired))
        parts.append(by_site.take(own).part("site", site + 1))
    parts += _classes(by_site.take(main), names[main], model.classes)
    if len(others):
        parts.append(by_site.take(is_control | (kinds == _OTHER)).part("other pictures", None))
    exposed = everyone.take((kinds == _CLEAN) | is_control & (turns(people) == 0))
    return conclude(
        whole,
        classes,
        census=members.count_people <= MOST_PEOPLE,
        parts=parts,
        clean=_strongest(exposed.attacks(census=False)) if exposed.can_compare() else None,
    )


def conclude(
    whole: Trial,
    classes: str,
    *,
    census: bool,
    parts: Sequence[Part] = (),
    clean: Attack | None = None,
) -> Membership:
    attacks, compared = whole.attacks(census=census), whole.rank(np.zeros(len(whole.people)))
    return Membership(
        **vars(_strongest(attacks)),
        members=compared.members,
        controls=compared.others,
        unmatched=len(np.unique(whole.people[whole.is_member])) - compared.members,
        classes=classes,
        comparable=whole.is_comparable(),
        attacks=attacks,
        parts=parts,
        clean=clean,
    )


def _strongest(attacks: list[Attack]) -> Attack:
    return max(attacks, key=lambda attack: attack.auc)


def _sample(cohort: Cohort, pictures: int) -> tuple[Cohort, np.ndarray]:
    """The images to probe, and which of those are in a fair sample of all the people."""
    person = shuffled(cohort.people)
    first = np.unique(person, return_index=True)[1]
    cells = np.unique(cohort.classes, return_inverse=True)[1] * len(cohort.sources) + cohort.sites
    fair, of_a_part = person < MOST_PEOPLE, (turns(cells[first]) < _OF_A_PART)[person]
    rows = np.flatnonzero((fair | of_a_part) & (turns(person) < pictures))
    return cohort.take(rows), fair[rows]


def _clean_images(pool: Pool | None, model: Model) -> tuple[np.ndarray, np.ndarray]:
    if not pool:
        return np.empty((0, *model.shape), np.float32), np.empty(0, str)
    rows = np.random.default_rng(0).permutation(len(pool.clean))[:_MOST_CLEAN]
    names = np.array([*pool.classes, ""])[pool.clean.labels[rows]]
    return pool.clean.read(rows).astype(np.float32), names


def _counted(
    batches: Iterator[np.ndarray], total: int, progress: Progress | None
) -> Iterator[np.ndarray]:
    done = 0
    for batch in batches:
        if progress:
            progress("Attacking", done, total)
        yield batch
        done += len(batch)


def _without_rare(
    names: np.ndarray, people: np.ndarray, is_member: np.ndarray, known: tuple[str, ...]
) -> np.ndarray:
    """A class of a few people, which the model was not told, is no class here either."""
    first = np.unique(people[is_member], return_index=True)[1]
    found, counts = np.unique(names[is_member][first], return_counts=True)
    return np.where(np.isin(names, [*known, *found[counts >= FEWEST_OF_A_CLASS]]), names, "")


def _classes(trial: Trial, names: np.ndarray, known: tuple[str, ...]) -> list[Part]:
    found = np.unique(names[trial.is_member]).tolist()
    label_of = {name: label for label, name in enumerate(known)}
    return [
        trial.part("class" if name else "no class", label_of.get(name), names == name)
        for name in sorted(found, key=lambda name: label_of.get(name, len(known)))
        if len(found) > 1
    ]


def _choose_labels(
    known: tuple[str, ...], names: np.ndarray, kinds: np.ndarray
) -> tuple[np.ndarray | None, str]:
    """What to tell the model, or None to have it guess, and the classes to compare within.

    Both sets are treated alike: telling the model the class of only one would set them apart.
    """
    indices = {name: index for index, name in enumerate(known)}
    labels = np.array([indices.get(name, -1) for name in names.tolist()])
    inside, outside = kinds == _MEMBER, kinds == _CONTROL
    if all((labels[side] >= 0).any() for side in (inside, outside)):
        return labels, "given"
    if 0 < len(known) <= _MOST_GUESSED_CLASSES:
        return None, "guessed"
    shared = (set(names[inside]) & set(names[outside])) - {""}
    return np.full(len(names), -1), "given" if shared else "none"
