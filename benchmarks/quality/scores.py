"""The figures of one trained model."""

import numpy as np
import torch
from torch import nn

from benchmarks.quality.images import EXTRACTOR, Images
from sfbd.data.pixels import to_unit
from sfbd.model.trained import Model
from sfbd.quality.copies import copy_rate
from sfbd.quality.distances import fid, pixel_distance
from sfbd.quality.features import load_extractor

_SAMPLES_A_CLASS = 50


def distances(
    samples: np.ndarray, held_out: np.ndarray, features: np.ndarray, clean: np.ndarray
) -> dict[str, float]:
    """Images are uint8, N x C x H x W. `features` are those of `held_out`."""
    return {
        "fid": fid(load_extractor(EXTRACTOR, "cpu")(samples), features),
        "pixel": pixel_distance(samples, held_out),
        "copies": copy_rate(samples, clean),
    }


def class_agreement(model: Model, real: Images, held_out: Images) -> dict[str, float]:
    """How often a classifier trained on `real` names the class that was asked for."""
    names = np.array(model.classes)
    classifier = _train_classifier(real.pixels, np.searchsorted(names, real.labels), len(names))

    @torch.inference_mode()
    def classify(images: np.ndarray) -> np.ndarray:
        return names[classifier(torch.from_numpy(to_unit(images))).argmax(1).numpy()]

    agreed = [
        classify(model.sample(_SAMPLES_A_CLASS, 1000 * index, label=name).transpose(0, 3, 1, 2))
        == name
        for index, name in enumerate(model.classes)
    ]
    accuracy = (classify(held_out.pixels) == held_out.labels).mean()
    return {"agreement": float(np.mean(agreed)), "accuracy": float(accuracy)}


def _train_classifier(images: np.ndarray, labels: np.ndarray, classes: int) -> nn.Module:
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(images.shape[1], 16, 5, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 2), nn.ReLU()),
        *(nn.Flatten(), nn.LazyLinear(128), nn.ReLU(), nn.Linear(128, classes)),
    )
    inputs, targets = torch.from_numpy(to_unit(images)), torch.from_numpy(labels)
    network(inputs[:1])
    optimizer = torch.optim.Adam(network.parameters(), 2e-3)
    for _ in range(5):
        for rows in torch.randperm(len(inputs)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs[rows]), targets[rows]).backward()
            optimizer.step()
    return network
