"""Samples go to the class that the model's private classifier finds."""

from unittest.mock import patch

import numpy as np
import pytest

from sfbd.model.labeller import Labeller


def sorted_by(opinion, labels, values=1):
    """Each image is the label that it was drawn as, and its index."""
    asked = []

    def draw(labels, indices):
        asked.extend(indices)
        return np.c_[labels, indices]

    with patch.object(Labeller, "predict", lambda self, images, random: opinion(images)):
        found = Labeller({}).sort(labels, values, draw, np.random.default_rng(0))
        return np.array(list(found)), len(asked)


@pytest.mark.parametrize("values", [1, 1 << 20])
def test_images_change_class_rather_than_go_to_waste(values):
    def opinion(images):
        return (images[:, 0] + (images[:, 1] % 4 == 0)) % 3

    labels = np.tile(np.arange(3), 300)
    images, drawn = sorted_by(opinion, labels, values)
    assert (opinion(images) == labels).all() and len(set(images[:, 1])) == 900
    assert 0.15 < (images[:, 0] != labels).mean() < 0.3 and drawn < 1200


def test_a_class_that_is_never_found_and_no_class_are_drawn_as_asked():
    labels = np.array([1, -1, 0, 1] * 20)
    images, _ = sorted_by(lambda images: np.zeros(len(images), int), labels)
    assert (images[labels != 0, 0] == labels[labels != 0]).all()
