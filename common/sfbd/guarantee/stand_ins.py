"""Spends a run's whole ε, once, on a dataset of stand-ins. Training on them is post-processing."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from sfbd.config.schema import Config
from sfbd.data.dataset import Dataset, Origin
from sfbd.data.writer import Part, spool_beside, write_dataset
from sfbd.guarantee import ledger
from sfbd.guarantee.drawing import QUERIES, fit_drawer
from sfbd.guarantee.mechanisms import Curator
from sfbd.guarantee.public import Public
from sfbd.model.record import Guarantee, Total
from sfbd.sources.entries import Kind
from sfbd.sources.labels import encode
from sfbd.sources.scales import Range

_USUAL, _FEWEST, _VALUES = 20_000, 2000, 1 << 27
_SIGMA = 0.08
"""The stand-ins' noise. It leaves the finest detail, which warping blurs, to the clean images."""

log = logging.getLogger(__name__)


def write_stand_ins(
    datasets: Sequence[Dataset], config: Config, out: Path
) -> tuple[Guarantee, dict[str, np.ndarray]]:
    """It also gives the labeller's weights.

    Until the datasets are charged, all results are in memory or in files that have no name. So a
    process that is killed before then has let nothing out, and is charged nothing.
    """
    privacy, public = config.privacy, Public.of(datasets)
    assert privacy.epsilon and privacy.delta
    spending = ledger.calibrated(QUERIES, privacy.epsilon, privacy.delta)
    count = privacy.stand_ins or min(_USUAL, max(_FEWEST, _VALUES // math.prod(public.shape)))
    sigma, labels = min(_SIGMA, public.noise_levels[0]), list[int]()
    with (
        spool_beside(out, public.shape) as noisy,
        spool_beside(out, public.shape) as clean,
        torch.random.fork_rng([]),
    ):
        torch.default_generator.manual_seed(config.seed)
        try:
            drawer = fit_drawer(Curator(datasets, spending), public, config.conditional, count)
            for images, label in drawer.draw(count):
                noisy.append((images + sigma * torch.randn_like(images)).numpy())
                labels += [label] * len(images)
        except (OSError, MemoryError):
            raise
        except Exception:  # This failure may follow from the answers, and so is a result too.
            _charge(datasets, spending)
            raise
        total = _charge(datasets, spending)

        clean.append(public.clean)
        scales: dict[Kind, Range] = {"integer": public.value_range} if public.value_range else {}
        order = torch.randperm(len(labels)).numpy()
        write_dataset(
            out,
            sigma,
            Part(noisy, order, np.array(labels)[order]),
            Part(clean, np.arange(len(public.clean)), encode(public.names, drawer.classes)),
            drawer.classes,
            Origin(noise="seeded", insecure_seed=config.seed, scales=scales),
        )
    if unnamed := {name for d in datasets for name in d.classes} - {*drawer.classes}:
        log.info("%d of the classes are left unnamed, as if they had no label", len(unnamed))
    guarantee = Guarantee(epsilon=privacy.epsilon, delta=privacy.delta, total=total)
    return guarantee, drawer.labeller.arrays() if drawer.labeller else {}


def _charge(datasets: Sequence[Dataset], spending: ledger.Spending) -> Total:
    """The total of the dataset that has now spent most."""
    totals = list(map(ledger.total, [ledger.charge(data.path, spending) for data in datasets]))
    for dataset, total in zip(datasets, totals, strict=True):
        log.info("%s has now spent %s", dataset.path, total)
    return max(totals, key=lambda total: (total.epsilon, total.runs, total.delta))
