"""`sfbd evaluate`: how near a model's samples are to a set of real images."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sfbd.data.dataset import Dataset, reading_options
from sfbd.device import pick_device
from sfbd.measures import distances
from sfbd.measures.copies import CopyCounter
from sfbd.measures.features import default_extractor, load_extractor
from sfbd.measures.inputs import GPU_SAMPLES, Samples, batch_size, in_batches, skipped
from sfbd.pixels import to_bytes, to_unit
from sfbd.quality.utility import SAMPLES_A_CLASS, Labelled, Utility, measure_utility, shared_classes
from sfbd.sources.labels import image_classes
from sfbd.sources.readers.listings import SourceLike
from sfbd.sources.source import Progress, Size

MAX_PIXEL_VALUES = 4096
"""The pixel distance needs matrices with this many rows: 64x64 in grey, 36x36 in colour."""


@dataclass(frozen=True)
class Evaluation:
    """FID, KID, precision and recall are in the features of `extractor`; the rest in pixels."""

    extractor: str
    samples: int
    references: int
    shape: tuple[int, int, int]
    fid: float
    fid_biased: bool
    """A set has no more images than the features have dimensions, which inflates FID."""
    kid: float
    precision: float
    recall: float
    pixel_distance: float | None
    """None for images of more than `MAX_PIXEL_VALUES` values."""
    pixel_distance_biased: bool
    copy_rate: float
    skipped: dict[str, str]
    utility: Utility | None = None


def evaluate(
    subject: SourceLike,
    reference: SourceLike,
    *,
    utility: bool = False,
    dataset: str | os.PathLike[str] | None = None,
    count: int | None = None,
    seed: int = 0,
    size: Size | None = None,
    extractor: str = "auto",
    extractor_weights: Path | None = None,
    device: str | None = None,
    progress: Progress | None = None,
    **source_options: Any,
) -> Evaluation:
    """Compare a MODEL, or a SOURCE of samples, with reference images.

    `source_options` (`layout`, `value_range`, `key`, `crop`, `split`) describe the reference, which
    is otherwise read as the `dataset`'s images were. Only features are held in memory: samples
    wait in a temporary file, and references stream past once. For `utility` they are held.
    """
    where = pick_device(device)
    samples = Samples(subject, count, seed, size, where, progress)
    data = samples.dataset(dataset)
    options = reading_options(data) | {"channels": data.shape[0]} if data else {}
    options |= {key: value for key, value in source_options.items() if value is not None}
    real = samples.open_beside(reference, **options)
    if utility:  # Before any work.
        shared_classes(samples.class_names(), image_classes(real))
    distances.require("an evaluation", distances.NEIGHBOURS + 1, samples.count, real.count)
    name = default_extractor(where) if extractor == "auto" else extractor
    extract = load_extractor(name, where, extractor_weights)
    values = math.prod(real.shape)
    has_pixels = values <= MAX_PIXEL_VALUES

    def measure(batch: np.ndarray, pixels: distances.Moments) -> np.ndarray:
        if has_pixels:
            pixels.add(to_unit(batch))
        return extract(batch)

    images = samples.read()
    our_pixels, their_pixels = distances.Moments(), distances.Moments()
    ours = np.concatenate(
        [measure(batch, our_pixels) for batch in in_batches(images, "Measuring samples", progress)]
    )
    copies = CopyCounter(images, where)
    parts, held = [], []
    for batch in real.batches(batch_size(real.shape)):
        copies.add(batch)
        held += [batch] * utility
        parts.append(measure(batch, their_pixels))
    theirs = np.concatenate(parts)
    del parts

    useful = None
    if utility:
        tested = Labelled(np.concatenate(held), image_classes(real))
        taught = _labelled_samples(samples, images, seed)
        useful = measure_utility(
            taught, _clean_images(data), tested, seed=seed, device=where, progress=progress
        )

    if progress:
        progress("Comparing", 0, None)
    precision, recall = distances.precision_recall(ours, theirs, where)
    return Evaluation(
        extractor=name,
        samples=len(ours),
        references=len(theirs),
        shape=real.shape,
        fid=distances.fid(ours, theirs),
        fid_biased=distances.is_biased(len(ours), len(theirs), ours.shape[1]),
        kid=distances.kid(ours, theirs),
        precision=precision,
        recall=recall,
        pixel_distance=distances.frechet(our_pixels, their_pixels) if has_pixels else None,
        pixel_distance_biased=has_pixels and distances.is_biased(len(ours), len(theirs), values),
        copy_rate=copies.rate(),
        skipped=skipped(samples.source, real),
        utility=useful,
    )


def _labelled_samples(samples: Samples, images: np.ndarray, seed: int) -> Labelled:
    """A source's `images` with their classes. From a model, as many of each class."""
    if (model := samples.model) is None:
        return Labelled(images, samples.class_names())
    labels, indices = model.per_class(
        max(1, min(SAMPLES_A_CLASS, GPU_SAMPLES // len(model.classes)))
    )
    drawn = samples.spool(map(to_bytes, model.draw(labels, indices, seed)), len(labels))
    return Labelled(drawn, [model.classes[label] for label in labels])


def _clean_images(data: Dataset | None) -> Labelled | None:
    if data is None or data.clean_labels is None:
        return None
    names = [*data.classes, None]
    return Labelled(data.clean, [names[label] for label in data.clean_labels])
