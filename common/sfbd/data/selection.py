"""Decides which of the images that were read go where, and whether to go on at all."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfbd.sources.intake import Intake
from sfbd.sources.labels import Names
from sfbd.sources.repeats import near_copies, spaced_slices
from sfbd.sources.source import Source
from sfbd.text import printable, some

_SMALL_SHARE = 0.02
_FEW = 3
_MOST_GREY = 0.1


@dataclass(frozen=True)
class Plan:
    """What the user asked of a new dataset. The fields are options of `corrupt`."""

    out: Path
    sigma: float
    keep_clean: int = 0
    hold_out: float = 0
    test_out: Path | None = None
    every: int | None = None
    allow_repeats: bool = False
    allow_unreadable: bool = False
    allow_marks: bool = False
    allow_mixed: bool = False
    dry_run: bool = False
    sheet: Path | None = None


def check_readable(source: Source, refuse: Callable[[str], None]) -> None:
    if too_many(len(source.skipped), source.count):
        name, cause = min(source.skipped.items())
        refuse(
            f"{len(source.skipped):,} of the {source.count:,} images in {source.name} cannot be "
            f"read ({printable(name)}: {cause}): mend those that --dry-run lists, or give "
            "--allow-unreadable"
        )


def check_redundancy(source: Source, read: Intake, refuse: Callable[[str], None]) -> None:
    """Several noisy values for one original value could be averaged."""
    if too_many(len(read.small), source.count):
        refuse(
            f"{len(read.small):,} of the {source.count:,} images in {source.name} would be "
            f"enlarged to {source.shape[1]}x{source.shape[2]}, which weakens their noise "
            f"({some(read.small, 2)}): give a smaller --size"
        )
    if read.grey > max(_FEW, _MOST_GREY * len(read)):
        refuse(
            f"{read.grey:,} of the {len(read):,} images in {source.name} are grey and the others "
            "have colour: give --grey, or make a dataset of each kind"
        )


def without_repeats(
    hidden: Intake, shown: Intake, plan: Plan, refuse: Callable[[str], None]
) -> tuple[np.ndarray, int, dict[int, int]]:
    """Marks the private rows to keep, counts the slices that are not, and gives the near copies.

    Each comes with the row that it copies, which is negative for a clean image.
    """
    keep, offset = np.ones(len(hidden), bool), len(shown)
    flat = np.frombuffer(shown.thumbnails + hidden.thumbnails, np.uint8)
    small = flat.reshape(offset + len(hidden), -1)
    every = plan.every or (1 if plan.allow_repeats else None)
    slices = spaced_slices(small[offset:], hidden.places, every)
    keep[slices] = False
    if plan.allow_repeats:
        return keep, len(slices), {}

    # Clean images may be alike, and so may slices of one volume at a spacing that the user chose.
    families = np.concatenate([np.full(offset, -1), np.arange(len(hidden))])
    firsts: dict[str, int] = {}
    for row, (volume, _) in hidden.places.items() if every else ():
        families[offset + row] = firsts.setdefault(volume, row)
    rows = np.flatnonzero(np.concatenate([np.ones(offset, bool), keep]))
    copies = {a - offset: b - offset for a, b in near_copies(small, rows, families).items()}
    if len(copies) > max(_FEW, keep.sum() / 2):
        refuse(
            f"{len(copies):,} of {keep.sum():,} images are near copies of others, whose noise "
            "could be averaged away: remove them, or accept that with --allow-repeats"
        )
    keep[list(copies)] = False
    return keep, len(slices), copies


def in_two_classes(
    source: Source,
    read: Intake,
    copies: dict[int, int],
    names: Names,
    plan: Plan,
    refuse: Callable[[str], None],
) -> dict[int, str]:
    """The rows that have a copy in another class, each with words that say so."""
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
    if too_many(len(found), len(read)) and not plan.allow_mixed:
        refuse(
            f"{len(found):,} pictures in {source.name} are each in two classes "
            f"({some(found.values(), 1)}): remove one copy, or give --allow-mixed to take them "
            "with no class"
        )
    return found


def too_many(lost: int, total: int) -> bool:
    """More than a small share. A small set may lose a few images, but not most of them."""
    return lost > max(_SMALL_SHARE * total, min(_FEW, total / 2))
