"""The search for near copies of the originals, and its test of itself."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from sfbd.measures.copies import stands_out
from sfbd.measures.features import Extractor
from sfbd.measures.neighbours import Nearest
from sfbd.pixels import to_bytes
from sfbd.privacy.cohort import Cohort
from sfbd.privacy.matching import count_views, match, thumbnails, turn
from sfbd.sources.source import Progress

EXACT_DISTANCE = 0.02
"""Nearer than this is the very same picture, which likeness does not explain."""

_PLANTED = 48
_SHEET_PAIRS = 12


@dataclass(frozen=True)
class Findings:
    """How near one set of images comes to the originals."""

    images: int
    copies: int
    copy_rate: float
    exact_copies: int
    mirrored_copies: int
    turned_copies: int
    """Those turned or upended, with or without a mirror."""
    originals_copied: int
    median_pixel_distance: float
    feature_copy_rate: float
    median_feature_distance: float


@dataclass(frozen=True)
class SelfTest:
    planted: int
    found: int


class Search:
    """One set's nearest originals, in pixels and in features."""

    def __init__(self, batches: Iterable[np.ndarray], extract: Extractor) -> None:
        parts = [(thumbnails(x), extract(x), extract(x[..., ::-1])) for x in batches]
        self.thumbnails, *sides = map(np.concatenate, zip(*parts, strict=True))
        self._sides = [Nearest(features, 2, extract.device) for features in sides]
        self._extract = extract

    def add(self, features: np.ndarray) -> None:
        """Take in the features of the next originals."""
        for side in self._sides:
            side.add(features)

    def conclude(self, originals: Cohort, progress: Progress | None) -> Findings:
        self.pixels = match(self.thumbnails, originals.thumbnails, self._extract.device, progress)
        plain, mirror = self._sides
        self._mirrored = mirror.distances[:, 0] < plain.distances[:, 0]
        self._distances = np.where(self._mirrored[:, None], mirror.distances, plain.distances)
        self._original = np.where(self._mirrored, mirror.indices[:, 0], plain.indices[:, 0])
        copies = self.pixels.is_copy
        return Findings(
            images=len(copies),
            copies=int(copies.sum()),
            copy_rate=float(copies.mean()),
            exact_copies=int((self.pixels.distance < EXACT_DISTANCE).sum()),
            mirrored_copies=int((self.pixels.view[copies] == 1).sum()),
            turned_copies=int((self.pixels.view[copies] > 1).sum()),
            originals_copied=len(np.unique(self.pixels.original[copies])),
            median_pixel_distance=float(np.median(self.pixels.distance)),
            feature_copy_rate=float(stands_out(self._distances).mean()),
            median_feature_distance=float(np.median(self._distances[:, 0])),
        )

    def closest_pairs(self, images: np.ndarray, originals: Cohort) -> dict[str, np.ndarray]:
        """The bands of the sheet. Each original is shown once, turned as its sample is."""
        nearest, following = self._distances.T
        spaces = {
            "pixels": (self.pixels.ratio, self.pixels.original, self.pixels.view),
            f"{self._extract.name} features": (
                nearest / following.clip(min=1e-12),
                self._original,
                self._mirrored.astype(np.uint8),
            ),
        }
        bands = {}
        for space, (ratio, original, view) in spaces.items():
            order = ratio.argsort(kind="stable")
            firsts = np.sort(np.unique(original[order], return_index=True)[1])
            shown = order[firsts[:_SHEET_PAIRS]]
            rows, places = np.unique(original[shown], return_inverse=True)
            found = to_bytes(np.concatenate(list(originals.batches(rows))))[places]
            matches = turn(torch.from_numpy(found), torch.from_numpy(view[shown])).numpy()
            label = (
                f"PRIVATE. Closest in {space}: each sample, and on its right the original, "
                f"turned to fit ({self.pixels.is_copy[shown].sum()} counted as copies)"
            )
            bands[label] = np.stack([images[shown], matches], axis=1)
        return bands


def self_test(originals: np.ndarray, device: torch.device) -> SelfTest:
    """Search for copies of some `thumbnails`, each turned, shifted, dimmed and a little noisy."""
    rng = np.random.default_rng(0)
    chosen = originals[rng.permutation(len(originals))[:_PLANTED]]
    shifted = np.pad(chosen, ((0, 0), (1, 0), (0, 0)), "edge")[:, :-1]
    noise = 0.03 * chosen.std(axis=(1, 2), keepdims=True) * rng.normal(size=chosen.shape)
    altered = np.rint(0.9 * shifted + 12 + noise).clip(0, 255).astype(np.uint8)
    planted = turn(torch.from_numpy(altered), torch.arange(len(chosen)) % count_views(chosen.shape))
    return SelfTest(len(chosen), int(match(planted.numpy(), originals, device).is_copy.sum()))
