"""`sfbd audit`: whether a model gives away the images that it learned from."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sfbd.data.dataset import Dataset, reading_options
from sfbd.device import pick_device
from sfbd.errors import SfbdError
from sfbd.measures.features import Extractor, default_extractor, load_extractor
from sfbd.measures.inputs import Samples, in_batches, skipped
from sfbd.model.files import ModelFiles
from sfbd.model.trained import Model, is_model
from sfbd.output.pictures import save_sheet
from sfbd.output.staging import check_output, new_output
from sfbd.pixels import to_bytes
from sfbd.privacy.cohort import Cohort, read_cohort
from sfbd.privacy.copying import Search, self_test
from sfbd.privacy.fit import Provenance, Tracer, look_alike
from sfbd.privacy.matching import check_size
from sfbd.privacy.membership import measure_membership
from sfbd.privacy.report import render_report
from sfbd.privacy.summary import Audit
from sfbd.privacy.verdict import Evidence, judge
from sfbd.sources.entries import LabelOptions
from sfbd.sources.labels import label_options
from sfbd.sources.readers.listings import SourceLike
from sfbd.sources.source import Progress, Size, Source

PathLike = str | os.PathLike[str]


def audit(
    subject: SourceLike,
    originals: SourceLike,
    *,
    control: SourceLike | None = None,
    dataset: PathLike | None = None,
    report: PathLike | None = None,
    sheet: PathLike | None = None,
    count: int | None = None,
    seed: int = 0,
    size: Size | None = None,
    labels: bool | None = None,
    label_table: PathLike | None = None,
    label_column: str | None = None,
    label_level: int | None = None,
    extractor: str = "auto",
    extractor_weights: Path | None = None,
    device: str | None = None,
    progress: Progress | None = None,
    **source_options: Any,
) -> Audit:
    """Test a MODEL for copies of the originals and for membership, or a SOURCE for copies.

    `control` is real images that the model never saw. `dataset` is what it was trained on: its crop
    and scale are repeated, its clean images left out, and the originals checked against it.
    `report` is an HTML file with no image. `sheet` is a PNG file of the closest pairs: it shows
    originals, and only its owner may read it. `source_options` are those of `open_source`, and
    describe the originals and, but for `split`, the control. Classes are found as by `corrupt`.
    """
    sheet_path = None if sheet is None else _check_sheet(Path(sheet), subject, originals, control)
    report_path = None if report is None else _check_file(Path(report), "--report", ".html")
    labelling, _ = label_options(labels, label_table, label_column, label_level)
    where = pick_device(device)
    checksums = _model_checksums(subject)
    samples = Samples(subject, count, seed, size, where, progress)
    if checksums != _model_checksums(subject):
        raise SfbdError(f"{samples.name} changed while it was being read: audit a copy of it")
    check_size(samples.shape[1:])
    data = samples.dataset(dataset)
    real, held_out = _open_real(
        samples, originals, control, data, source_options | {"labels": labels}
    )
    name = default_extractor(where) if extractor == "auto" else extractor
    extract = load_extractor(name, where, extractor_weights)

    private, features, provenance = _read_originals(real, labelling, data, extract)
    borrowed = replace(labelling, table=None, borrowed=True)
    unseen = _read(held_out, borrowed, data, 1, "control image") if held_out else None

    images = samples.read()
    searches = [Search(in_batches(images, "Measuring samples", progress), extract)]
    if unseen:
        searches.append(Search(map(to_bytes, unseen.batches(np.arange(len(unseen)))), extract))
    for batch in in_batches(features, "Comparing features", progress):
        for search in searches:
            search.add(batch)
    findings = [search.conclude(private, progress) for search in searches]
    membership = None
    if samples.model and unseen and len(rows := np.flatnonzero(~searches[1].pixels.is_copy)):
        membership = measure_membership(samples.model, private, unseen, rows)
    evidence = Evidence(
        **vars(findings[0]),
        extractor=name,
        originals=len(private),
        clean_originals=private.clean,
        control=findings[1] if unseen else None,
        self_test=self_test(private.thumbnails, where),
        look_alike=look_alike(searches[0].thumbnails, private.thumbnails, crop_known=bool(data)),
        provenance=provenance,
        membership=membership,
        noise_levels=_noise_levels(data, samples.model),
        model_sha256=checksums,
        samples_sha256=_samples_checksum(images),
    )
    verdict, reasons = judge(evidence)
    left_out = skipped(samples.source, real, held_out)
    result = Audit(**vars(evidence), verdict=verdict, reasons=reasons, skipped=left_out)
    if sheet_path:
        with new_output(sheet_path, private=True) as staged:
            save_sheet(staged, searches[0].closest_pairs(images, private))
    if report_path:
        with new_output(report_path) as staged:
            staged.write_text(render_report(result), encoding="utf-8")
    return result


def _open_real(
    samples: Samples,
    originals: SourceLike,
    control: SourceLike | None,
    dataset: Dataset | None,
    given: dict[str, Any],
) -> tuple[Source, Source | None]:
    """The originals and the control, read as the training images were, and in one scale."""
    options: dict[str, Any] = {"channels": samples.shape[0]} if samples.model else {}
    if dataset:
        options = reading_options(dataset) | {"channels": dataset.shape[0]}
    options |= {key: value for key, value in given.items() if value is not None}
    real = samples.open_beside(originals, **options)
    if control is None:
        return real, None
    options |= {"channels": real.shape[0], "scales": real.scales, "split": None}
    return real, samples.open_beside(control, **options)


def _read_originals(
    source: Source, labelling: LabelOptions, dataset: Dataset | None, extract: Extractor
) -> tuple[Cohort, np.ndarray, Provenance | None]:
    """The private originals, and their features. With a dataset, those that are in it."""
    features: list[np.ndarray] = []
    tracer = Tracer(dataset, extract.device) if dataset else None

    def observe(batch: np.ndarray) -> None:
        features.append(extract(batch))
        if tracer:
            tracer.add(batch)

    cohort = _read(source, labelling, dataset, 2, "different originals", observe)
    provenance, rows = tracer.conclude() if tracer else (None, np.arange(len(cohort)))
    return cohort.take(rows), np.concatenate(features)[rows], provenance


def _read(
    source: Source,
    labelling: LabelOptions,
    dataset: Dataset | None,
    least: int,
    what: str,
    *observers: Callable[[np.ndarray], object],
) -> Cohort:
    cohort = read_cohort(source, labelling, dataset, *observers)
    if len(cohort) < least:
        besides = " besides the dataset's clean images" if cohort.clean else ""
        raise SfbdError(
            f"an audit needs at least {least} {what}, and {source.name} has {len(cohort)}{besides}"
        )
    return cohort


def _noise_levels(dataset: Dataset | None, model: Model | None) -> list[float]:
    if model and model.spec.noise_levels:
        return list(model.spec.noise_levels)
    return [dataset.sigma] if dataset else []


def _model_checksums(subject: SourceLike) -> dict[str, str]:
    if isinstance(subject, np.ndarray) or not is_model(folder := Path(subject).expanduser()):
        return {}
    files = ModelFiles.read(folder).by_name()
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


def _samples_checksum(images: np.ndarray) -> str:
    digest = hashlib.sha256()
    for image in images:
        digest.update(image.transpose(1, 2, 0).tobytes())
    return digest.hexdigest()


def _check_file(file: Path, option: str, suffix: str, *, private: bool = False) -> Path:
    path = file.expanduser()
    if path.suffix.lower() != suffix:
        raise SfbdError(f"{option} takes a {suffix} file, not {file}")
    check_output(path, private=private)
    return path


def _check_sheet(sheet: Path, *sources: SourceLike | None) -> Path:
    """Refuse a place from which originals would be shared, or read back as data."""
    path = _check_file(sheet, "--sheet", ".png", private=True)
    for source in sources:
        if isinstance(source, str | os.PathLike) and path.resolve().is_relative_to(
            Path(source).expanduser().resolve()
        ):
            raise SfbdError(f"the sheet shows originals, so it cannot go inside {source}")
    return path
