"""Finds the references that are also in a training set, as they are or under noise."""

from typing import NamedTuple

import numpy as np
import torch

from sfbd.measures.inputs import in_batches
from sfbd.measures.neighbours import Nearest
from sfbd.pixels import as_unit

_AXES, _FITTED_VALUES = 256, 1 << 24
_GREY_LEVEL = 1 / 127.5
_AS_NOISE, _APART = 3, 6
"""In standard deviations of the squared length of pure noise."""
_STRAY_SHARE = 0.05
"""Of the references, so many may be repeats in a set that was split in good faith."""
_FEWEST_WITNESSES = 10


class Found(NamedTuple):
    references: np.ndarray
    """Marks those that were trained on."""
    originals: np.ndarray | None
    """Marks those that are references."""
    fault: str | None
    """Why the references test nothing, if so."""
    notes: list[str]


def find_trained_on(
    references: np.ndarray, sets: dict[str, np.ndarray], sigma: float, device: torch.device | str
) -> Found:
    """`sets` has the synthetic images and any clean, noisy and originals.

    The originals may still hold what `corrupt --hold-out` set apart, so the dataset is asked first.
    """
    overlap, count = Overlap(references, device), len(references)
    marked, seen = np.zeros(count, bool), np.zeros(count, bool)
    faults, notes, twins = list[str](), list[str](), None
    if "noisy" in sets:
        marked, seen = overlap.under_noise(sets["noisy"], sigma)
    blind = seen.sum() < _FEWEST_WITNESSES
    if not blind and marked.sum() > _STRAY_SHARE * seen.sum():
        faults.append(f"at least {marked.sum():,} are among the noisy images")
    if "clean" in sets and (repeats := overlap.among(sets["clean"])[0].sum()):
        faults.append(f"{repeats:,} are among the clean images")
    copied = overlap.among(sets["synthetic"])[0]
    if copied.mean() > _STRAY_SHARE:
        faults.append(f"{copied.sum():,} are among the samples")
    unsure = blind and "noisy" in sets
    if "originals" in sets:
        shared, twins = overlap.among(sets["originals"])
        stored = sum(len(sets.get(kind, ())) for kind in ("clean", "noisy"))
        set_apart = max(0, len(twins) - stored) if stored else 0
        if blind and twins.sum() - set_apart > _STRAY_SHARE * count:
            faults.append(f"{shared.sum():,} are among the originals")
        unsure &= shared.mean() > _STRAY_SHARE
    marked |= copied
    if faults:
        fault = (
            f"of the {count:,} references, {', and '.join(faults)}, so they were trained on; "
            "test on other people, such as those that `sfbd corrupt --hold-out` sets apart"
        )
        return Found(marked, twins, fault, notes)
    if marked.any():
        notes.append(f"References left out, since they were trained on: {marked.sum():,}.")
    if twins is not None and twins.any():
        notes.append(f"Originals left out, since they are references: {twins.sum():,}.")
    if unsure:
        hint = "" if "originals" in sets else "; --originals would tell"
        notes.append(f"Not checked: the noise hides whether references were trained on{hint}.")
    return Found(marked, twins, None, notes)


class Overlap:
    """Images are compared along the axes in which the references differ, which shuts out noise."""

    def __init__(self, references: np.ndarray, device: torch.device | str = "cpu") -> None:
        self._references, self._device = references, device
        most = max(_AXES, min(4 * _AXES, _FITTED_VALUES // references[0].size))
        fitted = torch.from_numpy(as_unit(references[:: -(-len(references) // most)])).flatten(1)
        fitted = (fitted - fitted.mean(dim=0)).to(device)
        mixes = torch.linalg.eigh((fitted @ fitted.T).double()).eigenvectors[:, -_AXES:]
        self._axes = torch.linalg.qr(fitted.T @ mixes.flip(1).float()).Q
        self._variances = (fitted @ self._axes).square().mean(dim=0).cpu().numpy()
        self._places = self._project(references)

    def among(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Marks the references that are among `images`, and the images that are references."""
        ours, theirs = (self._references, self._places), (images, self._project(images))
        return self._repeated(*ours, *theirs), self._repeated(*theirs, *ours)

    def under_noise(self, noisy: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """Marks the references that have a copy in `noisy`, and those of which one can tell.

        A copy differs from its original by noise alone. That is proof only where no look-alike
        comes near doing the same, which the next nearest image shows.
        """
        weights = self._variances / (self._variances + sigma**2)
        nearest = Nearest(self._places * np.sqrt(weights), 2, self._device)
        for batch in in_batches(noisy):
            nearest.add(self._project(batch) * np.sqrt(weights))
        spread = max(float(np.sqrt(2 * np.square(weights).sum())), 1e-6)
        excess = (np.square(nearest.distances / sigma) - weights.sum()) / spread
        visible = excess[:, -1] > _AS_NOISE + _APART
        return visible & (excess[:, 0] < _AS_NOISE), visible

    def _repeated(
        self, images: np.ndarray, places: np.ndarray, others: np.ndarray, theirs: np.ndarray
    ) -> np.ndarray:
        nearest = Nearest(places, 1, self._device)
        for batch in in_batches(theirs):
            nearest.add(batch)
        reach, rows = _GREY_LEVEL * images[0].size ** 0.5, nearest.indices[:, 0]
        same = nearest.distances[:, 0] < reach
        for at in np.flatnonzero(same).tolist():  # They may differ along other axes.
            image, twin = images[at], others[rows[at]]
            same[at] = np.linalg.norm(as_unit(image) - as_unit(twin)) < reach
        return same

    def _project(self, images: np.ndarray) -> np.ndarray:
        batches = (torch.from_numpy(as_unit(batch)) for batch in in_batches(images))
        return (
            torch.cat([x.flatten(1).to(self._device) @ self._axes for x in batches]).cpu().numpy()
        )
