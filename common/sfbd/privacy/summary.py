"""An audit's result, and the words and tables that the terminal and the report share."""

from dataclasses import dataclass

from sfbd.data.split import rounded
from sfbd.privacy.copying import Findings
from sfbd.privacy.membership import Membership
from sfbd.privacy.ranking import interval, share_interval
from sfbd.privacy.verdict import FEWEST_OF_A_PART, Evidence, Verdict, judge_part, title_of

type Table = list[list[str]]
"""Rows of cells. The first row holds the titles."""

HEADLINES: dict[Verdict, str] = {
    "pass": "Pass: these tests found no leak. That is evidence, and no proof of privacy.",
    "leak": "Leak: do not share this model or its samples.",
    "no verdict": "No verdict: these tests could not tell. Do not take this for a pass.",
}

_ATTACKS = {
    "plain": "Denoising error",
    "calibrated": "Error against the image's difficulty",
    "stored": "Likeness to the stored mean image and spectrum",
    "learned": "Learned from known members",
}


@dataclass(frozen=True)
class Audit(Evidence):
    """It names no image, but for damaged files in `skipped`."""

    verdict: Verdict
    reasons: list[str]
    skipped: dict[str, str]


def about(count: int) -> str:
    """A count of people or of their images, as it may leave with a model."""
    return "0" if not count else f"about {rounded(count):,}" if count >= 10 else "under 10"


def copy_table(result: Audit) -> Table:
    def column(title: str, found: Findings, shown: str, images: int, trials: int) -> dict[str, str]:
        rate = found.copies / max(images, found.copies, 1)
        low, high = share_interval(rate, max(trials, 1))
        return {
            "Copies of originals": title,
            "Images": shown,
            "Copy rate": f"{rate:.2%} ({low:.2%} to {high:.2%})",
            "Near copies": f"{found.copies:,}",
            "Of those: exact, mirrored, turned": (
                f"{found.exact_copies:,}, {found.mirrored_copies:,}, {found.turned_copies:,}"
            ),
            "Originals copied": f"{found.originals_copied:,}",
        }

    columns = [column("Samples", result, f"{result.images:,}", result.images, result.images)]
    if control := result.control:  # A rate and its interval would give exact counts away.
        counts = rounded(control.images), rounded(result.control_people)
        columns.append(column("Control", control, about(control.images), *counts))
    return [[row, *(cells[row] for cells in columns)] for row in columns[0]]


def attack_table(membership: Membership) -> Table:
    """Each kind of attack, at the σ where it is strongest. The inputs' attacks are one kind."""
    table = [["Strongest attack of each kind", "AUC", "Found at 1% false alarms"]]
    best = {}
    for attack in sorted(membership.attacks, key=lambda attack: attack.auc):
        best[attack.name if attack.name in _ATTACKS else ""] = attack
    for attack in (best[kind] for kind in (*_ATTACKS, "") if kind in best):
        title = _ATTACKS.get(attack.name, f"With another input set: {attack.name}")
        table.append(
            [
                title + (f", σ {attack.sigma:g}" if attack.sigma else ""),
                _auc(attack.auc, attack.auc_interval),
                "{:.0%} ({:.0%} to {:.0%})".format(attack.found, *attack.found_interval),
            ]
        )
    return table


def part_table(m: Membership) -> Table:
    """The strongest attack on everyone, and on each site and class by itself."""
    table = [
        ["Who", "People", "In the control", "AUC", "Result"],
        ["Everyone", about(m.members), about(m.controls), _auc(m.auc, m.auc_interval), ""],
    ]
    for part in m.parts if m.comparable else ():
        verdict = judge_part(part, m)[0]
        fine = "does not stand out" if part.controls >= FEWEST_OF_A_PART else "cannot be seen"
        table.append(
            [
                title_of(part),
                about(part.members),
                about(part.controls),
                "" if part.auc is None else _auc(part.auc, interval(part.auc, part.error)),
                fine if verdict == "pass" else verdict,
            ]
        )
    return table


def _auc(auc: float, bounds: tuple[float, float]) -> str:
    return "{:.2f} ({:.2f} to {:.2f})".format(auc, *bounds)


def tested(result: Audit) -> list[str]:
    """What was done, and the checks that it could see."""
    planted, traced, compared = result.self_test, result.provenance, result.membership
    whose = f" of {about(result.people)} people" if result.knows_people else ""
    lines = [
        f"Searched {about(result.originals)} originals{whose}, mirrored and turned too. "
        f"The search found {planted.found} of {planted.planted} copies planted to test it."
    ]
    if not result.knows_people:
        lines.append(
            "Nothing says whose the images are, so each counted as a person. Someone who has "
            "several in the set is more exposed than these figures show."
        )
    if compared:
        within = {"given": ", class by class", "guessed": ", in classes that the model guessed"}
        untested = f" The control lacks the classes of {about(compared.unmatched)} people."
        ran = f"Ran {len(compared.attacks)} attacks of {len(attack_table(compared)) - 1} kinds"
        lines.append(
            f"{ran}{within.get(compared.classes, '')}." + untested * bool(compared.unmatched)
        )
    if traced:
        lines.append(
            f"Traced {traced.traced / traced.noisy:.0%} of the noisy training images to these "
            f"originals. Left out: {about(traced.unseen)} that the run held out, "
            f"{about(traced.unused)} that were never noised (such as a test set), and "
            f"{result.clean_originals:,} that were trained on without noise."
        )
    elif not result.only_clean:
        lines.append(
            "Without --dataset, nothing confirms that these originals were trained on, cropped and "
            "scaled like this, and all count as private training images, even any kept clean."
        )
    if result.record and result.record.ancestors:
        lines.append("The model started from another, whose own images were not audited here.")
    return lines


def beside_verdict(result: Audit) -> list[str]:
    """Its reasons, and the people for whom it does not hold."""
    return [*result.reasons, *_clean_images(result)]


def _clean_images(result: Audit) -> list[str]:
    figures = []
    if attack := result.membership and result.membership.clean:
        figures.append(
            f"the strongest attack on them has AUC {_auc(attack.auc, attack.auc_interval)}"
        )
    if result.clean_copy_rate is not None:
        figures.append(f"{result.clean_copy_rate:.1%} of samples copy one")
    return [
        "The verdict does not cover the clean images. Whoever has the model may be able to tell "
        "who gave them, so they must be public, or have consent for that. "
        f"Here {', and '.join(figures)}."
    ] * bool(figures)
