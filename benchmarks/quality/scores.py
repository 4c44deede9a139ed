"""The figures of one trained model."""

import numpy as np

from benchmarks.quality.images import EXTRACTOR, Images, Public
from sfbd.measures.copies import copy_rate
from sfbd.measures.distances import fid
from sfbd.measures.features import load_extractor
from sfbd.model.trained import Model
from sfbd.pixels import to_bytes, to_unit
from sfbd.quality.utility import SAMPLES_A_CLASS, Labelled, measure_utility

SAMPLES = 1500
BANDS = ((100, 300), (300, 600), (600, 1200))
"""Of principal components."""


def distances(samples: np.ndarray, public: Public, clean: Images) -> dict[str, float]:
    """`samples` are uint8, N x C x H x W."""
    figures = {"fid": fid(load_extractor(EXTRACTOR, "cpu")(samples), public.features)}
    return figures | ({"copies": copy_rate(samples, clean.pixels)} if len(clean.labels) else {})


def restoration(model: Model, private: Images, sigma: float, public: Public) -> dict[str, float]:
    """FID after denoising, and the share of the originals' variance that each band keeps."""
    originals, names = to_unit(private.pixels[:SAMPLES]), private.labels[:SAMPLES]
    noisy = originals + sigma * np.random.default_rng(0).standard_normal(
        originals.shape, np.float32
    )
    restored = model.denoise(noisy, sigma, np.searchsorted(model.classes, names))
    figures = {
        "restored": fid(load_extractor(EXTRACTOR, "cpu")(to_bytes(restored)), public.features)
    }
    # The axes come from other images, or the originals would have more variance along them.
    others = to_unit(public.held_out.pixels).reshape(len(public.features), -1)
    axes = np.linalg.eigh(np.cov(others.T, dtype=np.float32))[1][:, ::-1][:, : BANDS[-1][1]].copy()
    ours, theirs = ((x.reshape(len(x), -1) @ axes).var(0) for x in (restored, originals))
    return figures | {f"kept {a}": float(ours[a:b].sum() / theirs[a:b].sum()) for a, b in BANDS}


def accuracy(model: Model, held_out: Images) -> float:
    samples, labels = model.sample_per_class(SAMPLES_A_CLASS)
    taught = Labelled(samples.transpose(0, 3, 1, 2), [model.classes[label] for label in labels])
    tested = Labelled(held_out.pixels, held_out.labels.tolist())
    return measure_utility(taught, None, tested).synthetic.accuracy
