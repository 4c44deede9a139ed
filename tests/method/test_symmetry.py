import numpy as np
import pytest

from sfbd.data.pool import ImageSet
from sfbd.data.symmetry import find_symmetry
from sfbd.measures.classifier import symmetry_of

NONE = np.full(600, -1)


def plain(count=600, shape=(16, 16)):
    return 0.3 * np.random.default_rng(0).standard_normal((count, 1, *shape), np.float32)


@pytest.mark.parametrize(
    ("marked", "symmetry"),
    [(np.s_[7:9, 7:9], "turns"), (np.s_[:2, :], "mirror"), (np.s_[7:9, :2], "none")],
)
def test_symmetry_is_read_from_where_things_are(marked, symmetry):
    images = plain()
    images[:, 0, *marked] += 1
    assert find_symmetry(ImageSet.of(images, NONE)) == symmetry


def test_horizons_show_an_upright_that_the_mean_image_does_not():
    images = plain() + plain(shape=(16, 1))
    assert find_symmetry(ImageSet.of(images, NONE)) == "mirror"


def test_a_letter_anywhere_shows_a_mirror():
    images, random = plain(), np.random.default_rng(1)
    for image, (top, left) in zip(images, random.integers(0, 16, (600, 2)), strict=True):
        letter = np.zeros((16, 16))
        letter[range(5), range(5)] = letter[0, :4] = 2
        image += np.roll(letter, (top, left), (0, 1))
    assert find_symmetry(ImageSet.of(images, NONE)) == "none"


def test_classes_that_mirror_each_other_are_not_symmetric():
    images, side = plain() + 3 * plain(shape=(1, 1)), np.arange(600) % 2
    images[side == 0, 0, 7:9, 2:4] += 0.6
    images[side == 1, 0, 7:9, 12:14] += 0.6
    assert find_symmetry(ImageSet.of(images, side)) == "none"
    assert symmetry_of(images, side) == "none"


def test_one_rare_class_decides():
    images, labels = plain(), (np.arange(600) < 40).astype(int)
    assert find_symmetry(ImageSet.of(images, labels)) == "turns"
    images[:40, 0, 6:10, :3] += 1
    assert find_symmetry(ImageSet.of(images, labels)) == "none"


def test_a_class_too_small_to_judge_allows_nothing():
    assert find_symmetry(ImageSet.of(plain(), (np.arange(600) < 10).astype(int))) == "none"


def test_a_classifier_may_turn_what_has_an_upright_if_its_class_stays():
    images, bright = plain(), np.arange(600) % 2
    images[:, 0, :3, :3] += 1
    images[bright == 1] += 0.3
    assert (find_symmetry(ImageSet.of(images, bright)), symmetry_of(images, bright)) == (
        "none",
        "turns",
    )
