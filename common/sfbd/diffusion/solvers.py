"""Solvers that carry x from the first noise level of a grid down to zero.

A grid is levels x batch x 1 x 1 x 1, so each image may start from its own σ. Every solver ends
with one step from the last level to zero, which is the prediction D(x, σ) itself.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from sfbd.config.schema import Solver, SolverName

type Denoise = Callable[[Tensor, Tensor], Tensor]
"""D(x, σ)."""

type Noise = Callable[[], Tensor]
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


def heun(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise, tilt: float = 0.0) -> Tensor:
    """Heun's method. From σ to σ', the second prediction has the weight ½ (σ / σ')^tilt.

    A tilt of 0 averages the predictions, and loses variance in weak directions. A tilt of 1
    averages the slopes (Karras et al. 2022, Algorithm 1), and adds it. The flow amplifies either.
    """
    for sigma, lower in pairwise(grid):
        here = denoise(x, sigma)
        there = denoise(here.lerp(x, lower / sigma), lower)
        x = here.lerp(there, (sigma / lower) ** tilt / 2).lerp(x, lower / sigma)
    return denoise(x, grid[-1])


def multistep(
    denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise, stochastic: bool = False
) -> Tensor:
    """Second order at one evaluation a level: DPM-Solver++(2M) (Lu et al. 2022), or its SDE."""
    earlier: tuple[Tensor, Tensor] | None = None
    for sigma, lower in pairwise(grid):
        target = prediction = denoise(x, sigma)
        stride = (sigma / lower).log().clamp(min=1e-12)
        if earlier is not None:
            target = prediction + (prediction - earlier[0]) * stride / (2 * earlier[1])
        earlier = prediction, stride
        if stochastic:
            x = _step_back(x, target, sigma, lower, noise)
        else:
            x = target.lerp(x, lower / sigma)
    return denoise(x, grid[-1])


def _step_back(x: Tensor, target: Tensor, sigma: Tensor, lower: Tensor, noise: Noise) -> Tensor:
    """One step of the backward SDE, exact if D stays at `target`."""
    kept = (lower / sigma).square().clamp(max=1)
    return target.lerp(x, kept) + lower * (1 - kept).sqrt() * noise()


def diffuse_back(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise) -> Tensor:
    """The backward SDE of Eq. 3, as far as the last level."""
    for sigma, lower in pairwise(grid):
        x = _step_back(x, denoise(x, sigma), sigma, lower, noise)
    return x


def sde(denoise: Denoise, x: Tensor, grid: Tensor, noise: Noise) -> Tensor:
    """The backward SDE of Eq. 3."""
    return denoise(diffuse_back(denoise, x, grid, noise), grid[-1])


def solve(settings: Solver, denoise: Denoise, x: Tensor, start: Tensor, noise: Noise) -> Tensor:
    """Carry x from the levels `start` to zero."""
    solvers: dict[SolverName, Callable[[Denoise, Tensor, Tensor, Noise], Tensor]] = {
        "euler": euler,
        "heun": partial(heun, tilt=settings.tilt),
        "heun-slope": partial(heun, tilt=1.0),
        "multistep": multistep,
        "multistep-sde": partial(multistep, stochastic=True),
        "sde": sde,
    }
    grid = noise_grid(start, settings.sigma_min, settings.levels, settings.rho)
    return solvers[settings.solver](denoise, x, grid, noise)
