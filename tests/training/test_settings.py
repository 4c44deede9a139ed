from pathlib import Path

import pytest

from sfbd import SfbdError
from sfbd.config.reference import reference
from sfbd.config.settings import gather, read_pair, settings_of, toml_lines
from sfbd.data.pool import Pool
from sfbd.training.mixture import Used
from sfbd.training.request import Request
from sfbd.training.resolve import Machine, resolve
from sfbd.training.sizing import Pace
from sfbd_services.trainer.run.job import Job

CPU, GPU = Machine(gpu=False), Machine(gpu=True)


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("", "\r\n"), ("\ufeff", "\r\n")])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, start, newline):
    file = tmp_path / "run.toml"
    file.write_bytes((start + newline.join(["seed = 3", "[train]", "steps = 7", ""])).encode())
    assert gather(file, {}) == {"seed": 3, "train.steps": 7}


def test_options_beat_pairs_which_beat_the_file(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text("seed = 1\ntrain.steps = 1\nflow.gamma = 0.1")
    asked = gather(file, read_pair("seed=2") | read_pair("train.steps=2"), steps=3, gamma=None)
    assert asked == {"seed": 2, "train.steps": 3, "flow.gamma": 0.1}


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"train.stpes": 1}, "'train.stpes': did you mean train.steps"),
        ({"gamma": 0.1}, "did you mean flow.gamma"),
        ({"train.steps": 0}, "train.steps = 0"),
        ({"flow.gamma": 1.5}, "at most 1"),
        ({"train.learning_rate": float("nan")}, "finite"),
        ({"preset": "cifar"}, "choose from"),
        ({"method": "sfbd", "flow.gamma": 0.5}, "its γ is 1"),
        ({"flow.gamma_initial": 0.3, "flow.gamma_ceiling": 0.1}, "above gamma_ceiling"),
        ({"method": "consistency", "denoise.levels": 1}, "at least 2"),
        ({"preset": "cifar10", "train.jitter": 0.5}, "can be told of train.jitter"),
    ],
)
def test_a_bad_setting_is_named(dataset, asked, cause):
    with pytest.raises(SfbdError, match=cause):
        resolve(asked, Pool([dataset()]), CPU, {})


def test_the_printed_configuration_resolves_to_itself(dataset, tmp_path):
    pool = Pool([dataset()])
    config = resolve({"train.steps": 777}, pool, CPU, {})
    file = tmp_path / "again.toml"
    file.write_text("\n".join(toml_lines(config)), "utf-8")
    assert settings_of(resolve(gather(file, {}), pool, CPU, {})) == settings_of(config)


@pytest.mark.parametrize("machine", [CPU, GPU])
@pytest.mark.parametrize(
    ("side", "patch", "levels"), [(28, 2, 2), (64, 2, 3), (128, 2, 4), (512, 4, 5)]
)
def test_one_network_family_follows_the_size_on_any_device(dataset, machine, side, patch, levels):
    data = dataset(shape=(1, side, side), noisy=4, clean=0, labelled=True)
    config = resolve({}, Pool([data]), machine, {})
    network = config.network
    assert (network.kind, network.patch, len(network.blocks)) == ("spectral", patch, levels)
    assert config.conditional and network.attention == (side > 32)


def test_a_long_run_takes_smaller_steps(dataset):
    pool = Pool([dataset()])
    short, long = (resolve({"train.steps": n}, pool, CPU, {}).train for n in (400, 10**6))
    assert long.muon_learning_rate < short.muon_learning_rate / 2
    assert long.learning_rate < short.learning_rate / 2


def test_a_cache_that_is_seldom_read_is_seldom_renewed(dataset):
    pool, asked = Pool([dataset(noisy=1000)]), {"train.steps": 300, "privacy.limit": 1}
    often, seldom = (
        resolve(asked | {"flow.ambient": ambient}, pool, CPU, {}).flow for ambient in (False, True)
    )
    assert seldom.gamma_initial < often.gamma_initial / 1.5


def test_the_batch_grows_with_the_ranks(dataset):
    train = resolve({}, Pool([dataset()]), Machine(gpu=True, ranks=8), {}).train
    assert train.batch_size >= 8 * 32


def test_a_warm_start_is_boosted_no_more_than_its_parent_or_its_own_length_allows(dataset):
    def boosts(parent, steps):
        config = resolve({"train.steps": steps}, Pool([dataset()]), CPU, {"sample.boost": parent})
        return config.sample.boost, config.denoise.boost

    assert boosts(1.01, 10) == (1.01, 1.01)
    assert max(boosts(1.15, 10**7)) < 1.01


