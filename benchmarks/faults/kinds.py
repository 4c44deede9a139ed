"""The faults. Each function begins one, lets it last, and ends it before it returns."""

import random
import resource
import shutil
import signal
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from benchmarks.faults.system import WORKERS, System
from harness import Link, saved, wait_for, working
from harness.rogues import SPOILS, rogue
from sfbd.errors import SfbdError
from sfbd_services import AdminClient


@dataclass(frozen=True)
class Accident:
    system: System
    random: random.Random
    seconds: float
    """How long the fault lasts, where it is free to choose."""

    def victims(self, role: str) -> list[str]:
        """One worker of this role, or all."""
        names = [name for name in WORKERS if name.startswith(role)]
        return self.random.sample(names, self.random.randint(1, len(names)))

    def workers(self, role: str) -> list[psutil.Process]:
        return [self.system.members[name] for name in self.victims(role)]

    def await_error(self, kind: str, before: int) -> None:
        """Until the trainer has noticed, so that no fault passes by chance."""
        wait_for(lambda: self.errors(kind) > before, every=0.25)

    def errors(self, kind: str) -> int:
        return wait_for(self.system.status)["errors"][kind]


def _freeze(processes: Sequence[psutil.Process], seconds: float) -> None:
    for process in processes:
        process.suspend()
    time.sleep(seconds)
    for process in processes:
        process.resume()


def _restart(accident: Accident, names: Sequence[str]) -> None:
    system = accident.system
    for name in names:
        (system.redis.process if name == "redis" else system.members.pop(name)).destroy()
    for name in names:
        time.sleep(accident.seconds / len(names))
        system.start(name)


def worker_killed(role: str, accident: Accident) -> None:
    _restart(accident, accident.victims(role))


def worker_frozen(role: str, accident: Accident) -> None:
    _freeze(accident.workers(role), accident.seconds)


def worker_slow(role: str, accident: Accident) -> None:
    workers, end = accident.workers(role), time.monotonic() + accident.seconds
    while time.monotonic() < end:
        _freeze(workers, 0.5)
        time.sleep(0.01)


def worker_duplicated(role: str, accident: Accident) -> None:
    system = accident.system
    before, twin = wait_for(system.status)[f"{role}s"], system.launch_worker(role)
    wait_for(lambda: system.status().get(f"{role}s", 0) > before, every=0.25)
    time.sleep(accident.seconds)
    twin.destroy()


def worker_lies(role: str, spoil: str, accident: Accident) -> None:
    """The honest workers stand still until the liar has had a task."""
    system, before = accident.system, accident.errors("bad_answer")
    honest = [system.members[name] for name in WORKERS if name.startswith(role)]
    for process in honest:
        process.suspend()
    with working(rogue(role, SPOILS[spoil]), system.run, system.link.address):
        accident.await_error("bad_answer", before)
        for process in honest:
            process.resume()
        time.sleep(accident.seconds)


def redis_restarted(accident: Accident) -> None:
    _restart(accident, ["redis"])


def redis_restarted_from_a_snapshot(accident: Accident) -> None:
    system = accident.system
    system.redis.client.save()
    refreshed = wait_for(system.status)["refreshed_samples"]
    wait_for(lambda: system.status().get("refreshed_samples", 0) > refreshed + 10, every=0.25)
    system.redis.process.destroy()
    system.redis.start()
    (system.processes.folder / f"{system.redis.port}.rdb").unlink()


def redis_flushed(accident: Accident) -> None:
    before = accident.errors("cache")
    accident.system.redis.client.flushall()
    accident.await_error("cache", before)


def redis_full(accident: Accident) -> None:
    client, before = accident.system.redis.client, accident.errors("cache")
    client.config_set("maxmemory", 1)
    accident.await_error("cache", before)
    time.sleep(accident.seconds)
    client.config_set("maxmemory", 0)


def redis_frozen(accident: Accident) -> None:
    _freeze([accident.system.redis.process], accident.seconds)


def trainer_killed(accident: Accident) -> None:
    _restart(accident, ["trainer"])


def trainer_terminated(accident: Accident, number: int = signal.SIGTERM) -> None:
    system = accident.system
    step, trainer = wait_for(system.status)["step"], system.members.pop("trainer")
    trainer.send_signal(number)
    wait_for(lambda: trainer.poll() is not None)
    assert saved(system.run)["step"] >= step, f"{signal.Signals(number).name} lost steps"
    system.start("trainer")


def trainer_hung_up(accident: Accident) -> None:
    trainer_terminated(accident, signal.SIGHUP)


def rank_killed(accident: Accident) -> None:
    """torchrun starts every rank again."""
    system = accident.system
    system.rank(accident.random.randrange(system.ranks)).kill()


def rank_frozen(accident: Accident) -> None:
    system = accident.system
    _freeze([system.rank(accident.random.randrange(system.ranks))], accident.seconds)


