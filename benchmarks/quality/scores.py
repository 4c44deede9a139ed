"""The figures of one trained model."""

import numpy as np

from benchmarks.quality.images import EXTRACTOR, Images, Public
from sfbd.measures.copies import copy_rate
from sfbd.measures.distances import fid
from sfbd.measures.features import load_extractor

SAMPLES = 1500


def distances(samples: np.ndarray, public: Public, clean: Images) -> dict[str, float]:
    """`samples` are uint8, N x C x H x W."""
    figures = {"fid": fid(load_extractor(EXTRACTOR, "cpu")(samples), public.features)}
    return figures | ({"copies": copy_rate(samples, clean.pixels)} if len(clean.labels) else {})