@pytest.mark.parametrize("machine", [CPU, GPU])
@pytest.mark.parametrize(
    ("preset", "kind", "width", "images", "limit"),
    [
        ("demo", "spectral", 32, 3000 * 32, 0.6),
        ("compact", "spectral", 128, 60_000 * 256, 0.6),
        ("finetune", "spectral", 32, 2000 * 32, 0.6),
        ("cifar10", "ddpm++", 128, 390_000 * 512, 0.6),
        ("celeba", "ncsn++", 128, 780_000 * 256, 0.6),
        ("paper-cifar10", "ddpm++", 128, 390_000 * 512, 1),
        ("paper-celeba", "ncsn++", 128, 780_000 * 256, 1),
    ],
)
def test_every_preset_resolves(dataset, machine, preset, kind, width, images, limit):
    config = resolve({"preset": preset}, Pool([dataset(clean=20)]), machine, {})
    assert (config.network.kind, config.network.width) == (kind, width)
    assert config.train.steps * config.train.batch_size == images
    assert (config.privacy.limit, config.privacy.unseen) == (limit, 10 * (limit < 1))
    assert config.train.pretrain_steps == round(0.4 * config.train.steps)


def test_a_two_step_trial_has_a_small_evaluation(dataset):
    config = resolve({"preset": "cifar10", "train.steps": 2}, Pool([dataset()]), CPU, {})
    assert config.eval.samples == 2


def test_one_end_of_adaptive_gamma_makes_room_for_the_other(dataset):
    flow = resolve({"flow.gamma_initial": 0.3}, Pool([dataset()]), CPU, {}).flow
    assert flow.gamma_initial == 0.3 < flow.gamma_ceiling


def test_the_settings_page_is_the_schemas():
    assert (Path(__file__).parents[2] / "docs/settings.md").read_text("utf-8") == reference()


@pytest.mark.parametrize(
    ("preset", "side", "count"),
    [("paper-cifar10", 32, 55_733_891), ("paper-celeba", 64, 62_761_091)],
)
def test_the_papers_presets_leave_out_our_changes(dataset, preset, side, count):
    pool = Pool([dataset(shape=(3, side, side))])
    config = resolve({"preset": preset}, pool, GPU, {})
    assert Job(config, pool, Request({})).count_parameters() == count
    assert (config.train.jitter, config.flow.ambient, config.scale.sigma_data) == (0, False, 0.5)
    assert config.denoise.solver == "heun-slope"


def test_preconditioning_and_noise_levels_fit_faint_data(dataset):
    faint = resolve({}, Pool([dataset(0.2, noisy=400, spread=13)]), CPU, {})
    bold = resolve({}, Pool([dataset(0.2, noisy=400)]), CPU, {})
    assert faint.scale.sigma_data == pytest.approx(0.105, abs=0.01)
    assert faint.train.log_sigma_mean < bold.train.log_sigma_mean - 1
    assert faint.sample.sigma_min < bold.sample.sigma_min / 4


def test_a_longer_run_turns_the_cache_over_more_slowly(dataset):
    pool = Pool([dataset()])
    short, long = (resolve({"train.steps": n}, pool, CPU, {}).flow for n in (3000, 300_000))
    assert long.gamma_ceiling < short.gamma_ceiling / 5


def test_a_short_run_of_a_long_preset_leaves_its_warm_up(dataset):
    pool = Pool([dataset()])
    assert (
        resolve({"preset": "cifar10", "train.steps": 4000}, pool, GPU, {}).train.warmup_steps
        == 1000
    )
    assert resolve({"preset": "cifar10"}, pool, GPU, {}).train.warmup_steps == 20_000


def test_a_warm_start_takes_gentle_steps_on_any_device(dataset):
    pool = Pool([dataset()])
    start = {"network.kind": "plain", "sample.levels": 7}
    for machine in (CPU, GPU):
        config = resolve({}, pool, machine, start)
        assert (config.preset, config.sample.levels) == ("finetune", 7)
    assert resolve({"sample.levels": 3}, pool, CPU, start).sample.levels == 3


def test_a_new_length_refits_the_defaults_and_keeps_what_was_chosen(dataset):
    pool, request = Pool([dataset()]), Request({"train.steps": 40, "flow.gamma_ceiling": 0.5})
    trial = request.resolve(pool, CPU)
    assert request.changed({}, trial, Used(40), pool, GPU)[1] == trial
    request, longer = request.changed({"train.steps": 8000}, trial, Used(40), pool, CPU)
    assert (trial.train.warmup_steps, longer.train.warmup_steps) == (10, 30)
    assert longer.flow.gamma_initial < trial.flow.gamma_initial / 10
    assert (longer.flow.gamma_ceiling, longer.train.pretrain_steps) == (0.5, 16)
    assert (
        request.changed({"train.steps": 100}, longer, Used(5), pool, CPU)[1].train.pretrain_steps
        == 40
    )
    with pytest.raises(SfbdError, match="above gamma_ceiling"):
        request.changed({"flow.gamma_initial": 0.9}, longer, Used(40), pool, CPU)


@pytest.mark.parametrize("preset", ["auto", "cifar10"])
def test_what_the_data_require_beats_a_preset(dataset, preset):
    asked = {"preset": preset, "method": "ambient"}
    config = resolve(asked, Pool([dataset(0.3, noisy=400, clean=0, spread=13)]), GPU, {})
    assert config.sample.sigma_min == config.denoise.sigma_min == 0.3
    assert config.train.log_sigma_mean < -2


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("15m", 900), ("1h 30min", 5400), (2.5, 2.5)]
)
def test_a_time_reads_as_people_type_it(text, seconds):
    assert gather(None, {}, time=text) == {"train.seconds": seconds}


