"""What went into a dataset and what did not. It names files, so it is shown and never stored."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from sfbd.data.dataset import Origin
from sfbd.data.marks import Mark
from sfbd.limits import FEWEST_OF_A_CLASS, FEWEST_PEOPLE
from sfbd.sources.entries import Kind
from sfbd.sources.scales import Range
from sfbd.text import printable, some

_CLASSES_SHOWN = 30


@dataclass(frozen=True)
class Summary:
    path: Path
    sigma: float
    shape: tuple[int, int, int]
    classes: tuple[str, ...]
    class_origin: str
    counts: dict[str, Counter[str | None]]
    """The `noisy`, `clean` and `test` images by class, or under None if they have none."""
    origin: Origin
    people_origin: str
    people: dict[str, int]
    """How many the `noisy` and the `test` images show."""
    small_classes: tuple[str, ...]
    """Those that training takes as unlabelled."""
    of_kept_people: int
    """Further images of the people who gave a clean one, which were left out."""
    test_path: Path | None
    sheet: Path | None
    duplicates: int
    """Further copies of an image, which were left out."""
    near_copies: int
    """Likewise, of those that differ only as much as a re-encoding does."""
    disputed: tuple[str, ...]
    """Pictures that were found in two classes, and so have none."""
    slices: int
    """Slices of volumes that were left out."""
    every: int | None
    small: tuple[str, ...]
    """Images that were left out because they would be enlarged."""
    grey: int
    """Grey images in a colour set."""
    lost: tuple[float, float]
    """The mean and the largest share of a picture that `--size` cut off."""
    marks: tuple[Mark, ...]
    also_clean: tuple[str, ...]
    """Private images that are in the clean set too, and so are stored without noise."""
    estimated_sigma: float | None
    dry_run: bool
    refusals: tuple[str, ...]
    """Why a dry run would have stopped."""
    skipped: dict[str, str]
    """Damaged images, each with its cause."""
    passed_over: Counter[str]
    """Files that are not images, by suffix."""
    other_splits: tuple[str, ...]
    unpicked: Counter[str]
    """Files or rows, by the option that left them out."""

    @property
    def noisy(self) -> int:
        return self.counts["noisy"].total()

    @property
    def clean(self) -> int:
        return self.counts["clean"].total()

    @property
    def unlabelled(self) -> int:
        """Noisy images of no class."""
        return self.counts["noisy"][None]

    def __str__(self) -> str:
        channels, height, width = self.shape
        wrote = "Would write" if self.dry_run else "Wrote"
        lines = [
            f"{wrote} {self.path}: {self.noisy:,} noisy images at σ = {self.sigma:g} and "
            f"{self.clean:,} clean, {height}x{width} {'RGB' if channels == 3 else 'grey'}",
        ]
        if self.test_path:
            count = self.counts["test"].total()
            whose = f" of {self.people['test']:,} people" * self.origin.knows_people
            lines.append(
                f"{wrote} {self.test_path}: {count:,} originals{whose} to test on; keep it private"
            )
        if self.estimated_sigma is not None:
            lines.append(f"Estimated σ: {self.estimated_sigma:.3f}")
        lines += self._people()
        lines += self._classes()
        lines += self._fitting()
        lines += self._repeats()
        lines += [f"Left out by {option}: {n:,}" for option, n in self.unpicked.items()]
        if self.other_splits:
            lines.append(f"Splits left out (--split chooses): {some(self.other_splits)}")
        lines += describe_reading(self.origin.scales, self.passed_over, self.skipped)
        if self.origin.noise == "seeded":
            lines.append("The noise is seeded and protects nothing: the seed is in the dataset")
        if self.sheet:
            lines.append(f"Wrote {self.sheet}, which shows originals: keep it private")
        return "\n".join(map(printable, lines))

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
        if self.origin.kept_clean:
            yield (
                f"The {self.clean:,} clean images have no protection, and the model may copy them. "
                "They need their people's consent, and are drawn at random: if only some people "
                "agreed, give their images with --clean instead"
            )
        if self.of_kept_people:
            yield f"Further images of those people, left out: {self.of_kept_people:,}"

    def _classes(self) -> Iterator[str]:
        if not self.classes:
            unused = self.class_origin.startswith("--")
            yield "Classes: none" + f" ({self.class_origin})" * unused
            return
        yield f"Classes from {self.class_origin}, stored by name: {len(self.classes):,}"
        parts = {part: counts for part, counts in self.counts.items() if counts}
        yield "".join(f"{part:>10}" for part in parts)
        shown = self.classes if self.dry_run else self.classes[:_CLASSES_SHOWN]
        for name in shown:
            yield "".join(f"{counts[name]:10,}" for counts in parts.values()) + f"  {name}"
        if len(shown) < len(self.classes):
            yield f"  and {len(self.classes) - len(shown):,} more classes"
        for part, counts in parts.items():
            if counts[None]:
                yield f"{part.capitalize()} images of no class: {counts[None]:,}"
        if self.small_classes:
            yield (
                f"Classes of under {FEWEST_OF_A_CLASS} people are trained as unlabelled, and are "
                f"not named in the model: {some(self.small_classes)}"
            )

    def _fitting(self) -> Iterator[str]:
        if self.origin.crop:
            yield "Crop: the central {}x{}".format(*self.origin.crop)
        if self.lost[1] >= 0.005:
            yield "Cut off to fit the size: {:.0%} of a picture on average, at most {:.0%}".format(
                *self.lost
            )
        if self.origin.fit == "pad":
            yield "Pictures of another shape are padded with black"
        for box in self.origin.masks:
            yield "Blanked in every image: {},{},{},{}".format(*box)

    def _repeats(self) -> Iterator[str]:
        if self.duplicates:
            yield f"Duplicates left out: {self.duplicates:,}"
        if self.near_copies:
            yield f"Near copies left out, such as re-encoded ones: {self.near_copies:,}"
        if self.disputed:
            yield (
                f"Pictures in two classes, taken with no class: {len(self.disputed):,} "
                f"({some(self.disputed, 1)})"
            )
        if self.every:
            yield (
                f"Slices left out by --every {self.every}: {self.slices:,}; "
                "those that are kept weaken each other's noise if they are alike"
            )
        elif self.slices:
            yield (
                f"Slices left out as too like a neighbour, which weakens the noise: "
                f"{self.slices:,} (--every K takes every K-th instead)"
            )
        if self.small:
            yield f"Left out as smaller than the size: {len(self.small):,} ({some(self.small)})"
        if self.grey:
            yield f"Grey images, given the same noise in all three channels: {self.grey:,}"
        if self.also_clean:
            yield (
                f"In the clean set too, so stored without noise: {len(self.also_clean):,} "
                f"({some(self.also_clean)})"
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
