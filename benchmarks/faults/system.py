"""A whole deployment of the tiny job: Redis, the trainer, two denoisers and an evaluator."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from harness import TINY, Link, Process, Processes, Redis, free_port, make_dataset, options
from sfbd.errors import SfbdError
from sfbd_services import AdminClient

WORKERS = ("denoiser 1", "denoiser 2", "evaluator")
SETTINGS = TINY | {
    "train.steps": 1_000_000,
    # So that the weights at a step do not depend on `train.steps`.
    "train.cooldown": 0,
    "train.learning_rate": 0.004,
    "train.muon_learning_rate": 0.02,
    "train.clean_uses": 10**9,
    "denoise.boost": 1.1,
    "flow.round_steps": 2,
    "flow.gamma": 0.11,
    "flow.task_size": 2,
    "flow.lag": 1,
    "eval.every": 4,
    "checkpoint.every_seconds": 2,
}


@dataclass
class System:
    """Workers reach the trainer over `link`, and the trainer reaches Redis over `redis_link`."""

    processes: Processes
    dataset: Path
    run: Path
    redis: Redis
    port: int
    link: Link
    redis_link: Link
    ranks: int
    """More than one runs the real commands under torchrun. One is forked, which costs less."""
    settings: dict[str, Any]
    members: dict[str, Process] = field(default_factory=dict)

    def start(self, name: str) -> None:
        if name == "redis":
            self.redis.start()
        elif name == "trainer":
            self.members[name] = self.launch_trainer(self.run, f"--listen={self.port}")
        else:
            self.members[name] = self.launch_worker(name)

    def launch_trainer(self, run: Path, *more: str) -> Process:
        arguments = [
            *("trainer", self.dataset, f"--out={run}", "--device=cpu"),
            *(f"--redis=redis://{self.redis_link.address}", *options(self.settings), *more),
        ]
        if self.ranks == 1:
            return self.processes.fork(*arguments)
        return self.processes.torchrun(self.ranks, *arguments, restarts=1000)

    def launch_worker(self, name: str, *more: str) -> Process:
        launch = self.processes.fork if self.ranks == 1 else self.processes.sfbd
        where = f"--run={self.run}", f"--address={self.link.address}", "--device=cpu"
        return launch(name.split()[0], *where, *more)

    def rank(self, number: int) -> psutil.Process:
        trainer = self.members["trainer"]
        if self.ranks == 1:
            return trainer
        return next(rank for rank in trainer.children() if rank.environ()["RANK"] == str(number))

    def status(self) -> dict[str, Any]:
        """Empty while no trainer answers. A service that has exited is an error."""
        for name, member in list(self.members.items()):
            assert member.poll() is None, f"the {name} exited:\n{member.output[-3000:]}"
        with suppress(SfbdError):
            status = AdminClient(self.run).status()
            return {} if status["ending"] else status
        return {}


@contextmanager
def deployed(
    folder: Path, ranks: int, delay_seconds: float, settings: Mapping[str, Any] = {}
) -> Iterator[System]:
    """Training waits for its denoisers, so a delay on their link holds down the use of the CPU."""
    with ExitStack() as stack:
        (folder / "logs").mkdir()
        processes = stack.enter_context(Processes(folder / "logs"))
        redis, port = Redis(processes), free_port()
        link = stack.enter_context(Link(port, delay_seconds))
        redis_link = stack.enter_context(Link(redis.port))
        dataset, run = make_dataset(folder / "dataset"), folder / "run"
        system = System(
            processes, dataset, run, redis, port, link, redis_link, ranks, SETTINGS | dict(settings)
        )
        for name in ("trainer", *WORKERS):
            system.start(name)
        yield system
