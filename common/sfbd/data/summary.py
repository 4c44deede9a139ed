"""What went into a dataset and what did not. It names files, so it is shown and never stored."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sfbd.data.dataset import Origin
from sfbd.data.marks import Mark
from sfbd.errors import SfbdError
from sfbd.limits import FEWEST_OF_A_CLASS, FEWEST_PEOPLE
from sfbd.sources.entries import Kind
from sfbd.sources.scales import Range
from sfbd.text import printable, some

_CLASSES_SHOWN = 30


@dataclass(frozen=True)
class Plan:
    """What the user asked of a new dataset. The fields are options of `corrupt`."""

    out: Path
    sigma: float
    clean_people: Path | None = None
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


@dataclass
class Summary:
    """It is filled in as the dataset is made."""

    plan: Plan
    shape: tuple[int, int, int]
    estimated_sigma: float | None
    origin: Origin = field(init=False)
    class_origin: str = ""
    people_origin: str = ""
    classes: tuple[str, ...] = ()
    small_classes: Sequence[str] = ()
    """Those that training takes as unlabelled."""
    counts: dict[str, Counter[str | None]] = field(default_factory=dict)
    """The `noisy`, `clean` and `test` images by class, or under None if they have none."""
    people: dict[str, int] = field(default_factory=dict)
    """How many the `noisy` and the `test` images show."""
    marks: Sequence[Mark] = ()
    skipped: dict[str, str] = field(default_factory=dict)
    """Damaged images, each with its cause."""
    passed_over: Counter[str] = field(default_factory=Counter)
    """Files that are not images, by suffix."""
    notes: list[str] = field(default_factory=list)
    """What else the user should know, such as what was left out."""
    refusals: list[str] = field(default_factory=list)
    """Why a dry run would have stopped."""

    def note(self, what: str, count: int, remark: str = "") -> None:
        if count:
            self.notes.append(f"{what}: {count:,}" + f" ({remark})" * bool(remark))

    def refuse(self, cause: str) -> None:
        """A dry run goes on, to find every cause."""
        if not self.plan.dry_run:
            raise SfbdError(cause)
        self.refusals.append(cause)

    @property
    def noisy(self) -> int:
        return self.counts["noisy"].total()

    @property
    def clean(self) -> int:
        return self.counts["clean"].total()

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        plan, origin, (channels, height, width) = self.plan, self.origin, self.shape
        wrote = "Would write" if plan.dry_run else "Wrote"
        yield (
            f"{wrote} {plan.out}: {self.noisy:,} noisy images at σ = {plan.sigma:g} and "
            f"{self.clean:,} clean, {height}x{width} {'RGB' if channels == 3 else 'grey'}"
        )
        if plan.test_out:
            count = self.counts["test"].total()
            whose = f" of {self.people['test']:,} people" * origin.knows_people
            yield f"{wrote} {plan.test_out}: {count:,} originals{whose} to test on; keep it private"
        if self.estimated_sigma is not None:
            yield f"Estimated σ: {self.estimated_sigma:.3f}"
        yield from self._people()
        yield from self._classes()
        if origin.crop:
            yield "Crop: the central {}x{}".format(*origin.crop)
        if origin.fit == "pad":
            yield "Pictures of another shape are padded with black"
        for box in origin.masks:
            yield "Blanked in every image: {},{},{},{}".format(*box)
        yield from self.notes
        yield from describe_reading(origin.scales, self.passed_over, self.skipped)
        if origin.noise == "seeded":
            yield "The noise is seeded and protects nothing: the seed is in the dataset"
        yield from self._consequences()
        if plan.sheet:
            yield f"Wrote {plan.sheet}, which shows originals: delete it once you have looked"

    def _consequences(self) -> Iterator[str]:
        plan, origin = self.plan, self.origin
        if self.clean:
            yield (
                f"The {self.clean:,} clean images have no protection: the model may copy them, and "
                "show who gave them. They must be public, or have consent for that"
            )
        if plan.keep_clean:
            yield "They are drawn at random: if only some people agreed, give --clean-people FILE"
        needs = []
        if self.clean and origin.kept_clean:
            needs.append(
                "clean images that are not among the private ones too (give --clean-people FILE, "
                "naming everyone whom they show)"
            )
        if set(origin.scales) - {"8-bit"} and not origin.stated_range:
            needs.append("a --range, since the images are not 8-bit")
        if needs:
            yield f"`train --epsilon` will refuse this dataset. It needs {', and '.join(needs)}"
            if not plan.dry_run:
                yield f"  For that, delete {plan.out} before it is used or copied, and start again"

    def _people(self) -> Iterator[str]:
        count = f"People: {self.people['noisy']:,}, from {self.people_origin}"
        if self.origin.knows_people:
            yield count
        elif self.people_origin:
            yield f"{count}; an image with none is taken as a person"
        else:
            yield "People: not known, so each image is taken as a person (--group names them)"
        if self.people_origin and self.people["noisy"] < FEWEST_PEOPLE <= self.noisy:
            yield f"Training needs {FEWEST_PEOPLE} people; if one id covers many, give --no-group"

    def _classes(self) -> Iterator[str]:
        if not self.classes:
            unused = self.class_origin.startswith("--")
            yield "Classes: none" + f" ({self.class_origin})" * unused
            return
        yield f"Classes from {self.class_origin}, stored by name: {len(self.classes):,}"
        parts = {part: counts for part, counts in self.counts.items() if counts}
        yield "".join(f"{part:>10}" for part in parts)
        shown = self.classes if self.plan.dry_run else self.classes[:_CLASSES_SHOWN]
        for name in shown:
            yield "".join(f"{counts[name]:10,}" for counts in parts.values()) + f"  {name}"
        if len(shown) < len(self.classes):
            yield f"  and {len(self.classes) - len(shown):,} more classes"
        for part, counts in parts.items():
            if counts[None]:
                apart = part == "clean" and not (self.plan.keep_clean or self.plan.clean_people)
                advice = " (--clean needs its own metadata.csv or class folders)" * apart
                yield f"{part.capitalize()} images of no class: {counts[None]:,}{advice}"
        if self.small_classes:
            yield (
                f"Classes of under {FEWEST_OF_A_CLASS} people are trained as unlabelled, and are "
                f"not named in the model: {some(self.small_classes)}"
            )


def describe_reading(
    scales: Mapping[Kind, Range], passed_over: Counter[str], skipped: dict[str, str]
) -> list[str]:
    """Lines that say how a source was understood, and what of it was not read."""
    lines = [
        f"Scale: {kind} values from {low:g} (black) to {high:g} (white)"
        for kind, (low, high) in scales.items()
    ]
    if passed_over:
        kinds = some(f"{count:,} {kind}" for kind, count in passed_over.most_common())
        lines.append(f"Other files passed over: {passed_over.total():,} ({kinds})")
    if skipped:
        lines.append(f"Unreadable images left out: {len(skipped):,}")
        lines.extend(f"  {name}: {cause}" for name, cause in sorted(skipped.items()))
    return [printable(line) for line in lines]
