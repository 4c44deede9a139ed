"""The services as separate processes: torchrun, signals, and what they say when they fail."""

import os
import random
import resource
import signal
import socket
import time

import numpy as np
import pytest

import sfbd
from harness import free_port, is_alive, saved, train, wait_for
from services.commands import ENDLESS, job, one_line, status_when
from sfbd import SfbdError
from sfbd_services import AdminClient
from sfbd_services.trainer.run.checkpoint import newest_checkpoint


def test_two_ranks_two_denoisers_and_an_evaluator_on_redis(
    tiny_dataset, run, processes, redis_server
):
    """The workers start first. The run begins on one rank, moves to two, and ends on one."""
    roles = "denoiser", "denoiser", "evaluator"
    workers = [processes.fork(role, f"--run={run}", "--device=cpu") for role in roles]
    settings = ENDLESS | {"flow.pacing": "async", "eval.every": 8, "train.micro_batch": 3}
    arguments = "trainer", *job(tiny_dataset, run, settings), f"--redis={redis_server.url}"
    alone = processes.fork(*arguments)
    status_when(lambda status: status["refreshed_samples"], run, alone)
    alone.terminate()
    alone.finish(128 + signal.SIGTERM)
    before = saved(run)

    def has_advanced(status):
        return (
            (status["denoisers"], status["evaluators"]) == (2, 1)
            and status["refreshed_samples"] > before["refresher"]["refreshed"] + 40
            and (status["kid_step"] or 0) > before["step"]
        )

    torchrun = processes.torchrun(2, *arguments)
    status = status_when(has_advanced, run, torchrun)
    assert len(torchrun.children()) == 2
    assert not any(status["errors"].values())
    step = AdminClient(run).stop()["step"]
    assert f"resuming from step {before['step']} " in torchrun.finish()
    assert all("the run is over" in worker.finish() for worker in workers)
    assert redis_server.client.keys() == []
    assert train(tiny_dataset, run, {"train.steps": step + 4}).phase == "finished"
    assert sfbd.load(run / "model", "cpu").sample(2).shape == (2, 8, 8, 1)


def test_sigkill_at_random_moments_changes_no_bit(tiny_dataset, tmp_path, processes):
    settings = {"train.steps": 120, "flow.lag": 1, "checkpoint.every_seconds": 0.01}

    def start(run, denoisers):
        workers = [processes.fork("denoiser", f"--run={run}") for _ in range(denoisers)]
        return [processes.fork("trainer", *job(tiny_dataset, run, settings)), *workers]

    def step_on_disk(run):
        return max((int(path.stem[5:]) for path in run.glob("checkpoints/step-*")), default=0)

    start(tmp_path / "calm", 1)[0].finish()
    run, draw = tmp_path / "killed", random.Random(0)
    for step in [1, 4, *sorted(draw.sample(range(5, 100), 5))]:
        system = start(run, draw.randint(1, 3))
        wait_for(lambda: step_on_disk(run) >= step or system[0].poll(), every=0.005)  # noqa: B023
        time.sleep(draw.uniform(0, 0.03))
        for process in system:
            process.destroy()
        assert system[0].poll() in (-signal.SIGKILL, 0), system[0].output
    start(run, 2)[0].finish()
    assert saved(run) == saved(tmp_path / "calm")
    assert len({path.read_bytes() for path in tmp_path.glob("*/model/model.safetensors")}) == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_sfbd_train_leaves_no_process_behind(tiny_dataset, run, processes, number):
    """Ctrl-C goes to the whole foreground group, and saves. Before it, the denoiser is killed."""
    command = processes.fork("train", *job(tiny_dataset, run, ENDLESS))
    step = status_when(lambda status: status["refreshed_samples"], run, command)["step"]
    if number == signal.SIGINT:
        for child in command.children():
            child.kill()
        step = AdminClient(run).status()["step"]
        step = status_when(lambda status: status["step"] > step + 12, run, command)["step"]
    family = command.children(recursive=True)
    assert family
    os.killpg(command.pid, number)
    if number == signal.SIGINT:
        assert "the same command resumes" in command.finish(130)
        assert "Traceback" not in command.output
        assert not any(map(is_alive, family))
        assert saved(run)["step"] >= step
    else:
        wait_for(lambda: not any(map(is_alive, family)))


