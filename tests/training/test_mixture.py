import math
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sfbd.data.dataset import Dataset
from sfbd.data.pool import Pool
from sfbd.training.batch_plan import Plan, Planner
from sfbd.training.budget import allowances, budget, most_steps
from sfbd.training.mixture import CACHED, CLEAN, NOISY, Mixture, Used
from sfbd.training.request import Request
from sfbd.training.resolve import Machine, resolve

CPU, GPU = Machine(gpu=False), Machine(gpu=True)
METHODS = ["online", "sfbd", "ambient", "consistency"]
PRETRAINING, LATER = 0, 10
FIXED = {"scale.sigma_data": 0.5}


def site(count, sigma=0.3, clean=0, each=1):
    """Blank images that take no memory. The first person has `each` of them."""
    blank = np.zeros((1, 1, 4, 4), np.float16)
    return Dataset(
        path=Path("site"),
        sigma=sigma,
        noisy=np.broadcast_to(blank, (count, 1, 4, 4)),
        clean=blank + np.arange(clean, dtype=np.float16)[:, None, None, None],
        noisy_labels=None,
        clean_labels=None,
        people=np.arange(count).clip(min=each - 1),
        classes=(),
        shape=(1, 4, 4),
        fingerprint=f"{count} {sigma}",
    )


def arranged(sites, asked, machine=CPU):
    pool = Pool(sites)
    config = resolve(FIXED | asked, pool, machine, {})
    return config, pool.arranged(conditional=True, unseen=config.privacy.unseen)


def planned(sites, step, asked={}):  # noqa: B006
    """One large batch, with budgets to spare."""
    roomy = {"train.steps": 20, "train.batch_size": 10_000, "train.pretrain_steps": 10}
    config, pool = arranged(sites, roomy | {"privacy.limit": 1, "train.clean_uses": 10**6} | asked)
    return pool, Planner(config, pool).plan(step)


def rows(plan, chosen):
    assert chosen.sum() > 100
    return Plan(*(values[chosen] for values in plan))


def count_uses(planner, pool, steps):
    people, clean = Counter(), Counter()
    for plan in map(planner.plan, steps):
        people.update(pool.noisy.people[plan.place[plan.source != CLEAN]].tolist())
        clean.update(plan.place[plan.source == CLEAN].tolist())
    return people, clean


sizes = st.floats(2, 6).map(lambda power: round(10**power))
sigmas = st.sampled_from([0.05, 0.2, 0.59, 1.38])
jobs = {
    "count": sizes,
    "sigma": sigmas,
    "clean": st.sampled_from([0, 1, 5, 19, 80, 2000]),
    "method": st.sampled_from(METHODS),
    "machine": st.sampled_from([CPU, GPU]),
}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(**jobs, other=st.none() | sigmas)
def test_no_default_run_passes_either_budget(count, sigma, clean, method, machine, other):
    sites = [site(count, sigma, clean), *([site(60, other)] if other else [])]
    config, pool = arranged(sites, {"method": method}, machine)
    used, (people, uses) = Mixture(config, pool).used(config.train.steps), allowances(config, pool)
    assert people.sum() == len(pool.noisy)
    assert used.clean + used.private == config.train.steps * config.train.batch_size
    assert 0 < used.private <= people @ uses
    assert used.clean <= clean * 8 * config.train.clean_uses
    assert used.clean <= budget(config, pool).clean


@settings(max_examples=30, deadline=None, derandomize=True)
@given(**jobs, more=st.sampled_from([(1, 0), (0, 1)]))
def test_one_more_image_changes_the_plan_little(count, sigma, clean, method, machine, more):
    def plan(count, clean):
        asked = {"method": method, "train.symmetry": "mirror"}
        config, pool = arranged([site(count, sigma, clean)], asked, machine)
        return config, Mixture(config, pool).totals()

    (one, before), (other, after) = plan(count, clean), plan(count + more[0], clean + more[1])
    # A clean image brings its own budget, and no more.
    own = 2 * one.train.clean_uses * more[1]
    slack = 0.02 * before.sum() + 2 * own + 2 * one.train.batch_size
    assert np.abs(after - before).max() <= slack
    assert abs(other.network.width - one.network.width) <= 16
    if not more[1]:
        assert other.flow.gamma_initial == pytest.approx(one.flow.gamma_initial, rel=0.15)


@pytest.mark.parametrize("method", METHODS)
def test_the_budget_holds_for_a_small_site_and_for_a_person_of_many_images(method):
    sites = [site(60, 0.1), site(1500, 0.6, clean=5, each=300)]
    config, pool = arranged(sites, {"method": method, "train.symmetry": "none"})
    people, clean = count_uses(Planner(config, pool), pool, range(config.train.steps))
    assert len(people) == len(set(pool.noisy.people))
    _, (small, large) = allowances(config, pool)
    assert small < large / 3
    for number, allowed in enumerate((small, large)):
        uses = [people[one] for one in set(pool.noisy.people[pool.noisy.sites == number])]
        assert 0 < max(uses) - 1 <= min(uses) <= max(uses) <= math.ceil(allowed)
    assert max(clean.values()) <= 2 * config.train.clean_uses


