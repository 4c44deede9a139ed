import numpy as np
import pytest
import torch

from sfbd.data.demo import demo_images


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    """On a GPU the default extractor would need a download."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)


@pytest.fixture(scope="session")
def clothes() -> np.ndarray:
    """5,050 distinct Fashion-MNIST images, uint8 N x 1 x 28 x 28, in a fixed random order."""
    images = np.random.default_rng(0).permutation(demo_images()[0])
    images.flags.writeable = False
    return images
