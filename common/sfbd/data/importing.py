"""Makes a dataset of images that are noisy already, once their noise looks as stated."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from sfbd.data.assembly import assemble
from sfbd.data.noise import Randomness, check_sigma
from sfbd.data.summary import Plan, Summary
from sfbd.data.writer import check_vacant, within_means
from sfbd.errors import SfbdError
from sfbd.sources.entries import Unlisted
from sfbd.sources.labels import label_options
from sfbd.sources.readers.listings import Labels, Persons, SourceLike
from sfbd.sources.scales import Range
from sfbd.sources.source import Progress, Source, open_source

_PATCH = 4
_TOLERANCE = 0.1
_TEXTURE = 0.12
"""The finest detail of small, sharp images passes for noise of up to about this level."""
_MOST_CLIPPED = 0.02


def import_noisy(
    source: SourceLike,
    out: str | os.PathLike[str],
    sigma: float,
    *,
    clean: SourceLike | None = None,
    labels: Labels = None,
    clean_labels: Sequence[str | None] | None = None,
    label_table: str | os.PathLike[str] | None = None,
    label_column: str | None = None,
    label_level: int | None = None,
    group: str | Literal[False] | None = None,
    people: Persons = None,
    where: Mapping[str, object] | None = None,
    unlisted: Unlisted | None = None,
    split: str | None = None,
    layout: str | None = None,
    value_range: Range | None = None,
    key: str | None = None,
    allow_unreadable: bool = False,
    trust_sigma: bool = False,
    progress: Progress | None = None,
) -> Summary:
    """Write the dataset `out` from images that hold Gaussian noise of level `sigma`.

    The options are those of `corrupt`. `trust_sigma` accepts a σ that the estimate contradicts.
    """
    out, sigma = Path(out).expanduser(), float(sigma)
    check_sigma(sigma)
    check_vacant(out)
    options = label_options(labels, label_table, label_column, label_level, group, where, unlisted)
    # The noise is there already: leaving out repeats would protect nothing, and it hides the rest.
    plan = Plan(out, sigma, allow_repeats=True, allow_marks=True, allow_mixed=True)
    plan = replace(plan, allow_unreadable=allow_unreadable)

    read = partial(open_source, layout=layout, value_range=value_range, key=key, progress=progress)
    private = read(source, labels=labels, people=people, labelling=options, split=split, noisy=True)
    sample = _sample_on_scale(private)
    estimate, error = estimate_sigma(sample)
    if (share := np.mean((sample == sample.min()) | (sample == sample.max()))) > _MOST_CLIPPED:
        raise SfbdError(
            f"{share:.0%} of the values in {private.name} are clipped to the ends of their range, "
            "so their noise is no longer Gaussian of the stated σ: import unclipped floats (.npy)"
        )
    lowest = sigma * (1 - _TOLERANCE - error)
    highest = math.hypot(sigma * (1 + _TOLERANCE + error), _TEXTURE)
    if not trust_sigma and not lowest <= estimate <= highest:
        raise SfbdError(
            f"the noise in {private.name} measures σ = {estimate:.3g} on the scale [-1, 1], not "
            f"{sigma:g}: check --sigma and --range, or give --trust-sigma"
        )
    public = None
    if clean is not None:
        public = read(
            clean,
            size=private.shape[1:],
            channels=private.shape[0],
            labels=clean_labels,
            labelling=options.lent(),
        )

    def check_storable(images: np.ndarray) -> np.ndarray:
        if np.abs(images).max() > 1 + 20 * sigma:
            raise SfbdError(
                f"{private.name} has values far beyond noise of σ = {sigma:g}: check --range"
            )
        return images

    with within_means(out):
        return assemble(
            plan,
            private,
            public,
            transform=check_storable,
            randomness=Randomness(),
            estimated_sigma=estimate,
        )


def estimate_sigma(images: np.ndarray) -> tuple[float, float]:
    """The noise level of N x C x H x W images, and a bound on its relative sampling error.

    White noise adds σ² to every eigenvalue of the covariance of small patches, and pictures add
    little to the smallest. So the estimate errs high, and only on sharp texture.
    """
    rows, columns = (min(_PATCH, side) for side in images.shape[2:])
    windows = np.lib.stride_tricks.sliding_window_view(images, (rows, columns), axis=(2, 3))
    patches = windows[:, :, ::rows, ::columns].transpose(0, 2, 3, 1, 4, 5)
    patches = patches.reshape(-1, images.shape[1] * rows * columns)
    count, dimension = patches.shape
    if count < 4 * dimension:
        raise SfbdError("there are too few noisy pixels to measure their noise")
    smallest = np.linalg.eigvalsh(np.atleast_2d(np.cov(patches, rowvar=False)))[0]
    # In a finite sample the smallest eigenvalue falls short, by at most this (Marchenko-Pastur).
    shortfall = math.sqrt(dimension / count)
    return math.sqrt(max(smallest, 0)) / (1 - shortfall), shortfall


def _sample_on_scale(source: Source) -> np.ndarray:
    """Noise hides the range of the originals, so only centred floats are taken to be on [-1, 1]."""
    assumed = source.value_range is None and set(source.extents) != {"8-bit"}
    source.value_range = source.value_range or (-1, 1)
    sample = np.array([item.pixels for item in source.sample(4096, 1 << 22)])
    means = sample.mean(axis=(1, 2, 3))
    one_sided = means.mean() > 0.05 and np.quantile(means, 0.05) > -0.02
    if assumed and (one_sided or set(source.extents) - {"8-bit", "float"}):
        raise SfbdError(
            f"the scale of {source.name} is ambiguous: give the values of black and white before "
            "the noise with --range, such as -1:1, 0:1 or 0:255"
        )
    return sample