@pytest.mark.parametrize("text", ["15", "1,5h", "-2m", "15ms"])
def test_a_time_with_no_clear_unit_is_refused(text):
    with pytest.raises(SfbdError, match="a number and a unit"):
        gather(None, {}, time=text)


def test_a_time_is_filled_by_a_network_that_it_can_train(dataset):
    pool, asked = Pool([dataset(noisy=5000)]), {"privacy.limit": 1}

    def pace(config, _):
        return Pace(0.02 * (config.network.width / 32) ** 2, 5e-5)

    def plan(seconds):
        request = Request(asked | {"train.seconds": seconds}).fitted_to_time(pool, CPU, pace)
        return request, request.resolve(pool, CPU)

    (request, short), (_, long) = plan(120), plan(7200)
    assert (short.network.width, long.network.width) == (32, 64)
    for config in (short, long):
        spent = config.train.steps * pace(config, 0).step_seconds
        assert 0.7 < spent / config.train.seconds < 1
    assert request.changed({"train.seconds": 120}, short, Used(9), pool, CPU)[1] == short
    doubled = request.changed({"train.seconds": 240}, short, Used(9), pool, CPU)[1]
    assert doubled.train.steps == 2 * short.train.steps
    assert request.changed({"train.seconds": 1}, short, Used(900), pool, CPU)[1].train.steps == 900
    with pytest.raises(SfbdError, match="--time is too short"):
        plan(5)


@pytest.mark.parametrize(
    ("seconds", "compiled_step", "chosen"),
    [(100, 0.005, "graphs"), (10_000, 0.005, "on"), (10_000, 0.02, "graphs")],
)
def test_a_gpu_trains_as_it_was_timed_and_compiles_if_that_pays(
    dataset, seconds, compiled_step, chosen
):
    def pace(config, _):
        return Pace(compiled_step if config.train.compile == "on" else 0.01, 1e-5)

    pool, request = (
        Pool([dataset(noisy=5000)]),
        Request({"privacy.limit": 1, "train.seconds": seconds}),
    )
    assert request.fitted_to_time(pool, GPU, pace).resolve(pool, GPU).train.compile == chosen


def test_a_gpu_trains_on_while_weights_travel_and_keeps_its_batch_on_a_resume(dataset):
    pool, request = Pool([dataset(noisy=5000)]), Request({})
    config = request.resolve(pool, GPU)
    assert config.flow.lag == 1
    assert request.resolve(pool, CPU).flow.lag == 0
    lifted = request.changed({"privacy.limit": 1}, config, Used(9), pool, GPU)[1]
    assert (lifted.train.steps, lifted.train.batch_size) == (
        config.train.steps,
        config.train.batch_size,
    )


def test_a_time_that_the_fill_would_use_up_goes_to_training(dataset):
    pool = Pool([dataset(noisy=5000)])

    def method(seconds, asked={}, machine=CPU):  # noqa: B006
        request = Request(asked | {"train.seconds": seconds})
        fitted = request.fitted_to_time(pool, machine, lambda *_: Pace(0.08, 8e-4))
        return fitted.resolve(pool, machine).method

    assert (method(90), method(900)) == ("ambient", "online")
    assert method(90, {"method": "online"}) == method(90, {"flow.gamma": 0.01}) == "online"
    assert method(90, machine=Machine(gpu=False, own_workers=False)) == "online"


def test_a_resume_keeps_its_length_unless_it_is_given_another(dataset):
    pool, request = Pool([dataset(noisy=100, clean=20)]), Request({})
    config = request.resolve(pool, CPU)
    for changes in ({"privacy.limit": 1}, {"train.batch_size": 64}):
        assert (
            request.changed(changes, config, Used(600), pool, CPU)[1].train.steps
            == config.train.steps
        )


def test_with_one_clean_image_gamma_is_fixed(dataset):
    flow = resolve({}, Pool([dataset(noisy=200, clean=1)]), CPU, {}).flow
    assert flow.gamma == flow.gamma_initial


def test_with_no_clean_images_sampling_stops_before_the_levels_that_add_grain(dataset):
    assert resolve({}, Pool([dataset(0.59, clean=0)]), CPU, {}).sample.sigma_min == 0.2


@pytest.mark.parametrize(
    ("sigma", "clean", "asked", "machine", "has_cache"),
    [
        (0.1, 0, {}, CPU, False),
        (0.59, 0, {}, CPU, True),
        (0.1, 5, {}, CPU, True),
        (0.1, 0, {"flow.gamma": 0.1}, CPU, True),
        (0.1, 0, {"preset": "paper-cifar10"}, CPU, True),
        (0.1, 0, {}, Machine(gpu=False, own_workers=False), True),
    ],
)
def test_light_noise_and_no_clean_images_get_no_cache_unless_one_is_expected(
    dataset, sigma, clean, asked, machine, has_cache
):
    pool = Pool([dataset(sigma, noisy=200, clean=clean)])
    assert resolve(asked, pool, machine, {}).has_cache == has_cache
