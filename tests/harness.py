"""Real parts for tests and benchmarks: a tiny dataset, redis-server, and the services."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import psutil
import redis

import sfbd
from sfbd_services.rpc.connection import WORKER_FILE

T = TypeVar("T")

TINY: dict[str, Any] = {
    "preset": "demo",
    "network.kind": "compact",
    "network.width": 16,
    "network.multipliers": [1],
    "network.blocks": [1],
    "network.patch": 2,
    "train.steps": 20,
    "train.pretrain_steps": 4,
    "train.batch_size": 8,
    "train.warmup_steps": 2,
    "train.precision": "float32",
    "flow.gamma": 0.25,
    "flow.round_steps": 4,
    "flow.pacing": "exact",
    "flow.lag": 0,
    "flow.task_size": 4,
    "denoise.levels": 2,
    "sample.levels": 2,
    "eval.every": 0,
    "eval.samples": 4,
    "eval.extractor": "random",
}
"""A run that takes about a second. Change it with `TINY | {...}`."""


def options(settings: Mapping[str, Any]) -> list[str]:
    """`settings` as command-line arguments."""
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


def make_dataset(out: Path, noisy: int = 40, clean: int = 8, seed: int = 0) -> Path:
    """Grey 8 x 8 images at σ = 0.3, the same for the same arguments."""
    coarse = np.random.default_rng(seed).integers(0, 256, (noisy + clean, 4, 4), np.uint8)
    images = coarse.repeat(2, 1).repeat(2, 2)
    sfbd.corrupt(images, out, 0.3, keep_clean=clean, insecure_seed=seed)
    return out


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition: Callable[[], T], seconds: float = 120, every: float = 0.05) -> T:
    """The first true value of `condition()`. The limit only turns a hang into an error."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {seconds} s")
        time.sleep(every)
    return value


def is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Process(psutil.Popen):
    """A command in a process group of its own, with its output in a file."""

    def __init__(self, command: Sequence[object], log: Path, env: Mapping[str, str] = {}) -> None:
        self.log = log
        with log.open("wb") as output:
            super().__init__(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, "OMP_NUM_THREADS": "1", **env},
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def finish(self, status: int = 0) -> str:
        """Wait for it to exit with `status`, and return its output."""
        wait_for(lambda: self.poll() is not None, 240)
        assert self.poll() == status, f"exit status {self.poll()}:\n{self.output}"
        return self.output

    def destroy(self) -> None:
        """SIGKILL for it and all its descendants."""
        if self.poll() is None:
            family = [self, *self.children(recursive=True)]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            wait_for(lambda: self.poll() is not None and not any(map(is_alive, family)))


class Processes:
    """Starts processes, with logs in `folder`. None outlives the `with` block."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._started = folder, list[Process]()

    def start(self, *command: object, env: Mapping[str, str] = {}) -> Process:
        self._started.append(Process(command, self.folder / f"{len(self._started)}.log", env))
        return self._started[-1]

    def sfbd(self, *arguments: object, env: Mapping[str, str] = {}) -> Process:
        return self.start(sys.executable, "-m", "sfbd_services", *arguments, env=env)

    def torchrun(self, ranks: int, *arguments: object, restarts: int = 0) -> Process:
        """`sfbd ARGUMENTS` on several ranks."""
        return self.start(
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"),
            *("--master-addr=127.0.0.1", f"--master-port={free_port()}"),
            *(f"--max-restarts={restarts}", "-m", "sfbd_services", *arguments),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._started:
            process.destroy()


class Redis:
    """A real redis-server on loopback. `settings` are its own command-line options."""

    def __init__(self, processes: Processes, *settings: object) -> None:
        self._processes, self._settings, self.port = processes, settings, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url, socket_timeout=60)
        self.start()

    def start(self) -> None:
        """Start it again, on the same port, after `process.destroy()`."""
        self.process = self._processes.start(
            *("redis-server", "--bind", "127.0.0.1", "--port", self.port, "--save", ""),
            *("--dir", self._processes.folder, "--dbfilename", f"{self.port}.rdb", *self._settings),
        )
        wait_for(lambda: "Ready to accept" in self.process.output or self.process.poll())
        assert self.process.poll() is None, self.process.output


class _Dismissed(Exception):
    pass


@contextmanager
def working(worker: Any, run: Path, address: str | None = None) -> Iterator[Future[None]]:
    """A real denoiser or evaluator as a thread, for a run that is already serving."""
    dismissed, open_stream = threading.Event(), worker.open_stream

    def open_unless_dismissed(answers: Iterator[Any]) -> Any:
        if dismissed.is_set():
            raise _Dismissed
        return open_stream(answers)

    def work() -> None:
        with suppress(_Dismissed, ValueError):  # A call on a closed channel is a ValueError.
            worker.run(run / WORKER_FILE, address)

    def has_left() -> bool:
        if hasattr(worker, "channel"):
            worker.channel.close()
        return job.done()

    worker.open_stream = open_unless_dismissed
    with ThreadPoolExecutor(1) as thread:
        job = thread.submit(work)
        try:
            yield job
        finally:
            dismissed.set()
            wait_for(has_left)
    job.result()


class Training:
    """The real trainer and its workers as threads of this process, over real gRPC.

    `with Training(...) as training:` returns once it serves, and stops it at the end.
    Threads share torch's generator, so only runs with `flow.lag = 0` repeat bit for bit.
    `workers` defaults to one denoiser and one evaluator, and `hosting` is passed to `Hosting`.
    """

    def __init__(
        self,
        dataset: Path,
        run: Path,
        settings: Mapping[str, Any] = {},
        workers: Sequence[Any] | None = None,
        **hosting: Any,
    ) -> None:
        import torch

        from sfbd_services.denoiser.worker import DenoiserWorker
        from sfbd_services.evaluator.worker import EvaluatorWorker
        from sfbd_services.trainer.service import Hosting, run_trainer

        cpu = torch.device("cpu")
        self.run = run
        self.workers = [DenoiserWorker(cpu), EvaluatorWorker(cpu)] if workers is None else workers
        self.leader: Any = None
        hosting["companions"] = [self._accompany, *hosting.get("companions", [])]
        where = Hosting(**{"device": "cpu", "own_workers": workers is None} | hosting)
        self._train = lambda: run_trainer([dataset], run, TINY | dict(settings), where)

    @contextmanager
    def _accompany(self, leader: Any) -> Iterator[None]:
        with ExitStack() as stack:
            for worker in self.workers:
                stack.enter_context(working(worker, self.run, leader.address))
            self.leader = leader
            yield

    def finish(self) -> Any:
        """Wait for the end, and return the last status or raise what the trainer raised."""
        return self._job.result(240)

    def __enter__(self) -> Self:
        self._thread = ThreadPoolExecutor(1)
        self._job = self._thread.submit(self._train)
        wait_for(lambda: self.leader or self._job.done())
        if not self.leader:
            self._job.result()
        return self

    def __exit__(self, *exception: object) -> None:
        self.leader.control.stop_asked = True
        self._thread.shutdown()


def train(dataset: Path, run: Path, settings: Mapping[str, Any] = {}, **more: Any) -> Any:
    """A whole `Training`, and its last status."""
    with Training(dataset, run, settings, **more) as training:
        return training.finish()
