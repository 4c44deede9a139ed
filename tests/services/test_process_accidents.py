"""Signals, lost workers and failed threads: no hang, no lost step, nothing private left."""

import shutil
import signal
from contextlib import suppress

import psutil
import pytest

from harness import free_port, is_alive, saved, wait_for
from services.commands import ENDLESS, job, last_line, status_when
from sfbd_services import AdminClient

DENOISE_ONE_BATCH = """
import time
from sfbd.model.trained import Model
denoise = Model.denoise
def denoise_or_sleep(model, *arguments, seed):
    while seed:
        time.sleep(0.01)
    return denoise(model, *arguments, seed=seed)
Model.denoise = denoise_or_sleep
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_to_denoise_leaves_nothing(tiny_dataset, calm_run, tmp_path, processes, number):
    arguments = calm_run / "model", tiny_dataset, "--out", tmp_path / "restored", "--batch-size=4"
    command = processes.fork("denoise", *arguments, first=DENOISE_ONE_BATCH)
    wait_for(lambda: any(tmp_path.rglob("*.png")) or command.poll())
    command.send_signal(number)
    assert command.finish(128 + number) == ""
    assert list(tmp_path.iterdir()) == []


def under_sighup(handler, dataset, run, processes):
    first = f"import signal; signal.signal(signal.SIGHUP, signal.{handler})"
    arguments = job(dataset, run, ENDLESS | {"method": "ambient"})
    return processes.fork("trainer", *arguments, first=first)


def test_sighup_saves(tiny_dataset, run, processes):
    trainer = under_sighup("SIG_DFL", tiny_dataset, run, processes)
    step = status_when(lambda status: status["step"], run, trainer)["step"]
    trainer.send_signal(signal.SIGHUP)
    assert "the same command resumes" in trainer.finish(128 + signal.SIGHUP)
    last = AdminClient(run).status()
    assert (last["ending"], last["step"]) == ("interrupted", saved(run)["step"])
    assert last["step"] >= step


def test_under_nohup_sighup_is_ignored(tiny_dataset, run, processes):
    trainer = under_sighup("SIG_IGN", tiny_dataset, run, processes)
    status_when(lambda status: status["step"], run, trainer)
    trainer.send_signal(signal.SIGHUP)
    step = AdminClient(run).status()["step"]
    status_when(lambda status: status["step"] > step + 5, run, trainer)


FULL_DISK = """
from sfbd_services.trainer.run.saver import Saver
def write(saver, snapshot):
    raise OSError(28, "No space left on device")
Saver._write = write
"""


def test_a_second_ctrl_c_gives_up_on_saving(tiny_dataset, run, processes):
    settings = ENDLESS | {"method": "ambient", "checkpoint.retry_seconds": 3600}
    trainer = processes.fork("trainer", *job(tiny_dataset, run, settings), first=FULL_DISK)
    status_when(lambda status: status["step"], run, trainer)
    trainer.send_signal(signal.SIGINT)
    status_when(lambda status: status["errors"]["disk"], run, trainer)
    trainer.send_signal(signal.SIGINT)
    assert "Traceback" not in trainer.finish(128 + signal.SIGINT)


def test_a_trainer_gives_up_on_a_redis_that_never_starts(tiny_dataset, run, processes):
    brief = "from sfbd_services.cli import training; training._REDIS_START_SECONDS = 1"
    arguments = *job(tiny_dataset, run), f"--redis=redis://127.0.0.1:{free_port()}"
    assert "cannot reach Redis" in last_line(processes.fork("trainer", *arguments, first=brief))


SHORT_LIVED = """
from sfbd_services.cache import redis_cache, redis_server
from sfbd_services.trainer.flow import store
redis_cache._LEAST_LIFETIME_SECONDS, store._CHECK_SECONDS = 2, 0.05
redis_server._TIMEOUT_SECONDS = 0.5
"""


@pytest.mark.parametrize("accident", ["killed", "Redis frozen"])
def test_images_in_redis_last_as_long_as_their_trainer(
    tiny_dataset, run, processes, redis_server, accident
):
    arguments = *job(tiny_dataset, run, ENDLESS), f"--redis={redis_server.url}"
    trainer, client = processes.fork("trainer", *arguments, first=SHORT_LIVED), redis_server.client
    denoiser = processes.fork("denoiser", f"--run={run}", "--device=cpu")
    status_when(lambda status: status["refreshed_samples"], run, trainer)
    denoiser.destroy()
    assert len(client.keys("sfbd:*}:[0-9]*")) == 40
    if accident == "killed":
        status_when(lambda status: status["this_wait_seconds"] > 3, run, trainer)
        assert (len(client.keys("sfbd:*}:[0-9]*")), client.info()["expired_keys"]) == (40, 0)
        assert (
            "waiting for denoisers (0:00:0"
            in processes.fork("admin", "--run", run, "status").finish()
        )
        trainer.destroy()
    else:
        redis_server.process.suspend()
        trainer.terminate()
        assert "stays there until it expires" in trainer.finish(128 + signal.SIGTERM)
        redis_server.process.resume()
    wait_for(lambda: not client.keys("sfbd:*}:*"))


def kill_workers(trainer, number):
    """Every one that it starts, until it exits."""

    def has_exited():
        with suppress(psutil.NoSuchProcess):
            for child in trainer.children():
                child.send_signal(number)
        return trainer.poll() is not None

    wait_for(has_exited)


def test_a_worker_that_always_dies_is_tried_five_times(tiny_dataset, run, processes):
    no_cores = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))"
    trainer = processes.fork("train", *job(tiny_dataset, run), first=no_cores)
    status_when(lambda status: status["waiting_for"] == "denoisers", run, trainer)
    kill_workers(trainer, signal.SIGSEGV)
    assert "the denoiser was killed by SIGSEGV, and has been lost 5 times" in last_line(trainer)
    last = AdminClient(run).status()
    assert (last["ending"], last["errors"]["lost_worker"], saved(run)["step"]) == ("failed", 4, 4)
    assert last["advice"] == ["the denoiser was killed by SIGSEGV: starting another"]


HANG_ONCE = """
import pathlib, threading
from sfbd_services.denoiser.worker import DenoiserWorker
answer, mark = DenoiserWorker.answer, pathlib.Path(__file__).with_name("hung")
def answer_or_hang(worker, task, model):
    if worker.tasks == 3 and not mark.exists():
        mark.touch()
        threading.Event().wait()
    return answer(worker, task, model)
