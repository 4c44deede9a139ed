"""Reads each dataset's originals as `corrupt` did, and sorts out who was trained on."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sfbd.data.dataset import Dataset, originals_options, reading_options
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.measures.inputs import Samples
from sfbd.model.files import ModelSpec
from sfbd.model.origin import datasets_of
from sfbd.privacy.cohort import Cohort, joined, read_cohort
from sfbd.privacy.fit import Provenance, Tracer
from sfbd.sources.entries import LabelOptions
from sfbd.sources.intake import digest
from sfbd.sources.labels import person_ids
from sfbd.sources.readers.listings import SourceLike
from sfbd.sources.source import Source


@dataclass(frozen=True)
class Site:
    """One dataset, if it is known, with its originals and any control of its own."""

    dataset: Dataset | None
    originals: SourceLike
    control: SourceLike | None


@dataclass(frozen=True)
class Real:
    """Every real image of an audit."""

    members: Cohort
    """The originals that were trained on."""
    others: Cohort
    """Other pictures of their people."""
    control: Cohort | None
    """Of one source for all the sites, or of one for each."""
    provenance: list[Provenance]
    only_clean: bool
    """Whether the originals were clean images, and nothing else."""
    shared_people: int
    """Those of the control who have the id of someone who was trained on."""


def find_datasets(
    model: Path | None, given: Sequence[Dataset], *sources: Sequence[SourceLike]
) -> Sequence[Dataset]:
    """Those that are `given`, or else those of the run in which the model lies."""
    if not given and any(len(several) > 1 for several in sources):
        raise SfbdError("with several --originals or --control, give each one's --dataset too")
    return given or (datasets_of(model) if model else [])


def check_trained_on(spec: ModelSpec, datasets: Sequence[Dataset]) -> None:
    """The people of any other dataset would show no leak, whatever the model gives away."""
    if spec.privacy and spec.privacy.guarantee:  # It may not name its datasets.
        return
    for dataset in datasets:
        if spec.privacy and all(x.fingerprint != dataset.fingerprint for x in spec.privacy.sites):
            raise SfbdError(
                f"the model's run did not train on the dataset {dataset.path}: give its own "
                "--dataset"
            )


def pair(
    datasets: Sequence[Dataset], originals: Sequence[SourceLike], controls: Sequence[SourceLike]
) -> list[Site]:
    """In the order of the model's card. One source may serve every dataset."""
    count = max(1, len(datasets))
    if len(originals) not in (1, count) or len(controls) not in (0, 1, count):
        raise SfbdError(
            "give --originals and --control once, or once for each --dataset and in their order"
        )
    if not datasets:
        return [Site(None, originals[0], controls[0] if controls else None)]
    order = sorted(range(count), key=lambda n: (datasets[n].sigma, datasets[n].fingerprint))
    own = [controls[n] for n in order] if len(controls) == count else controls
    return [
        Site(datasets[n], originals[n % len(originals)], own[at] if at < len(own) else None)
        for at, n in enumerate(order)
    ]


def read_real(
    samples: Samples,
    sites: Sequence[Site],
    labelling: LabelOptions,
    given: dict[str, Any],
    device: torch.device,
) -> Real:
    """`given` are the user's keywords for `open_source`."""
    datasets = [site.dataset for site in sites if site.dataset]
    public = {digest(image) for dataset in datasets for image in dataset.clean}
    apart = unseen_images(samples.model.spec if samples.model else None, datasets)
    members, others, controls, provenance, only_clean = [], [], [], [], False
    inside, outside = [], []
    for number, site in enumerate(sites):
        source, control = _open(samples, site, labelling, given)
        tracer = Tracer(site.dataset, device) if site.dataset else None
        cohort = read_cohort(source, public, tracer.add if tracer else None)
        if not len(cohort):
            cohort, tracer, only_clean = read_cohort(source, set()), None, True
        _require(cohort, 2, "different originals")
        rest = cohort.take(np.arange(0))
        if tracer and site.dataset:
            found = tracer.conclude()
            cohort, rest, traced = _sort_out(cohort, site.dataset, found, apart[number])
            provenance.append(traced)
        members.append(cohort)
        others.append(rest)
        inside.append(_ids(source, [*cohort.positions, *cohort.clean], site.dataset))
        if control:
            controls.append(_require(read_cohort(control, public), 1, "control image"))
            outside.append(_ids(control, controls[-1].positions.tolist()))
    unseen = joined(controls) if controls else None
    # Sites may number their people alike, so a site's own control is compared with it alone.
    inside = inside if len(outside) > 1 else [set().union(*inside)]
    shared = sum(len(a & b) for a, b in zip(inside, outside, strict=False))
    return Real(joined(members), joined(others), unseen, provenance, only_clean, shared)


