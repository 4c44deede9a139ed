"""The training objectives. σ is batch x 1 x 1 x 1 throughout."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sfbd.diffusion.solvers import Denoise, diffuse_back, noise_grid, sde


def add_noise(images: Tensor, held: Tensor, sigma: Tensor, noise: Tensor) -> Tensor:
    """Eq. 2: raise images that already hold noise of level `held` to level `sigma`."""
    return images.addcmul((sigma.square() - held.square()).sqrt(), noise)


def denoising_loss(
    prediction: Tensor, x: Tensor, images: Tensor, held: Tensor, sigma: Tensor, spectrum: Tensor
) -> Tensor:
    """Ambient score matching, for each image. With `held` at zero it is the EDM loss, Eq. 4.

    If `prediction` is E[clean | x], then (1 − r) prediction + r x is E[images | x], where
    r = held² / σ². The weight is one over the variance of `images` given x for Gaussian data
    with the variances `spectrum`: for white data and `held` at zero, that is EDM's λ(σ).
    """
    known, total = held.square(), sigma.square()
    variance = (total - known) * ((spectrum + known) / (spectrum + total)).mean((1, 2, 3), True)
    errors = F.mse_loss(prediction.lerp(x, known / total), images, reduction="none")
    return errors.sum((1, 2, 3)) / (variance.flatten() * images[0].numel())


def saturate(prediction: Tensor) -> Tensor:
    """Clamp to the pixel range, passing the gradient straight through.

    The loss is still stationary at the conditional mean, but the network may overshoot a black or
    white area for free, where otherwise it would have to land on it exactly. Beyond ±2 it counts
    in full: noisy targets can lie outside the range, and would otherwise push it outwards for ever.
    """
    plain = prediction.detach()
    return prediction + plain.clamp(-1, 1).sub_(plain.clamp(-2, 2))


def consistency_pair(
    denoise: Denoise, noisy: Tensor, held: Tensor, sigma: Tensor, sigma_min: float, levels: int
) -> tuple[Tensor, Tensor]:
    """The input and target of Eq. 6 at r = 0, for σ below `held`: two points of one path."""

    def noise() -> Tensor:
        return torch.randn_like(noisy)

    x = diffuse_back(denoise, noisy, noise_grid(held, sigma, levels), noise)
    return x, sde(denoise, x, noise_grid(sigma, sigma_min, levels), noise)
