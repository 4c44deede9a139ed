"""Decides which of the images that were read go where, and whether to go on at all."""

import numpy as np

from sfbd.data.summary import Summary
from sfbd.sources.intake import Intake
from sfbd.sources.labels import Names
from sfbd.sources.repeats import near_copies, spaced_slices
from sfbd.sources.source import Source
from sfbd.text import printable, some

_SMALL_SHARE = 0.02
_FEW = 3
_MOST_GREY = 0.1


def check_readable(summary: Summary, *sources: Source | None) -> None:
    for source in filter(None, sources):
        if too_many(len(source.skipped), source.count) and not summary.plan.allow_unreadable:
            name, cause = min(source.skipped.items())
            summary.refuse(
                f"{len(source.skipped):,} of the {source.count:,} images in {source.name} cannot "
                f"be read ({printable(name)}: {cause}): mend those that --dry-run lists, or give "
                "--allow-unreadable"
            )


def check_redundancy(summary: Summary, source: Source, read: Intake) -> None:
    """Several noisy values for one original value could be averaged."""
    if too_many(len(read.small), source.count):
        summary.refuse(
            f"{len(read.small):,} of the {source.count:,} images in {source.name} would be "
            f"enlarged to {source.shape[1]}x{source.shape[2]}, which weakens their noise "
            f"({some(read.small, 2)}): give a smaller --size"
        )
    if read.grey > max(_FEW, _MOST_GREY * len(read)):
        summary.refuse(
            f"{read.grey:,} of the {len(read):,} images in {source.name} are grey and the others "
            "have colour: give --grey, or make a dataset of each kind"
        )
    summary.note("Left out as smaller than the size", len(read.small), some(read.small))
    summary.note("Grey images, given the same noise in all three channels", read.grey)


def without_repeats(
    summary: Summary, hidden: Intake, shown: Intake
) -> tuple[np.ndarray, dict[int, int]]:
    """Marks the private rows to keep, and gives the near copies.

    Each comes with the row that it copies, which is negative for a clean image.
    """
    plan, public = summary.plan, hidden.excluded
    summary.note("In the clean set too, so stored without noise", len(public), some(public))
    summary.note("Duplicates left out", hidden.duplicates + shown.duplicates)
    keep, offset = np.ones(len(hidden), bool), len(shown)
    flat = np.frombuffer(shown.thumbnails + hidden.thumbnails, np.uint8)
    small = flat.reshape(offset + len(hidden), -1)
    every = plan.every or (1 if plan.allow_repeats else None)
    slices = spaced_slices(small[offset:], hidden.places, every)
    keep[slices] = False
    if plan.every:
        summary.notes.append(
            f"Slices left out by --every {every}: {len(slices):,}; "
            "those that are kept weaken each other's noise if they are alike"
        )
    else:
        what = "Slices left out as too like a neighbour, which weakens the noise"
        summary.note(what, len(slices), "--every K takes every K-th instead")
    if plan.allow_repeats:
        return keep, {}

    # Clean images may be alike, and so may slices of one volume at a spacing that the user chose.
    families = np.concatenate([np.full(offset, -1), np.arange(len(hidden))])
    firsts: dict[str, int] = {}
    for row, (volume, _) in hidden.places.items() if every else ():
        families[offset + row] = firsts.setdefault(volume, row)
    rows = np.flatnonzero(np.concatenate([np.ones(offset, bool), keep]))
    copies = {a - offset: b - offset for a, b in near_copies(small, rows, families).items()}
    if len(copies) > max(_FEW, keep.sum() / 2):
        summary.refuse(
            f"{len(copies):,} of {keep.sum():,} images are near copies of others, whose noise "
            "could be averaged away: remove them, or accept that with --allow-repeats"
        )
    keep[list(copies)] = False
    summary.note("Near copies left out, such as re-encoded ones", len(copies))
    return keep, copies


def undisputed_names(
    summary: Summary, source: Source, read: Intake, copies: dict[int, int], names: Names
) -> Names:
    """The class of each row, unless it has a copy in another."""
    pairs = [
        *read.twins,
        *((row, read.positions[copy]) for copy, row in copies.items() if row >= 0),
    ]
    found = {}
    for row, position in pairs:
        own, other = names[read.positions[row]], names[position]
        if own and other and own != other:
            found[copies.get(row, row)] = (
                f"{source.tags[read.positions[row]]} and {source.tags[position]}"
            )
    if too_many(len(found), len(read)) and not summary.plan.allow_mixed:
        summary.refuse(
            f"{len(found):,} pictures in {source.name} are each in two classes "
            f"({some(found.values(), 1)}): remove one copy, or give --allow-mixed to take them "
            "with no class"
        )
    summary.note(
        "Pictures in two classes, taken with no class", len(found), some(found.values(), 1)
    )
    return [None if row in found else names[at] for row, at in enumerate(read.positions)]


def too_many(lost: int, total: int) -> bool:
    """More than a small share. A small set may lose a few images, but not most of them."""
    return lost > max(_SMALL_SHARE * total, min(_FEW, total / 2))
