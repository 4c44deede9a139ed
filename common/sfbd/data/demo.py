"""The Fashion-MNIST images that ship with the package; see fashion_mnist/LICENSE."""

from importlib.resources import files

import numpy as np


def demo_images() -> tuple[np.ndarray, list[str]]:
    """5,050 distinct images as uint8 N x 1 x 28 x 28, and the class name of each."""
    with files("sfbd.data").joinpath("fashion_mnist/sample.npz").open("rb") as file:
        sample = np.load(file)
        return sample["images"], sample["labels"].tolist()
