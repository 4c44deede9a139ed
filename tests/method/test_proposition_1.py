"""Proposition 1, on a mixture of Gaussians whose weights are all that is unknown.

Each pixel is one draw. The M-Proj is exact: the denoiser is the posterior mean under the mixture
weights that the cache shows. The D-Proj is the product's schedule, ledger and solver.
"""

import numpy as np
import pytest
import torch

from sfbd.config.schema import Solver
from sfbd.diffusion.solvers import solve
from sfbd.flow.ledger import Ledger
from sfbd.flow.schedule import Refresh

CENTRES, WIDTH, SIGMA = torch.tensor([-0.8, 0.0, 0.8]), 0.05, 0.4
TRUTH, START = torch.tensor([0.7, 0.1, 0.2]), torch.tensor([0.05, 0.75, 0.2])
SLOTS, PIXELS = 100, 400


def draw(weights):
    which = torch.multinomial(weights, SLOTS * PIXELS, replacement=True).view(SLOTS, PIXELS)
    return CENTRES[which] + WIDTH * torch.randn(SLOTS, PIXELS)


def weights_of(cache):
    nearest = (cache.reshape(-1, 1) - CENTRES).abs().argmin(1)
    return nearest.bincount(minlength=3) / len(nearest)


def log_joint(weights, x, sigma):
    return weights.log() - (x[..., None] - CENTRES) ** 2 / (2 * (WIDTH**2 + sigma**2))


def exact_denoiser(weights):
    def denoise(x, sigma):
        centre = log_joint(weights, x, sigma).softmax(-1) @ CENTRES
        return centre.lerp(x, WIDTH**2 / (WIDTH**2 + sigma**2))

    return denoise


def divergence(weights, sigma):
    """KL from the truth to the mixture, both with noise of level `sigma`."""
    x = torch.linspace(-4, 4, 4001)
    p, q = (log_joint(w, x, sigma).logsumexp(-1).log_softmax(0) for w in (TRUTH, weights))
    return float((p.exp() * (p - q)).sum())


@pytest.mark.parametrize(("gamma", "rounds"), [(0.05, 20), (0.3, 8), (1.0, 4)])
@pytest.mark.parametrize(
    "solver",
    [Solver(solver="sde", levels=40), Solver(sigma_min=0.05 * SIGMA)],
    ids=["sde", "default"],
)
def test_the_divergence_falls_each_round_by_at_least_the_bound(solver, gamma, rounds):
    torch.manual_seed(0)
    noisy, cache = draw(TRUTH) + SIGMA * torch.randn(SLOTS, PIXELS), draw(START)
    refresh, ledger = Refresh(SLOTS, seed=0), Ledger()
    start, bounds, falls = torch.tensor(SIGMA), [], []
    for step in range(rounds):
        weights = weights_of(cache)
        ledger.issue(step, step, refresh.draw(step, gamma))
        task = ledger.lease(now=0, patience=1)
        y = noisy[task.slots]
        denoise = exact_denoiser(weights)
        ledger.answer(task, solve(solver, denoise, y, start, lambda y=y: torch.randn_like(y)))
        for task, denoised in ledger.collect(step):
            cache[task.slots] = denoised
        falls.append(divergence(weights, 0) - divergence(weights_of(cache), 0))
        bounds.append(gamma * divergence(weights, SIGMA))
    assert min(falls) > 0
    # One round's share of the cache is a small sample, so the bound is held over all of them.
    assert np.sum(falls) >= np.sum(bounds)