def _ids(source: Source, positions: list[int], dataset: Dataset | None = None) -> set[str]:
    """Of the people in those images, as far as the source names them."""
    options = source.labelling
    if dataset and dataset.reading.table and not options.table:  # Its own may name them too.
        options = LabelOptions(group=dataset.reading.group, borrowed=True)
    with suppress(SfbdError):  # Only such a table can fail here: it was replaced, and is unused.
        ids = person_ids(source, options)
        return set(filter(None, map(ids.__getitem__, positions)))
    return set()


def _open(
    samples: Samples, site: Site, labelling: LabelOptions, given: dict[str, Any]
) -> tuple[Source, Source | None]:
    """The originals and the control, read as the training images were, and in one scale."""
    shared: dict[str, Any] = {"channels": samples.shape[0]} if samples.model else {}
    own: dict[str, Any] = {"labelling": labelling}
    if dataset := site.dataset:
        shared = reading_options(dataset) | {"channels": dataset.shape[0]}
        own = originals_options(dataset, labelling)
        if dataset.reading.table and not labelling.table:  # Tracing tells what the table did.
            own["labelling"] = LabelOptions(wanted=False, group=False)
    stated = {key: value for key, value in given.items() if value is not None}
    real = samples.open_beside(site.originals, **own | shared | stated)
    if site.control is None:
        return real, None
    lent = (originals_options(dataset, labelling)["labelling"] if dataset else labelling).lent()
    lent = replace(lent, where=real.labelling.where)
    stated |= {"channels": real.shape[0], "scales": real.scales, "split": None, "labelling": lent}
    return real, samples.open_beside(site.control, **shared | stated)


def unseen_images(spec: ModelSpec | None, datasets: Sequence[Dataset]) -> list[np.ndarray]:
    """For each dataset, marks the noisy images that the model's run held out."""
    if not (spec and datasets):
        return [np.zeros(len(dataset.noisy), bool) for dataset in datasets]
    by_person = bool(spec.privacy and spec.privacy.by_person)
    pool = Pool(datasets, conditional=bool(spec.classes), by_person=by_person)
    if spec.privacy:
        count = pool.default_unseen if spec.privacy.unseen is None else spec.privacy.unseen
    elif list(spec.noise_levels) == pool.noise_levels:  # Format 2 counted what it trained on.
        count = pool.private + int((pool.clean.labels >= 0).sum())
        count -= spec.unlabelled + sum(spec.classes.values())
    else:
        count = 0
    count = count if 0 <= count < pool.people else 0  # Or else these are not its datasets.
    return pool.arranged(conditional=bool(spec.classes), unseen=count, by_person=by_person).apart


def _sort_out(
    cohort: Cohort, dataset: Dataset, rows: np.ndarray, unseen: np.ndarray
) -> tuple[Cohort, Cohort, Provenance]:
    """The members, and their other pictures. Any other original would dilute a leak.

    `rows` has the original of each noisy image, or -1.
    """
    traced = rows >= 0
    members, noisy = np.unique(np.where(unseen, -1, rows), return_index=True)
    members, noisy = members[members >= 0], noisy[members >= 0]
    unused = np.setdiff1d(np.arange(len(cohort)), rows)
    held_out = len(cohort) - len(unused) - len(members)
    rest = cohort.take(unused[np.isin(cohort.people[unused], cohort.people[members])])
    provenance = Provenance(len(rows), int(traced.sum()), len(unused), held_out)
    if traced.mean() < 0.5 or len(members) < 2:  # They can still show a leak, though no pass.
        return cohort, cohort.take(np.arange(0)), replace(provenance, unused=0, unseen=0)
    cohort = cohort.take(members)
    if dataset.knows_people:
        cohort = replace(cohort, people=dataset.people[noisy], knows_people=True)
    if dataset.noisy_labels is not None:
        names = np.array([*dataset.classes, ""])
        cohort = replace(cohort, classes=names[dataset.noisy_labels[noisy]])
    return cohort, rest, provenance


def _require(cohort: Cohort, least: int, what: str) -> Cohort:
    if len(cohort) < least:
        besides = " besides the dataset's clean images" if cohort.clean else ""
        raise SfbdError(
            f"an audit needs at least {least} {what}, and {cohort.sources[0].name} has "
            f"{len(cohort)}{besides}"
        )
    return cohort
