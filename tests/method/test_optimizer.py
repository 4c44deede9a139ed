import copy

import pytest
import torch
from torch import nn

from sfbd.config.schema import Training
from sfbd.training.ema import ema_weight
from sfbd.training.flat import Layout
from sfbd.training.optimizer import Optimizer, learning_rate_share, orthogonalise, radam_rectifier


def network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(a, b, 3, padding=1) for a, b in ((1, 4), (4, 4), (4, 4), (4, 1))]
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def flat(module, **settings):
    train = Training(steps=100, warmup_steps=0, cooldown=0, **settings)
    layout = Layout(module, [layer.weight for layer in module[1:-1] if train.optimizer == "muon"])
    weights, gradients = layout.adopt(module)
    return weights, gradients, Optimizer(train, layout, weights, torch.float32)


def test_adam_on_the_flat_vector_is_torchs_adam():
    ours = network()
    theirs = copy.deepcopy(ours)
    _, gradients, optimizer = flat(ours, optimizer="adam", learning_rate=0.01)
    reference = torch.optim.Adam(theirs.parameters(), 0.01)
    for step in range(5):
        x = torch.randn(2, 1, 6, 6)
        gradients.zero_()
        reference.zero_grad()
        for module in (ours, theirs):
            module(x).square().mean().backward()
        optimizer.schedule(step, step)
        optimizer.step(gradients, torch.tensor(0.0))
        reference.step()
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert torch.allclose(a, b, atol=1e-5)


def test_the_rectifier_is_torchs_radam():
    weight = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    reference = torch.optim.RAdam([weight], 1.0)
    for count in range(1, 40):
        before, weight.grad = weight.item(), torch.ones_like(weight)
        reference.step()
        if count > 5:
            assert before - weight.item() == pytest.approx(radam_rectifier(count, 0.999), rel=1e-5)


@pytest.mark.parametrize("name", ["muon", "adam"])
@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_failed_step_changes_nothing(name, bad):
    weights, gradients, optimizer = flat(network(), optimizer=name)
    start = weights.clone()
    optimizer.schedule(0, 0)
    optimizer.step(gradients.normal_(), torch.tensor(0.0))
    assert (weights != start).all()
    state = [weights, optimizer.mean, optimizer.square, optimizer.count]
    before = [tensor.clone() for tensor in state]
    gradients.normal_()[::3] = bad
    optimizer.step(gradients, torch.tensor(1.0))
    assert all(map(torch.equal, state, before))


@pytest.mark.parametrize("shape", [(2, 16, 144), (2, 64, 16)])
def test_orthogonalising_brings_singular_values_near_one(shape):
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(1e-3 * torch.randn(shape)))
    assert values.min() > 0.6 and values.max() < 1.3


def test_the_rate_warms_up_and_cools_down():
    train = Training(steps=100, warmup_steps=10, cooldown=0.5)
    shares = [learning_rate_share(train, step, step) for step in (0, 9, 50, 75, 99)]
    assert shares == pytest.approx([0.1, 1, 1, 0.5, 0.02])


def test_the_average_has_its_half_life_once_it_has_ramped_up():
    train = Training(batch_size=500, ema_images=500_000, ema_ramp=0.05)
    assert ema_weight(train, 0) == 1
    assert (1 - ema_weight(train, 200)) ** 10 == pytest.approx(0.5)
    assert (1 - ema_weight(train, 10**6)) ** 1000 == pytest.approx(0.5)
