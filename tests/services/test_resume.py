"""Checkpoints: what they hold, how a run resumes from them, and what it refuses."""

import logging
import re
import shutil
import threading
from unittest.mock import patch

import numpy as np
import pytest

from harness import TINY, Training, make_dataset, options, saved, train, wait_for
from harness.in_process import command
from services.steering import after_step, save_at, stop_at
from sfbd import SfbdError, load
from sfbd.model.files import ModelFiles
from sfbd.training.learner import Learner
from sfbd.training.resolve import Machine
from sfbd.training.sizing import Pace
from sfbd_services.cache.redis_server import RedisServer
from sfbd_services.trainer import service
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.run import saver
from sfbd_services.trainer.run.checkpoint import newest_checkpoint, read_checkpoint
from sfbd_services.trainer.run.job import open_pool, plan_job
from sfbd_services.trainer.run.run_folder import RunFolder


def files(run):
    return sorted(path.name for path in (run / "checkpoints").iterdir())


@pytest.mark.parametrize("stop", [2, 4, 10, 12])
def test_a_restart_changes_nothing(tiny_dataset, calm_run, run, stop):
    """In pretraining, before the fill, within a round and between two."""
    assert train(tiny_dataset, run, companions=[stop_at(stop)]).step == stop
    assert train(tiny_dataset, run).phase == "finished"
    assert saved(run) == saved(calm_run)


def test_a_restart_does_not_change_adaptive_gamma(tiny_dataset, tmp_path):
    auto = {"flow.gamma": "auto", "flow.gamma_initial": 0.1, "flow.gamma_ceiling": 1}
    auto |= {"eval.every": 4, "network.kind": "plain"}  # It starts badly, so its KID falls.
    whole = train(tiny_dataset, tmp_path / "whole", auto)
    train(tiny_dataset, tmp_path / "halves", auto, companions=[stop_at(10)])
    assert train(tiny_dataset, tmp_path / "halves", auto).gamma == whole.gamma > 0.1
    assert saved(tmp_path / "halves") == saved(tmp_path / "whole")


def test_evaluation_does_not_change_the_weights(tiny_dataset, calm_run, run):
    assert train(tiny_dataset, run, {"eval.every": 3}).kid_step == 20
    assert saved(run) == saved(calm_run)


def test_a_model_trained_in_bfloat16_is_saved_in_float32_and_samples(tiny_dataset, run):
    train(tiny_dataset, run, {"train.precision": "bfloat16", "train.steps": 6})
    _, weights = ModelFiles.read(run / "model").decode("the model")
    assert {array.dtype for array in weights.values()} == {np.dtype(np.float32)}
    assert np.ptp(load(run / "model", "cpu").sample(1)) > 0


def test_five_clean_images_fill_a_batch_of_64(tmp_path, run):
    settings = {"train.batch_size": 64, "train.pretrain": "clean", "train.steps": 6}
    status = train(make_dataset(tmp_path / "dataset", clean=5), run, settings)
    assert (status.phase, status.errors["skipped_step"]) == ("finished", 0)


def test_a_run_moves_between_the_two_caches(tiny_dataset, calm_run, run, redis_server):
    redis = RedisServer(redis_server.url)
    train(tiny_dataset, run, companions=[stop_at(7)])
    train(tiny_dataset, run, redis=redis, companions=[stop_at(14)])
    assert redis_server.client.keys() == []
    train(tiny_dataset, run)
    assert saved(run) == saved(calm_run)


def test_more_steps_extend_a_finished_run_and_old_checkpoints_go(tiny_dataset, finished_run):
    before = (finished_run / "model/model.safetensors").read_bytes()
    assert train(tiny_dataset, finished_run).step == 20
    assert (finished_run / "model/model.safetensors").read_bytes() == before
    assert train(tiny_dataset, finished_run, {"train.steps": 25}).step == 25
    assert (finished_run / "model/model.safetensors").read_bytes() != before
    assert files(finished_run) == ["step-0000000020.zip", "step-0000000025.zip"]


