"""Solvers against Gaussian data, where the denoiser and every marginal are known exactly."""

import math

import pytest
import torch

from sfbd.diffusion.solvers import SOLVERS, noise_grid

MEAN = 0.3


def gaussian_denoiser(variance):
    return lambda x, sigma: MEAN + variance / (variance + sigma**2) * (x - MEAN)


def solve(name, variance, x, start, end, levels):
    grid = noise_grid(torch.full_like(x, start), end, levels)
    random = torch.Generator().manual_seed(0)
    return SOLVERS[name](
        gaussian_denoiser(variance), x, grid, lambda: torch.randn(x.shape, generator=random)
    )


def ode_error(name, levels, variance=0.25, start=0.59, end=0.01):
    """The probability flow scales x - mean by sqrt(v + σ²), and the last step is D itself."""
    x = torch.tensor([MEAN + 1], dtype=torch.float64)
    exact = variance / math.sqrt((variance + start**2) * (variance + end**2))
    return float(solve(name, variance, x, start, end, levels)) - MEAN - exact


@pytest.mark.parametrize(
    ("name", "order"), [("euler", 1), ("heun", 2), ("heun-slope", 2), ("multistep", 2)]
)
def test_ode_solvers_reach_the_exact_answer_at_their_order(name, order):
    coarse, fine = ode_error(name, 101), ode_error(name, 201)
    assert abs(fine) < 5e-3 / 100 ** (order - 1)
    assert math.log2(coarse / fine) == pytest.approx(order, abs=0.15)


def test_the_sde_samples_the_posterior():
    variance, sigma = 0.25, 0.59
    x = solve("sde", variance, torch.full((40_000,), MEAN + 1), sigma, 0.005, 300)
    shrink = variance / (variance + sigma**2)
    assert float(x.mean()) == pytest.approx(MEAN + shrink, abs=0.01)
    assert float(x.var()) == pytest.approx(shrink * sigma**2, rel=0.04)


def test_on_a_flat_direction_slopes_add_grain_and_predictions_do_not():
    assert ode_error("heun-slope", 5, variance=0.03**2) > 0 > ode_error("heun", 5, variance=0.03**2)


@pytest.mark.parametrize("name", SOLVERS)
def test_each_image_starts_from_its_own_sigma_even_below_the_last_level(name):
    starts = torch.tensor([0.59, 0.2, 0.01])
    x, denoise = torch.ones(3), gaussian_denoiser(0.25)

    def run(rows):
        grid = noise_grid(starts[rows], 0.02, 4)
        return SOLVERS[name](denoise, x[rows], grid, lambda: torch.zeros_like(x[rows]))

    together = run(slice(None))
    assert torch.allclose(together, torch.cat([run(slice(i, i + 1)) for i in range(3)]))
    assert together[2] == pytest.approx(denoise(1.0, 0.01), abs=1e-5)
