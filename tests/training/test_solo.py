import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import sfbd
from harness import TINY, train
from sfbd.data.dataset import open_dataset
from sfbd.data.pool import Pool
from sfbd.pixels import to_unit
from sfbd.training.resolve import Machine, resolve
from sfbd.training.solo import train_solo

CPU = torch.device("cpu")


def solo(dataset, asked):
    pool = Pool([open_dataset(dataset)])
    return train_solo(resolve(asked, pool, Machine(gpu=False), {}), pool, CPU)


def test_the_example_trains_with_no_services(tiny_dataset, tmp_path):
    example, picture = Path(__file__).parents[2] / "examples/solo.py", tmp_path / "samples.png"
    words = sys.executable, "-X", "importtime", example, tiny_dataset, picture, "30"
    imports = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert "sfbd.training.algorithm" in imports
    assert "grpc" not in imports and "sfbd_services" not in imports
    assert np.asarray(Image.open(picture)).std() > 20


def test_it_learns_what_the_services_learn(tiny_dataset, tmp_path):
    asked = {"method": "ambient"}
    train(tiny_dataset, tmp_path / "run", asked)
    served = sfbd.load(tmp_path / "run/model").predictor.state_dict()
    alone = solo(tiny_dataset, TINY | asked).predictor.state_dict()
    assert all(served[name].equal(alone[name]) for name in served)


def test_the_cache_helps_a_real_network_when_clean_images_are_few(tmp_path):
    """Without it the lowest levels know two clean images, and pull the rest towards them."""
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (3200, 2, 2, 1), np.uint8).repeat(4, 1).repeat(4, 2)
    options = {"clean": images[:2], "allow_repeats": True, "insecure_seed": 0}
    sfbd.corrupt(images[200:], tmp_path / "data", 0.4, **options)
    new = to_unit(images[2:200]).transpose(0, 3, 1, 2)
    noisy = new + 0.15 * random.standard_normal(new.shape, np.float32)

    def error(method):
        model = solo(tmp_path / "data", {"method": method, "train.steps": 400})
        return np.square(model.denoise(noisy, 0.15) - new).mean()

    assert error("online") < 0.9 * error("ambient")
