"""`make bench-gpu ARGS=flow`, rehearsed on a CPU."""

import numpy as np
import pytest

from benchmarks.speed import gpu
from sfbd.sources.source import open_source


def test_the_flow_leaves_samples_of_both_methods_that_evaluate_can_read(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (160, 8, 8, 3), np.uint8)
    np.savez(tmp_path / "source", images=images, labels=np.arange(160) % 2)
    words = f"flow --source {tmp_path}/source.npz --out {tmp_path} --device cpu --small --count 12"
    with pytest.raises(SystemExit) as ending:
        gpu.main(words.split())
    assert not ending.value.code
    files = (tmp_path / f"bench-gpu/flow/{name}.npy" for name in ("default", "ambient"))
    default, ambient = (next(open_source(file).batches(99)) for file in files)
    assert default.shape == ambient.shape == (12, 3, 8, 8) and (default != ambient).any()
