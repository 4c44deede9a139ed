"""No original value gets several draws of noise, which could be averaged."""

import numpy as np
import pytest

from data.samples import nearest, photos, save, save_all
from sfbd import SfbdError, corrupt
from sfbd.data.dataset import open_dataset
from sfbd.sources.repeats import near_copies


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_re_encoded_copy_is_noised_once(tmp_path, out):
    images = photos(9, 32, 32)
    source = save_all(tmp_path / "in", images[:8])
    for index in (0, 1, 8):
        save(source / f"copy{index}.jpg", images[index], quality=75)
    summary = corrupt(source, out, 0.05, clean=images[8:], insecure_seed=0)
    assert sorted(nearest(open_dataset(out).noisy, images)) == list(range(8))
    assert "Near copies left out, such as re-encoded ones: 3" in summary.notes
    assert corrupt(source, tmp_path / "all", 0.05, allow_repeats=True).noisy == 11


@pytest.mark.parametrize("seed", range(5))
def test_one_of_each_crowd_of_copies_is_kept(seed):
    random = np.random.default_rng(seed)
    owners = random.permutation(np.repeat(np.arange(200), random.choice([1, 2, 40], 200)))
    small = random.integers(5, 250, (200, 256))[owners] + random.integers(-2, 3, (len(owners), 256))
    rows = np.arange(len(owners))
    copies = near_copies(small.astype(np.uint8), rows, rows)
    assert sorted(np.delete(owners, list(copies))) == list(range(200))


def test_a_set_of_mostly_near_copies_is_refused(out):
    images = photos(1).repeat(10, axis=0)
    images[:, 0, 0, 0] = range(10)
    with pytest.raises(SfbdError, match=r"9 of 10 images are near copies.*--allow-repeats"):
        corrupt(images, out, 0.2)


def test_averaging_a_grey_images_channels_gains_nothing(out):
    images = photos(2, 64, 64)
    images[0] = images[0, ..., :1]
    assert "three channels: 1\n" in str(corrupt(images, out, 0.2, insecure_seed=0))
    noisy = open_dataset(out).noisy.astype(float)
    noise = noisy[np.argsort(nearest(noisy, images))] - (images.transpose(0, 3, 1, 2) / 127.5 - 1)
    assert noise.mean(axis=1).std(axis=(1, 2)) == pytest.approx([0.2, 0.2 / 3**0.5], rel=0.05)


def test_many_grey_images_among_colour_are_refused(out):
    images = photos(10)
    images[1:] = images[1:, ..., :1]
    with pytest.raises(SfbdError, match=r"9 of the 10 .* are grey.*--grey"):
        corrupt(images, out, 0.2)
    assert corrupt(images, out, 0.2, grey=True).shape == (1, 16, 16)


def test_a_private_image_is_never_enlarged(tmp_path, out):
    source = save_all(tmp_path / "in", [*photos(3), photos(1, 8, 40, seed=1)[0]])
    with pytest.raises(SfbdError, match=r"4 of the 4 .* enlarged to 32x32.*--size"):
        corrupt(source, out, 0.2, size=32)
    summary = corrupt(source, out, 0.2, size=16, clean=photos(1, 8, 8, seed=2))
    assert (summary.noisy, summary.clean) == (3, 1)
    assert "Left out as smaller than the size: 1 (0003.png)" in summary.notes
