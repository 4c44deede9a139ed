"""EDM as it is usually written, around any network. It needs only torch, as `timing` does."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.speed.timing import steady_seconds

SHAPE, TRAINING_BATCH, DENOISING_BATCH = (3, 32, 32), 16, 8
_SIGMA_DATA = 0.5


def edm_levels(start: float) -> list[float]:
    """`start`, and then those of EDM's 18 levels that lie below it."""
    grid = torch.linspace(80 ** (1 / 7), 0.002 ** (1 / 7), 18, dtype=torch.float64) ** 7
    return [start, *grid[grid < start].tolist()]


@dataclass
class Recipe:
    network: nn.Module
    call: Callable[[Tensor, Tensor], Tensor]
    """The network's output, for an image and a noise level."""
    tuned: bool = False
    """Whether to use bfloat16 autocast and the fused optimiser."""

    def denoise(self, x: Tensor, sigma: Tensor) -> Tensor:
        total = sigma.square() + _SIGMA_DATA**2
        with torch.autocast(x.device.type, torch.bfloat16, enabled=self.tuned):
            output = self.call(x * total.rsqrt(), sigma.flatten().log() / 4).float()
        return _SIGMA_DATA**2 / total * x + sigma * _SIGMA_DATA * total.rsqrt() * output

    def images(self, count: int) -> Tensor:
        return 2 * torch.rand(count, *SHAPE, device=next(self.network.parameters()).device) - 1

    def training_rate(self, batch: int = TRAINING_BATCH) -> float:
        """Images a second, with the optimiser's step and the average of the weights."""
        weights, images = list(self.network.train().parameters()), self.images(batch)
        average = copy.deepcopy([weight.detach() for weight in weights])
        optimizer = torch.optim.Adam(weights, 1e-6, fused=self.tuned or None)

        def step() -> None:
            sigma = (1.2 * torch.randn_like(images[:, :1, :1, :1]) - 1.2).exp()
            error = self.denoise(images + sigma * torch.randn_like(images), sigma) - images
            (error.square() * (sigma**-2 + _SIGMA_DATA**-2)).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                torch._foreach_lerp_(average, weights, 0.001)

        return batch / steady_seconds(step, budget_seconds=6)

    @torch.no_grad()
    def forward_rate(self, batch: int = DENOISING_BATCH) -> float:
        """Images a second through one evaluation."""
        self.network.eval()
        x = self.images(batch)
        sigma = torch.full_like(x[:, :1, :1, :1], 0.2)
        return batch / steady_seconds(lambda: self.denoise(x, sigma), budget_seconds=2)

    @torch.no_grad()
    def heun(self, noisy: Tensor, start: float) -> Tensor:
        """Karras et al. (2022), Algorithm 1, in float64, from the level `start`."""
        self.network.eval()

        def slope(x: Tensor, sigma: float) -> Tensor:
            sigmas = torch.full_like(noisy[:, :1, :1, :1], sigma)
            return (x - self.denoise(x.float(), sigmas).double()) / sigma

        x = noisy.double()
        for sigma, lower in pairwise([*edm_levels(start), 0]):
            first = slope(x, sigma)
            guess = x + (lower - sigma) * first
            x = x + (lower - sigma) * (first + slope(guess, lower)) / 2 if lower else guess
        return x

    def size(self) -> tuple[int, float]:
        """The parameters, and the GFLOP of one image's forward pass."""
        x = self.images(1)
        with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
            self.denoise(x, torch.ones_like(x[:, :1, :1, :1]))
        return sum(map(torch.numel, self.network.parameters())), counter.get_total_flops() / 1e9
