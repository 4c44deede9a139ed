"""What went into a dataset and what did not. It names files, so it is shown and never stored."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from sfbd.data.dataset import Origin
from sfbd.data.readers.entries import Kind
from sfbd.data.scales import Range

_NAMED = 10


@dataclass(frozen=True)
class Summary:
    path: Path
    sigma: float
    shape: tuple[int, int, int]
    noisy: int
    clean: int
    classes: tuple[str, ...]
    unlabelled: int
    """Noisy images of no class."""
    origin: Origin
    duplicates: int
    """Further copies of an image, which were left out."""
    also_clean: tuple[str, ...]
    """Private images that are in the clean set too, and so are stored without noise."""
    skipped: dict[str, str]
    """Damaged images, each with its cause."""
    passed_over: Counter[str]
    """Files that are not images, by suffix."""
    estimated_sigma: float | None = None

    def __str__(self) -> str:
        channels, height, width = self.shape
        lines = [
            f"Wrote {self.path}: {self.noisy:,} noisy images at σ = {self.sigma:g} and "
            f"{self.clean:,} clean, {height}x{width} {'RGB' if channels == 3 else 'grey'}",
        ]
        if self.estimated_sigma is not None:
            lines.append(f"Estimated σ: {self.estimated_sigma:.3f}")
        if self.classes:
            lines.append(f"Classes, stored by name (--no-labels drops them): {_some(self.classes)}")
            if self.unlabelled:
                lines.append(f"Noisy images of no class: {self.unlabelled:,}")
        if self.duplicates:
            lines.append(f"Duplicates left out: {self.duplicates:,}")
        if self.also_clean:
            lines.append(
                f"In the clean set too, so stored without noise: {len(self.also_clean):,} "
                f"({_some(self.also_clean)})"
            )
        lines += describe_reading(self.origin.scales, self.passed_over, self.skipped)
        if self.origin.noise == "seeded":
            lines.append("The noise is seeded and protects nothing: the seed is in the dataset")
        return "\n".join(map(_printable, lines))


def describe_reading(
    scales: Mapping[Kind, Range], passed_over: Counter[str], skipped: dict[str, str]
) -> list[str]:
    """Lines that say how a source was understood, and what of it was not read."""
    lines = [
        f"Scale: {kind} values from {low:g} (black) to {high:g} (white)"
        for kind, (low, high) in scales.items()
    ]
    if passed_over:
        lines.append(f"Other files passed over: {passed_over.total():,} ({_some(passed_over)})")
    if skipped:
        lines.append(f"Unreadable images left out: {len(skipped):,}")
        lines.extend(f"  {name}: {cause}" for name, cause in sorted(skipped.items()))
    return [_printable(line) for line in lines]


def _printable(line: str) -> str:
    """File names may hold control characters, or bytes that are not text."""
    return "".join(character if character.isprintable() else "?" for character in line)


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _NAMED:,} more" if len(listed) > _NAMED else ""
    return ", ".join(listed[:_NAMED]) + more
