"""python -m benchmarks.quality.epsilon SOURCE --epsilon E [--size 32] [--time 15m] [--test SOURCE]

What a guarantee leaves of a set's use: ten clean images a class, and the rest private at σ = 0.2.
With no SOURCE, it runs the audit with canaries.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

import sfbd
import sfbd_services
from benchmarks.quality import canaries
from benchmarks.quality.images import Images, read, write_dataset
from benchmarks.quality.job import divided, with_clean_apart
from sfbd.guarantee.variants import Collages
from sfbd.measures.classifier import balanced_accuracy, symmetry_of, train_classifier
from sfbd.output.pictures import save_sheet
from sfbd.pixels import to_unit

_SIGMA, _STEPS = 0.2, 1000


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("source", metavar="SOURCE", nargs="?")
    parser.add_argument("--epsilon", type=float, required=True)
    parser.add_argument("--size", type=int)
    parser.add_argument("--time", default="15m")
    parser.add_argument("--steps", type=int, help="in place of --time")
    parser.add_argument("--test", metavar="SOURCE", help="then all of SOURCE is trained on")
    parser.add_argument("--per-class", type=int, default=1000)
    parser.add_argument("--out", type=Path, default=Path("runs/epsilon"))
    args = parser.parse_args()
    if not args.source:
        print("as it is:", canaries.audit(args.epsilon))
        print("with the noise removed:", canaries.audit(args.epsilon, noise=False))
        return

    images = read(args.source, args.size, shuffle=True)
    if args.test:
        training, test = images, read(args.test, args.size, shuffle=False)
    else:
        training, test = divided(images)
    clean, private = with_clean_apart(training)
    out = args.out / f"{Path(args.source).stem}-{args.epsilon:g}"
    dataset = write_dataset(out / "dataset", private, _SIGMA, clean, 0)
    print(f"{len(private.labels):,} private images of {len(set(private.people)):,} people")

    length = {"steps": args.steps} if args.steps else {"time": args.time}
    began = time.monotonic(), time.process_time()
    model = sfbd.load(sfbd_services.train(dataset, out / "run", epsilon=args.epsilon, **length))
    trained = time.monotonic(), time.process_time()
    samples, labels = model.sample_per_class(args.per_class)
    ended = time.monotonic(), time.process_time()
    print("seconds, by the clock and on the CPU, to train and to sample:")
    print(np.diff([began, trained, ended], axis=0).round().tolist(), flush=True)
    samples = samples.transpose(0, 3, 1, 2)
    rows = {name: samples[labels == n][:10] for n, name in enumerate(model.classes)}
    save_sheet(out / "sheet.png", rows)

    def numbered(part: Images) -> tuple[np.ndarray, np.ndarray]:
        return part.pixels, np.array([model.classes.index(name) for name in part.labels])

    tested, truth = numbered(test)
    found = model.labeller.predict(to_unit(tested), np.random.default_rng(0))
    print(f"the private classifier itself: {balanced_accuracy(found, truth):.1%}")
    symmetry = symmetry_of(tested, truth)
    for title, taught in {
        "the samples": (samples, labels),
        "the clean images": numbered(clean),
        "collages of the clean images": _collages(*numbered(clean), args.per_class),
        "the originals": numbered(training),
    }.items():
        found = train_classifier(*taught, _STEPS, symmetry=symmetry).predict(tested)
        print(f"{title}: {balanced_accuracy(found, truth):.1%}", flush=True)


def _collages(pixels: np.ndarray, labels: np.ndarray, each: int) -> tuple[np.ndarray, np.ndarray]:
    """What the stand-ins would be with no private image at all."""
    torch.manual_seed(0)
    clean, kinds = torch.from_numpy(to_unit(pixels)), np.unique(labels)
    owned = (torch.from_numpy(np.flatnonzero(labels == kind)) for kind in kinds)
    images = torch.cat([Collages.of(clean, own).draw(each) for own in owned])
    return images.numpy(), kinds.repeat(each)


if __name__ == "__main__":
    main()
