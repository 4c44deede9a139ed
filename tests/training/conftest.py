import numpy as np
import pytest

import sfbd
from sfbd.data.dataset import open_dataset


@pytest.fixture
def dataset(tmp_path):
    """Makes datasets of flat images. With `labelled`, the dark ones and the light are classes."""
    made = []

    def make(sigma=0.3, noisy=40, clean=8, shape=(1, 8, 8), labelled=False, spread=100):
        random = np.random.default_rng(len(made))
        light = np.arange(noisy + clean) % 2
        levels = 128 + spread * (2 * light - 1)
        images = levels[:, None, None, None] + random.integers(-5, 6, (len(light), *shape))
        made.append(tmp_path / f"dataset-{len(made)}")
        sfbd.corrupt(
            images.astype(np.uint8),
            made[-1],
            sigma,
            keep_clean=clean,
            labels=[("dark", "light")[one] for one in light] if labelled else False,
            layout="NCHW",
            insecure_seed=len(made),
        )
        return open_dataset(made[-1])

    return make
