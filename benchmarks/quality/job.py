"""python -m benchmarks.quality.job SOURCE [--size 64] [--time 15m]

A lab's job, with default settings: ten clean images a class, and up to 5,000 noisy ones at σ = 0.4.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import sfbd
import sfbd_services
from benchmarks.quality.images import Images, read, write_dataset
from sfbd.output.pictures import save_sheet
from sfbd.quality.summary import describe
from sfbd.quality.utility import Labelled, measure_utility
from sfbd.quality.verdict import SAMPLES_A_CLASS

_TRAINING, _TEST, _CLEAN_A_CLASS, _SIGMA = 5080, 1500, 10, 0.4


def divided(images: Images) -> tuple[Images, Images]:
    """For training, and of other people for testing."""
    tested = np.isin(images.people, images.people[-min(_TEST, len(images.labels) // 4) :])
    return images[~tested][:_TRAINING][::-1], images[tested]


def with_clean_apart(training: Images) -> tuple[Images, Images]:
    """The clean images, each its person's only one, and the private ones."""
    alone = np.bincount(training.people)[training.people] == 1
    is_clean = np.zeros(len(training.labels), bool)
    for name in set(training.labels):
        is_clean[np.flatnonzero(alone & (training.labels == name))[:_CLEAN_A_CLASS]] = True
    return training[is_clean], training[~is_clean]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("source", metavar="SOURCE")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--time", default="15m")
    parser.add_argument("--out", type=Path, default=Path("runs/job"))
    args = parser.parse_args()

    images = read(args.source, args.size, shuffle=True)
    out = args.out / f"{Path(args.source).stem}-{args.size}-{args.time}"
    training, test = divided(images)
    shown, private = with_clean_apart(training)
    dataset = write_dataset(out / "dataset", private, _SIGMA, shown, 0)
    began = time.monotonic()
    model = sfbd.load(sfbd_services.train(dataset, out / "run", time=args.time, progress=True))
    print(f"trained for {time.monotonic() - began:.0f} s", flush=True)

    samples, labels = model.sample_per_class(SAMPLES_A_CLASS)
    samples = samples.transpose(0, 3, 1, 2)
    save_sheet(
        out / "sheet.png", {n: samples[labels == i][:10] for i, n in enumerate(model.classes)}
    )
    clean, tested, originals = (
        Labelled(part.pixels, part.labels.tolist()) for part in (shown, test, training)
    )
    taught = Labelled(samples, [model.classes[i] for i in labels])
    print(
        "\n".join(
            describe(
                measure_utility(taught, clean, tested, originals=originals, people=test.people)
            )
        )
    )


if __name__ == "__main__":
    main()
