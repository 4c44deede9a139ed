"""The trainer and its workers over gRPC: what is refreshed, and what is refused."""

import shutil
import threading
from fractions import Fraction
from functools import partial
from itertools import pairwise
from unittest.mock import patch

import grpc
import numpy as np
import pytest
import torch

from harness import Training, saved, train, wait_for, working
from harness.rogues import SPOILS, rogue
from services.steering import after_step, save_at
from sfbd import SfbdError, corrupt, load
from sfbd.limits import MAX_MESSAGE_BYTES
from sfbd.v1.denoising_pb2 import DenoiseAnswer
from sfbd.v1.denoising_pb2_grpc import DenoisingStub
from sfbd_services import AdminClient
from sfbd_services.cache.redis_server import RedisServer
from sfbd_services.denoiser.worker import DenoiserWorker
from sfbd_services.rpc import worker as worker_module
from sfbd_services.rpc.connection import Connection
from sfbd_services.trainer.api import work
from sfbd_services.trainer.batches import Batches
from sfbd_services.trainer.flow import board
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.run.checkpoint import newest_checkpoint


def denoiser():
    return DenoiserWorker(torch.device("cpu"))


def stalling(tasks_before, has_stalled, go_on):
    """A denoiser that answers so many tasks, and then sits on the next."""
    worker = denoiser()
    answer = worker.answer

    def answer_late(task, model):
        if worker.tasks >= tasks_before:
            has_stalled.set()
            assert go_on.wait(240)
        return answer(task, model)

    worker.answer = answer_late
    return worker


@pytest.fixture(autouse=True)
def no_penalty(monkeypatch):
    monkeypatch.setattr(worker_module, "_PENALTY_SECONDS", 0.05)


@pytest.mark.parametrize(("gamma", "lag", "shared"), [("0.11", 0, False), ("0.3", 2, True)])
def test_exactly_gamma_n_slots_change_each_round(
    tiny_dataset, run, redis_server, monkeypatch, gamma, lag, shared
):
    rounds, seen, stores, open_store = 8, [], [], Store.open
    monkeypatch.setattr(Store, "open", lambda store: (stores.append(store), open_store(store)))

    def look(running):
        seen.append(stores[0].cache.read(np.arange(40)))

    settings = {"flow.gamma": float(gamma), "flow.lag": lag, "train.steps": 8 + 4 * (rounds + lag)}
    looks = [after_step(8 + 4 * number, look) for number in range(rounds + lag + 1)]
    redis = RedisServer(redis_server.url) if shared else None
    status = train(tiny_dataset, run, settings, redis=redis, companions=looks)
    changed = [(a != b).any((1, 2, 3)).sum() for a, b in pairwise(seen)]
    owed = [int(Fraction(gamma) * 40 * number) for number in range(rounds + 1)]
    assert changed == [0] * lag + [b - a for a, b in pairwise(owed)]
    assert status.refreshed_samples == owed[-1]


@pytest.mark.parametrize("shared", [False, True])
def test_slot_i_holds_image_i_denoised(tiny_dataset, tmp_path, run, redis_server, shared):
    """By the weights that its version names, at its own σ, and as training reads it."""
    louder = tmp_path / "louder"
    pictures = np.random.default_rng(1).integers(0, 256, (10, 8, 8), np.uint8)
    corrupt(pictures, louder, 0.6, insecure_seed=1)
    noisy = np.concatenate([np.load(path / "noisy.npy") for path in (tiny_dataset, louder)])
    sigmas, caches, take = np.repeat([0.3, 0.6], [40, 10]), [], Batches.take

    def look(batches, step, horizon):
        if step == 13:
            caches.append(batches._cache.read(np.arange(50)))
        return take(batches, step, horizon)

    keep = [
        save_at(step, partial(shutil.copytree, run / "model", tmp_path / str(step)))
        for step in (4, 8, 12)
    ]
    redis = RedisServer(redis_server.url) if shared else None
    with patch.object(Batches, "take", look):
        train([louder, tiny_dataset], run, {"train.steps": 14}, redis=redis, companions=keep)
    versions = dict(newest_checkpoint(run / "checkpoints").arrays("cache"))["versions"]
    assert set(versions) == {4, 8, 12}
    by = {v: load(tmp_path / str(v), "cpu").denoise(noisy, sigmas) for v in (4, 8, 12)}
    expected = np.stack([by[version][slot] for slot, version in enumerate(versions)])
    distances = np.abs(caches[0][:, None] - expected).max((2, 3, 4))
    assert distances.diagonal().max() < 0.02 < distances[~np.eye(50, dtype=bool)].min()


