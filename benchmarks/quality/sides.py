"""python -m benchmarks.quality.sides --cells SOURCE --chests SOURCE

Whether samples keep left and right. The class is the side of a small planted mark, in images that
are made symmetric by mirroring half of them first.
"""

import argparse

import numpy as np

import sfbd
import sfbd_services
from benchmarks.quality import images
from benchmarks.quality.images import Images
from sfbd.measures.classifier import train_classifier
from sfbd.measures.copies import copy_rate
from sfbd.output.pictures import save_sheet

_SIGMA, _CLEAN, _SAMPLES = 0.4, 40, 500
_SIDES = np.array(["left", "right"])


def marked(pixels: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """A bright 3 x 3 mark, somewhere in the lung's place on each side that is asked for."""
    random = np.random.default_rng(len(pixels))
    x = np.where(random.random((len(pixels), 1, 1, 1)) < 0.5, pixels[..., ::-1], pixels).astype(int)
    for wanted, view in (left, x), (right, x[..., ::-1]):
        for row in np.flatnonzero(wanted):
            top, start = random.integers((9, 6), (18, 10))
            view[row, :, top : top + 3, start : start + 3] += 90
    return x.clip(0, 255).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    images.add_sources(parser)
    parser.add_argument("--only", nargs="+", default=["chests", "cells"])
    args = parser.parse_args()
    print("| Images | Marks read rightly | Own side | Wrong side | Copies |\n|---|--:|--:|--:|--:|")
    for name in args.only:
        images.store(name, args)
        public, folder = images.recall(args.out, name), args.out / f"sides-{name}"
        real = public.training.pixels[:5000]
        side = np.arange(len(real)) % 2
        every = Images(marked(real, side == 0, side == 1), _SIDES[side])
        data = images.write_dataset(folder / "dataset", every[_CLEAN:], _SIGMA, every[:_CLEAN], 0)
        samples, labels = sfbd.load(sfbd_services.train(data, folder / "run")).sample_per_class(
            _SAMPLES
        )
        samples = samples.transpose(0, 3, 1, 2)
        save_sheet(folder / "sheet.png", {_SIDES[n]: samples[labels == n][:32] for n in (0, 1)})

        # The judge tells a mark on the left from none, whatever is on the right.
        both = np.random.default_rng(0).random((2, len(real))) < 0.5
        judge = train_classifier(marked(real, *both), both[0].astype(int), 1000, symmetry="none")
        new = both[:, : len(public.held_out.labels)]
        skill = (judge.predict(marked(public.held_out.pixels, *new)) == new[0]).mean()
        found = np.stack([judge.predict(samples), judge.predict(samples[..., ::-1].copy())])
        own, wrong = (found[at, np.arange(len(labels))].mean() for at in (labels, 1 - labels))
        copies = copy_rate(samples, every.pixels[:_CLEAN])
        print(f"| {name} | {skill:.1%} | {own:.1%} | {wrong:.1%} | {copies:.1%} |", flush=True)


if __name__ == "__main__":
    main()
