"""D(x, σ), the estimate of the clean image, built around a network."""

from typing import Self

import torch
from torch import Tensor, nn

from sfbd.config.schema import Network, Scale
from sfbd.data.spectrum import cosines, transform, wiener
from sfbd.networks.backbone import Backbone
from sfbd.networks.layers import AUGMENT_LABELS
from sfbd.networks.patches import PlainUNet, SpectralUNet
from sfbd.networks.pretrained import DiffusersUNet
from sfbd.networks.unet import UNet


class Predictor(nn.Module):
    """EDM's preconditioning (Karras et al. 2022, Eq. 7 and Table 1), about the data's mean.

    Only the network's own arithmetic runs in `dtype`.
    """

    variance: Tensor
    """Of the Gaussian that stands for the data, along each of its axes."""

    def __init__(self, network: Backbone, scale: Scale) -> None:
        super().__init__()
        self.network, self.scale, self.dtype = network, scale, torch.float32
        self.variance = nn.Buffer(torch.full((1, 1, 1), scale.sigma_data**2), persistent=False)

    def place(self, device: torch.device, dtype: torch.dtype) -> Self:
        self.dtype = dtype
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(
        self,
        x: Tensor,
        sigma: Tensor,
        labels: Tensor,
        augment: Tensor | None = None,
        boost: float = 1.0,
        guidance: Tensor | None = None,
    ) -> Tensor:
        """`sigma` is batch x 1 x 1 x 1, and a label of -1 is no class.

        `boost` scales what the network adds to the Gaussian's estimate. Above 1 it is guidance
        away from that weaker model, at no cost. Only the default network takes `guidance`.
        """
        if augment is None:
            augment = x.new_zeros(x.shape[0], AUGMENT_LABELS)
        told = (labels, augment) if guidance is None else (labels, augment, guidance)
        gaussian, correction = self._parts(x, sigma, *told)
        return gaussian.add(correction, alpha=boost)

    def _parts(self, x: Tensor, sigma: Tensor, *told: Tensor) -> tuple[Tensor, Tensor]:
        x, sigma_data = x - self.scale.mean, self.scale.sigma_data
        c_in = (sigma.square() + sigma_data**2).rsqrt()
        c_skip, c_out = (sigma_data * c_in).square(), sigma * sigma_data * c_in
        output = self._run(c_in * x, sigma.flatten().log() / 4, *told)
        return self.scale.mean + c_skip * x, c_out * output

    def _run(self, x: Tensor, *conditions: Tensor) -> Tensor:
        with torch.autocast(x.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.network(x, *conditions).float()


class DiffusersPredictor(Predictor):
    """The network brings its own preconditioning."""

    def _parts(self, x: Tensor, sigma: Tensor, *told: Tensor) -> tuple[Tensor, Tensor]:
        c_skip = self.variance / (self.variance + sigma.square())
        gaussian = self.scale.mean + c_skip * (x - self.scale.mean)
        return gaussian, self._run(x, sigma, *told) - gaussian


class SpectralPredictor(Predictor):
    """The skip connection is the Wiener filter of the data's `Spectrum`, whose fields it holds.

    EDM's scalar skip assumes white data, so a small network spends itself on cancelling noise in
    weak directions, and what it misses is grain.
    """

    def __init__(self, network: Backbone, scale: Scale, shape: tuple[int, int, int]) -> None:
        super().__init__(network, scale)
        self.colours = nn.Buffer(torch.eye(shape[0]))
        self.mean = nn.Buffer(torch.full(shape, scale.mean))
        self.variance = nn.Buffer(torch.full(shape, scale.sigma_data**2))
        self.rows = nn.Buffer(cosines(shape[1]), persistent=False)
        self.columns = nn.Buffer(cosines(shape[2]), persistent=False)

    def _parts(self, x: Tensor, sigma: Tensor, *told: Tensor) -> tuple[Tensor, Tensor]:
        basis = self.colours, self.rows, self.columns
        inverse = [matrix.T for matrix in basis]
        x = x - self.mean
        filtered, coefficients, signal = wiener(x, sigma, self.variance, basis)
        root, deviation = signal.sqrt(), (self.variance + sigma.square()).sqrt()
        # The network sees the image half whitened, with what is mostly noise turned down.
        c_in = (signal / (deviation * _mean(signal * deviation))).sqrt()
        seen = transform(c_in * coefficients, *inverse)
        output, gate = self._run(seen, sigma.flatten().log() / 4, *told).chunk(2, 1)
        # Its output is damped where the filter is nearly certain, and its gate lets through what
        # the filter took away, as an edge needs.
        c_out = sigma * (root * (_mean(signal) / _mean(root))).sqrt()
        correction = transform(c_out * transform(output.contiguous(), *basis), *inverse)
        return self.mean + filtered, correction.addcmul(gate, _mean(signal).sqrt() * (x - filtered))

    def gaussian(self, noise: Tensor, sigma: float) -> Tensor:
        """Standard normal `noise`, as images of the data's mean and spectrum at the level σ."""
        coefficients = (self.variance + sigma**2).sqrt() * noise
        return self.mean + transform(coefficients, self.colours.T, self.rows.T, self.columns.T)


def build_predictor(
    network: Network, scale: Scale, shape: tuple[int, int, int], classes: int
) -> Predictor:
    if network.kind == "spectral":
        return SpectralPredictor(SpectralUNet(network, shape, classes), scale, shape)
    if network.kind == "diffusers":
        return DiffusersPredictor(DiffusersUNet(network, shape, classes), scale)
    build = PlainUNet if network.kind == "plain" else UNet
    return Predictor(build(network, shape, classes), scale)


def _mean(values: Tensor) -> Tensor:
    return values.mean((1, 2, 3), keepdim=True)
