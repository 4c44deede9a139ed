"""`sfbd evaluate`: how near a model's samples are to a set of real images."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sfbd.data.dataset import Dataset, originals_options, reading_options
from sfbd.device import pick_device
from sfbd.errors import SfbdError
from sfbd.measures import distances
from sfbd.measures.copies import CopyCounter
from sfbd.measures.features import load_extractor
from sfbd.measures.inputs import GPU_SAMPLES, Samples, batch_size, in_batches, skipped
from sfbd.pixels import to_bytes, to_unit
from sfbd.quality.utility import Labelled, Utility, measure_utility, shared_classes
from sfbd.quality.verdict import SAMPLES_A_CLASS
from sfbd.sources.entries import LabelOptions
from sfbd.sources.labels import image_classes, read_people
from sfbd.sources.readers.listings import SourceLike
from sfbd.sources.source import Progress, Size, Source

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
    originals: SourceLike | None = None,
    label_table: str | os.PathLike[str] | None = None,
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
    if originals is not None and not utility:
        raise SfbdError("--originals goes with --utility")
    if label_table and originals is None:
        raise SfbdError("--label-table describes --originals, which is not given")
    where = pick_device(device)
    samples = Samples(subject, count, seed, size, where, progress)
    data = samples.dataset(dataset)
    real, private = _open_real(samples, data, reference, originals, label_table, source_options)
    if utility:  # Before any work.
        shared_classes(samples.class_names(), image_classes(real))
    distances.require("an evaluation", distances.NEIGHBOURS + 1, samples.count, real.count)
    extract = load_extractor(extractor, where, extractor_weights)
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
    parts = []
    for batch in real.batches(batch_size(real.shape)):
        copies.add(batch)
        parts.append(measure(batch, their_pixels))
    theirs = np.concatenate(parts)
    del parts

    useful = None
    if utility:
        taught = _labelled_samples(samples, seed, images)
        useful = _utility(taught, real, data, private, seed, where, progress)

    if progress:
        progress("Comparing", 0, None)
    precision, recall = distances.precision_recall(ours, theirs, where)
    return Evaluation(
        extractor=extract.name,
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
        skipped=skipped(samples.source, real, private),
        utility=useful,
    )


def evaluate_utility(
    subject: SourceLike,
    reference: SourceLike,
    *,
    dataset: str | os.PathLike[str] | None = None,
    originals: SourceLike | None = None,
    label_table: str | os.PathLike[str] | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Progress | None = None,
    **source_options: Any,
) -> Utility:
    """The `utility` of `evaluate`, and nothing else."""
    where = pick_device(device)
    samples = Samples(subject, None, seed, None, where, progress)
    data = samples.dataset(dataset)
    real, private = _open_real(samples, data, reference, originals, label_table, source_options)
    shared_classes(samples.class_names(), image_classes(real))
    return _utility(_labelled_samples(samples, seed), real, data, private, seed, where, progress)


def _open_real(
    samples: Samples,
    data: Dataset | None,
    reference: SourceLike,
    originals: SourceLike | None,
    label_table: str | os.PathLike[str] | None,
    source_options: dict[str, Any],
) -> tuple[Source, Source | None]:
    given = LabelOptions(table=Path(label_table).expanduser() if label_table else None)
    options: dict[str, Any] = {}
    own: dict[str, Any] = {"labelling": given}
    if data:
        own = originals_options(data, given)
        options = reading_options(data) | {"channels": data.shape[0]}
        options["labelling"] = own["labelling"].lent()
        own["channels"] = data.shape[0]
    private = None if originals is None else samples.open_beside(originals, **own)
    if private:
        options["channels"] = private.shape[0]
    if private and data:  # Only the originals tell which rows `--where` picked.
        options["labelling"] = private.labelling.lent()
    stated = {key: value for key, value in source_options.items() if value is not None}
    real = samples.open_beside(reference, **options | stated)
    if private and len(set(image_classes(private)) & set(samples.class_names()) - {None}) < 2:
        raise SfbdError(
            f"the originals in {private.name} lack the samples' classes: "
            "put them in a folder for each class, or give their --label-table"
        )
    return real, private


def _utility(
    taught: Labelled,
    real: Source,
    data: Dataset | None,
    private: Source | None,
    seed: int,
    device: torch.device,
    progress: Progress | None,
) -> Utility:
    clean = noisy = None
    if data:
        clean = Labelled(data.clean, _names(data, data.clean_labels, len(data.clean)))
        noisy = Labelled(data.noisy, _names(data, data.noisy_labels, len(data.noisy)), data.sigma)
    return measure_utility(
        taught,
        clean,
        _held(real),
        noisy=noisy,
        originals=_held(private) if private else None,
        people=read_people(real).numbers[real.readable()],
        seed=seed,
        device=device,
        progress=progress,
    )


def _labelled_samples(samples: Samples, seed: int, images: np.ndarray | None = None) -> Labelled:
    """A source's `images` with their classes. From a model, as many of each class."""
    if (model := samples.model) is None:
        return Labelled(samples.read() if images is None else images, samples.class_names())
    labels, indices = model.per_class(
        max(1, min(SAMPLES_A_CLASS, GPU_SAMPLES // len(model.classes)))
    )
    drawn = samples.spool(map(to_bytes, model.draw(labels, indices, seed)), len(labels))
    return Labelled(drawn, [model.classes[label] for label in labels])


def _held(source: Source) -> Labelled:
    images = np.concatenate(list(source.batches(batch_size(source.shape))))
    return Labelled(images, image_classes(source))


def _names(data: Dataset, labels: np.ndarray | None, count: int) -> list[str | None]:
    names = [*data.classes, None]
    return [None] * count if labels is None else [names[label] for label in labels]
