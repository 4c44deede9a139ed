"""Checks of what the originals show, made while the one draw of noise can still be thrown away."""

import re
from collections.abc import Sequence

import numpy as np

from sfbd.data.marks import Mark
from sfbd.data.selection import too_many
from sfbd.data.summary import Summary
from sfbd.sources.intake import Intake
from sfbd.sources.scales import BYTE_RANGE
from sfbd.sources.source import Source
from sfbd.sources.trees import suffix_of
from sfbd.text import some

_MOST_LOST = 0.2
_MASK_LEVELS, _PICTURE_LEVELS = 8, 32
_SECOND_KIND = 0.05
"""The share of a set from which odd pictures are a kind of their own."""
_NARROWEST = 20
"""Grey levels. Twelve bits on a scale of sixteen span 17 at most."""
_EXAMPLES = 2


def check_looks(summary: Summary, source: Source, read: Intake) -> None:
    """Refuse images that may not be what the user takes them for."""
    levels, darkest, brightest, lost = np.array(read.traits).reshape(-1, 4).T
    if lost.max() >= 0.005:
        shares = f"{lost.mean():.0%} of a picture on average, at most {lost.max():.0%}"
        summary.notes.append(f"Cut off to fit the size: {shares}")
    if source.fit is None and too_many(cut := int((lost > _MOST_LOST + 1e-6).sum()), len(lost)):
        summary.refuse(
            f"--size would cut over a fifth, and up to {lost.max():.0%}, off {cut:,} of the "
            f"{len(lost):,} images: give --fit crop to accept that, or --fit pad to add black"
        )
    ends = np.quantile(darkest, 0.05), np.quantile(brightest, 0.95)
    if source.value_range is None and 0 < (span := ends[1] - ends[0]) < _NARROWEST - 1:
        kind, scale = next(iter(source.scales.items()))
        low, high = np.interp(ends, BYTE_RANGE, scale)
        advice = f"give black and white with --range, such as {low:.5g}:{high:.5g}"
        if source.extents.keys() == {"8-bit"}:
            advice = "raise their contrast, or give --range 0:255 to take them as they are"
        summary.refuse(
            f"the {kind} images in {source.name} span only {span + 1:.0f} of 256 grey levels, "
            f"which any noise drowns: {advice}"
        )
    if not summary.plan.allow_mixed and (odd := _second_kind(source, read, levels)):
        summary.refuse(
            f"{source.name} holds a second kind of picture, such as masks or overlays: {odd}; "
            "move them away, or give --allow-mixed"
        )


def _second_kind(source: Source, read: Intake, levels: np.ndarray) -> str | None:
    tags = [source.tags[position] for position in read.positions]
    least = max(3, _SECOND_KIND * len(tags))
    files = [tag for tag in dict.fromkeys(tags) if isinstance(tag, str)]
    for ending, by_stem in _endings(files).items():
        if len(by_stem) > max(3, _SECOND_KIND * len(files)):
            named = some(by_stem.values(), _EXAMPLES)
            return f"{len(by_stem):,} files are named as another with {ending!r} added ({named})"
    plain = np.flatnonzero(levels <= _MASK_LEVELS)
    if min(len(plain), int((levels > _PICTURE_LEVELS).sum())) > least:
        named = some(dict.fromkeys(str(tags[row]) for row in plain), _EXAMPLES)
        return f"{len(plain):,} of its {len(tags):,} images have only a few values ({named})"
    return None


def check_writing(summary: Summary, source: Source, marks: Sequence[Mark]) -> None:
    """Refuse a source whose model might show someone's name."""
    flagged = [
        str(t) for t, notes in zip(source.tags, source.notes, strict=True) if t and notes.burned_in
    ]
    if marks:
        boxes = [",".join(map(str, mark.box)) for mark in marks]
        classes = {mark.name for mark in marks}
        where = "" if None in classes else f", in the class {some(sorted(map(str, classes)), 3)}"
        summary.refuse(
            f"a sharp mark, such as a name, recurs in {source.name}{where}, and the model would "
            "copy it: blank it with "
            f"{' '.join(f'--mask {box}' for box in boxes)}, or give --allow-marks (--dry-run "
            "--sheet FILE.png shows the private images and their marks)"
        )
    elif flagged and not source.masks and not summary.plan.allow_marks:
        summary.refuse(
            f"DICOM says that {len(flagged):,} images in {source.name} have text burned in "
            f"({some(dict.fromkeys(flagged), _EXAMPLES)}): find it with --dry-run --sheet "
            "FILE.png, then blank it with --mask TOP,LEFT,BOTTOM,RIGHT, or give --allow-marks"
        )


def _endings(files: list[str]) -> dict[str, dict[str, str]]:
    """The files whose name is another's with a word added: by that word, one for each other."""
    found: dict[str, dict[str, str]] = {}
    stems = {file: file[: len(file) - len(suffix_of(file))].rpartition("/") for file in files}
    known = {stem for _, _, stem in stems.values()}
    for file, (folder, _, stem) in stems.items():
        for word in re.finditer(r"[-_. ]+[^\W\d_]{2,}", stem):
            if (other := stem[: word.start()]) in known:
                found.setdefault(word[0], {})[f"{folder}/{other}"] = file
                break
    return found
