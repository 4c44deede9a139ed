import numpy as np
import pytest
import torch

from sfbd.data.pool import Pool
from sfbd.diffusion.augment import MARK
from sfbd.training.batch import read_batch
from sfbd.training.batch_plan import CACHED, CLEAN, NOISY, Plan, plan_step
from sfbd.training.objective import batch_losses
from sfbd.training.resolve import Machine, resolve

PRETRAINING, LATER = 0, 10
CACHE_ONLY = {"flow__ambient": False, "flow__detail_weight": 0}


def planned(datasets, step, **settings):
    pool = Pool(datasets)
    asked = {key.replace("__", "."): value for key, value in settings.items()}
    asked = {"privacy.private_share": 1.0} | asked
    asked |= {"train.steps": 20, "train.batch_size": 20_000, "train.pretrain_steps": 10}
    return pool, plan_step(resolve(asked, pool, Machine(gpu=False), {}), pool, step)


def rows(plan, chosen):
    assert chosen.sum() > 100
    return Plan(*(values[chosen] for values in plan))


def test_the_papers_pretraining_chooses_the_image_by_sigma(dataset):
    _, plan = planned([dataset(0.3)], PRETRAINING, train__jitter=0)
    assert (rows(plan, plan.sigma < 0.3).source == CLEAN).all()
    assert (rows(plan, plan.sigma > 0.301).source == NOISY).all()
    assert not plan.jittered.any()


@pytest.mark.parametrize("method", ["online", "ambient"])
def test_a_noisy_image_is_only_used_above_its_own_noise(dataset, method):
    pool, plan = planned([dataset(0.6), dataset(0.2, clean=0)], PRETRAINING, method=method)
    noisy = rows(plan, plan.source == NOISY)
    own = pool.noisy.sigmas[noisy.place]
    assert (noisy.sigma > own).all()
    assert len(set(own)) == 2


@pytest.mark.parametrize("step", [PRETRAINING, LATER])
def test_only_clean_images_are_jittered_and_only_near_the_noise(dataset, step):
    _, plan = planned([dataset(0.3)], step, flow__clean_weight=0)
    jittered = rows(plan, plan.jittered)
    assert (jittered.source == CLEAN).all()
    assert jittered.sigma.max() < 0.6


def test_clean_images_have_weight_alpha_and_more_for_fine_detail(dataset):
    _, plan = planned([dataset(0.5)], LATER, flow__clean_weight=0.1, flow__detail_weight=0.5)
    assert set(plan.source) == {CLEAN, NOISY, CACHED}
    assert CACHED not in plan.source[plan.sigma > 1]
    assert NOISY not in plan.source[plan.sigma < 0.5]
    assert (rows(plan, plan.sigma > 1).source == CLEAN).mean() == pytest.approx(0.1, abs=0.02)
    assert (rows(plan, plan.sigma < 0.15).source == CLEAN).mean() == pytest.approx(0.55, abs=0.03)


@pytest.mark.parametrize("marked", [True, False])
def test_the_network_is_told_of_the_cached_images_alone(dataset, marked):
    pool, told = Pool([dataset(0.5)]), []
    asked = {"flow.mark_cached": marked, "flow.detail_weight": 0.5, "train.pretrain_steps": 0}
    config = resolve(asked | {"privacy.private_share": 1.0}, pool, Machine(gpu=False), {})
    plan = plan_step(config, pool, 0)

    def predict(x, sigma, labels, augmentation):
        told.extend(augmentation[:, MARK].tolist())
        return x

    batch_losses(config, read_batch(plan, pool, pool.noisy), torch.ones(1, 1, 1), predict, predict)
    assert set(plan.source) == {CLEAN, NOISY, CACHED}
    assert told == ((plan.source == CACHED) * marked).tolist()


@pytest.mark.parametrize(("side", "handover"), [(32, 2), (64, 1.3)])
def test_larger_noisy_images_take_over_sooner(dataset, side, handover):
    _, plan = planned([dataset(0.5, shape=(1, side, side))], PRETRAINING)
    assert plan.sigma[plan.source == CLEAN].max() == pytest.approx(0.5 * handover, rel=0.05)


def test_fine_detail_comes_mostly_from_the_quieter_site(dataset):
    pool, plan = planned(
        [dataset(0.6, noisy=90), dataset(0.2, noisy=10, clean=0)], LATER, **CACHE_ONLY
    )
    cached = rows(plan, plan.source == CACHED)
    quiet = pool.noisy.sigmas[cached.place] < 0.3
    assert quiet[cached.sigma < 0.6].mean() == pytest.approx(0.55, abs=0.03)
    assert quiet[cached.sigma > 0.6].mean() == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("method", ["online", "sfbd", "ambient", "consistency"])
@pytest.mark.parametrize("step", [PRETRAINING, LATER])
def test_with_no_clean_images_none_is_asked_for(dataset, method, step):
    _, plan = planned([dataset(0.3, clean=0)], step, method=method)
    assert CLEAN not in plan.source
    reaches_below = step == LATER and method != "ambient"
    assert (plan.sigma.min() < 0.3) == reaches_below


def test_the_clean_baseline_reads_nothing_else(dataset):
    _, plan = planned([dataset()], LATER, method="clean")
    assert (plan.source == CLEAN).all()
    assert np.log(plan.sigma).std() == pytest.approx(1.3, abs=0.01)


def test_a_handful_of_quieter_images_does_not_fill_the_batch(dataset):
    pool, plan = planned(
        [dataset(0.6, noisy=1000), dataset(0.5, noisy=2, clean=0)], LATER, **CACHE_ONLY
    )
    cached = rows(plan, (plan.source == CACHED) & (plan.sigma < 0.6))
    assert (pool.noisy.sigmas[cached.place] < 0.55).mean() < 0.03


@pytest.mark.parametrize("step", [PRETRAINING, LATER])
def test_clean_images_make_up_for_a_small_private_share(dataset, step):
    _, plan = planned([dataset(0.3)], step, privacy__private_share=0.2, flow__clean_weight=0)
    assert (rows(plan, plan.sigma > 0.6).source != CLEAN).mean() == pytest.approx(0.2, abs=0.02)
