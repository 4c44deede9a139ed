"""What `--epsilon` takes as known to everyone, and the datasets for which it cannot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sfbd.config.schema import Config
from sfbd.data.dataset import PIXEL_TYPE, Dataset
from sfbd.errors import SfbdError
from sfbd.model.record import Verdict
from sfbd.sources.scales import BYTE_RANGE, Range
from sfbd.training.warm_start import read_start


@dataclass(frozen=True)
class Public:
    shape: tuple[int, int, int]
    noise_levels: list[float]
    """Rising."""
    value_range: Range | None
    """As it was stated: a dataset's own scales tell which kinds of image its people have."""
    clean: np.ndarray
    names: list[str | None]
    """The class of each clean image."""

    @classmethod
    def of(cls, datasets: Sequence[Dataset]) -> Self:
        """No order here depends on the datasets' own, which follows their checksums."""
        found = dict[bytes, str]()
        for dataset in datasets:
            for image, name in zip(dataset.clean, _clean_names(dataset), strict=True):
                found[image.tobytes()] = max(name, found.get(image.tobytes(), ""))
        images, shape = sorted(found), datasets[0].shape
        ranges = {dataset.stated_range for dataset in datasets}
        stated = ranges.pop() if len(ranges) == 1 else None
        return cls(
            shape=shape,
            noise_levels=sorted({dataset.sigma for dataset in datasets}),
            value_range=stated if stated and stated[1] - stated[0] > BYTE_RANGE[1] else None,
            clean=np.frombuffer(bytearray().join(images), PIXEL_TYPE).reshape(-1, *shape),
            names=[found[image] or None for image in images],
        )


def check_public(datasets: Sequence[Dataset], config: Config) -> None:
    """`corrupt` decides some things for a whole dataset, which one person could then sway."""
    for dataset in datasets:
        if len(dataset.clean) and dataset.kept_clean is not False:
            were = "were" if dataset.kept_clean else "may have been"
            raise SfbdError(
                f"--epsilon takes the clean images as public, and those of {dataset.path} {were} "
                "drawn from the private ones: delete it and every copy, and make it again with "
                "--clean-people, with --clean images of other people, or with none"
            )
        if set(dataset.scales) - {"8-bit"} and not dataset.stated_range:
            raise SfbdError(
                f"one person's values may have decided black and white in {dataset.path}: for "
                "--epsilon, delete it and every copy, and make it again with the instrument's "
                "--range"
            )
        if config.conditional and not dataset.classes and any(d.classes for d in datasets):
            raise SfbdError(
                f"{dataset.path} has no classes, or only one, unlike another of the datasets, so "
                "one more person could label all its images: leave it out, or "
                "--set conditional=false"
            )


def check_start(name: str, datasets: Sequence[Dataset]) -> None:
    """As far as the model's own record tells."""
    ours = {dataset.fingerprint for dataset in datasets}
    for ancestor in read_start(name, datasets[0].shape).ancestors:
        guaranteed = ancestor.verdict == Verdict.GUARANTEED
        if guaranteed or ours.intersection(ancestor.datasets):
            cause = "spent an ε of its own" if guaranteed else "was trained on these private images"
            raise SfbdError(
                f"--epsilon takes the model of --init as public, and {name}, or one that it "
                f"started from, {cause}"
            )


def _clean_names(dataset: Dataset) -> list[str]:
    """A lone name is stored only if some private image has it too, so it is not used."""
    labels = dataset.clean_labels
    if labels is None or len(np.unique(labels[labels >= 0])) < 2:
        return [""] * len(dataset.clean)
    names = [*dataset.classes, ""]
    return [names[label] for label in labels]
