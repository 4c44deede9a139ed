"""Solvers that carry x from the first noise level of a grid down to zero.

A grid is levels x batch x 1 x 1 x 1, so each image may start from its own σ. Every solver ends
with one step from the last level to zero, which is the prediction D(x, σ) itself.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

Denoise = Callable[[Tensor, Tensor], Tensor]
"""D(x, σ)."""

Noise = Callable[[], Tensor]
"""Draws standard normal noise in the shape of x."""


def noise_grid(start: Tensor, end: Tensor | float, levels: int, rho: float = 7) -> Tensor:
    """Levels from `start` to `end`, evenly spaced in σ^(1/ρ) (Karras et al. 2022, Eq. 5)."""
    ramp = torch.linspace(0, 1, levels, device=start.device, dtype=start.dtype)
    first, last = start ** (1 / rho), start.clamp(max=end) ** (1 / rho)
    return (first + ramp.view(-1, *[1] * start.ndim) * (last - first)) ** rho


def euler(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise) -> Tensor:
    """First order, and the same as DDIM."""
    for sigma, lower in pairwise(grid):
        x = denoise(x, sigma).lerp(x, lower / sigma)
    return denoise(x, grid[-1])


def heun(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise) -> Tensor:
    """Heun's method, averaging the two predictions. It errs towards smoothness."""
    for sigma, lower in pairwise(grid):
        here = denoise(x, sigma)
        there = denoise(here.lerp(x, lower / sigma), lower)
        x = ((here + there) / 2).lerp(x, lower / sigma)
    return denoise(x, grid[-1])


def heun_slope(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise) -> Tensor:
    """Heun's method, averaging the two slopes (Karras et al. 2022, Algorithm 1).

    It overstates the variance of flat directions, which the flow amplifies into grain.
    """
    for sigma, lower in pairwise(grid):
        slope = (x - denoise(x, sigma)) / sigma
        guess = x + (lower - sigma) * slope
        x = x + (lower - sigma) * (slope + (guess - denoise(guess, lower)) / lower) / 2
    return denoise(x, grid[-1])


def multistep(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise) -> Tensor:
    """Second order at one evaluation a level: DPM-Solver++(2M) (Lu et al. 2022, Algorithm 2)."""
    earlier: tuple[Tensor, Tensor] | None = None
    for sigma, lower in pairwise(grid):
        target = prediction = denoise(x, sigma)
        stride = (sigma / lower).log().clamp(min=1e-12)
        if earlier is not None:
            target = prediction + (prediction - earlier[0]) * stride / (2 * earlier[1])
        x, earlier = target.lerp(x, lower / sigma), (prediction, stride)
    return denoise(x, grid[-1])


def diffuse_back(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise) -> Tensor:
    """The backward SDE of Eq. 3 as far as the last level, each step exact for a constant D."""
    for sigma, lower in pairwise(grid):
        kept = (lower / sigma).square().clamp(max=1)
        x = denoise(x, sigma).lerp(x, kept) + lower * (1 - kept).sqrt() * noise()
    return x


def sde(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise) -> Tensor:
    """The backward SDE of Eq. 3."""
    return denoise(diffuse_back(denoise, x, grid, noise), grid[-1])


SOLVERS: dict[str, Callable[[Denoise, Tensor, Tensor, Noise], Tensor]] = {
    "euler": euler,
    "heun": heun,
    "heun-slope": heun_slope,
    "multistep": multistep,
    "sde": sde,
}
