"""The quick sampler's two shortcuts, against what they stand for."""

import pytest
import torch

from sfbd.config.schema import Network, Sampler, Scale
from sfbd.data.spectrum import transform
from sfbd.diffusion.precondition import build_predictor
from sfbd.model.sampling import generate, guided, start

SHAPE = 3, 8, 8
QUICK = Sampler(quick=True, levels=5, sigma_max=2, guidance=2, guidance_sigma=0.5)


@pytest.fixture
@torch.no_grad()
def predictor():
    torch.manual_seed(0)
    built = build_predictor(Network(patch=2), Scale(sigma_data=0.1), SHAPE, 2).requires_grad_(False)
    for layer in built.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()  # As built, the network is silent.
    return built


def test_the_start_has_the_datas_mean_and_spectrum_with_the_levels_noise(predictor):
    predictor.mean.uniform_(-1, 1)
    predictor.variance.uniform_(0, 40)
    predictor.colours.copy_(torch.linalg.qr(torch.randn(3, 3))[0])
    x = start(predictor, QUICK, torch.randn(8000, *SHAPE)) - predictor.mean
    coefficients = transform(x, predictor.colours, predictor.rows, predictor.columns)
    assert torch.allclose(coefficients.square().mean(0), predictor.variance + 4, rtol=0.08)


def test_guidance_in_one_pass_moves_the_prediction_as_a_second_pass_would(predictor):
    x, labels = torch.randn(4, *SHAPE) / 4, torch.tensor([0, 1, -1, 1])
    sigma = torch.tensor([1, 1, 1, 0.3]).view(-1, 1, 1, 1)
    plain = guided(predictor, QUICK, x, sigma, labels, guide=False)
    one, two = (
        guided(predictor, QUICK.model_copy(update={"quick": quick}), x, sigma, labels, True) - plain
        for quick in (True, False)
    )
    assert (one - two)[:2].norm() < 0.1 * two[:2].norm()
    # No class, or a low level, gets none.
    assert one[2:].norm() < 0.01 * one[:2].norm()


def test_a_quick_sample_takes_one_pass_a_level(predictor):
    passes = []
    predictor.network.register_forward_hook(lambda *_: passes.append(1))
    generate(predictor, QUICK, torch.tensor([0]), lambda: torch.randn(1, *SHAPE))
    assert len(passes) == QUICK.levels