def _partition(link: Link, seconds: float) -> None:
    link.up.clear()
    time.sleep(seconds)
    link.up.set()


def workers_partitioned(accident: Accident) -> None:
    _partition(accident.system.link, accident.seconds)


def redis_partitioned(accident: Accident) -> None:
    _partition(accident.system.redis_link, accident.seconds)


def disk_full(accident: Accident) -> None:
    """A limit on the size of files makes every write fail part of the way, the log's too."""
    rank, before = accident.system.rank(0), accident.errors("disk")
    limits = rank.rlimit(resource.RLIMIT_FSIZE)
    rank.rlimit(resource.RLIMIT_FSIZE, (accident.random.choice([0, 20_000]), limits[1]))
    accident.await_error("disk", before)
    time.sleep(accident.seconds)
    rank.rlimit(resource.RLIMIT_FSIZE, limits)


def everything_restarted_in_any_order(accident: Accident) -> None:
    names = ["redis", "trainer", *WORKERS]
    _restart(accident, accident.random.sample(names, len(names)))


def _await_save(run: Path) -> None:
    """Two, since the first may have been under way."""
    for _ in range(2):
        AdminClient(run).checkpoint()


def folder_moved(accident: Accident) -> None:
    """Another folder takes its name for a while."""
    run = accident.system.run
    moved = run.rename(run.with_name("moved"))
    run.mkdir()
    _await_save(moved)
    time.sleep(accident.seconds)
    run.rmdir()  # It fails if the trainer has written here.
    moved.rename(run)


def checkpoint_copied(accident: Accident) -> None:
    """Under names that sort last, just before a restart."""
    run = accident.system.run
    copies = [run / "checkpoints" / name for name in ("step-20-keep.zip", "step-9999999999.zip")]
    accident.system.members.pop("trainer").destroy()
    for copy in copies:
        shutil.copy(min((run / "checkpoints").glob("step-0*.zip")), copy)
    step = saved(run)["step"]
    accident.system.start("trainer")
    assert wait_for(accident.system.status, every=0.25)["step"] >= step, "the run rolled back"
    _await_save(run)
    for copy in copies:
        copy.unlink()  # It fails if the trainer has pruned it.


def checkpoints_removed(accident: Accident) -> None:
    run = accident.system.run
    shutil.rmtree((run / "checkpoints").rename(run.with_name("removed")), ignore_errors=True)
    with suppress(SfbdError):  # The one under way is lost.
        AdminClient(run).checkpoint()
    _await_save(run)


def model_linked_and_added_to(accident: Accident) -> None:
    system = accident.system
    model, elsewhere = system.run / "model", system.run.with_name("published")
    system.members.pop("trainer").destroy()
    if not model.is_symlink():
        model.rename(elsewhere)
        model.symlink_to(elsewhere)
    (elsewhere / "LICENSE").write_text("ours")
    system.start("trainer")
    wait_for(system.status, every=0.25)
    _await_save(system.run)
    assert model.is_symlink() and (model / "LICENSE").read_text() == "ours"


def both(first: str, second: str, accident: Accident) -> None:
    with ThreadPoolExecutor(1) as thread:
        other = thread.submit(KINDS[second], replace(accident, random=random.Random(second)))
        KINDS[first](accident)
        other.result()


KINDS: dict[str, Callable[[Accident], None]] = {}
for _role in ("denoiser", "evaluator"):
    for _fault in (worker_killed, worker_frozen, worker_slow, worker_duplicated):
        KINDS[_fault.__name__.replace("worker_", f"{_role} ")] = partial(_fault, _role)
    for _spoil in ("NaN", "the wrong shape"):
        KINDS[f"{_role} returns {_spoil}"] = partial(worker_lies, _role, _spoil)
for _fault in (
    *(redis_restarted, redis_restarted_from_a_snapshot, redis_flushed, redis_full, redis_frozen),
    *(trainer_killed, trainer_terminated, rank_killed, rank_frozen),
    *(workers_partitioned, redis_partitioned, disk_full, everything_restarted_in_any_order),
    *(trainer_hung_up, folder_moved, checkpoint_copied, checkpoints_removed),
    model_linked_and_added_to,
):
    KINDS[_fault.__name__.replace("_", " ")] = _fault
for _pair in (
    ("trainer killed", "redis frozen"),
    ("trainer terminated", "redis partitioned"),
    ("trainer hung up", "workers partitioned"),
    ("redis restarted", "denoiser killed"),
    ("disk full", "redis flushed"),
    ("folder moved", "denoiser frozen"),
):
    KINDS[" + ".join(_pair)] = partial(both, *_pair)

SILENT = [name for name in KINDS if name.endswith(("frozen", "partitioned")) and "+" not in name]
"""Faults that only a timeout reveals, and that therefore differ when they last long."""
