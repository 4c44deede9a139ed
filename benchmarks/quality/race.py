"""python -m benchmarks.quality.race --cells SOURCE [--leads 10...] [--sizes 32 64]

Time to quality. sfbd trains on noisy images for a set time. diffusers' recipe then gets the
originals, and each of `--leads` times as long. Both are scored against the same held-out images.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

import sfbd
import sfbd_services
from benchmarks.quality import images, scores
from benchmarks.quality.peer import Peer, Tuning
from benchmarks.speed.timing import print_machine
from sfbd.measures.distances import fid
from sfbd.measures.features import load_extractor
from sfbd.output.pictures import grid


class Course(NamedTuple):
    source: str
    size: int
    sigma: float
    clean: int
    seconds: int
    """sfbd's `--time`."""
    tuning: Tuning


COURSES = (
    Course("cifar", 32, 0.2, 50, 35, Tuning((32, 64), 3e-3)),
    Course("cells", 64, 0.4, 80, 60, Tuning((16, 32, 64), 4e-3)),
)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    images.add_sources(parser)
    parser.add_argument("--leads", nargs="+", type=float, default=[10])
    parser.add_argument("--sizes", nargs="+", type=int, default=[32, 64], choices=[32, 64])
    args = parser.parse_args()
    print_machine()
    print("| Images | Trained by | Seconds | FID |\n|---|---|--:|--:|")
    for course in (course for course in COURSES if course.size in args.sizes):
        images.store(course.source, args, course.size)
        _race(course, images.recall(args.out, course.source, course.size), args.leads, args.out)


def _race(course: Course, public: images.Public, leads: list[float], out: Path) -> None:
    def score(name: str, seconds: float, samples: np.ndarray) -> None:
        distance = fid(load_extractor(images.EXTRACTOR, "cpu")(samples), public.features)
        grid(samples[:128], 16, 2).save(out / f"race-{course.size}-{name}-{seconds:.0f}s.png")
        print(f"| {course.size} px | {name} | {seconds:.0f} | {distance:.1f} |", flush=True)

    clean, private = public.share_of(0, course.clean)
    with TemporaryDirectory() as folder:
        dataset = images.write_dataset(Path(folder, "dataset"), private, course.sigma, clean, 0)
        began = time.monotonic()
        trained = sfbd_services.train(dataset, Path(folder, "run"), time=course.seconds)
        seconds = time.monotonic() - began
        score("sfbd", seconds, sfbd.load(trained).sample(scores.SAMPLES).transpose(0, 3, 1, 2))
    for lead in leads:
        peer = Peer(public.share_of(0, course.clean + images.PRIVATE)[0], course.tuning)
        peer.train(lead * seconds)
        score("diffusers", lead * seconds, peer.sample(scores.SAMPLES))


if __name__ == "__main__":
    main()