def test_a_longer_run_gets_only_what_is_left_of_the_budgets():
    pool, request = Pool([site(200, clean=10)]), Request(FIXED | {"train.steps": 100})
    first = request.resolve(pool, CPU)
    _, second = request.changed(
        {"train.steps": most_steps(first, pool)}, first, Used(100), pool, CPU
    )
    pool = pool.arranged(conditional=True, unseen=first.privacy.unseen)
    people, _ = count_uses(Planner(first, pool), pool, range(100))
    planner = Planner(second, pool, Mixture(first, pool).used(100))
    people += count_uses(planner, pool, range(100, second.train.steps))[0]
    assert second.train.steps > 300
    assert max(people.values()) <= math.ceil(allowances(first, pool)[1][0])


def test_a_length_past_the_budgets_overruns_both_alike():
    config, pool = arranged([site(200, clean=2)], {"train.steps": 10_000})
    mixture, allowed = Mixture(config, pool), budget(config, pool)
    assert mixture.overrun() > 10
    assert mixture.used(10_000).clean / allowed.clean == pytest.approx(mixture.overrun(), rel=0.01)


def test_a_finished_run_that_is_made_longer_says_so_and_keeps_all_its_sources():
    config, pool = arranged([site(3000, clean=50)], {})
    used, longer = Mixture(config, pool).used(config.train.steps), {"train.steps": 50_000}
    assert Mixture(config, pool, used).describe() == Mixture(config, pool).describe()
    mixture = Mixture(*arranged([site(3000, clean=50)], longer), used)
    assert mixture.overrun() > 3
    assert mixture.totals()[NOISY] > 3 * used.private


@pytest.mark.parametrize("method", METHODS)
def test_the_stated_shares_are_those_of_the_batches(method):
    config, pool = arranged([site(3000, 0.5, clean=8)], {"method": method, "train.steps": 300})
    plans = list(map(Planner(config, pool).plan, range(300)))
    sources = np.concatenate([np.where(plan.consistency, CACHED, plan.source) for plan in plans])
    stated = Mixture(config, pool).totals()
    assert np.bincount(sources, minlength=3) == pytest.approx(stated, abs=0.015 * stated.sum())


def test_the_papers_rule_chooses_by_sigma_and_then_reads_the_cache():
    paper = {"flow.ambient": False, "flow.clean_weight": 0}
    _, plan = planned([site(500, clean=8)], PRETRAINING, paper)
    assert (rows(plan, plan.sigma < 0.3).source == CLEAN).all()
    assert (rows(plan, plan.sigma > 0.31).source == NOISY).all()
    _, plan = planned([site(500, clean=8)], LATER, paper | {"flow.clean_weight": 0.1})
    assert NOISY not in plan.source
    assert (rows(plan, plan.sigma > 1).source == CLEAN).mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("step", [PRETRAINING, LATER])
def test_a_noisy_image_is_only_used_above_its_own_noise(method, step):
    pool, plan = planned([site(300, 0.6, clean=8), site(300, 0.2)], step, {"method": method})
    noisy = rows(plan, (plan.source == NOISY) & ~plan.consistency)
    own = pool.noisy.sigmas[noisy.place]
    assert (noisy.sigma > own).all()
    assert len(set(own)) == 2


def test_clean_images_teach_the_lowest_levels_and_the_cache_those_between():
    _, plan = planned([site(500, 0.5, clean=8)], LATER, {"flow.clean_weight": 0})
    middle = [np.median(rows(plan, plan.source == one).sigma) for one in (CLEAN, CACHED, NOISY)]
    assert middle == sorted(middle)
    assert (rows(plan, plan.jittered).source == CLEAN).all()


def test_the_cache_takes_what_few_clean_images_cannot():
    def cached(clean):
        return Mixture(*arranged([site(5000, clean=clean)], {})).totals()[CACHED]

    assert cached(0) > cached(5) > 1.5 * cached(80) > 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("step", [PRETRAINING, LATER])
def test_with_no_clean_images_none_is_asked_for(method, step):
    _, plan = planned([site(500)], step, {"method": method})
    assert CLEAN not in plan.source
    assert (plan.sigma.min() < 0.3) == (step == LATER and method != "ambient")


def test_the_clean_baseline_reads_nothing_else():
    _, plan = planned([site(500, clean=8)], LATER, {"method": "clean"})
    assert (plan.source == CLEAN).all()
    assert np.log(plan.sigma).std() == pytest.approx(1.3, abs=0.02)
