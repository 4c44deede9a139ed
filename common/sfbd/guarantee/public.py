"""What `--epsilon` takes as known to everyone, and the datasets for which it cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sfbd.data.dataset import PIXEL_TYPE, Dataset
from sfbd.errors import SfbdError
from sfbd.model.record import Verdict
from sfbd.sources.scales import Range
from sfbd.training.warm_start import read_start


@dataclass(frozen=True)
class Public:
    shape: tuple[int, int, int]
    noise_levels: list[float]
    """Rising."""
    value_range: Range | None
    knows_people: bool
    clean: np.ndarray
    names: list[str | None]
    """The class of each clean image."""

    @classmethod
    def of(cls, datasets: Sequence[Dataset]) -> Self:
        """No order here depends on the datasets' own, which follows their checksums."""
        found = set[tuple[bytes, str]]()
        for dataset in datasets:
            names, labels = [*dataset.classes, ""], dataset.clean_labels
            for row, image in enumerate(dataset.clean):
                found.add((image.tobytes(), "" if labels is None else names[labels[row]]))
        clean, shape = sorted(found), datasets[0].shape
        pixels = np.frombuffer(bytearray().join(image for image, _ in clean), PIXEL_TYPE)
        ranges = {dataset.value_range for dataset in datasets}
        return cls(
            shape=shape,
            noise_levels=sorted({dataset.sigma for dataset in datasets}),
            value_range=ranges.pop() if len(ranges) == 1 else None,
            knows_people=all(dataset.knows_people for dataset in datasets),
            clean=pixels.reshape(-1, *shape),
            names=[name or None for _, name in clean],
        )


def check_public(dataset: Dataset, public_range: bool) -> None:
    if len(dataset.clean) and dataset.kept_clean is not False:
        were = "were" if dataset.kept_clean else "may have been"
        raise SfbdError(
            f"--epsilon takes the clean images as public, and those of {dataset.path} {were} "
            "drawn from the private ones: it needs a dataset made with --clean, or with none"
        )
    scales = sorted({scale for kind, scale in dataset.scales.items() if kind != "8-bit"})
    if scales and not public_range:
        ranges = " and ".join(f"{low:g} to {high:g}" for low, high in scales)
        raise SfbdError(
            f"black and white in {dataset.path} are {ranges}, which one person's values may have "
            "decided. If that came from --range, or is the instrument's whoever is imaged, "
            "say so with --set privacy.public_range=true"
        )


def check_start(name: str, datasets: Sequence[Dataset]) -> None:
    """As far as the model's own record tells."""
    start = read_start(name, datasets[0].shape)
    ours = {dataset.fingerprint for dataset in datasets}
    guaranteed = any(ancestor.verdict == Verdict.GUARANTEED for ancestor in start.ancestors)
    if guaranteed or ours.intersection(start.datasets):
        cause = "spent an ε of its own" if guaranteed else "was trained on these private images"
        raise SfbdError(f"--epsilon takes the model of --init as public, and {name} {cause}")
