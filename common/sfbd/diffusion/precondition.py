"""The denoiser D(x, σ), built around a network."""

import torch
from torch import Tensor, nn

from sfbd.config.schema import Network, Scale
from sfbd.diffusion.augment import AUGMENT_LABELS
from sfbd.networks.compact import CompactUNet
from sfbd.networks.pretrained import DiffusersUNet
from sfbd.networks.unet import UNet


class Denoiser(nn.Module):
    """Estimates the clean image. Only the network's own arithmetic runs in `dtype`."""

    def __init__(
        self, network: Network, scale: Scale, shape: tuple[int, int, int], classes: int
    ) -> None:
        super().__init__()
        build = {"compact": CompactUNet, "diffusers": DiffusersUNet}.get(network.kind, UNet)
        self.network = build(network, shape, classes)
        self.scale = scale
        self.dtype = torch.float32

    def place(self, device: torch.device, dtype: torch.dtype) -> "Denoiser":
        self.dtype = dtype
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self, x: Tensor, sigma: Tensor, labels: Tensor, augment: Tensor | None = None
    ) -> Tensor:
        """`sigma` is batch x 1 x 1 x 1, and a label of -1 is no class."""
        if augment is None:
            augment = x.new_zeros(len(x), AUGMENT_LABELS)
        with torch.autocast(x.device.type, self.dtype, enabled=self.dtype != torch.float32):
            if isinstance(self.network, DiffusersUNet):
                return self.network(x, sigma, labels, augment)
            # Karras et al. (2022), Eq. 7 and Table 1, about the data's mean.
            x, sigma_data = x - self.scale.mean, self.scale.sigma_data
            c_in = (sigma.square() + sigma_data**2).rsqrt()
            c_skip, c_out = (sigma_data * c_in).square(), sigma * sigma_data * c_in
            output = self.network(c_in * x, sigma.flatten().log() / 4, labels, augment)
            return self.scale.mean + c_skip * x + c_out * output.float()
