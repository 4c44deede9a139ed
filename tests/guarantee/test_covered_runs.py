"""Whole runs under `--epsilon`: what reaches the model, and what a run can spend."""

import json
import logging
import shutil
import sys
from unittest.mock import patch

import numpy as np
import pytest

import sfbd
from harness import TINY, Training, free_port, options, train
from harness.clinic import COVERED, make_clinic, pictures, tapped
from harness.in_process import command
from sfbd.data.dataset import open_dataset
from sfbd.data.demo import demo_images
from sfbd.errors import SfbdError
from sfbd.guarantee import ledger
from sfbd.guarantee.drawing import Drawer
from sfbd.pixels import to_unit
from sfbd_services.trainer.observe.metrics import TrainerMetrics


def files_of(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A finished run with the flow and the evaluator, on two datasets."""
    folder = tmp_path_factory.mktemp("covered")
    datasets = [make_clinic(folder / "a"), make_clinic(folder / "b", 30, seed=2)]
    with (
        tapped() as calls,
        Training(datasets, folder / "run", COVERED | {"eval.every": 8}) as training,
    ):
        training.finish()
    return folder, calls, training.running


@pytest.fixture
def copy(first, tmp_path):
    return shutil.copytree(first[0], tmp_path / "copy")


@pytest.fixture
def clinic(tmp_path):
    return make_clinic(tmp_path / "dataset")


def test_given_the_noisy_answers_other_people_give_the_same_model(first, tmp_path):
    folder, calls, _ = first
    nameless = make_clinic(tmp_path / "d", 45, seed=4, people=None)
    others = [make_clinic(tmp_path / "c", 7, seed=3), nameless]
    with tapped(calls):
        train(others, tmp_path / "run", COVERED | {"eval.every": 8})
    model = files_of(folder / "run/model")
    assert model.keys() == {"README.md", "config.json", "model.safetensors"}
    assert files_of(tmp_path / "run/model") == model
    assert (tmp_path / "run/config.toml").read_text() == (folder / "run/config.toml").read_text()


def test_the_stand_ins_learn_the_classes_with_no_clean_image(tmp_path):
    dataset = make_clinic(tmp_path / "dataset", 400, clean=0)
    train(dataset, tmp_path / "run", COVERED | {"train.steps": 4})
    drawn = open_dataset(tmp_path / "run/guarantee/stand-ins")
    upper = drawn.noisy[:, 0, :4].mean((1, 2)) > drawn.noisy[:, 0, 4:].mean((1, 2))
    assert drawn.classes == ("above", "below")
    assert (upper == (drawn.noisy_labels == 0)).mean() > 0.95
    model, labels = sfbd.load(tmp_path / "run/model"), np.arange(200) % 2
    real = to_unit(pictures(labels, 9))[:, None]
    assert (model.labeller.predict(real, np.random.default_rng(0)) == labels).mean() > 0.95
    # Four steps teach the network no classes, so this is the labeller's doing.
    samples, labels = model.sample_per_class(100)
    upper = samples[:, :4].mean((1, 2, 3)) > samples[:, 4:].mean((1, 2, 3))
    assert (upper == (labels == 0)).mean() > 0.75
    model.batch_size = 7
    assert np.abs(model.sample_per_class(100)[0].astype(int) - samples).max() <= 1
    train(dataset, tmp_path / "child", {"init": str(tmp_path / "run"), "train.steps": 4})
    child = sfbd.load(tmp_path / "child/model")
    assert child.labeller is None and child.spec.privacy.guarantee is None


def test_a_handful_of_people_get_a_model_with_no_classes(tmp_path):
    train(make_clinic(tmp_path / "dataset", 4), tmp_path / "run", COVERED | {"privacy.epsilon": 1})
    model = sfbd.load(tmp_path / "run/model")
    assert model.classes == () and model.sample(2).std() > 0


def test_everything_states_the_guarantee(first, tmp_path):
    folder, _, running = first
    guarantee = sfbd.load(folder / "run/model").spec.privacy.guarantee
    assert "ε = 8 and δ = 1e-07" in guarantee.meaning and "one person" in guarantee.meaning
    said = command("release", folder / "run/model", "--per-class", 3, "--out", tmp_path / "out")
    assert said.exit_code == 0 and guarantee.meaning in said.stdout
    for file in (
        folder / "run/model/README.md",
        folder / "run/report.html",
        tmp_path / "out/README.md",
    ):
        assert guarantee.meaning in file.read_text()
        assert "not differential privacy" not in file.read_text()
        assert file.suffix == ".html" or "as the dataset records them" in file.read_text()
    lines = map(json.loads, (folder / "run/metrics.jsonl").read_text().splitlines())
    assert [line["epsilon"] for line in lines if line["event"] == "guarantee"] == [8]
    metrics = TrainerMetrics(running.config, running.status, running.guarantee).collect()
    sample = next(metric for metric in metrics if metric.name == "sfbd_epsilon").samples[0]
    assert (sample.value, sample.labels) == (8, {"unit": guarantee.unit})


def test_a_release_takes_nothing_from_real_images(first, tmp_path):
    model, real = first[0] / "run/model", pictures(np.arange(9) % 2, 1)
    sfbd.release(model, tmp_path / "with", per_class=3, originals=real, control=real)
    sfbd.release(model, tmp_path / "without", per_class=3)
    assert files_of(tmp_path / "with") == files_of(tmp_path / "without")


def test_a_longer_run_spends_nothing_and_keeps_the_guarantee_unasked(copy):
    datasets = [copy / "b", copy / "a"]
    with tapped() as calls:
        assert train(datasets, copy / "run", {"train.steps": 24}, base={}).step == 24
    assert not calls and [len(ledger.earlier(path)) for path in datasets] == [1, 1]
    assert sfbd.load(copy / "run/model").spec.privacy.guarantee.epsilon == 8


def test_a_resume_cannot_change_what_was_spent_or_spend_again(copy):
    datasets, run = [copy / "a", copy / "b"], copy / "run"
    for change, refusal in (
        ({"privacy.epsilon": 9}, "has spent ε = 8"),
        ({"privacy.delta": 1e-5}, "has spent ε = 8"),
        ({"privacy.limit": 0.6}, "no membership test"),
    ):
        with pytest.raises(SfbdError, match=refusal):
            train(datasets, run, COVERED | change)
    with pytest.raises(SfbdError, match="different datasets"):
        train(datasets[0], run, COVERED)
    shutil.rmtree(run / "guarantee")
    with pytest.raises(SfbdError, match="lost its stand-ins"):
        train(datasets, run, COVERED)
    with pytest.raises(SfbdError, match="began with --epsilon"):
        train(datasets, run)
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(SfbdError, match="has a model but no checkpoint"):
        train(datasets, run, COVERED)
    assert len(ledger.earlier(datasets[0])) == 1


def test_a_new_run_says_the_total(copy, caplog):
    with caplog.at_level(logging.INFO):
        train(copy / "a", copy / "second", COVERED | {"train.steps": 4})
    total = sfbd.load(copy / "second/model").spec.privacy.guarantee.total
    assert total.runs == 2 and 11 < total.epsilon < 13
    assert f"has now spent {total}" in caplog.text
    assert str(total) in (copy / "second/model/README.md").read_text()


def test_stand_ins_that_were_not_paid_for_are_never_kept(clinic, tmp_path):
    run = tmp_path / "run"

    def killed(*_):
        assert not list(run.rglob("*.npy"))  # SIGKILL would clear nothing up.
        raise KeyboardInterrupt

    with patch.object(ledger, "charge", killed), pytest.raises(KeyboardInterrupt):
        train(clinic, run, COVERED)
    assert not ledger.earlier(clinic)
    with pytest.raises(SfbdError, match="task_size"):  # This is found only after the spending.
        train(clinic, run, COVERED | {"flow.task_size": 10**8})
    train(clinic, run, COVERED | {"train.steps": 4})
    assert len(ledger.earlier(clinic)) == 1


def test_what_is_not_public_is_refused_before_anything_is_spent(first, clinic, tmp_path):
    images = pictures(np.arange(40) % 2, 1)
    sfbd.corrupt(images, tmp_path / "kept", 0.3, keep_clean=4, allow_repeats=True)
    sfbd.corrupt(images.astype(np.uint16) * 16, tmp_path / "deep", 0.3, allow_repeats=True)
    train(clinic, tmp_path / "plain", {"train.steps": 4})
    train(
        make_clinic(tmp_path / "other", seed=5),
        tmp_path / "child",
        {"init": str(tmp_path / "plain")},
    )
    sfbd.corrupt(images, tmp_path / "both", 0.3, clean=images[:3], allow_repeats=True)
    sfbd.corrupt(images, tmp_path / "controls", 0.3, labels=["above"] * 40, allow_repeats=True)
    # The tests may run as root, whom permissions do not stop.
    (make_clinic(tmp_path / "locked") / ledger.LEDGER).mkdir()
    for dataset, settings, refusal in (
        (tmp_path / "kept", {}, "were drawn from the private ones"),
        (tmp_path / "deep", {}, "may have decided black and white"),
        (tmp_path / "both", {}, "were drawn from the private ones"),
        ([clinic, tmp_path / "controls"], {}, "one more person could label all its images"),
        (clinic, {"init": str(tmp_path / "child")}, "trained on these private images"),
        (clinic, {"privacy.epsilon": 21}, "less than or equal to 20"),
        (tmp_path / "locked", {}, "cannot be written"),
        (clinic, {"init": str(tmp_path / "plain")}, "trained on these private images"),
        (clinic, {"init": str(first[0] / "run")}, "an ε of its own"),
        (clinic, {"privacy.unseen": 20}, "no membership test"),
        (clinic, {"method": "clean"}, "would be wasted"),
        (clinic, {"privacy.epsilon": 0}, "privacy.epsilon = 0"),
        (clinic, {"privacy.epsilon": None, "privacy.delta": 1e-6}, "goes with --epsilon"),
    ):
        with pytest.raises(SfbdError, match=refusal):
            train(dataset, tmp_path / "run", COVERED | settings)
        assert not (tmp_path / "run").exists()
    with pytest.raises(SfbdError, match="began without --epsilon"):
        train(clinic, tmp_path / "plain", COVERED)
    assert not ledger.earlier(clinic)


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_the_range_is_the_stated_one_whoever_has_a_deep_image(kind, tmp_path):
    images = pictures(np.arange(40) % 2, 1).astype(kind)
    sfbd.corrupt(images, tmp_path / "data", 0.3, value_range=(0, 1023), allow_repeats=True)
    train(tmp_path / "data", tmp_path / "run", COVERED | {"train.steps": 4})
    assert sfbd.load(tmp_path / "run/model").spec.value_range == (0, 1023)


def test_one_row_of_a_table_does_not_respell_the_other_classes(tmp_path):
    np.save(tmp_path / "images.npy", pictures(np.arange(41) % 2, 1))
    (tmp_path / "labels.csv").write_text("label\n" + "1.0\n2.0\n" * 20 + "1.5\n")
    table = {"label_table": tmp_path / "labels.csv", "allow_repeats": True}
    sfbd.corrupt(tmp_path / "images.npy", tmp_path / "data", 0.3, **table)
    assert open_dataset(tmp_path / "data").classes == ("1", "2", "1.5")


def test_clean_labels_are_never_lost_with_the_last_private_image_of_their_class(tmp_path):
    images = pictures(np.arange(44) % 2, 1)
    public = {"clean": images[40:], "clean_labels": ["a", "c"] * 2, "allow_repeats": True}
    labels = ["a", "b"] * 20 + ["c"]  # That one is left out, being among the clean images.
    with pytest.raises(SfbdError, match=r"lack classes of the clean ones \(c\)"):
        sfbd.corrupt(images[:41], tmp_path / "data", 0.3, labels=labels, **public)


def test_a_near_copy_among_the_clean_images_is_recorded_if_its_person_stays(tmp_path):
    clothes = demo_images()[0][:, 0]
    images = clothes[:60]
    clean = np.concatenate([images[:1] | 1, clothes[100:105]])
    for name, people in (("stays", np.arange(60) // 2), ("goes", np.arange(60))):
        sfbd.corrupt(images, tmp_path / name, 0.3, clean=clean, people=people.tolist())
        assert open_dataset(tmp_path / name).kept_clean == (name == "stays")


def test_a_failure_that_may_follow_from_the_answers_is_paid_for(clinic, tmp_path):
    with patch.object(Drawer, "draw", side_effect=ArithmeticError), pytest.raises(ArithmeticError):
        train(clinic, tmp_path / "run", COVERED)
    assert len(ledger.earlier(clinic)) == 1
    with pytest.raises(SfbdError, match="began with --epsilon"):
        train(clinic, tmp_path / "run")


def test_a_dry_run_spends_nothing_and_prints_nothing_of_the_images(clinic):
    said = command("train", clinic, "--epsilon", 2, "--dry-run").stdout
    assert [line for line in said.splitlines() if line[0] != "#"] == ["privacy.epsilon = 2.0"]
    assert not ledger.earlier(clinic)


def test_two_ranks_add_the_noise_of_one_and_pay_once(first, clinic, tmp_path, processes):
    settings = options(TINY | {"method": "ambient", "privacy.stand_ins": 100})
    shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared["PYTHONPATH"] = ":".join(sys.path)
    words = sys.executable, "-m", "harness.clinic", tmp_path, "trainer", clinic, "--epsilon", 8
    ranks = [
        processes.start(*words, "--out", tmp_path / out, *settings, env=shared | {"RANK": rank})
        for rank, out in (("0", "run"), ("1", "elsewhere"))
    ]
    for rank in ranks:
        rank.finish()
    leader, follower = (np.load(tmp_path / f"{rank}.npy") for rank in range(2))
    assert leader.std() == pytest.approx(1, abs=0.02) and not len(follower)
    assert ledger.earlier(clinic) == ledger.earlier(first[0] / "a")
    assert sfbd.load(tmp_path / "run/model").spec.privacy.guarantee.epsilon == 8
