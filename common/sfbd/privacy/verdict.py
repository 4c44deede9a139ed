"""From an audit's figures to its verdict. A test that cannot see never gives a pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sfbd.privacy.copying import Findings, SelfTest
from sfbd.privacy.fit import Provenance
from sfbd.privacy.membership import Membership
from sfbd.privacy.ranking import AUC_LIMIT, share_interval

Verdict = Literal["pass", "leak", "no verdict"]

FEWEST_SAMPLES = 100
FEWEST_IMAGES = 50
"""Of originals, and of control images."""

_CHANCE_COPIES = 0.03
"""The most of unrelated images that the search is taken to flag by likeness."""

_PLANTED_FOUND = 0.9
_COVERED = 0.95


@dataclass(frozen=True)
class Evidence(Findings):
    """The findings for the samples, and all else that was measured."""

    extractor: str
    originals: int
    """Distinct private ones: exact duplicates count once."""
    clean_originals: int
    """Those left out as the dataset's clean images."""
    control: Findings | None
    self_test: SelfTest
    look_alike: bool
    """Whether the samples have the broad layout of the originals."""
    provenance: Provenance | None
    membership: Membership | None
    noise_levels: list[float]
    """The σ of the training images, if it is known."""
    model_sha256: dict[str, str]
    """Of each file of the model. Empty for a SOURCE."""
    samples_sha256: str
    """Of the samples' bytes, in the order N x H x W x C."""


def judge(evidence: Evidence) -> tuple[Verdict, list[str]]:
    """The verdict, and its reasons in plain language. They name no image, file or class."""
    found = [*_copies(evidence), *_membership(evidence), *_fit(evidence)]
    for verdict in ("leak", "no verdict"):
        if reasons := [reason for kind, reason in found if kind == verdict]:
            return verdict, reasons
    return "pass", [reason for _, reason in found]


def _copies(e: Evidence) -> Iterator[tuple[Verdict, str]]:
    chance = e.control.copy_rate if e.control else 0.0
    ceiling = share_interval(chance, e.control.images)[1] if e.control else _CHANCE_COPIES
    low = share_interval(e.copy_rate, e.images)[0]
    counted = f"The search flagged {e.copies:,} of {e.images:,} samples as copies of originals"
    exact_by_chance = e.control.exact_copies / e.control.images if e.control else 0.0
    if e.exact_copies / e.images > exact_by_chance or low > ceiling:
        yield "leak", f"{counted}, which likeness alone does not explain."
    elif e.copies and low > chance:
        yield "no verdict", f"{counted}. It may be chance: look at --sheet, or enlarge the control."
    else:
        yield "pass", f"{counted}{', about as often as in the control' if e.copies else ''}."
    if e.control and share_interval(chance, e.control.images)[0] > _CHANCE_COPIES:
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
        if m.members < _COVERED * (m.members + m.unmatched):
            yield "no verdict", f"The control lacks the classes of {m.unmatched:,} originals."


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
            f"The model gives away which images it was trained on: {figure}, "
            f"over the limit of {AUC_LIMIT:.2f}.",
        )
    if min(m.members, m.controls) < FEWEST_IMAGES:
        return (
            "no verdict",
            f"The membership test needs {FEWEST_IMAGES} originals and {FEWEST_IMAGES} control "
            f"images, and could compare {m.members:,} and {m.controls:,}.",
        )
    if bound > AUC_LIMIT:
        return (
            "no verdict",
            f"It is too close to call: {figure}, and up to {bound:.3f} is possible, against a "
            f"limit of {AUC_LIMIT:.2f}. A larger control narrows this.",
        )
    return "pass", f"No attack exceeded the limit of {AUC_LIMIT:.2f}: {figure}."


def _fit(e: Evidence) -> Iterator[tuple[Verdict, str]]:
    p = e.provenance
    if p and p.traced < _COVERED * p.noisy:
        yield (
            "no verdict",
            f"These are not the dataset's originals: only {p.traced:,} of its {p.noisy:,} noisy "
            "images came from one of them.",
        )
    if not e.look_alike:
        advice = "" if p else " Give --dataset, or prepare them as they were for training."
        yield (
            "no verdict",
            "The samples do not look like the originals, which may be other images, or cropped, "
            f"turned or scaled in another way.{advice}",
        )
