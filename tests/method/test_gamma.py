import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sfbd import SfbdError
from sfbd.config.gamma import parse_gamma
from sfbd.flow.gamma import Gamma
from sfbd.flow.schedule import Refresh, Rounds

quick = settings(derandomize=True, deadline=None, max_examples=60)


def after(kids, copy_rate=0.0):
    controller = Gamma(initial=0.01, ceiling=0.05, memory=0.5)
    for kid in kids:
        controller.observe(kid, copy_rate)
    return controller.value


@quick
@given(st.lists(st.floats() | st.sampled_from([-0.04, 0.0, math.nan, math.inf])))
def test_gamma_stays_between_its_start_and_its_ceiling(kids):
    assert 0.01 <= after(kids) <= 0.05


def test_gamma_follows_the_posters_formula():
    assert after([]) == after([0.4]) == 0.01
    assert after([0.4, 0.2]) == pytest.approx(0.01 / math.sqrt(0.5 * 1 + 0.5 * 0.5**2))
    assert after([0.4] + [0.001] * 20) == 0.05


def test_gamma_falls_again_when_the_network_lags():
    assert after([0.4, 0.1, 0.1, 0.4, 0.4]) < after([0.4, 0.1, 0.1])


def test_the_extractors_scale_does_not_matter():
    assert after([400, 100, 50]) == pytest.approx(after([0.4, 0.1, 0.05]))


def test_a_kid_won_by_copying_does_not_raise_gamma():
    assert after([0.4, 0.01, 0.01], copy_rate=1.0) == 0.01 < after([0.4, 0.01, 0.01])


@pytest.mark.parametrize("text", ["1.5", "0", "-0.1", "nan", "inf", "0,2", "fast"])
def test_a_bad_gamma_is_refused(text):
    with pytest.raises(SfbdError, match="γ is"):
        parse_gamma(text)


@quick
@given(st.integers(1, 3000), st.integers(1, 1000), st.integers(1, 60))
def test_rounds_refresh_exactly_gamma_n_distinct_slots(slots, thousandths, rounds):
    refresh, total = Refresh(slots, seed=1), 0
    for step in range(rounds):
        drawn = refresh.draw(step, thousandths / 1000)
        assert len(set(drawn)) == len(drawn) and all(0 <= slot < slots for slot in drawn)
        total += len(drawn)
        assert total == math.floor(Fraction(thousandths, 1000) * slots * (step + 1))


def test_every_slot_is_as_likely_as_any_other():
    refresh, counts = Refresh(10, seed=0), [0] * 10
    for step in range(2000):
        for slot in refresh.draw(step, 0.3):
            counts[slot] += 1
    assert all(530 < count < 670 for count in counts)


def test_rounds_are_counted_from_the_end_of_pretraining():
    rounds = Rounds(first=7, length=5)
    assert [step for step in range(20) if rounds.begins(step)] == [2, 7, 12, 17]
    assert [rounds.next_after(step) for step in (0, 2, 6, 7)] == [2, 7, 7, 12]
