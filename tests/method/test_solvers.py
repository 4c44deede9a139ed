"""Solvers against Gaussian data, where the denoiser and every marginal are known exactly."""

import math
from typing import get_args

import pytest
import torch

from sfbd.config.schema import Solver, SolverName
from sfbd.diffusion import solvers

MEAN = 0.3


def gaussian_denoiser(variance):
    return lambda x, sigma: MEAN + variance / (variance + sigma**2) * (x - MEAN)


def solve(name, variance, x, start, end, levels, tilt=0.0):
    settings = Solver(solver=name, levels=levels, sigma_min=end, tilt=tilt)
    random = torch.Generator().manual_seed(0)
    return solvers.solve(
        settings,
        gaussian_denoiser(variance),
        x,
        torch.full_like(x, start),
        lambda: torch.randn(x.shape, generator=random),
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


@pytest.mark.parametrize("name", ["sde", "multistep-sde"])
def test_the_sde_samples_the_posterior(name):
    variance, sigma = 0.25, 0.59
    x = solve(name, variance, torch.full((40_000,), MEAN + 1), sigma, 0.005, 300)
    shrink = variance / (variance + sigma**2)
    assert float(x.mean()) == pytest.approx(MEAN + shrink, abs=0.01)
    assert float(x.var()) == pytest.approx(shrink * sigma**2, rel=0.04)


def test_on_a_flat_direction_slopes_add_grain_and_predictions_do_not():
    assert ode_error("heun-slope", 5, variance=0.03**2) > 0 > ode_error("heun", 5, variance=0.03**2)


@pytest.mark.parametrize("name", get_args(SolverName))
def test_each_image_starts_from_its_own_sigma_even_below_the_last_level(name):
    starts = torch.tensor([0.59, 0.2, 0.01])
    x, denoise = torch.ones(3), gaussian_denoiser(0.25)

    def run(rows):
        settings, part = Solver(solver=name, levels=4, sigma_min=0.02), x[rows]
        return solvers.solve(settings, denoise, part, starts[rows], lambda: torch.zeros_like(part))

    together = run(slice(None))
    assert torch.allclose(together, torch.cat([run(slice(i, i + 1)) for i in range(3)]))
    assert together[2] == pytest.approx(denoise(1.0, 0.01), abs=1e-5)


@pytest.mark.parametrize("deviation", [0.06, 0.1, 0.3])
def test_the_default_tilt_keeps_variance_that_averaging_predictions_loses(deviation):
    """The flow's fixed point: the variance that the denoiser assumes is the one that it makes."""

    def kept(tilt):
        variance = deviation**2
        for _ in range(30):
            x = torch.tensor([MEAN + 1], dtype=torch.float64)
            gain = float(solve("heun", variance, x, 0.2, 0.01, Solver().levels, tilt)) - MEAN
            variance = gain**2 * (deviation**2 + 0.2**2)
        return variance / deviation**2

    assert kept(0.0) < kept(Solver().tilt) == pytest.approx(1, abs=0.25)
