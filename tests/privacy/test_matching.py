import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.audit import jpeg, measure, noise, plant
from sfbd.privacy.matching import match, thumbnails, turn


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
    st.integers(0, 3),
    st.integers(0, 4),
)
def test_a_copy_of_any_shape_is_traced(channels, height, width, view, index):
    images = np.random.default_rng(0).integers(0, 256, (6, channels, height, width), np.uint8)
    copy = np.flip(images[index], [(), 2, 1, (1, 2)][view])
    matches = search(np.stack([copy, images[5]]), images[:5])
    assert matches.is_copy.tolist() == [True, False]
    assert (matches.original[0], matches.view[0]) == (index, view)


def test_every_turn_of_a_square_is_traced_and_can_be_repeated(clothes):
    copies = np.stack([np.rot90(clothes[i, ..., :: (-1) ** (i // 4)], i, (1, 2)) for i in range(8)])
    matches = search(copies, clothes[:50])
    assert matches.is_copy.all() and matches.original.tolist() == list(range(8))
    assert np.array_equal(turn(torch.tensor(clothes[:8]), torch.tensor(matches.view)), copies)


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
