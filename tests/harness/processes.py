"""The services and redis-server as processes."""

import itertools
import multiprocessing
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
import redis

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *(
            "harness",
            "sfbd_services.cli",
            "sfbd_services.local.training",
            "sfbd_services.denoiser.worker",
        ),
        *("sfbd_services.evaluator.worker", "torch_fidelity"),
    ]
)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for[T](condition: Callable[[], T], seconds: float = 120, every: float = 0.05) -> T:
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


class Process(psutil.Process):
    """A process in a group of its own, with its output in a file."""

    def __init__(self, pid: int, poll: Callable[[], int | None], log: Path) -> None:
        super().__init__(pid)
        self.poll, self.log = poll, log
        """`poll()` is the exit status, or None while it runs."""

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
            family = [self]
            with suppress(psutil.NoSuchProcess):
                family += self.children(recursive=True)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            wait_for(lambda: self.poll() is not None and not any(map(is_alive, family)))


def _run_command(arguments: Sequence[str], log: Path, env: Mapping[str, str], first: str) -> None:
    from sfbd_services.cli import main

    os.setsid()
    os.environ.update(env)
    with log.open("ab") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.argv = ["sfbd", *arguments]
    exec(first, {})
    main()


class Processes:
    """Starts processes, with logs in `folder`. None outlives the `with` block."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._started = folder, list[Process]()
        self._numbers = itertools.count()

    def start(self, *command: object, env: Mapping[str, str] = {}) -> Process:
        log = self._next_log()
        with log.open("ab") as output:
            child = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, "OMP_NUM_THREADS": "1", **env},
                start_new_session=True,
            )
        self._started.append(Process(child.pid, child.poll, log))
        return self._started[-1]

    def fork(self, *arguments: object, env: Mapping[str, str] = {}, first: str = "") -> Process:
        """As `sfbd`, but forked from a process that has already spent the seconds on imports.

        It runs the Python code `first`, which may shorten a deadline or plant a fault.
        """
        log, words = self._next_log(), list(map(str, arguments))
        child = _FORKS.Process(target=_run_command, args=(words, log, env, first))
        child.start()
        self._started.append(Process(child.pid, lambda: child.exitcode, log))
        return self._started[-1]

    def _next_log(self) -> Path:
        log = self.folder / f"{next(self._numbers)}.log"
        log.write_bytes(b"")
        return log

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
