"""The losses against Gaussian data, whose best denoiser is linear and known."""

import pytest
import torch

from sfbd.diffusion.losses import add_noise, consistency_pair, denoising_loss, saturate

SIGMA_DATA, COUNT = 0.4, 400_000


def level(value):
    return torch.full((1, 1, 1, 1), value)


@pytest.mark.parametrize(("floor", "sigma"), [(0.0, 0.1), (0.0, 2.0), (0.2, 0.3), (0.59, 1.0)])
def test_the_loss_is_least_at_the_clean_posterior_mean_and_is_one_there(floor, sigma):
    torch.manual_seed(0)
    clean = SIGMA_DATA * torch.randn(1, 1, 1, COUNT)
    images = clean + floor * torch.randn_like(clean)
    x = add_noise(images, level(floor), level(sigma), torch.randn_like(images))
    assert float(x.var()) == pytest.approx(SIGMA_DATA**2 + sigma**2, rel=0.01)

    white = torch.full((1, 1, 1), SIGMA_DATA**2)

    def loss(gain):
        return float(denoising_loss(gain * x, x, images, level(floor), level(sigma), white))

    # The loss is a parabola in the gain, so three values give its minimum.
    low, middle, high = loss(-1), loss(0), loss(1)
    best = (low - high) / (2 * (low - 2 * middle + high))
    exact = SIGMA_DATA**2 / (SIGMA_DATA**2 + sigma**2)
    assert best == pytest.approx(exact, abs=0.005)
    assert loss(exact) == pytest.approx(1, abs=0.01)


def test_saturation_keeps_the_mean_as_the_answer_and_forgives_overshoot():
    def gradient(prediction, targets):
        value = torch.tensor(prediction, requires_grad=True)
        (saturate(value) - torch.tensor(targets)).square().mean().backward()
        return float(value.grad)

    assert gradient(-0.5, [-1.0, 0.0]) == 0
    assert gradient(-1.5, [-1.0, -1.0]) == 0
    assert gradient(-1.5, [-1.0, 0.0]) < 0
    # Noisy targets whose mean is below black push outwards, but only so far.
    assert gradient(-1.5, [-1.5, -1.0]) > 0 > gradient(-2.5, [-1.5, -1.0])


def test_the_exact_denoiser_is_consistent():
    def denoise(x, sigma):
        return SIGMA_DATA**2 / (SIGMA_DATA**2 + sigma**2) * x

    torch.manual_seed(0)
    noisy = (SIGMA_DATA**2 + 0.59**2) ** 0.5 * torch.randn(1, 1, 1, 100_000)
    x, target = consistency_pair(denoise, noisy, level(0.59), level(0.3), 0.01, 100)
    assert float(x.var()) == pytest.approx(SIGMA_DATA**2 + 0.3**2, rel=0.03)
    assert float((x * target).mean() / x.var()) == pytest.approx(denoise(1.0, 0.3), abs=0.01)
