"""Which public images each seed trains on, and which are held out."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import sfbd
from benchmarks.quality.rows import Data
from sfbd.measures.features import load_extractor
from sfbd.sources.labels import image_classes, read_people
from sfbd.sources.source import open_source

EXTRACTOR = "resnet18"
PRIVATE = 5000
_USED = {"cells": 8000, "chests": 4447, "cifar": 30_000, "fashion": 30_000}
"""The defaults were tuned on later images of the two large sets, and on no held-out one."""
_HELD_OUT = {"cells": 1500, "chests": 1000, "cifar": 5000, "fashion": 5000}


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray
    labels: np.ndarray
    people: np.ndarray | None = None

    def __getitem__(self, part: slice | np.ndarray) -> "Images":
        people = None if self.people is None else self.people[part]
        return Images(self.pixels[part], self.labels[part], people)

    def save(self, file: Path) -> Path:
        people = {} if self.people is None else {"people": self.people}
        np.savez(file, images=np.moveaxis(self.pixels, 1, 3), labels=self.labels, **people)
        return file


@dataclass(frozen=True)
class Public:
    training: Images
    held_out: Images
    features: np.ndarray
    """Of the held-out images."""

    def share_of(self, seed: int, clean: int) -> tuple[Images, Images]:
        """A seed's clean and private images. Seeds share some cells, and all chests."""
        count = len(self.training.labels)
        rows = (1420 + seed * 5100 + np.arange(min(clean + PRIVATE, count))) % count
        return self.training[rows[:clean]], self.training[rows[clean:]]


def add_sources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("runs/quality"))
    parser.add_argument("--fashion", default="fashion-mnist", metavar="SOURCE")
    parser.add_argument("--cifar", default="cifar10", metavar="SOURCE")
    parser.add_argument("--cells", metavar="SOURCE", help="blood cells, in class folders")
    parser.add_argument("--chests", metavar="SOURCE", help="radiographs, with their patients")


def read(source: str, size: int | None, *, shuffle: bool) -> Images:
    """`shuffle` is for a source that may be sorted by class. A person's images stay together."""
    opened = open_source(source, size=size)
    pixels, labels = np.concatenate(list(opened.batches(2048))), np.array(image_classes(opened))
    _, people = np.unique(read_people(opened).numbers, return_inverse=True)
    turn = np.random.default_rng(0).permutation(people.max() + 1).argsort()
    images = Images(pixels, labels, people)
    return images[turn[people].argsort(kind="stable")] if shuffle else images


def store(name: str, args: argparse.Namespace, size: int = 32) -> None:
    """Read a source once, into `args.out`. Only cells and chests are scaled to `size`."""
    if (file := args.out / f"{name}-{size}.npz").exists():
        return
    if not (source := getattr(args, name)):
        raise SystemExit(f"give --{name} SOURCE")
    images = read(source, size if name in ("cells", "chests") else None, shuffle=name != "fashion")
    images = images[: _USED[name]]
    features = load_extractor(EXTRACTOR, "cpu")(images.pixels[-_HELD_OUT[name] :])
    args.out.mkdir(parents=True, exist_ok=True)
    np.savez(file, pixels=images.pixels, labels=images.labels, features=features)


def recall(out: Path, name: str, size: int = 32) -> Public:
    with np.load(out / f"{name}-{size}.npz") as arrays:
        images, count = Images(arrays["pixels"], arrays["labels"]), _HELD_OUT[name]
        return Public(images[:-count], images[-count:], arrays["features"])


def write_dataset(path: Path, private: Images, sigma: float, clean: Images, seed: int) -> Path:
    if not path.exists():
        sfbd.corrupt(
            np.moveaxis(private.pixels, 1, 3),
            path,
            sigma,
            clean=np.moveaxis(clean.pixels, 1, 3) if len(clean.labels) else None,
            labels=private.labels.tolist(),
            clean_labels=clean.labels.tolist() or None,
            people=None if private.people is None else private.people.tolist(),
            allow_marks=True,
            allow_repeats=True,
            insecure_seed=1000 * seed + round(100 * sigma),
        )
    return path


def write_datasets(data: Data, public: Public, seed: int, folder: Path) -> list[Path]:
    """The datasets of one run. The clean images go with the first."""
    clean, private = public.share_of(seed, data.clean)
    if not data.sites:  # A dataset needs noisy images, so the oracle gets some that it never reads.
        originals = public.share_of(seed, data.clean + PRIVATE)[0]
        return [write_dataset(folder / "dataset-0", public.held_out[:200], 4.0, originals, seed)]
    return [
        write_dataset(
            folder / f"dataset-{number}",
            private[site.start : site.stop],
            site.sigma,
            clean[: 0 if number else None],
            seed,
        )
        for number, site in enumerate(data.sites)
    ]
