"""From noise to images: the reverse process with a model's own settings."""

import torch
from torch import Tensor

from sfbd.config.schema import Sampler, Solver
from sfbd.diffusion.precondition import Predictor, SpectralPredictor
from sfbd.diffusion.solvers import Noise, solve


def generate(predictor: Predictor, settings: Sampler, labels: Tensor, noise: Noise) -> Tensor:
    """New images. The first call of `noise` gives the start, and the rest the solver's own."""
    can_guide = settings.guidance != 1 and bool((labels >= 0).any())

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        worth_it = can_guide and bool(sigma.max() > settings.guidance_sigma)
        return guided(predictor, settings, x, sigma, labels, worth_it)

    x = start(predictor, settings, noise())
    return solve(settings, denoise, x, x.new_full((len(x), 1, 1, 1), settings.sigma_max), noise)


def start(predictor: Predictor, settings: Sampler, noise: Tensor) -> Tensor:
    """At high levels the images are nearly Gaussian, so those levels need no network."""
    if settings.quick and isinstance(predictor, SpectralPredictor):
        return predictor.gaussian(noise, settings.sigma_max)
    return predictor.scale.mean + settings.sigma_max * noise


def guided(
    predictor: Predictor, settings: Sampler, x: Tensor, sigma: Tensor, labels: Tensor, guide: bool
) -> Tensor:
    """D(x, σ) as the sampler uses it. Without `guide`, the work of guidance is spared."""
    pull = (settings.guidance - 1) * (sigma > settings.guidance_sigma)
    within = 1 + pull.flatten() if guide and settings.quick else None
    prediction = predictor(x, sigma, labels, None, settings.boost, within)
    if guide and not settings.quick:
        anything = predictor(x, sigma, torch.full_like(labels, -1), None, settings.boost)
        prediction = prediction + pull * (prediction - anything)
    return prediction.clamp(-1, 1)


def restore(
    predictor: Predictor,
    settings: Solver,
    noisy: Tensor,
    sigma: Tensor,
    labels: Tensor,
    noise: Noise,
) -> Tensor:
    """D-Proj, Eq. 8: clean images that could lie behind `noisy`."""

    def denoise(x: Tensor, sigma: Tensor) -> Tensor:
        return predictor(x, sigma, labels, None, settings.boost).clamp(-1, 1)

    return solve(settings, denoise, noisy, sigma, noise)
