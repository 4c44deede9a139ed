import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.audit import jpeg, measure, noise, plant
from sfbd.privacy.matching import match, thumbnails


def search(images, originals):
    return match(thumbnails(images), thumbnails(originals))


@pytest.mark.parametrize(("count", "duplicates"), [(50, False), (50, True), (1000, True)])
def test_planted_copies_are_found_and_fresh_images_are_not_accused(clothes, count, duplicates):
    shares = measure(clothes[:count], clothes[-200:], planted=30, duplicates=duplicates)
    assert shares.pop("fresh") <= 0.02
    assert np.mean(list(shares.values())) >= 0.95


@settings(max_examples=20, deadline=None, derandomize=True)
@given(
    st.sampled_from([1, 3]),
    st.integers(8, 80),
    st.integers(8, 80),
    st.booleans(),
    st.integers(0, 4),
)
def test_a_copy_of_any_shape_is_traced(channels, height, width, mirrored, index):
    images = np.random.default_rng(0).integers(0, 256, (6, channels, height, width), np.uint8)
    copy = images[index, ..., ::-1] if mirrored else images[index]
    matches = search(np.stack([copy, images[5]]), images[:5])
    assert matches.is_copy.tolist() == [True, False]
    assert (matches.original[0], matches.mirrored[0]) == (index, mirrored)


def test_a_copy_is_found_among_more_near_duplicates_than_candidates(clothes):
    rng = np.random.default_rng(0)
    frames = np.stack([noise(clothes[0], rng) for _ in range(40)])
    matches = search(plant(clothes[[0, 0]], jpeg, rng), np.concatenate([frames, clothes[1:100]]))
    assert matches.is_copy.all()


def test_flat_images_are_copies_of_nothing(clothes):
    flat = np.stack([np.full_like(clothes[0], value) for value in (0, 77, 255)])
    matches = search(np.concatenate([flat, clothes[100:101]]), np.concatenate([flat, clothes[:3]]))
    assert not matches.is_copy.any()
    assert np.isfinite(matches.ratio).all()
