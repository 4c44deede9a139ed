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
from sfbd.guarantee.drawing import QUERIES, Drawer, fit_drawer
from sfbd.guarantee.mechanisms import Curator
from sfbd.guarantee.public import Public
from sfbd.model.record import Guarantee
from sfbd.sources.labels import encode

_USUAL, _FEWEST, _VALUES = 20_000, 2000, 1 << 27
_SIGMA = 0.08
"""The stand-ins' noise. It leaves the finest detail, which warping blurs, to the clean images."""

log = logging.getLogger(__name__)


def write_stand_ins(
    datasets: Sequence[Dataset], config: Config, out: Path
) -> tuple[Guarantee, dict[str, np.ndarray]]:
    """It also gives the labeller's weights. Only once it returns has `out` been paid for."""
    epsilon, delta, public = config.privacy.epsilon, config.privacy.delta, Public.of(datasets)
    assert epsilon and delta
    spending = ledger.calibrated(QUERIES, epsilon, delta)
    usual = min(_USUAL, max(_FEWEST, _VALUES // math.prod(public.shape)))
    count = config.privacy.stand_ins or usual
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(config.seed)
        drawer = fit_drawer(Curator(datasets, spending), public, config.conditional, count)
        _write(drawer, public, count, out)
    paid = [ledger.charge(dataset.path, spending) for dataset in datasets]
    for dataset, runs in zip(datasets, paid, strict=True):
        log.info("%s has now spent %s", dataset.path, ledger.total(runs))
    if unnamed := {name for d in datasets for name in d.classes} - {*drawer.classes}:
        log.info("%d of the classes are left unnamed, as if they had no label", len(unnamed))
    most = max(map(ledger.total, paid), key=lambda total: total.epsilon)
    guarantee = Guarantee(
        epsilon=epsilon, delta=delta, knows_people=public.knows_people, total=most
    )
    return guarantee, drawer.labeller.arrays() if drawer.labeller else {}


def _write(drawer: Drawer, public: Public, count: int, out: Path) -> None:
    labels, sigma = list[int](), min(_SIGMA, public.noise_levels[0])
    with spool_beside(out, public.shape) as noisy, spool_beside(out, public.shape) as clean:
        for images, label in drawer.draw(count):
            noisy.append((images + sigma * torch.randn_like(images)).numpy())
            labels += [label] * len(images)
        clean.append(public.clean)
        order = torch.randperm(len(labels)).numpy()
        origin = Origin(
            noise="seeded",
            insecure_seed=torch.initial_seed(),
            scales={"integer": public.value_range} if public.value_range else {},
            kept_clean=False,
        )
        write_dataset(
            out,
            sigma,
            Part(noisy, order, np.array(labels)[order]),
            Part(clean, np.arange(len(public.clean)), encode(public.names, drawer.classes)),
            drawer.classes,
            origin,
        )
