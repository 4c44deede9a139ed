import pytest

from sfbd import SfbdError
from sfbd.config.resolve import Machine, for_new_length, resolve
from sfbd.config.settings import gather, read_pair, settings_of, toml_lines
from sfbd.data.pool import Pool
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


@pytest.mark.parametrize(
    ("side", "machine", "preset", "levels"),
    [(28, CPU, "demo", 2), (64, CPU, "demo", 3), (32, GPU, "cifar10", 3), (128, GPU, "celeba", 5)],
)
def test_the_default_network_follows_size_and_device(dataset, side, machine, preset, levels):
    config = resolve({}, Pool([dataset(shape=(1, side, side))]), machine, {})
    assert (config.preset, len(config.network.multipliers)) == (preset, levels)


@pytest.mark.parametrize(
    ("preset", "side", "count"),
    [("paper-cifar10", 32, 55_733_891), ("paper-celeba", 64, 62_761_091)],
)
def test_the_papers_presets_leave_out_our_changes(dataset, preset, side, count):
    pool = Pool([dataset(shape=(3, side, side))])
    config = resolve({"preset": preset}, pool, GPU, {})
    assert Job(config, pool).count_parameters() == count
    assert (config.train.jitter, config.flow.detail_weight, config.scale.sigma_data) == (0, 0, 0.5)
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
    assert resolve({"train.steps": 4000}, pool, GPU, {}).train.warmup_steps == 1000
    assert resolve({}, pool, GPU, {}).train.warmup_steps == 20_000


def test_a_warm_start_takes_gentle_steps_on_any_device(dataset):
    pool = Pool([dataset()])
    start = {"network.kind": "compact", "sample.levels": 7}
    for machine in (CPU, GPU):
        config = resolve({}, pool, machine, start)
        assert (config.preset, config.sample.levels) == ("finetune", 7)
    assert resolve({"sample.levels": 3}, pool, CPU, start).sample.levels == 3


def test_a_new_length_rescales_the_defaults_and_keeps_what_was_chosen(dataset):
    pool = Pool([dataset()])
    config = resolve({"train.steps": 8000, "flow.gamma_ceiling": 0.5}, pool, CPU, {})
    assert for_new_length(config, 8000, 100).items() <= settings_of(config).items()
    longer = for_new_length(config, 80_000, 8000)
    assert longer["flow.gamma_initial"] < config.flow.gamma_initial / 10
    assert "flow.gamma_ceiling" not in longer
    assert longer["train.pretrain_steps"] == config.train.pretrain_steps == 2000
    assert for_new_length(config, 1000, 100)["train.pretrain_steps"] == 250


def test_ambient_with_no_clean_images_stops_sampling_at_the_noise(dataset):
    config = resolve({"method": "ambient"}, Pool([dataset(0.3, clean=0)]), CPU, {})
    assert config.sample.sigma_min == config.denoise.sigma_min == 0.3
