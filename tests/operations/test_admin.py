"""Watching and steering a real run."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc
import pytest

from harness import Training, wait_for
from operations.live import ENDLESS, advance, records
from sfbd.errors import SfbdError
from sfbd.limits import MAX_WATCHERS
from sfbd.v1.admin_pb2 import SetGammaRequest
from sfbd.v1.admin_pb2_grpc import AdminStub
from sfbd_services import AdminClient
from sfbd_services.rpc.connection import Connection
from sfbd_services.trainer.run.checkpoint import newest_checkpoint

SLOTS, ROUND_STEPS = 40, 4


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def admin(tiny_dataset, run):
    with Training(tiny_dataset, run, ENDLESS):
        client = AdminClient(run)
        advance(client, 9)
        yield client


@pytest.mark.parametrize("lag", [0, 1])
def test_setting_gamma_changes_the_measured_refresh_rate(tiny_dataset, run, lag):
    with Training(tiny_dataset, run, ENDLESS | {"flow.lag": lag, "flow.task_size": SLOTS}):
        admin = AdminClient(run)
        advance(admin, 9)
        for gamma in (0.1, 0.8):
            admin.set_gamma(gamma)
            before = advance(admin, 3 * ROUND_STEPS)
            after = advance(admin, 4 * ROUND_STEPS)
            # A paused run is before the round that its step begins.
            rounds = sum(step % ROUND_STEPS == 0 for step in range(before["step"], after["step"]))
            refreshed = after["refreshed_samples"] - before["refreshed_samples"]
            assert refreshed == pytest.approx(gamma * SLOTS * rounds, abs=1)
            assert after["effective_gamma"] == pytest.approx(gamma, rel=0.1)
        assert admin.set_gamma("auto")["adaptive"]


def test_client_and_server_both_refuse_a_gamma_that_is_no_share(admin, run):
    connection = Connection.read(run / "admin.json")
    for gamma in (1.5, 0.0, float("nan"), -1.0, float("inf")):
        reason = f"above 0 and at most 1, not {gamma}"
        with pytest.raises(SfbdError, match=reason):
            admin.set_gamma(gamma)
        with connection.dial() as channel, pytest.raises(grpc.RpcError) as refusal:
            AdminStub(channel).SetGamma(SetGammaRequest(gamma=gamma), metadata=connection.metadata)
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert reason in refusal.value.details()
    assert admin.status()["gamma"] == 0.25
    assert "set-gamma" not in [record["command"] for record in records(run, "admin")]


def test_a_method_without_a_cache_has_no_gamma(tiny_dataset, run):
    with Training(tiny_dataset, run, ENDLESS | {"method": "ambient"}):
        admin = AdminClient(run)
        assert admin.pause()["gamma"] is None
        with pytest.raises(SfbdError, match="ambient has no γ"):
            admin.set_gamma(0.1)


def test_a_checkpoint_is_on_disk_when_the_call_returns(admin, run):
    paused = admin.status()
    assert admin.checkpoint()["checkpoint_step"] == paused["step"]
    assert newest_checkpoint(run / "checkpoints").state["step"] == paused["step"]
    assert (run / "model/model.safetensors").exists()
    assert admin.status()["phase"] == "paused"


def test_changes_are_recorded_and_survive_a_restart(tiny_dataset, run):
    with Training(tiny_dataset, run, ENDLESS) as training:
        admin = AdminClient(run)
        admin.set_gamma(0.5)
        step = advance(admin, 9)["step"]
        stopped = admin.stop()
        assert (stopped["phase"], stopped["checkpoint_step"]) == ("stopped", step)
        assert training.finish().phase == "stopped"
    with pytest.raises(SfbdError, match=f"the run has ended: stopped at step {step}"):
        admin.pause()
    commands = [(record["command"], record.get("gamma")) for record in records(run, "admin")]
    assert commands == [("set-gamma", 0.5), ("resume", None), ("pause", None), ("stop", None)]

    with Training(tiny_dataset, run, ENDLESS):
        again = admin.status()
        assert (again["phase"], again["step"], again["gamma"]) == ("paused", step, 0.5)


def test_watch_follows_the_run_to_its_end(admin):
    watch = admin.watch()
    assert next(watch)["phase"] == "paused"
    with ThreadPoolExecutor(1) as thread:
        rest = thread.submit(list, watch)
        admin.stop()
    assert rest.result()[-1]["phase"] == "stopped"


def test_the_command_steers_a_run_without_torch(admin, run, processes):
    def command(*words, status=0):
        return processes.sfbd("admin", "--run", run, *words).finish(status)

    now = json.loads(command("status", "--json"))
    assert {"phase", "step", "gamma", "effective_gamma", "kid"} <= now.keys()
    assert command("set-gamma", "0.5") == "γ is 0.5\n"
    assert command("set-gamma", "-1", status=1).startswith("error: γ is the share")
    assert command("checkpoint") == f"saved at step {now['step']:,}\n"

    timed = (sys.executable, "-X", "importtime", "-m", "sfbd_services")
    output = processes.start(*timed, "admin", "--connect", run / "admin.json", "status").finish()
    assert "! the run is paused: `sfbd admin resume` continues it" in output
    imported = {line.rpartition("|")[2].strip() for line in output.splitlines()}
    assert "grpc" in imported and not imported & {"torch", "numpy"}

    watching = processes.sfbd("admin", "watch", env={"SFBD_RUN": str(run)})
    wait_for(lambda: "paused: step" in watching.output)
    assert command("stop") == f"saved and stopped at step {now['step']:,}\n"
    assert "stopped: step" in watching.finish()


def test_one_watcher_too_many_is_refused(admin):
    with ExitStack() as watchers:
        for _ in range(MAX_WATCHERS):
            next(watchers.enter_context(closing(admin.watch())))
        with pytest.raises(SfbdError, match="the limit is 32 watchers"):
            next(admin.watch())
        assert admin.status()["step"]
