"""What went into a dataset and what did not. It names files, so it is shown and never stored."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sfbd.data.dataset import Origin

_NAMED = 10


@dataclass(frozen=True)
class Summary:
    path: Path
    sigma: float
    shape: tuple[int, int, int]
    noisy: int
    clean: int
    classes: tuple[str, ...]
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
            *(
                f"Scale: {kind} values from {low:g} (black) to {high:g} (white)"
                for kind, (low, high) in self.origin.scales.items()
            ),
        ]
        if self.estimated_sigma is not None:
            lines.append(f"Estimated σ: {self.estimated_sigma:.3f}")
        if self.classes:
            lines.append(f"Classes, stored by name (--no-labels drops them): {_some(self.classes)}")
        if self.duplicates:
            lines.append(f"Duplicates left out: {self.duplicates:,}")
        if self.also_clean:
            lines.append(
                f"In the clean set too, so stored without noise: {len(self.also_clean):,} "
                f"({_some(self.also_clean)})"
            )
        if self.passed_over:
            count = self.passed_over.total()
            lines.append(f"Other files passed over: {count:,} ({_some(self.passed_over)})")
        if self.skipped:
            lines.append(f"Unreadable images left out: {len(self.skipped):,}")
            lines.extend(f"  {name}: {cause}" for name, cause in sorted(self.skipped.items()))
        if self.origin.noise == "seeded":
            lines.append("The noise is seeded and protects nothing: the seed is in the dataset")
        # File names may hold control characters, or bytes that are not text.
        return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - _NAMED:,} more" if len(listed) > _NAMED else ""
    return ", ".join(listed[:_NAMED]) + more