def test_ctrl_c_ends_a_worker_and_a_trainer_that_are_waiting(tiny_dataset, run, processes):
    worker = processes.fork("denoiser", f"--run={run}")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        mute.settimeout(240)
        url = f"--redis=redis://127.0.0.1:{mute.getsockname()[1]}"
        trainer = processes.fork("trainer", *job(tiny_dataset, run), url)
        wait_for(lambda: "waiting for the trainer" in worker.output)
        with mute.accept()[0]:
            for process in (worker, trainer):
                process.send_signal(signal.SIGINT)
                assert "Traceback" not in process.finish(130)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("train {tmp}/missing --out {tmp}/run", 1, "missing does not exist"),
        ("train {tmp}/empty --out {tmp}/run", 1, "is not a dataset"),
        ("corrupt {tmp}/empty --out {tmp}/run --sigma 0.2", 1, "no readable image"),
        ("train {data} --out {tmp}/run --gamma 7", 1, "at most 1"),
        ("train {data} --out {tmp}/run --steps many", 2, "--steps"),
        ("train {data} --out {tmp}", 1, "holds other files"),
        (
            "train {data} --out {tmp}/run --set privacy.limit=1 --redis {closed}",
            1,
            "cannot reach Redis at 127.0.0.1",
        ),
        (
            "train {data} --out {tmp}/run --set privacy.limit=1 --redis localhost",
            1,
            "redis://HOST:PORT",
        ),
        ("train {data} --out {tmp}/run --set flow.task_size=1000000", 1, "task_size is at most"),
        ("denoiser", 1, "--run RUN or --connect FILE"),
    ],
)
def test_a_mistake_gets_one_line(tiny_dataset, tmp_path, processes, arguments, status, cause):
    (tmp_path / "empty").mkdir()
    names = {"tmp": tmp_path, "data": tiny_dataset, "closed": f"redis://127.0.0.1:{free_port()}"}
    words = [word.format(**names) for word in arguments.split()]
    assert cause in one_line(processes.fork(*words), status)
    assert not (tmp_path / "run").exists()


def test_a_missing_download_is_named_before_training(tiny_dataset, run, tmp_path, processes):
    arguments = job(tiny_dataset, run, {"eval.every": 10, "eval.extractor": "resnet18"})
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    assert "weights" in one_line(processes.sfbd("train", *arguments, env=offline))
    assert newest_checkpoint(run / "checkpoints") is None


def test_when_rank_0_refuses_a_job_every_rank_says_why_it_stops(tiny_dataset, run, processes):
    meeting = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    first, second = (
        processes.fork("trainer", *job(tiny_dataset, run), env=meeting | {"RANK": rank})
        for rank in "01"
    )
    assert first.finish(1).endswith("they can all read: give --redis URL\n")
    assert second.finish(1).endswith(
        "error: rank 1 lost contact with another rank of the trainer\n"
    )


def test_running_out_of_memory_names_the_setting(tiny_dataset, run, processes):
    """The first activation alone is 2.1 GB, and is refused without a page being touched."""
    settings = {"train.batch_size": 65536, "train.micro_batch": 65536, "method": "clean"}
    settings |= {"network.width": 128, "network.patch": 1}
    trainer = processes.fork("trainer", *job(tiny_dataset, run, settings))
    trainer.rlimit(resource.RLIMIT_DATA, (trainer.memory_info().data + (1 << 30),) * 2)
    assert trainer.finish(1).endswith("error: out of memory: lower train.micro_batch from 65536\n")


def test_a_disk_that_stays_full_stops_the_run_with_its_checkpoint_intact(
    tiny_dataset, run, processes
):
    settings = ENDLESS | {"method": "ambient", "checkpoint.retry_seconds": 0}
    trainer = processes.fork("trainer", *job(tiny_dataset, run, settings))
    status_when(lambda status: status["step"], run, trainer)
    step = AdminClient(run).checkpoint()["checkpoint_step"]
    trainer.rlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    with pytest.raises(SfbdError, match="cannot write to the run"):
        AdminClient(run).checkpoint()
    trainer.terminate()
    assert trainer.finish(1).splitlines()[-1].startswith(f"error: cannot save in {run}")
    checkpoint = newest_checkpoint(run / "checkpoints")
    assert list((run / "checkpoints").iterdir()) == [checkpoint.path]
    assert checkpoint.state["step"] == step
    assert np.ptp(sfbd.load(run / "model", "cpu").sample(1)) > 0
