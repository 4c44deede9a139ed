"""`sfbd audit`: whether a model gives away the images that it learned from."""

import hashlib
import os
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sfbd.data.pool import Pool
from sfbd.device import pick_device
from sfbd.errors import SfbdError
from sfbd.measures.copies import copy_rate
from sfbd.measures.features import Extractor, load_extractor
from sfbd.measures.inputs import Samples, in_batches, skipped
from sfbd.model.files import ModelFiles
from sfbd.model.trained import is_model
from sfbd.output.pictures import save_sheet
from sfbd.output.staging import check_output, check_sheet, new_output
from sfbd.pixels import to_bytes
from sfbd.privacy.copying import Search, self_test
from sfbd.privacy.fit import Provenance, look_alike
from sfbd.privacy.matching import check_size
from sfbd.privacy.membership import measure_membership
from sfbd.privacy.report import render_report
from sfbd.privacy.sites import Real, check_trained_on, find_datasets, pair, read_real
from sfbd.privacy.summary import Audit
from sfbd.privacy.verdict import Evidence, judge
from sfbd.sources.labels import label_options
from sfbd.sources.readers.listings import SourceLike
from sfbd.sources.source import Progress, Size

type PathLike = str | os.PathLike[str]


def audit(
    subject: SourceLike,
    originals: SourceLike | list[SourceLike],
    *,
    control: SourceLike | list[SourceLike] | None = None,
    dataset: PathLike | list[PathLike] | None = None,
    samples: SourceLike | None = None,
    report: PathLike | None = None,
    sheet: PathLike | None = None,
    count: int | None = None,
    seed: int = 0,
    size: Size | None = None,
    labels: bool | None = None,
    label_table: PathLike | None = None,
    label_column: str | None = None,
    label_level: int | None = None,
    group: str | Literal[False] | None = None,
    extractor: str = "auto",
    extractor_weights: Path | None = None,
    device: str | None = None,
    progress: Progress | None = None,
    **source_options: Any,
) -> Audit:
    """Test a MODEL for copies of the originals and for membership, or a SOURCE for copies.

    `control` is real images of people whom the model never saw. `dataset` is what it was trained
    on: its options are repeated, and the originals checked against it. All three may be lists, with
    an entry for each dataset. `samples` are searched in place of new ones from the model.
    `report` is an HTML file with no image. `sheet` is a PNG file of the closest pairs: it shows
    originals, and only its owner may read it. `source_options` are those of `open_source`, and
    describe the originals and, but for `split`, the control. Classes are found as by `corrupt`.
    """
    sources, controls = listed(originals), listed(control)
    if sheet_path := None if sheet is None else Path(sheet).expanduser():
        check_sheet(sheet_path, "--sheet", subject, *sources, *controls)
    if report_path := None if report is None else Path(report).expanduser():
        if report_path.suffix.lower() != ".html":
            raise SfbdError(f"--report takes a .html file, not {report}")
        check_output(report_path)
    labelling = label_options(labels, label_table, label_column, label_level, group)
    where = pick_device(device)
    checksums = _model_checksums(subject)
    tested = drawn = Samples(subject, count, seed, size, where, progress)
    if checksums != _model_checksums(subject):
        raise SfbdError(f"{tested.name} changed while it was being read: audit a copy of it")
    if samples is not None:
        drawn = Samples(samples, None, seed, None, where, progress)
        if drawn.shape != tested.shape:
            raise SfbdError(f"the samples have shape {drawn.shape}, and the model {tested.shape}")
    check_size(tested.shape[1:])
    model, given = tested.model, list(filter(None, map(tested.dataset, listed(dataset))))
    folder = Path(tested.name).expanduser() if model else None
    datasets = find_datasets(folder, given, sources, controls)
    if model:
        check_trained_on(model.spec, datasets)
    sites = pair(datasets, sources, controls)
    extract = load_extractor(extractor, where, extractor_weights)
    real = read_real(tested, sites, labelling, source_options | {"labels": labels}, where)
    private, unseen = real.members, real.control

    drawn.shape = tested.shape  # Grey samples take the colour of the originals.
    images = drawn.read()
    searches = _searches(images, real, extract, progress)
    findings = [search.conclude(private, progress) for search in searches]
    pool = Pool(datasets, by_person=False) if datasets and not real.only_clean else None
    membership = None
    if model and unseen and len(rows := np.flatnonzero(~searches[1].pixels.is_copy)):
        fresh = unseen.take(rows)
        membership = measure_membership(model, private, real.others, fresh, pool, progress)
    levels = model.spec.noise_levels if model else ()
    evidence = Evidence(
        **vars(findings[0]),
        extractor=extract.name,
        originals=len(private),
        people=private.count_people,
        knows_people=private.knows_people,
        clean_originals=len(private.clean),
        only_clean=real.only_clean,
        clean_copy_rate=_clean_copy_rate(images, pool),
        control=findings[1] if unseen else None,
        control_people=unseen.count_people if unseen else 0,
        control_knows_people=bool(unseen and unseen.knows_people),
        shared_people=real.shared_people,
        self_test=self_test(private.thumbnails, where),
        look_alike=look_alike(
            searches[0].thumbnails, private.thumbnails, crop_known=bool(datasets)
        ),
        provenance=_total(real.provenance),
        site_provenance=real.provenance,
        membership=membership,
        record=model.spec.privacy if model else None,
        noise_levels=list(levels or sorted({dataset.sigma for dataset in datasets})),
        model_sha256=checksums,
        samples_sha256=_samples_checksum(images),
    )
    verdict, reasons = judge(evidence)
    left_out = skipped(drawn.source, *private.sources, *(unseen.sources if unseen else ()))
    result = Audit(**vars(evidence), verdict=verdict, reasons=reasons, skipped=left_out)
    if sheet_path:
        with new_output(sheet_path, private=True) as staged:
            save_sheet(staged, searches[0].closest_pairs(images, private))
    if report_path:
        with new_output(report_path) as staged:
            staged.write_text(render_report(result), encoding="utf-8")
    return result


def listed(given: object) -> list[Any]:
    return given if isinstance(given, list) else [] if given is None else [given]


def _searches(
    images: np.ndarray, real: Real, extract: Extractor, progress: Progress | None
) -> list[Search]:
    """Among the originals, for the samples and then for any control."""
    searches = [Search(in_batches(images, "Measuring samples", progress), extract)]
    if real.control:
        searches.append(Search(map(to_bytes, real.control.batches()), extract))
    for batch in real.members.batches():
        features = extract(to_bytes(batch))
        for search in searches:
            search.add(features)
    return searches


def _clean_copy_rate(images: np.ndarray, pool: Pool | None) -> float | None:
    if not pool or len(pool.clean) < 2:
        return None
    return copy_rate(images, to_bytes(pool.clean.read(np.arange(len(pool.clean)))))


def _total(sites: list[Provenance]) -> Provenance | None:
    columns = zip(*(vars(site).values() for site in sites), strict=True)
    return Provenance(*map(sum, columns)) if sites else None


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
