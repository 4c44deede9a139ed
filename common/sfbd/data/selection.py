"""Decides which of the images that were read go where, and whether to go on at all."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sfbd.data.dataset import Reading
from sfbd.sources.intake import Intake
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
    reading: Reading
    labels_asked: bool
    keep_clean: int = 0
    hold_out: float = 0
    test_out: Path | None = None
    every: int | None = None
    allow_repeats: bool = False
    allow_unreadable: bool = False
    dry_run: bool = False


def check_readable(source: Source, refuse: Callable[[str], None]) -> None:
    if _too_many(len(source.skipped), source.count):
        name, cause = min(source.skipped.items())
        refuse(
            f"{len(source.skipped):,} of the {source.count:,} images in {source.name} cannot be "
            f"read ({printable(name)}: {cause}): mend those that --dry-run lists, or give "
            "--allow-unreadable"
        )


def check_redundancy(source: Source, read: Intake, refuse: Callable[[str], None]) -> None:
    """Several noisy values for one original value could be averaged."""
    if _too_many(len(read.small), source.count):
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
) -> tuple[np.ndarray, int, int]:
    """Marks the private rows to keep, and counts the slices and the near copies that are not."""
    keep, offset = np.ones(len(hidden), bool), len(shown)
    small = np.frombuffer(shown.thumbnails + hidden.thumbnails, np.uint8)
    small = small.reshape(offset + len(hidden), -1)
    every = plan.every or (1 if plan.allow_repeats else None)
    slices = spaced_slices(small[offset:], hidden.places, every)
    keep[slices] = False
    if plan.allow_repeats:
        return keep, len(slices), 0

    # Clean images may be alike, and so may slices of one volume at a spacing that the user chose.
    families = np.concatenate([np.full(offset, -1), np.arange(len(hidden))])
    firsts: dict[str, int] = {}
    for row, (volume, _) in hidden.places.items() if every else ():
        families[offset + row] = firsts.setdefault(volume, row)
    rows = np.flatnonzero(np.concatenate([np.ones(offset, bool), keep]))
    copies = [row - offset for row in near_copies(small, rows, families)]
    if len(copies) > max(_FEW, keep.sum() / 2):
        refuse(
            f"{len(copies):,} of {keep.sum():,} images are near copies of others, whose noise "
            "could be averaged away: remove them, or accept that with --allow-repeats"
        )
    keep[copies] = False
    return keep, len(slices), len(copies)


def _too_many(lost: int, total: int) -> bool:
    """More than a small share. A small set may lose a few images, but not most of them."""
    return lost > max(_SMALL_SHARE * total, min(_FEW, total / 2))