DenoiserWorker.answer = answer_or_hang
"""


def test_a_worker_that_hangs_in_a_task_is_replaced(
    tiny_dataset, calm_run, run, tmp_path, processes
):
    (tmp_path / "sitecustomize.py").write_text(HANG_ONCE)
    first = f"""
import os, sys
from sfbd_services.local import supervisor
supervisor._LEAST_TASK_SECONDS, supervisor._TIMES_THE_SLOWEST_TASK = 2, 2
os.environ["PYTHONPATH"] = os.pathsep.join([{str(tmp_path)!r}, *sys.path])
"""
    output = processes.fork("train", *job(tiny_dataset, run), first=first).finish()
    assert "the denoiser hung in a task for" in output
    assert saved(run) == saved(calm_run)


def test_a_frozen_worker_is_replaced(tiny_dataset, run, processes):
    trainer = processes.fork("train", *job(tiny_dataset, run, ENDLESS))
    status_when(lambda status: status["refreshed_samples"], run, trainer)
    [frozen] = trainer.children()
    frozen.suspend()
    lost = status_when(lambda status: status["errors"]["lost_worker"], run, trainer)
    status_when(lambda status: status["step"] > lost["step"] + 8, run, trainer)
    assert not is_alive(frozen)


def test_a_worker_that_cannot_be_replaced_ends_the_run(tiny_dataset, run, processes):
    trainer = processes.fork("train", *job(tiny_dataset, run, ENDLESS))
    status_when(lambda status: status["waiting_for"] == "denoisers", run, trainer)
    shutil.rmtree(run / "logs")
    for child in trainer.children():
        child.kill()
    line = last_line(trainer)
    assert "replacing a worker failed" in line and f"{run}/logs/denoiser.log" in line
    assert saved(run)["step"] == AdminClient(run).status()["step"] >= 4


PLANT = """
from unittest.mock import patch
patch("sfbd_services.{}", side_effect=KeyError("planted")).start()
"""


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("trainer.observe.journal.page", "the report failed"),
        ("report.display.lines", "the display failed"),
        ("cache.redis_cache.RedisCache.prolong", "keeping the cache failed"),
        ("trainer.api.workers.encode_images", "serving the denoiser failed"),
        ("trainer.flow.publisher.Publisher.fetch", "sending weights failed"),
        ("trainer.run.saver.model_card", "cannot save in"),
    ],
)
def test_a_failure_in_any_thread_ends_the_run_after_saving(
    tiny_dataset, run, processes, redis_server, target, cause
):
    settings = ENDLESS | {"checkpoint.every_seconds": 0.5}
    arguments = *job(tiny_dataset, run, settings), f"--redis={redis_server.url}"
    trainer = processes.fork("trainer", *arguments, first=PLANT.format(target))
    processes.fork("denoiser", f"--run={run}", "--device=cpu")
    line = last_line(trainer)
    assert cause in line and "planted" in line
    last = AdminClient(run).status()
    assert (last["ending"], last["step"]) == ("failed", saved(run)["step"])
    assert redis_server.client.keys() == []


def test_a_failure_in_the_last_evaluation_ends_the_run_after_saving(tiny_dataset, run, processes):
    settings = {"method": "ambient", "eval.every": 1000}
    trainer = processes.fork("train", *job(tiny_dataset, run, settings))
    status_when(lambda status: status["waiting_for"] == "the evaluator", run, trainer)
    kill_workers(trainer, signal.SIGKILL)
    assert "the evaluator was killed by SIGKILL" in last_line(trainer)
    assert saved(run)["step"] == 20


NO_MEMORY = """
from sfbd.model import trained
def restore(*_):
    raise MemoryError
trained.restore = restore
"""


def test_a_worker_without_memory_ends_pretraining_with_an_option_that_reaches_it(
    tiny_dataset, run, tmp_path, processes
):
    (tmp_path / "sitecustomize.py").write_text(NO_MEMORY)
    first = f"import os, sys; os.environ['PYTHONPATH'] = ':'.join([{str(tmp_path)!r}, *sys.path])"
    settings = {"train.steps": 10**6, "train.pretrain_steps": 10**6}
    arguments = *job(tiny_dataset, run, settings), "--worker-batch-size=3"
    trainer = processes.fork("train", *arguments, first=first)
    assert last_line(trainer).endswith("out of memory: lower --worker-batch-size from 3")
