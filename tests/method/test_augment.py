import torch

from sfbd.diffusion.augment import augment, jitter


def test_noisy_images_keep_their_noise_and_clean_ones_are_warped():
    torch.manual_seed(0)
    images, noisy = 0.2 * torch.randn(200, 1, 16, 24), torch.arange(200) < 100
    changed, labels = augment(images, noisy, 1.0)
    assert changed[noisy].flatten(1).sort().values.equal(images[noisy].flatten(1).sort().values)
    assert not labels[noisy, 2:].any()
    assert changed[~noisy].std() < 0.19
    assert labels[~noisy, 2:].all()


def test_jitter_keeps_edges_sharp_and_the_background_black():
    torch.manual_seed(0)
    images = torch.full((200, 1, 28, 28), -1.0)
    images[:, :, 8:20, 6:14] = 0
    moved = jitter(images)
    assert all(len(image.unique()) == 2 and image.min() == -1 for image in moved)
    assert len({tuple((image > -1).flatten().tolist()) for image in moved}) > 150
    assert (moved > -1).sum((1, 2, 3)).sub(96).abs().max() < 60
