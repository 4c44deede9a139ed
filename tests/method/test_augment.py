import pytest
import torch

from sfbd.config.schema import Config, Training
from sfbd.diffusion.augment import augment, jitter
from sfbd.training.batch import Batch
from sfbd.training.objective import batch_losses

MIRROR, UPEND, TRANSPOSE = 0, 1, 9


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_noisy_images_keep_their_noise_and_clean_ones_are_warped():
    images, noisy = 0.2 * torch.randn(200, 1, 16, 24), torch.arange(200) < 100
    changed, labels = augment(Training(augment=1), images, noisy, *torch.zeros(2, 200, dtype=bool))
    assert changed[noisy].flatten(1).sort().values.equal(images[noisy].flatten(1).sort().values)
    assert labels[noisy, :2].any(0).all() and not labels[noisy, 2:].any()
    assert changed[~noisy].std() < 0.19
    assert labels[~noisy, 2:9].all()


@pytest.mark.parametrize("settings", [{"augment": 0.12}, {"symmetry": "mirror"}, {"jitter": 1}])
def test_an_image_is_changed_exactly_when_its_label_says_so(settings):
    images, jittered = torch.rand(400, 3, 8, 12), (torch.arange(400) < 100) & ("jitter" in settings)
    result, labels = augment(
        Training(**settings), images, torch.zeros(400, dtype=bool), jittered, jittered
    )
    assert torch.equal((result != images).flatten(1).any(1), labels.any(1))
    assert labels.any(1).sum() >= 100


def test_the_labels_undo_every_turn():
    images, none = torch.randn(200, 2, 6, 6), torch.zeros(200, dtype=bool)
    result, labels = augment(Training(symmetry="turns"), images, ~none, none, none)
    assert len(labels.unique(dim=0)) == 8
    for image, turned, told in zip(images, result, labels, strict=True):
        turned = turned.mT if told[TRANSPOSE] else turned
        flips = [axis for axis, label in ((1, UPEND), (2, MIRROR)) if told[label]]
        assert turned.flip(flips).equal(image)


def test_a_side_marker_changes_sides_only_in_rows_of_detail_and_the_network_is_told():
    images, every = torch.full((300, 1, 28, 28), -1.0), torch.ones(300, dtype=bool)
    images[:, :, 10:18, 3:8] = 1
    detail = torch.arange(300) < 250
    result, labels = augment(Training(jitter=1), images, ~every, every, detail)
    on_the_right = result[..., 14:].amax((1, 2, 3)) > -1
    assert on_the_right.equal(labels[:, MIRROR].bool()) and on_the_right.sum() > 100
    assert not on_the_right[~detail].any()


def test_jitter_keeps_edges_sharp_and_the_background_black():
    images = torch.full((200, 1, 28, 28), -1.0)
    images[:, :, 8:20, 6:14] = 0
    moved, _ = jitter(images, torch.ones(200, dtype=bool), 0.04, 0.15, 0.25)
    assert all(len(image.unique()) == 2 and image.min() == -1 for image in moved)
    assert len({tuple((image > -1).flatten().tolist()) for image in moved}) > 70
    assert (moved > -1).sum((1, 2, 3)).sub(96).abs().max() < 60


@pytest.mark.parametrize("symmetry", ["none", "mirror"])
def test_a_mirrored_image_keeps_its_class_only_in_a_symmetric_set(symmetry):
    every, told = torch.ones(200, dtype=bool), {}
    levels = torch.zeros(200, 1, 1, 1), torch.full((200, 1, 1, 1), 0.1)
    batch = Batch(torch.rand(200, 1, 8, 8), *levels, every.long(), every, ~every)

    def predict(x, sigma, labels, warps):
        told.update(labels=labels, mirrored=warps[:, MIRROR] > 0)
        return x

    config = Config(preset="", train=Training(jitter=1, symmetry=symmetry))
    batch_losses(config, batch, torch.ones(1, 1, 1), predict, predict)
    assert 50 < told["mirrored"].sum() < 150
    assert (told["labels"] == -1).equal(told["mirrored"] & (symmetry == "none"))
