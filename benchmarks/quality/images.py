"""Which public images each seed trains on, and which are held out."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import sfbd
from benchmarks.quality.rows import Data
from sfbd.data.pixels import to_bytes
from sfbd.data.sources import open_source
from sfbd.quality.features import load_extractor

EXTRACTOR = "resnet18"
SHARE = 5050
"""The images of one seed. Up to four seeds have no image in common."""
HELD_OUT = slice(25_000, 30_000)
"""The defaults were tuned on images after these, which the benchmark never reads."""


@dataclass(frozen=True)
class Images:
    pixels: np.ndarray
    labels: np.ndarray

    def __getitem__(self, part: slice) -> "Images":
        return Images(self.pixels[part], self.labels[part])


def store(source: str, file: Path, *, shuffle: bool) -> None:
    """Read `source` once. `shuffle` is for one that may be sorted by class."""
    items = sorted(open_source(source).items(), key=lambda item: item.name if shuffle else "")
    order = np.random.default_rng(0).permutation(len(items)) if shuffle else range(len(items))
    chosen = [items[index] for index in order[: HELD_OUT.stop]]
    pixels = np.stack([to_bytes(item.pixels) for item in chosen])
    features = load_extractor(EXTRACTOR, "cpu")(pixels[HELD_OUT])
    np.savez(file, pixels=pixels, labels=[item.folders[-1] for item in chosen], features=features)


def recall(file: Path) -> tuple[Images, np.ndarray]:
    """The images, and the features of those held out."""
    with np.load(file) as arrays:
        return Images(arrays["pixels"], arrays["labels"]), arrays["features"]


def share_of(images: Images, seed: int) -> Images:
    return images[seed * SHARE : (seed + 1) * SHARE]


def write_datasets(data: Data, images: Images, seed: int, folder: Path) -> list[Path]:
    """The datasets of one run. The clean images go with the first."""
    share = share_of(images, seed)
    clean = share[: data.clean]
    # A dataset needs a noisy image, so the oracle gets one that it never reads.
    sites = [(share[site.start : site.stop], site.sigma) for site in data.sites]
    paths = []
    for number, (private, sigma) in enumerate(sites or [(images[20_200:20_201], 1.0)]):
        paths.append(folder / f"dataset-{number}")
        if paths[-1].exists():
            continue
        with_clean = data.clean and not number
        sfbd.corrupt(
            private.pixels,
            paths[-1],
            sigma,
            clean=clean.pixels if with_clean else None,
            labels=private.labels.tolist() if data.labelled else False,
            clean_labels=clean.labels.tolist() if data.labelled and with_clean else None,
            layout="NCHW",
            insecure_seed=1000 * seed + round(100 * sigma),
        )
    return paths
