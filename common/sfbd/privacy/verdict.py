"""From an audit's figures to its verdict. A test that cannot see never gives a pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sfbd.model.record import Record
from sfbd.model.record import Verdict as RunVerdict
from sfbd.privacy.copying import Findings, SelfTest
from sfbd.privacy.fit import Provenance
from sfbd.privacy.membership import Membership
from sfbd.privacy.ranking import AUC_LIMIT, interval, share_interval
from sfbd.privacy.scoring import Part
from sfbd.text import some

Verdict = Literal["pass", "leak", "no verdict"]

FEWEST_SAMPLES = 100
FEWEST_COMPARED = 50
"""People, of the originals and of the control."""
FEWEST_OF_A_PART = 20
"""People of the control, for each site and class. With fewer, even a gross leak could be chance."""
_WELL_WITHIN = (0.5 + AUC_LIMIT) / 2

_CHANCE_COPIES = 0.03
"""The most of unrelated images that the search is taken to flag by likeness."""

_PLANTED_FOUND = 0.9
_COVERED = 0.95


@dataclass(frozen=True)
class Evidence(Findings):
    """The findings for the samples, and all else that was measured."""

    extractor: str
    originals: int
    """Distinct private ones that were trained on: exact duplicates count once."""
    people: int
    knows_people: bool
    """False if each image counted as a person, as nothing said whose they are."""
    clean_originals: int
    """Those left out as the dataset's clean images."""
    only_clean: bool
    """Whether no others were given, so that those were audited in their place."""
    clean_copy_rate: float | None
    """The share of samples that copy a clean image."""
    control: Findings | None
    control_people: int
    control_knows_people: bool
    shared_people: int
    """Those of the control who have the id of someone who was trained on."""
    self_test: SelfTest
    look_alike: bool
    """Whether the samples have the broad layout of the originals."""
    provenance: Provenance | None
    site_provenance: list[Provenance]
    membership: Membership | None
    record: Record | None
    """What the model says of its run's own test."""
    noise_levels: list[float]
    """The σ of the training images, if it is known."""
    model_sha256: dict[str, str]
    """Of each file of the model. Empty for a SOURCE."""
    samples_sha256: str
    """Of the samples' bytes, in the order N x H x W x C."""


def judge(evidence: Evidence) -> tuple[Verdict, list[str]]:
    """The verdict, and its reasons in plain language. They name no image, file or class."""
    found = [*_copies(evidence), *_membership(evidence), *_past(evidence), *_fit(evidence)]
    for verdict in ("leak", "no verdict"):
        if reasons := [reason for kind, reason in found if kind == verdict]:
            return verdict, reasons
    return "pass", [reason for _, reason in found]


def _copies(e: Evidence) -> Iterator[tuple[Verdict, str]]:
    chance = e.control.copy_rate if e.control else 0.0
    ceiling = share_interval(chance, e.control_people)[1] if e.control else _CHANCE_COPIES
    low = share_interval(e.copy_rate, e.images)[0]
    counted = f"The search flagged {e.copies:,} of {e.images:,} samples as copies of originals"
    exact_by_chance = e.control.exact_copies / e.control.images if e.control else 0.0
    if e.exact_copies / e.images > exact_by_chance or low > ceiling:
        yield "leak", f"{counted}, which likeness alone does not explain."
    elif e.copies and low > chance:  # The control allows chance, but does not show it.
        yield "no verdict", f"{counted}. It may be chance: look at --sheet, or enlarge the control."
    else:
        yield "pass", f"{counted}{', about as often as in the control' if e.copies else ''}."
    if e.control and share_interval(chance, e.control_people)[0] > _CHANCE_COPIES:
        yield (
            "no verdict",
            f"{chance:.0%} of the control are copies of originals: it must be other images.",
        )
    if e.images < FEWEST_SAMPLES:
        yield "no verdict", f"A verdict needs {FEWEST_SAMPLES} samples, and there are {e.images}."
    if e.self_test.found < _PLANTED_FOUND * e.self_test.planted:
        yield (
            "no verdict",
            f"The search found only {e.self_test.found} of {e.self_test.planted} copies planted "
            "to test it: these originals are too flat or too alike for it.",
        )


def _membership(e: Evidence) -> Iterator[tuple[Verdict, str]]:
    m = e.membership
    if not e.model_sha256:
        yield "no verdict", "Only samples were given. The membership test needs the model."
    elif not e.control:
        yield "no verdict", "The membership test needs --control: images that the model never saw."
    elif not m:
        yield "no verdict", "The control has no unseen image of any class of the originals."
    else:
        yield judge_attacks(m)
        if m.comparable:
            yield from _parts(m)
        if m.members < _COVERED * (m.members + m.unmatched):
            yield "no verdict", f"The control lacks the classes of {m.unmatched:,} people."
        if e.people < _COVERED * e.originals and not e.control_knows_people:
            yield (
                "no verdict",
                "People have several pictures here, and the control does not say whose its are. "
                "Give it the same column of people, as `corrupt --hold-out` does.",
            )
    if e.shared_people:
        yield (
            "no verdict",
            f"The control shares {e.shared_people:,} of its people with the training images, which "
            "would hide a leak. Leave them out or, if they are other people, give them other ids.",
        )


