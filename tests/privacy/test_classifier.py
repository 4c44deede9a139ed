import numpy as np
import pytest
import torch

from sfbd.errors import SfbdError
from sfbd.measures.classifier import balanced_accuracy, train_classifier
from sfbd.pixels import to_unit


def shades(shape, count=40):
    """Noise that is lighter for label 2 than for label 0. No image has label 1."""
    labels = np.arange(count) % 2 * 2
    noise = np.random.default_rng(count).integers(0, 150, (count, *shape))
    return (noise + 50 * labels[:, None, None, None]).astype(np.uint8), labels


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 9, 20), (1, 70, 70)])
def test_any_shape_is_learned_from_bytes_and_told_from_floats(shape):
    images, labels = shades(shape)
    images.flags.writeable = False
    classifier = train_classifier(images, labels, 30, symmetry="turns")
    unseen, truth = shades(shape, 60)
    least = 0.7 if shape == (1, 1, 1) else 1
    assert balanced_accuracy(classifier.predict(to_unit(unseen)), truth) >= least


def test_the_seed_alone_decides_and_the_global_generator_is_left_alone():
    images, labels = shades((1, 8, 8))
    before = torch.get_rng_state()
    a, b, c = (train_classifier(images, labels, 2, seed=seed).logits(images) for seed in (1, 1, 2))
    assert torch.equal(a, b) and not torch.equal(a, c)
    assert torch.equal(torch.get_rng_state(), before)


def test_always_naming_the_largest_class_scores_as_guessing():
    assert balanced_accuracy(np.zeros(10, int), np.array([0] * 9 + [3])) == 0.5


def test_images_without_any_label_are_refused():
    with pytest.raises(SfbdError, match="images that have labels"):
        train_classifier(np.zeros((2, 1, 8, 8), np.uint8), np.array([-1, -1]))
