"""python -m benchmarks.quality.privacy --cells SOURCE [--counts N...]

Trains with default settings on sets of several sizes, and audits each model with its originals.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import sfbd
import sfbd_services
from benchmarks.quality import images, scores
from sfbd.privacy.audit import audit

_SIGMA, _CLEAN, _CONTROLS = 0.2, 50, 1000


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    images.add_sources(parser)
    parser.add_argument("--counts", nargs="+", type=int, default=[100, 200, 1000, 5000])
    parser.add_argument("--only", nargs="+", default=["fashion", "cells"])
    args = parser.parse_args()
    print("| Images | Private | The run's test | Audit's AUC | Copies | Verdict | FID |")
    print("|---|--:|---|--:|--:|---|--:|")
    for name in args.only:
        images.store(name, args)
        for count in args.counts:
            row = _row(images.recall(args.out, name), count, args.out / f"privacy-{name}-{count}")
            print(f"| {name} | {count:,} | {' | '.join(row)} |", flush=True)


def _row(public: images.Public, count: int, folder: Path) -> list[str]:
    clean, private = public.share_of(0, _CLEAN)
    dataset = images.write_dataset(folder / "dataset", private[:count], _SIGMA, clean, 0)
    model = sfbd_services.train(dataset, folder / "run")
    status = json.loads((folder / "run/status.json").read_text("utf-8"))
    for name, part in {
        "originals": private[:count],
        "control": public.held_out[:_CONTROLS],
    }.items():
        np.savez(folder / name, images=np.moveaxis(part.pixels, 1, 3), labels=part.labels)
    found = audit(model, folder / "originals.npz", control=folder / "control.npz", count=1000)
    assert found.membership
    samples = sfbd.load(model).sample(scores.SAMPLES).transpose(0, 3, 1, 2)
    low, high = found.membership.auc_interval
    return [
        f"{status['membership_auc']:.2f} ± {status['membership_error']:.2f}",
        f"{found.membership.auc:.2f} ({low:.2f} to {high:.2f})",
        f"{found.copy_rate:.1%}",
        found.verdict,
        f"{scores.distances(samples, public, clean)['fid']:.1f}",
    ]


if __name__ == "__main__":
    main()
