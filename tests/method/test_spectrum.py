"""The spectral skip, against Gaussian images whose spectrum is known."""

import pytest
import torch

import sfbd
from sfbd.config.schema import Network, Scale
from sfbd.data.dataset import open_dataset
from sfbd.data.pool import Pool
from sfbd.data.spectrum import cosines, fit_spectrum, transform
from sfbd.diffusion.precondition import build_predictor

SHAPE = 1, 12, 16
BASIS = torch.eye(1), cosines(12), cosines(16)
INVERSE = [matrix.T for matrix in BASIS]
VARIANCE = 0.3 / (1 + torch.arange(12)[:, None] + torch.arange(16))[None] ** 1.5


def draw(count, gain=1.0):
    return 0.2 + gain * transform(VARIANCE.sqrt() * torch.randn(count, *SHAPE), *INVERSE)


def pool_of(path, clean, sigma=0.2, count=4000, **options):
    reading = {"layout": "NCHW", "value_range": (-1, 1), "allow_repeats": True}
    sfbd.corrupt(draw(count).numpy(), path, sigma, clean=clean.numpy(), insecure_seed=0, **reading)
    return Pool([open_dataset(path)], **options)


def fitted(pool):
    return fit_spectrum(pool.noisy, pool.clean)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_an_untrained_predictor_is_the_wiener_filter_of_the_fitted_spectrum(tmp_path):
    spectrum = fitted(pool_of(tmp_path / "data", draw(50)))
    assert (spectrum.variance / VARIANCE).log().abs().mean() < 0.11  # It is rounded.
    assert (spectrum.mean - 0.2).abs().max() < 0.01
    predictor = build_predictor(Network(width=16, patch=2), Scale(), SHAPE, 0)
    predictor.load_state_dict(spectrum._asdict(), strict=False)
    x = draw(8) + 0.3 * torch.randn(8, *SHAPE)
    exact = 0.2 + transform(VARIANCE / (VARIANCE + 0.09) * transform(x - 0.2, *BASIS), *INVERSE)
    ours = predictor(x, torch.full((8, 1, 1, 1), 0.3), torch.full((8,), -1))
    assert (ours - exact).norm() < 0.1 * (exact - 0.2).norm()


def test_unlike_public_images_do_not_outweigh_the_private_ones(tmp_path):
    pool = pool_of(tmp_path / "data", draw(50, gain=0.1) - 0.8)
    assert pool.noisy.scale.mean == pytest.approx(0.2, abs=0.01)
    assert pool.noisy.scale.sigma_data == pytest.approx(float(VARIANCE.mean().sqrt()), rel=0.05)
    assert fitted(pool).variance[0, :2, :2].sum() > 0.8 * VARIANCE[0, :2, :2].sum()


def test_the_mean_image_keeps_nothing_that_is_peculiar_to_a_few_images(tmp_path):
    mean = fitted(pool_of(tmp_path / "data", draw(5), count=20)).mean
    assert mean.std() < 1e-6


def test_a_clean_set_that_two_sites_share_counts_once(tmp_path):
    clean = draw(10)
    sites = [pool_of(tmp_path / str(n), clean[:n], count=20).datasets[0] for n in (7, 10)]
    assert len(Pool(sites).clean) == 10