def replanned(dataset, run, changes):
    return plan_job(open_pool([dataset]), RunFolder(run), changes, Machine(gpu=False), None)


def timed(dataset, run, monkeypatch, pace, settings={}):  # noqa: B006
    """A run of `--time 100s` on a machine of this `pace`, stopped at step 6."""
    monkeypatch.setattr(service, "measure_pace", lambda *_, **__: pace)
    asked = {"train.seconds": 100, "privacy.limit": 1, "privacy.unseen": 0, "eval.every": 0}
    return train(dataset, run, settings, base=asked, companions=[stop_at(6)])


def test_a_longer_time_says_why_it_keeps_its_method(tiny_dataset, run, monkeypatch, caplog):
    timed(tiny_dataset, run, monkeypatch, Pace(1, 1))
    first = replanned(tiny_dataset, run, {}).config
    with caplog.at_level(logging.INFO, "sfbd_services"):
        longer = replanned(tiny_dataset, run, {"train.seconds": 300}).config
    assert (longer.method, longer.train.steps) == ("ambient", 3 * first.train.steps)
    assert "ambient, that it began with: its first --time was too short to denoise" in caplog.text


@pytest.mark.parametrize(
    ("settings", "end"),
    [({}, 6), ({"train.pretrain_steps": 0}, 6), ({"train.pretrain_steps": 8}, 8)],
)
def test_a_time_that_is_used_up_just_finishes(tiny_dataset, run, monkeypatch, settings, end):
    planned = timed(tiny_dataset, run, monkeypatch, Pace(1, 1e-4), settings).steps
    for _ in range(2):
        status = train(tiny_dataset, run, settings, base={"train.seconds": 1})
        assert (status.ending, status.step, status.model_step) == ("finished", end, end)
    # It has not forgotten the machine's pace.
    assert replanned(tiny_dataset, run, {"train.seconds": 100}).config.train.steps == planned


@pytest.mark.parametrize(
    ("first", "change"),
    [({}, {"train.batch_size": 256}), ({"privacy.limit": 1}, {"privacy.limit": 0.6})],
)
def test_a_length_that_was_not_given_keeps_to_the_budget(tmp_path, run, first, change):
    dataset = make_dataset(tmp_path / "dataset", noisy=300, clean=0)
    train(dataset, run, first, base={"eval.every": 0}, companions=[stop_at(2)])
    job = replanned(dataset, run, change)
    assert 0.7 < job.mixture.overrun() <= 1
    assert replanned(dataset, run, change | {"train.steps": 50}).config.train.steps == 50


def test_the_dry_run_the_report_and_the_card_state_the_same_shares(tiny_dataset, calm_run):
    texts = [(calm_run / name).read_text("utf-8") for name in ("report.html", "model/README.md")]
    texts.append(command("train", tiny_dataset, "--dry-run", *options(TINY)).stdout)
    pattern = r"(\d+)% clean, (\d+)% noisy and (\d+)% denoised images"
    [shares] = {tuple(map(int, re.search(pattern, text).groups())) for text in texts}
    assert min(shares) > 0 and abs(sum(shares) - 100) <= 1


def test_a_truncated_checkpoint_is_passed_over(tiny_dataset, calm_run, finished_run, caplog):
    newest = finished_run / "checkpoints/step-0000000020.zip"
    newest.write_bytes(newest.read_bytes()[:-100])
    with caplog.at_level(logging.INFO, "sfbd_services"):
        train(tiny_dataset, finished_run)
    assert f"{newest} is damaged" in caplog.text
    assert "resuming from step 10" in caplog.text
    assert saved(finished_run) == saved(calm_run)
    assert "step-0000000020.damaged" in files(finished_run)


def test_a_run_with_no_whole_checkpoint_does_not_silently_start_again(tiny_dataset, finished_run):
    for path in (finished_run / "checkpoints").iterdir():
        path.write_bytes(b"")
    with pytest.raises(SfbdError, match="every checkpoint"):
        train(tiny_dataset, finished_run)