@pytest.mark.parametrize("spoil", SPOILS)
def test_a_bad_denoiser_changes_nothing(tiny_dataset, calm_run, run, spoil):
    with Training(tiny_dataset, run, workers=[]) as training:
        with working(rogue("denoiser", SPOILS[spoil]), run):
            wait_for(lambda: training.status().errors["bad_answer"] > 6)
            assert any("refused an answer" in line for line in AdminClient(run).status()["advice"])
        assert training.status().cache_filled == 0
        with working(denoiser(), run):
            training.finish()
    assert saved(run) == saved(calm_run)


@pytest.mark.parametrize("role", ["denoiser", "evaluator"])
def test_a_trainer_whose_own_worker_is_bad_saves_and_stops(tiny_dataset, run, role):
    workers = [rogue(role, SPOILS["NaN"]), *[denoiser()] * (role == "evaluator")]
    settings = {"eval.every": 6 * (role == "evaluator")}
    with pytest.raises(SfbdError, match=f"refused an answer from the {role}.*NaN"):
        train(tiny_dataset, run, settings, workers=workers, own_workers=True)
    assert saved(run)["step"] == {"denoiser": 4, "evaluator": 6}[role]


def test_a_stuck_denoisers_task_goes_to_another_and_it_still_hears_of_the_end(
    tiny_dataset, calm_run, run
):
    stuck, go_on = threading.Event(), threading.Event()
    with (
        Training(tiny_dataset, run, {"flow.retry_seconds": 0.1}, workers=[]) as training,
        working(stalling(1, stuck, go_on), run) as late,
    ):
        assert stuck.wait(240)
        with working(denoiser(), run):
            training.finish()
        go_on.set()
        late.result(240)
    assert saved(run) == saved(calm_run)


def test_an_answer_from_before_a_restart_does_not_count(tiny_dataset, calm_run, run):
    stuck, go_on = threading.Event(), threading.Event()
    old = stalling(0, stuck, go_on)
    with working(old, run):
        # Another seed, so that the first run's task 0 has other weights than the second's.
        with Training(tiny_dataset, run, {"seed": 1}, workers=[]) as training:
            assert stuck.wait(240)
            training.running.inbox.fail(SfbdError("pre-empted"))
            with pytest.raises(SfbdError, match="pre-empted"):
                training.finish()
        for checkpoint in (run / "checkpoints").iterdir():
            checkpoint.unlink()
        shutil.rmtree(run / "model")
        with Training(tiny_dataset, run, workers=[]) as training:
            wait_for(lambda: training.status().waiting_for == "denoisers")
            go_on.set()
            training.finish()
    assert saved(run) == saved(calm_run)


def test_async_pacing_caps_its_debt_and_never_runs_on_with_a_frozen_cache(tiny_dataset, run):
    stuck, go_on = threading.Event(), threading.Event()
    settings = {"flow.pacing": "async", "flow.stall_seconds": 1, "train.steps": 10**6}
    with Training(tiny_dataset, run, settings, workers=[stalling(10, stuck, go_on)]) as training:
        assert stuck.wait(240)
        now = training.status
        held = wait_for(lambda: (s := now()).step > 8 and s.waiting_for == "denoisers" and s)
        assert (held.refreshed_samples, 0 < held.owed_samples <= 4 * 10) == (0, True)
        go_on.set()
        wait_for(lambda: now().refreshed_samples and now().step > held.step)


def test_a_worker_past_the_limit_is_refused(tiny_dataset, run, monkeypatch):
    for module in (board, work):
        monkeypatch.setattr(module, "MAX_WORKERS", 1)
    with Training(tiny_dataset, run, {"train.steps": 10**6}, workers=[denoiser()]) as training:
        wait_for(lambda: training.status().denoisers)
        with pytest.raises(SfbdError, match="the limit is 1 denoisers"):
            denoiser().run(run / "worker.json")


def test_a_message_past_the_limit_is_refused(tiny_dataset, run):
    answer = DenoiseAnswer(denoised={"data": bytes(MAX_MESSAGE_BYTES)})
    with Training(tiny_dataset, run, workers=[]) as training:
        connection = Connection.read(run / "worker.json")
        with connection.dial() as channel, pytest.raises(grpc.RpcError) as refusal:
            list(DenoisingStub(channel).Work(iter([answer]), metadata=connection.metadata))
        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        with working(denoiser(), run):
            assert training.finish().phase == "finished"
