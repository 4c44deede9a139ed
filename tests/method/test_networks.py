import pytest
import torch
from torch.nn import functional as F

from sfbd.config.schema import Network, Scale
from sfbd.diffusion.precondition import build_predictor
from sfbd.networks.layers import Attention, Dropout, GroupNorm
from sfbd.networks.winograd import WinogradConv


def small(kind, shape, classes=0, scale=Scale()):  # noqa: B008
    network = Network(
        kind=kind, width=16, multipliers=(1, 2, 2), blocks=(1, 1, 1), patch=2, attention=True
    )
    return build_predictor(network, scale, shape, classes).place(torch.device("cpu"), torch.float32)


@pytest.mark.parametrize("kind", ["spectral", "plain", "ddpm++", "ncsn++"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 30, 30), (3, 32, 64), (1, 5, 7), (1, 1, 1)])
def test_any_size_works_and_every_parameter_has_a_gradient(kind, shape):
    denoiser, x = small(kind, shape, classes=2), torch.randn(2, *shape)
    output = denoiser(x, torch.ones(2, 1, 1, 1), torch.tensor([-1, 1]))
    output.square().sum().backward()
    assert output.shape == x.shape
    assert all(p.grad is not None and p.grad.isfinite().all() for p in denoiser.parameters())


@pytest.mark.parametrize("kind", ["spectral", "plain", "ddpm++", "ncsn++"])
def test_the_compiler_sees_one_graph_as_cuda_graphs_need(kind):
    network = Network(kind=kind, width=128, dropout=0.1, attention=True)
    denoiser = build_predictor(network, Scale(), (3, 16, 16), 2).place(
        torch.device("cpu"), torch.bfloat16
    )
    inputs = torch.randn(2, 3, 16, 16), torch.ones(2, 1, 1, 1), torch.tensor([-1, 1])
    torch.compile(denoiser, fullgraph=True, dynamic=False, backend="eager")(
        *inputs
    ).sum().backward()


def test_an_untrained_denoiser_is_the_best_one_for_gaussian_data():
    denoiser = small("plain", (1, 8, 8), scale=Scale(mean=0.2, sigma_data=0.1))
    x, sigma = torch.randn(3, 1, 8, 8), torch.tensor([0.01, 0.1, 5.0]).view(3, 1, 1, 1)
    exact = 0.2 + 0.1**2 / (0.1**2 + sigma**2) * (x - 0.2)
    assert torch.allclose(denoiser(x, sigma, torch.full((3,), -1)), exact, atol=1e-4)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("size", [(1, 16, 16), (13, 20, 40), (2, 18, 16), (2, 17, 16)])
@pytest.mark.parametrize("layout", [torch.channels_last, torch.contiguous_format])
def test_winograd_agrees_with_torch_forwards_and_backwards(layout, size, dtype, tolerance):
    torch.manual_seed(0)
    layer = WinogradConv(144, 128, 3, padding=1).to(memory_format=layout)
    torch.nn.init.normal_(layer.bias, std=0.3)
    x = torch.randn(size[0], 144, *size[1:]).contiguous(memory_format=layout).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=dtype == torch.bfloat16):
        ours = layer(x.to(dtype))
    theirs = F.conv2d(x, layer.weight, layer.bias, padding=1)
    assert ours.dtype == dtype
    inputs, upstream = [x, layer.weight, layer.bias], torch.randn_like(theirs)
    results = [(y, *torch.autograd.grad(y, inputs, upstream)) for y in (ours.float(), theirs)]
    for got, expected in zip(*results, strict=True):
        assert (got - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("kind", ["ddpm++", "ncsn++"])
def test_a_wide_network_in_bfloat16_follows_float32(kind):
    torch.manual_seed(0)
    network = Network(kind=kind, width=128, multipliers=(1, 1), blocks=(1, 1))
    denoiser, x = build_predictor(network, Scale(), (3, 16, 16), 0), torch.randn(2, 3, 16, 16)
    for layer in denoiser.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()  # As built, the residual branches are silent.

    def output_and_gradient(dtype):
        denoiser.place(torch.device("cpu"), dtype)
        y = denoiser(x, torch.full((2, 1, 1, 1), 5.0), torch.full((2,), -1))
        gradients = torch.autograd.grad((y - x).square().sum(), list(denoiser.parameters()))
        return y, torch.cat([gradient.flatten() for gradient in gradients])

    for got, expected in zip(
        *map(output_and_gradient, (torch.bfloat16, torch.float32)), strict=True
    ):
        assert (got - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("channels", [24, 32])
def test_group_norm_in_bfloat16_agrees_with_torch_forwards_and_backwards(channels):
    torch.manual_seed(0)
    layer = GroupNorm(2, channels)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter)
    x = (torch.randn(3, 6, 5, channels).permute(0, 3, 1, 2) + 1).requires_grad_()
    ours, theirs = layer(x.bfloat16()), F.group_norm(x, 2, layer.weight, layer.bias, 1e-6)
    assert ours.dtype == torch.bfloat16 and ours.is_contiguous(memory_format=torch.channels_last)
    inputs, upstream = [x, *layer.parameters()], torch.randn_like(theirs)
    results = [(y, *torch.autograd.grad(y, inputs, upstream)) for y in (ours.float(), theirs)]
    for got, expected in zip(*results, strict=True):
        assert (got - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize("share", [0.0, 0.13, 0.9])
def test_dropout_drops_its_share_independently_and_the_gradient_follows(share):
    torch.manual_seed(0)
    layer, x = Dropout(share), (torch.rand(3, 33, 31, 29) + 1).requires_grad_()
    y = layer(x)
    dropped = (y == 0).float()
    assert dropped.mean() == pytest.approx(share, abs=0.005)
    assert (dropped[:, 1:] * dropped[:, :-1]).mean() == pytest.approx(share**2, abs=0.005)
    [gradient] = torch.autograd.grad(y.sum(), x)
    assert gradient.allclose((1 - dropped) / (1 - share)) and y.allclose(x * gradient)
    assert layer.eval()(x).equal(x)


def test_attention_on_a_cpu_agrees_with_the_fused_kernel(monkeypatch):
    torch.manual_seed(0)
    block, x = Attention(64, torch.nn.Identity(), heads=2), 3 * torch.randn(2, 64, 4, 3)
    block.out.reset_parameters()
    ours = block(x)
    monkeypatch.setattr("sfbd.networks.layers.is_eager_cpu", lambda _: False)
    assert torch.allclose(ours, block(x), atol=1e-5)