@pytest.mark.parametrize(
    ("seed", "changes", "cause"),
    [
        (1, {}, "different datasets"),
        (0, {"network.width": 32}, "network.width = 16, which cannot change to 32"),
        (0, {"train.steps": 19}, "already taken 20 steps"),
    ],
)
def test_another_job_is_refused(finished_run, calm_run, tmp_path, seed, changes, cause):
    with pytest.raises(SfbdError, match=cause):
        train(make_dataset(tmp_path / "dataset", seed=seed), finished_run, changes)
    assert saved(finished_run) == saved(calm_run)


def test_a_second_trainer_is_refused_and_harms_nothing(
    tiny_dataset, run, tmp_path, redis_server, processes
):
    with Training(tiny_dataset, run, workers=[], redis=RedisServer(redis_server.url)) as first:
        (tmp_path / "copy").mkdir()
        shutil.copy(run / "run.id", tmp_path / "copy")
        keys = set(redis_server.client.keys("*}:*"))
        # The lease is kept fresh by hand as well, in case this machine is too busy to.
        lease = f"sfbd:{(run / 'run.id').read_text().strip()}:owner"
        for out, cause in ((run, "is running in"), (tmp_path / "copy", "this run's keys")):
            arguments = f"--out={out}", f"--redis={redis_server.url}", f"--config={run}/config.toml"
            second = processes.fork("trainer", tiny_dataset, *arguments)
            wait_for(lambda p=second: (redis_server.client.persist(lease), p.poll())[1])
            assert cause in second.finish(1)
        assert set(redis_server.client.keys("*}:*")) == keys
        assert not first.running.inbox.stopping()


def test_training_goes_on_while_a_checkpoint_is_written(tiny_dataset, calm_run, run, monkeypatch):
    """And the checkpoint holds its own step, though the cache has changed since."""
    far_ahead, write = threading.Event(), saver.write_checkpoint

    def write_late(*arguments):
        assert far_ahead.wait(240)
        write(*arguments)

    monkeypatch.setattr(saver, "write_checkpoint", write_late)
    ask = after_step(10, lambda running: running.inbox.save())
    train(tiny_dataset, run, companions=[ask, after_step(19, lambda _: far_ahead.set())])
    late, prompt = (read_checkpoint(r / "checkpoints/step-0000000010.zip") for r in (run, calm_run))
    for group in ("learner", "cache"):
        np.testing.assert_equal(dict(late.arrays(group)), dict(prompt.arrays(group)))


def test_a_frozen_cache_is_read_as_it_was_across_chunks(tmp_path):
    """Each image here fills a chunk, and every slot is overwritten after every chunk."""
    shape, slots = (1, 1024, 2048), np.arange(3)
    store = Store(3, shape, None, None, tmp_path)
    store.commit(slots, np.ones((3, *shape), np.float16), 1)
    for number, (name, array) in enumerate(store.freeze(), 2):
        assert (array == 1).all(), name
        store.commit(slots, np.full((3, *shape), number, np.float16), number)
    assert number == 5


def poison(steps):
    """Make the batches of these steps NaN."""

    step_on = Learner.step

    def step(learner, number, batch):
        if number in steps:
            batch.images.fill_(np.nan)
        step_on(learner, number, batch)

    return lambda running: patch.object(Learner, "step", step)


def test_a_nan_step_is_skipped_and_counted(tiny_dataset, run):
    status = train(tiny_dataset, run, companions=[poison({2, 9, 10})])
    assert (status.phase, status.errors["skipped_step"]) == ("finished", 3)
    checkpoint = newest_checkpoint(run / "checkpoints")
    for group in ("learner", "cache"):
        assert all(np.isfinite(array).all() for _, array in checkpoint.arrays(group))


def test_lasting_nan_stops_the_run_and_leaves_the_last_checkpoint(tiny_dataset, run):
    settings = {"train.steps": 200, "checkpoint.every_seconds": 3600}
    with pytest.raises(SfbdError, match=r"not finite for \d+ steps in a row: lower train.learning"):
        train(tiny_dataset, run, settings, companions=[poison(range(6, 200)), save_at(6)])
    assert saved(run)["step"] == 6
