import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_fidelity.metric_kid import KEY_METRIC_KID_MEAN, kid_features_to_metric
from torch_fidelity.metric_prc import calculate_precision_recall_full

from sfbd.errors import SfbdError
from sfbd.measures import distances
from sfbd.measures.copies import copy_rate
from sfbd.measures.distances import Moments, fid, frechet, kid, precision_recall
from sfbd.measures.neighbours import Nearest
from sfbd.pixels import to_unit

quick = settings(max_examples=25, deadline=None, derandomize=True)
counts = st.integers(2, 60)


def normal(seed: int, count: int, dimensions: int = 8) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, dimensions))


@quick
@given(counts)
def test_kid_of_equal_sets_is_that_of_torch_fidelity(count):
    a, b = normal(0, count), normal(1, count) + 0.5
    theirs = kid_features_to_metric(
        torch.tensor(a), torch.tensor(b), kid_subset_size=count, kid_subsets=1, verbose=False
    )
    assert kid(a, b) == pytest.approx(theirs[KEY_METRIC_KID_MEAN])


@quick
@given(counts, counts, st.data())
def test_kid_is_symmetric_and_uses_every_sample(m, n, data):
    a, b = normal(0, m), normal(1, n)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distances, "KID_BLOCK", 8)
        before = kid(a, b)
        assert before == kid(a, b) == pytest.approx(kid(b, a))
        a[data.draw(st.integers(0, m - 1))] += 1
        assert kid(a, b) != before


def test_kid_is_unbiased_with_two_references():
    values = [kid(normal(seed, 20), normal(1000 + seed, 2)) for seed in range(400)]
    assert abs(np.mean(values)) < 3 * np.std(values) / 20


def test_kid_is_not_misled_by_a_set_sorted_by_class():
    offsets = np.repeat([[-2.0], [2.0]], 1000, axis=0)
    a, b = normal(0, 2000) + offsets, normal(1, 2000) - offsets
    assert abs(kid(a, b)) < 0.01 * kid(a[:500], b[:500])


def test_half_precision_features_do_not_overflow():
    a, b = ((30 * normal(seed, 50)).astype(np.float16) for seed in (0, 1))
    assert kid(a, b) == kid(a.astype(np.float64), b.astype(np.float64))


@pytest.mark.parametrize(("figure", "least"), [(kid, 2), (fid, 2), (precision_recall, 4)])
def test_too_few_images_are_refused_with_the_number_needed(figure, least):
    with pytest.raises(SfbdError, match=f"at least {least} images"):
        figure(normal(0, 50), normal(1, least - 1))


@quick
@given(st.floats(0.1, 3), st.floats(-2, 2))
def test_fid_of_a_scaled_and_shifted_set_has_its_closed_form(scale, shift):
    a = normal(0, 100)
    a -= a.mean(axis=0)
    expected = 8 * shift**2 + (scale - 1) ** 2 * a.var(axis=0, ddof=1).sum()
    assert fid(a, scale * a + shift) == pytest.approx(expected, abs=1e-6)


@quick
@given(counts, counts)
def test_the_pixel_distance_is_fid_on_pixels_even_with_few_images(clothes, m, n):
    a, b = clothes[:m, :, ::5, ::5], clothes[100 : 100 + n, :, ::5, ::5]
    expected = fid(to_unit(a).reshape(m, -1), to_unit(b).reshape(n, -1))
    assert 0 < expected < 200
    a, b = Moments(to_unit(a)), Moments(to_unit(b))
    assert frechet(a, b) == pytest.approx(expected, abs=2e-3)
    assert frechet(a, a) == pytest.approx(0, abs=1e-4)


@quick
@given(st.integers(1, 40))
def test_moments_do_not_depend_on_the_batches(batches):
    x, moments = normal(0, 40) + 1e6, Moments()
    for batch in np.array_split(x, batches):
        moments.add(batch)
    np.testing.assert_allclose(moments.mean, x.mean(axis=0))
    np.testing.assert_allclose(moments.covariance, np.cov(x.T), atol=1e-8)


def test_a_collapsed_model_has_precision_without_recall(monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK_VALUES", 10_000)
    samples, references = (x.astype(np.float32) for x in (0.3 * normal(0, 200), normal(1, 300)))
    precision, recall = precision_recall(samples, references)
    assert precision > 0.9 and recall < 0.1
    whole = calculate_precision_recall_full(torch.tensor(samples), torch.tensor(references))
    assert (precision, recall) == pytest.approx(whole)


@quick
@given(counts, st.integers(1, 40), st.integers(1, 9))
def test_streamed_neighbours_are_the_nearest(m, n, batches):
    queries, references = normal(0, m) + 100, normal(1, n) + 100
    nearest = Nearest(queries, 3)
    for batch in np.array_split(references, batches):
        nearest.add(batch)
    every = np.linalg.norm(queries[:, None] - references, axis=2)
    np.testing.assert_allclose(nearest.distances, np.sort(every)[:, :3], atol=1e-3)
    found = np.take_along_axis(every, nearest.indices, axis=1)
    np.testing.assert_allclose(found, nearest.distances, atol=1e-3)


def test_the_copy_rate_counts_copies_even_of_repeated_references(clothes):
    samples = np.concatenate([clothes[:10] // 8 * 8, clothes[100:130]])
    assert copy_rate(samples, clothes[:50]) == 0.25
    assert copy_rate(samples, np.tile(clothes[:50], (2, 1, 1, 1))) == 0.25


def test_a_copy_is_under_a_third_as_far_as_the_next():
    references = np.array([0, 200], np.uint8).reshape(2, 1, 1, 1)
    rates = [copy_rate(np.full((1, 1, 1, 1), x, np.uint8), references) for x in (49, 51, 151)]
    assert rates == [1, 0, 1]


def test_the_copy_rate_says_what_it_needs(clothes):
    with pytest.raises(SfbdError, match="2 different reference"):
        copy_rate(clothes[:5], clothes[[7, 7]])
    with pytest.raises(SfbdError, match="cannot be compared"):
        copy_rate(clothes[:5], clothes[:5, :, :20])
