from statistics import NormalDist

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sfbd.errors import SfbdError
from sfbd.privacy.ranking import rank, share_interval

scores = st.lists(st.integers(-5, 5), min_size=1, max_size=30)


@settings(max_examples=50, deadline=None, derandomize=True)
@given(scores, scores)
def test_auc_is_the_share_of_pairs_in_order(members, others):
    pairs = (np.sign(np.subtract.outer(members, others)) + 1) / 2
    ranking = rank(members, others)
    assert ranking.auc == pytest.approx(pairs.mean())
    assert ranking.auc == pytest.approx(1 - rank(others, members).auc)
    assert 0 < ranking.others_error < ranking.error


def test_shifted_normals_give_the_known_figures():
    members, others = np.random.default_rng(0).normal([[1], [0]], size=(2, 50_000))
    ranking, normal = rank(members, others), NormalDist()
    assert ranking.auc == pytest.approx(normal.cdf(0.5**0.5), abs=0.005)
    assert ranking.found == pytest.approx(normal.cdf(1 - normal.inv_cdf(0.99)), abs=0.007)


@pytest.mark.parametrize("groups", [1, 8])
def test_the_errors_are_the_spread_of_repeated_draws(groups):
    rng = np.random.default_rng(0)
    labels = np.arange(80) % groups, np.arange(48) % groups
    fixed = rng.normal(0.3, size=80)
    both = [rank(rng.normal(0.3, size=80), rng.normal(size=48), *labels) for _ in range(300)]
    one = [rank(fixed, rng.normal(size=48), *labels) for _ in range(300)]
    for draws, error in ((both, "error"), (one, "others_error")):
        stated = np.mean([getattr(ranking, error) for ranking in draws])
        assert 0.92 < stated / np.std([ranking.auc for ranking in draws]) < 1.25


def test_differing_class_mixes_tell_nothing():
    rng = np.random.default_rng(0)
    labels = rng.random((2, 2000)) < [[0.8], [0.2]]
    members, others = 5 * labels + rng.normal(size=labels.shape)
    assert rank(members, others).auc > 0.75
    within = rank(members, others, *labels)
    assert (within.auc, within.found) == pytest.approx((0.5, 0.01), abs=0.025)


def test_a_group_with_nothing_to_compare_is_not_counted():
    ranking = rank([1, 2, 9], [0, 7], ["a", "a", "b"], ["a", "c"])
    assert (ranking.members, ranking.others, ranking.auc) == (2, 1, 1)


def test_a_few_images_in_perfect_order_are_not_beyond_chance():
    assert not rank([3, 4, 5], [0, 1, 2]).beyond_chance(0.01)
    assert rank(range(20, 40), range(20)).beyond_chance(0.01, tries=10)


@pytest.mark.parametrize(("members", "cause"), [([], "needs a member"), ([np.nan], "not finite")])
def test_scores_that_cannot_be_ranked_are_refused(members, cause):
    with pytest.raises(SfbdError, match=cause):
        rank(members, [1.0])


def test_a_share_of_zero_still_has_an_upper_bound():
    assert share_interval(0, 100) == pytest.approx((0, 0.0263), abs=1e-4)
    assert share_interval(0.5, 100) == pytest.approx((0.4188, 0.5812), abs=1e-4)
