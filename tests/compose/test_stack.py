"""`make test-compose`. It needs a Docker engine, and builds the image `sfbd` if there is none."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import pytest
from docker.models.containers import Container

import sfbd
from compose.stack import ROOT, SERVICES, Stack
from harness import TINY, make_dataset, options, train, wait_for
from operations.live import advance
from sfbd.errors import SfbdError
from sfbd_services import AdminClient

pytestmark = pytest.mark.timeout(3600)


def write_config(path: Path, steps: int) -> None:
    settings = TINY | {"train.steps": steps, "flow.pacing": "async", "flow.task_size": 256}
    settings |= {"flow.gamma": 0.002, "flow.round_steps": 20, "eval.every": 100}
    settings["privacy.unseen"] = 250  # The dashboard shows the membership test.
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()))
    path.chmod(0o644)


def eventually(condition):
    """A trainer that is starting does not answer."""

    def answered():
        with suppress(SfbdError):
            return condition()

    return wait_for(answered, 600, 0.5)


def crash(redis: Container) -> None:
    info = "REDISCLI_AUTH=$(cat /secrets/redis/password) redis-cli info server"
    [pid] = re.findall(r"process_id:(\d+)", redis.exec_run(["sh", "-c", info]).output.decode())
    redis.exec_run(["sh", "-c", f"kill -9 {pid}"])


def check_clean_exit(stack: Stack) -> None:
    eventually(lambda: all(each.status == "exited" for each in stack.containers()))
    statuses = {each.name: each.attrs["State"]["ExitCode"] for each in stack.containers()}
    assert set(statuses.values()) == {0}, statuses


def check_isolation(stack: Stack, admin_file: Path) -> None:
    redis = stack.container("redis")
    assert b"NOAUTH" in redis.exec_run("redis-cli ping").output
    assert not redis.attrs["HostConfig"]["PortBindings"]
    hidden = [
        redis.exec_run("cat /secrets/redis/password").output.decode(),
        json.loads(admin_file.read_text())["token"],
        json.loads(stack.fetch("worker.json", admin_file.parent).read_text())["token"],
    ]
    for container in stack.containers():
        assert container.attrs["Config"]["User"].partition(":")[0] not in ("", "0", "root")
        bindings = container.attrs["HostConfig"]["PortBindings"] or {}
        assert {each["HostIp"] for port in bindings.values() for each in port} <= {"127.0.0.1"}
        shown = container.logs().decode() + json.dumps(container.attrs)
        shown += json.dumps(container.top()) if container.status == "running" else ""
        assert not any(secret in shown for secret in hidden)


def check_dashboard(stack: Stack) -> None:
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    for query in (target["expr"] for panel in panels for target in panel["targets"]):
        # Over the last minutes, as Grafana would: a paused run has no time left to show.
        recent = f"({query.replace('$__rate_interval', '1m')})[10m:1s]"
        wait_for(lambda recent=recent: stack.prometheus("query", query=recent)["result"], 30, 0.5)
    assert len(stack.prometheus("query", query="up == 1")["result"]) == 5
    [group] = stack.prometheus("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}


def test_the_demo_is_steered_scaled_and_killed_and_still_finishes(tmp_path):
    config = tmp_path / "config.toml"
    write_config(config, steps=1_000_000)
    with Stack({"SFBD_CONFIG": config}) as stack:
        stack.compose("up", "--detach", *SERVICES)
        trainer = stack.container("trainer")
        eventually(lambda: b"step" in trainer.logs())
        admin_file = stack.fetch("admin.json", tmp_path)
        admin = AdminClient(connect=admin_file, address=stack.env["SFBD_ADDRESS"])
        eventually(lambda: admin.status()["kid"] is not None)
        admin.pause()

        stack.compose("up", "--detach", "--wait", "--scale", "denoiser=3", *SERVICES)
        assert stack.container("trainer").id == trainer.id and admin.status()["denoisers"] == 3
        stack.compose("exec", "trainer", "sfbd", "admin", "set-gamma", "0.01")
        admin.resume()
        eventually(lambda: stack.prometheus("query", query="sfbd_seconds_left")["result"])
        eventually(lambda: (admin.status()["effective_gamma"] or 0) > 0.004)
        advance(admin, 0)
        saved = admin.checkpoint()["step"]
        eventually(lambda: len(stack.prometheus("query", query="up == 1")["result"]) == 5)
        check_dashboard(stack)
        check_isolation(stack, admin_file)

        # A crash, which Docker mends, and a kill from outside, which it leaves to the operator.
        crash(stack.container("redis"))
        eventually(lambda: stack.container("redis").attrs["RestartCount"] == 1)
        trainer.kill()
        trainer.wait()
        write_config(config, steps=saved + 100)
        trainer.start()
        again = eventually(admin.status)
        assert (again["phase"], again["step"], again["gamma"]) == ("paused", saved, 0.01)
        eventually(lambda: admin.status()["denoisers"] == 3)
        admin.resume()

        check_clean_exit(stack)
        report = stack.fetch("report.html", tmp_path).read_text()
        assert f"finished: step {saved + 100:,} of" in report
        assert sfbd.load(stack.fetch("model", tmp_path)).sample(1).shape == (1, 28, 28, 1)


def test_own_datasets_from_a_starting_model(tmp_path):
    data = tmp_path / "my data"
    data.mkdir()
    first, _ = (make_dataset(data / name, seed=seed) for seed, name in enumerate(["a", "b c"]))
    train(first, tmp_path / "base", {"network.width": 32})
    settings = {key: value for key, value in TINY.items() if not key.startswith("network.")}
    variables = {
        "SFBD_DATA": data,
        "SFBD_DATASETS": "a 'b c'",
        "SFBD_INIT": tmp_path / "base/model",
        "SFBD_OPTIONS": " ".join(options(settings)),
        "SFBD_USER": f"{os.getuid()}:{os.getgid()}",
    }
    with Stack(variables) as stack:
        stack.compose("up", *SERVICES)
        check_clean_exit(stack)
        logs = stack.compose("logs")
        assert "80 noisy and 16 clean" in logs and "finished: step 20 of 20" in logs
        assert sfbd.load(stack.fetch("model", tmp_path)).spec.network.multipliers == (1,)
        assert 'init = "/init-model"' in stack.fetch("config.toml", tmp_path).read_text()
