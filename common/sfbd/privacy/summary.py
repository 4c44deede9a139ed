"""An audit's result, and the words and tables that the terminal and the report share."""

from dataclasses import dataclass

from sfbd.privacy.copying import Findings
from sfbd.privacy.membership import Membership
from sfbd.privacy.ranking import share_interval
from sfbd.privacy.verdict import Evidence, Verdict

Table = list[list[str]]
"""Rows of cells. The first row holds the titles."""

HEADLINES: dict[Verdict, str] = {
    "pass": "Pass: these tests found no leak. That is evidence, and no proof of privacy.",
    "leak": "Leak: do not share this model or its samples.",
    "no verdict": "No verdict: these tests could not tell. Do not take this for a pass.",
}

_ATTACKS = {
    "plain": "Denoising error",
    "calibrated": "Error against the image's difficulty",
    "learned": "Learned from known members",
}


@dataclass(frozen=True)
class Audit(Evidence):
    """It names no image, but for damaged files in `skipped`."""

    verdict: Verdict
    reasons: list[str]
    skipped: dict[str, str]


def copy_table(result: Audit) -> Table:
    def column(title: str, found: Findings) -> dict[str, str]:
        low, high = share_interval(found.copy_rate, found.images)
        return {
            "Copies of originals": title,
            "Images": f"{found.images:,}",
            "Copy rate": f"{found.copy_rate:.2%} ({low:.2%} to {high:.2%})",
            "Near copies": f"{found.copies:,}",
            "Of those: exact, mirrored, turned": (
                f"{found.exact_copies:,}, {found.mirrored_copies:,}, {found.turned_copies:,}"
            ),
            "Originals copied": f"{found.originals_copied:,}",
        }

    columns = [column("Samples", result)]
    if result.control:
        columns.append(column("Control", result.control))
    return [[row, *(cells[row] for cells in columns)] for row in columns[0]]


def attack_table(membership: Membership) -> Table:
    """Each kind of attack, at the σ where it is strongest."""
    table = [["Membership attack", "AUC", "Found at 1% false alarms"]]
    for name, title in _ATTACKS.items():
        best = max((a for a in membership.attacks if a.name == name), key=lambda a: a.auc)
        table.append(
            [
                title + (f", σ {best.sigma:g}" if best.sigma else ""),
                "{:.2f} ({:.2f} to {:.2f})".format(best.auc, *best.auc_interval),
                "{:.1%} ({:.1%} to {:.1%})".format(best.found, *best.found_interval),
            ]
        )
    return table


def tested(result: Audit) -> list[str]:
    """What was done, and the checks that it could see."""
    planted, traced, compared = result.self_test, result.provenance, result.membership
    lines = [
        f"Searched {result.originals:,} distinct originals, mirrored and turned too. "
        f"The search found {planted.found} of {planted.planted} copies planted to test it."
    ]
    if compared:
        within = {"given": ", class by class", "guessed": ", in classes that the model guessed"}
        lines.append(
            f"Ran {len(compared.attacks)} attacks on {compared.members:,} originals and "
            f"{compared.controls:,} control images{within.get(compared.classes, '')}."
        )
    if traced:
        lines.append(
            f"Traced {traced.traced:,} of {traced.noisy:,} noisy training images to these "
            f"originals. Left out {result.clean_originals:,} that were trained on without noise, "
            f"and {traced.unused:,} that are not in the dataset."
        )
    else:
        lines.append(
            "Without --dataset, nothing confirms that these originals were trained on, cropped and "
            "scaled like this, and all count as private training images, even any kept clean."
        )
    return lines
