"""Feature extractors: the spaces in which sets of images are compared."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from sfbd.errors import SfbdError
from sfbd.measures.weights import fetch_weights

type Network = Callable[[torch.Tensor], torch.Tensor]
"""From uint8 N x 3 x H x W to float32 N x D."""

BATCH_IMAGES = 64
BATCH_PIXELS = 1 << 20


@dataclass(frozen=True)
class Extractor:
    """A named network that turns images into features."""

    name: str
    network: Network
    device: torch.device

    @torch.inference_mode()
    def __call__(self, images: np.ndarray) -> np.ndarray:
        """Features, float32 N x D, of uint8 images, N x C x H x W with 1 or 3 channels."""
        if images.dtype != np.uint8 or images.ndim != 4 or images.shape[1] not in (1, 3):
            raise SfbdError(
                "features need uint8 images, N x C x H x W with 1 or 3 channels, "
                f"not {images.dtype} of shape {images.shape}"
            )
        step = int(np.clip(BATCH_PIXELS // (images.shape[2] * images.shape[3]), 1, BATCH_IMAGES))
        features = []
        with torch.autocast(self.device.type, enabled=False):
            for start in range(0, max(len(images), 1), step):
                batch = torch.from_numpy(images[start : start + step].copy()).to(self.device)
                features.append(self.network(batch.expand(-1, 3, -1, -1)).cpu().numpy())
        return np.concatenate(features)


def extractor_name(asked: str, device: torch.device | str) -> str:
    """`auto` is Inception on a GPU. On a CPU, where that is too slow, the weight-free one."""
    usual = "random" if torch.device(device).type == "cpu" else "inception"
    return usual if asked == "auto" else asked


def load_extractor(name: str, device: torch.device | str, weights: Path | None = None) -> Extractor:
    """Build an extractor, downloading its weights if need be. Torch's global RNG is left alone."""
    name, device = extractor_name(name, device), torch.device(device)
    path = fetch_weights(name, weights)
    if path is None:
        return Extractor(name, _random(device), device)
    build = _inception if name == "inception" else _resnet18
    with torch.random.fork_rng(devices=[]):  # New layers draw weights before they load theirs.
        return Extractor(name, build(path, device), device)


def _inception(path: Path, device: torch.device) -> Network:
    from torch_fidelity import FeatureExtractorInceptionV3

    network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], str(path)).to(device)
    return lambda images: network(images)[0]


def _resnet18(path: Path, device: torch.device) -> Network:
    """Pooled features of images resized to 64x64 and normalised as for ImageNet."""
    from safetensors.torch import load_file
    from torchvision.models import resnet18

    network = resnet18()
    network.load_state_dict(load_file(path))
    network.fc = torch.nn.Identity()
    network.eval().to(device, memory_format=torch.channels_last)
    mean = torch.tensor([0.485, 0.456, 0.406], device=device).view(3, 1, 1)
    std = torch.tensor([0.229, 0.224, 0.225], device=device).view(3, 1, 1)

    def features(images: torch.Tensor) -> torch.Tensor:
        x = F.interpolate(images / 255, size=(64, 64), mode="bilinear", antialias=True)
        return network(((x - mean) / std).contiguous(memory_format=torch.channels_last))

    return features


def _random(device: torch.device) -> Network:
    """The mean response of each filter in three layers of fixed random ones, at three scales.

    The filters sum to zero, so they measure detail: grain raises the fine scale and blur lowers it.
    The square root makes faint grain on a flat background count.
    """
    rng = np.random.RandomState(0)  # The legacy generator: numpy promises never to change it.
    filters = []
    for inputs, outputs in ((3, 32), (32, 64), (64, 128)):
        draw = rng.standard_normal((outputs, inputs, 3, 3))
        draw -= draw.mean(axis=(2, 3), keepdims=True)
        filters.append(torch.tensor(draw / np.sqrt(inputs * 4), dtype=torch.float32, device=device))

    def features(images: torch.Tensor) -> torch.Tensor:
        x = images / 127.5 - 1
        means = []
        for weight in filters:
            x = F.conv2d(F.pad(x, (1, 1, 1, 1), mode="replicate"), weight, stride=2).abs()
            means.append(x.sqrt().mean(dim=(2, 3)))
        responses = torch.cat(means, dim=1)
        # Overall contrast varies far more between images than the rest, and would drown it.
        return 6 * (responses - 0.75 * responses.mean(dim=1, keepdim=True))

    return features
