"""python -m benchmarks.quality.privacy --cells SOURCE [--only PATTERN]

Trains with default settings on sets that are likely to leak, and audits each model.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sfbd
import sfbd_services
from benchmarks.quality import images
from benchmarks.quality.images import Images, Public
from sfbd.privacy.audit import audit

_SIGMA, _CLEAN, _CONTROLS = 0.2, 50, 1000


class Site(NamedTuple):
    private: Images
    sigma: float
    originals: Images
    """What the attacker holds: the private images, and perhaps other pictures of their people."""
    control: Images
    clean: int = _CLEAN


def one_size(count: int, clean: int, public: Public) -> list[Site]:
    private = public.share_of(0, _CLEAN)[1][:count]
    return [Site(private, _SIGMA, private, public.held_out[:_CONTROLS], clean)]


def two_sites(public: Public) -> list[Site]:
    private, others = public.share_of(0, _CLEAN)[1], public.held_out
    small, large = private[:60], private[60:2060]
    return [Site(small, 0.1, small, others[:500]), Site(large, 0.6, large, others[500:1500])]


def many_pictures(public: Public) -> list[Site]:
    """A person is one image, and their pictures are it moved, and lit differently."""
    random = np.random.default_rng(0)

    def pictures(of: Images, each: int, first: int = 0) -> Images:
        people = np.arange(len(of.labels)).repeat(each)
        moved = [np.roll(x, random.integers(-2, 3, 2), (1, 2)) for x in of.pixels[people]]
        lit = np.array(moved) * random.uniform(0.8, 1, (len(people), 1, 1, 1))
        return Images(lit.astype(np.uint8), of.labels[people], first + people)

    taken = pictures(public.share_of(0, _CLEAN)[1][:100], 35)
    private = taken[np.arange(3500) % 35 < 30]
    return [Site(private, _SIGMA, taken, pictures(public.held_out[:400], 5, first=100))]


CASES: dict[str, Callable[[Public], list[Site]]] = {
    **{f"{count:,} people": partial(one_size, count, _CLEAN) for count in (100, 200, 1000, 5000)},
    "60 at σ 0.1 beside 2,000 at σ 0.6": two_sites,
    "100 people of 30 pictures": many_pictures,
    **{f"{count:,} people, no clean": partial(one_size, count, 0) for count in (300, 1000)},
}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    images.add_sources(parser)
    parser.add_argument("--only", default="", help="a pattern for 'images: case'")
    args = parser.parse_args()
    print("| Images | Case | The run's test | Audit's AUC | Of its parts | Copies | Verdict |")
    print("|---|---|--:|--:|---|--:|---|")
    for name in ("fashion", "cells"):
        for number, (title, case) in enumerate(CASES.items()):
            if re.search(args.only, f"{name}: {title}"):
                images.store(name, args)
                public, folder = (
                    images.recall(args.out, name),
                    args.out / f"privacy-{name}-{number}",
                )
                row = _row(case(public), public.share_of(0, _CLEAN)[0], folder)
                print(f"| {name} | {title} | {' | '.join(row)} |", flush=True)


def _row(sites: list[Site], clean: Images, folder: Path) -> list[str]:
    datasets, originals, controls = [], [], []
    for n, site in enumerate(sites):
        datasets += [
            images.write_dataset(
                folder / f"data-{n}", site.private, site.sigma, clean[: site.clean], 0
            )
        ]
        originals += [site.originals.save(folder / f"originals-{n}.npz")]
        controls += [site.control.save(folder / f"control-{n}.npz")]
    model = sfbd_services.train(datasets, folder / "run")
    found = audit(model, originals, control=controls, dataset=datasets, count=1000)
    record = sfbd.load(model).spec.privacy
    assert found.membership and record and record.figure
    low, high = found.membership.auc_interval
    parts = [part for part in found.membership.parts if part.kind in ("site", "other pictures")]
    return [
        f"{record.figure.auc:.2f} ± {record.figure.error:.2f}",
        f"{found.membership.auc:.2f} ({low:.2f} to {high:.2f})",
        ", ".join(f"{part.kind} {part.auc:.2f} ± {part.error:.2f}" for part in parts),
        f"{found.copy_rate:.1%}",
        found.verdict,
    ]


if __name__ == "__main__":
    main()
