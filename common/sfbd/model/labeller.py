"""The private classifier that a model with a guarantee carries, and that decides its labels.

A small diffusion model keeps to the boundaries between classes far less well than it does.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

type Tensors = Mapping[str, Tensor]

_PREFIX = "labeller."
"""Of its tensors, among a model's weights."""
STRIDES = 1, 2, 2, 2
_SIDE = 32
"""The private images are read at no more than this. Finer detail is the clean images'."""
_GRID, _RINGS, _BATCH = 7, 5, 128
_ROUND, _SMALLEST_ROUND, _HELD_VALUES = 256, 8, 1 << 27
_LOOKS, _PATIENCE = 4, 20


def coarse(images: Tensor) -> Tensor:
    height, width = images.shape[2:]
    factor = math.ceil(max(height, width) / _SIDE)
    return F.adaptive_avg_pool2d(images, (math.ceil(height / factor), math.ceil(width / factor)))


def patterns(tensors: Tensors, images: Tensor) -> Tensor:
    """Where each of some small patterns appears."""
    kernels = tensors["patterns.weight"]
    x = F.pad(images, (kernels.shape[3] // 2,) * 4, "replicate")
    found = F.conv2d(_fast(x), kernels, tensors["patterns.bias"]).relu_()
    return (F.adaptive_avg_pool2d(found, _GRID) + 0.01).sqrt().flatten(1)


def deep(tensors: Tensors, images: Tensor) -> Tensor:
    """A small network's last two layers, averaged in rings: `patterns` already tell the sides."""
    layers = [_fast(images)]
    for n, stride in enumerate(STRIDES):
        weight, bias = tensors[f"{n}.weight"], tensors[f"{n}.bias"]
        layers.append(F.conv2d(layers[-1], weight, bias, stride, 1).relu_())
    places = torch.arange(8) - 3.5
    radii = places[:, None].hypot(places).view(-1, 1)
    rings = F.normalize((1 - (radii - torch.arange(_RINGS)).abs()).clamp(min=0), p=1, dim=0)
    ringed = F.adaptive_avg_pool2d(layers[-2], 8).flatten(2) @ rings
    return torch.cat([(ringed + 0.01).sqrt().flatten(1), layers[-1].mean((2, 3))], 1)


def in_batches(function: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    return torch.cat([function(batch) for batch in images.split(_BATCH)])


@dataclass(frozen=True)
class Labeller:
    tensors: Tensors
    """Those of the features, a linear `head`, and the `noise_levels` of the private images."""

    @classmethod
    def taken_from(cls, weights: dict[str, Tensor]) -> Self | None:
        """What is left in `weights` is the network's."""
        names = [name for name in weights if name.startswith(_PREFIX)]
        return cls({n.removeprefix(_PREFIX): weights.pop(n) for n in names}) if names else None

    def arrays(self) -> dict[str, np.ndarray]:
        return {
            _PREFIX + name: tensor.contiguous().numpy() for name, tensor in self.tensors.items()
        }

    def predict(self, images: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Of clean images on the pixel scale. It learnt from noisy ones, so it adds that noise."""
        tensors = self.tensors

        def logits(clean: Tensor) -> Tensor:
            sigma = random.choice(tensors["noise_levels"].numpy(), (len(clean), 1, 1, 1))
            noise = sigma * random.standard_normal(clean.shape, np.float32)
            x = coarse(clean + torch.from_numpy(noise))
            features = torch.cat([patterns(tensors, x), deep(tensors, x)], 1)
            return features @ tensors["head.weight"] + tensors["head.bias"]

        looks = [in_batches(logits, torch.from_numpy(images)) for _ in range(_LOOKS)]
        return torch.stack(looks).sum(0).argmax(1).numpy()

    def sort(
        self,
        labels: np.ndarray,
        values: int,
        draw: Callable[[np.ndarray, np.ndarray], np.ndarray],
        random: np.random.Generator,
    ) -> Iterator[np.ndarray]:
        """An image of so many `values` for each of `labels`, from `draw` of labels and indices.

        Each goes to the class that it is found to be, whichever it was drawn as. A class that
        finds nothing for long takes an image that was drawn as it, so that this always ends.
        """
        window, drawn = max(1, _HELD_VALUES // values), 0
        misses = Counter[int]()
        for start in range(0, len(labels), window):
            wanted = labels[start : start + window].tolist()
            lacking = Counter(wanted)
            held = {label: deque[np.ndarray]() for label in lacking}
            for label in wanted:
                while not held[label]:
                    kinds, counts = map(np.array, zip(*lacking.items(), strict=True))
                    size = np.clip(counts.sum(), _SMALLEST_ROUND, _ROUND)
                    asked = random.choice(kinds, size, p=counts / counts.sum())
                    images, drawn = draw(asked, drawn + np.arange(size)), drawn + size
                    seen = self.predict(images, random).tolist()
                    for image, own, found in zip(images, asked.tolist(), seen, strict=True):
                        misses[own] += 1
                        kind = own if own < 0 or misses[own] > _PATIENCE else found
                        misses[found] = 0
                        if lacking[kind]:
                            lacking[kind] -= 1
                            held[kind].append(image)
                yield held[label].popleft()


def _fast(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)