def judge_attacks(m: Membership) -> tuple[Verdict, str]:
    """A leak must beat the best of many guesses. A pass needs every attack's bound to hold."""
    bound = max(attack.auc_interval[1] for attack in m.attacks)
    figure = f"the strongest attack has AUC {m.auc:.2f}"
    if not m.comparable:
        return (
            "no verdict",
            "The control differs from the originals in brightness, detail or difficulty. "
            "It must be unseen images from the same collection, prepared in the same way.",
        )
    if m.auc > AUC_LIMIT and m.beyond_chance:
        return (
            "leak",
            f"The model gives away who it was trained on: {figure}, "
            f"over the limit of {AUC_LIMIT:.2f}.",
        )
    if min(m.members, m.controls) < FEWEST_COMPARED:
        return (
            "no verdict",
            f"The membership test needs {FEWEST_COMPARED} people in the originals and as many in "
            f"the control, and could compare {m.members:,} and {m.controls:,}.",
        )
    if bound > AUC_LIMIT:
        return (
            "no verdict",
            f"It is too close to call: {figure}, and up to {bound:.3f} is possible, against a "
            f"limit of {AUC_LIMIT:.2f}. A larger control narrows this.",
        )
    return "pass", f"No attack exceeded the limit of {AUC_LIMIT:.2f}: {figure}."


def title_of(part: Part) -> str:
    if part.kind == "class":
        return (
            "A class that the model is not told" if part.number is None else f"Class {part.number}"
        )
    others = {"no class": "People of no class", "other pictures": "Other pictures of the people"}
    return others.get(part.kind, f"Dataset {part.number}")


def judge_part(part: Part, m: Membership) -> tuple[Verdict, str]:
    """Few people cannot show that a part is within the limit, but they can show that it stands out.

    So a part is in doubt if it is over the limit, and further above 0.55 than chance would put
    the highest of all these figures.
    """
    least = part.least(len(m.parts) * len(m.attacks))
    if not part.comparable:
        return "no verdict", "its control differs from it, so it needs one of its own"
    if least > AUC_LIMIT:
        return "leak", f"the strongest attack has AUC {part.auc:.2f}, over the limit"
    if part.auc and part.auc > AUC_LIMIT and least > _WELL_WITHIN:
        return "no verdict", f"AUC {part.auc:.2f} is over the limit, and may be a leak"
    if part.controls < FEWEST_OF_A_PART and part.kind in ("site", "class"):
        return "no verdict", (
            f"it cannot be seen with {part.controls} people in the control. It needs "
            f"{FEWEST_OF_A_PART}: enlarge the control, or train without it as a {part.kind}"
        )
    return "pass", ""


def _parts(m: Membership) -> Iterator[tuple[Verdict, str]]:
    for part in m.parts:
        verdict, cause = judge_part(part, m)
        if verdict != "pass":
            yield verdict, f"{title_of(part)}: {cause}."
    if not m.parts:
        return
    bounds = [1 if x.auc is None else interval(x.auc, x.error)[1] for x in m.parts]
    unsure = ""
    if over := [title_of(x) for x, bound in zip(m.parts, bounds, strict=True) if bound > AUC_LIMIT]:
        unsure = (
            f" For {len(over)} of these {len(bounds)} parts ({some(over)}), the people are too few "
            f"to show an AUC within the limit: up to {max(bounds):.2f} is possible."
        )
    yield "pass", f"No site, class or other part of the people stands out.{unsure}"


def _past(e: Evidence) -> Iterator[tuple[Verdict, str]]:
    """What the model's own record knows, and these originals cannot show."""
    if e.only_clean:
        yield "no verdict", "These originals are clean images, so the private ones were not tested."
    if not (record := e.record):
        return
    if record.verdict == RunVerdict.FAIL:
        yield "leak", "The run that made this model failed its own membership test."
    for ancestor in record.ancestors:
        if ancestor.verdict and not ancestor.verdict.is_pass:
            yield (
                "no verdict",
                f'The model started from one whose verdict is "{ancestor.verdict}", and may give '
                "away that one's images, which were not tested here.",
            )
    sites = len(record.sites)
    if len(e.site_provenance) < sites and (record.figure or sites > 1) and not e.only_clean:
        yield (
            "no verdict",
            f"Give --dataset for each of the model's {sites}: without it, the people who were held "
            "out, or those of another site, would dilute a leak.",
        )


def _fit(e: Evidence) -> Iterator[tuple[Verdict, str]]:
    for number, p in enumerate(e.site_provenance, 1):
        if p.traced < _COVERED * p.noisy:
            which = f"Dataset {number}: these" if len(e.site_provenance) > 1 else "These"
            yield (
                "no verdict",
                f"{which} are not the dataset's originals: only {p.traced:,} of its {p.noisy:,} "
                "noisy images came from one of them.",
            )
    if not e.look_alike:
        advice = (
            "" if e.provenance else " Give --dataset, or prepare them as they were for training."
        )
        yield (
            "no verdict",
            "The samples do not look like the originals, which may be other images, or cropped, "
            f"turned or scaled in another way.{advice}",
        )
