"""Puts a system through faults one after another, and checks it after each and at the end."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from benchmarks.faults.kinds import KINDS, Accident
from benchmarks.faults.system import WORKERS, System
from harness import saved, wait_for
from sfbd.model.files import ModelFiles
from sfbd_services import AdminClient
from sfbd_services.trainer.run.checkpoint import read_checkpoint

_POLL_SECONDS = 0.25


def inject(system: System, plan: Sequence[tuple[str, float]], seed: int) -> Iterator[float]:
    """For each kind and duration, the seconds from the fault's end until training went on."""
    _await_training(system)
    _await_whole(system)
    for number, (kind, seconds) in enumerate(plan):
        KINDS[kind](Accident(system, random.Random(f"{seed}/{number}"), seconds))
        ended = time.monotonic()
        _await_training(system)
        recovery_seconds = time.monotonic() - ended
        _await_whole(system)
        _check_stores(system)
        yield recovery_seconds


def check_nothing_changed(system: System) -> int:
    """Finish the run, compare it with one that met no fault, and return its length in steps."""
    steps = AdminClient(system.run).stop()["step"] + 4
    for name in list(system.members):
        system.members.pop(name).finish()
    system.settings |= {"train.steps": steps, "eval.every": 0}
    calm = system.run.with_name("calm")
    for run in (system.run, calm):
        trainer = system.launch_trainer(run)
        system.processes.fork("denoiser", f"--run={run}", "--device=cpu")
        wait_for(lambda trainer=trainer: trainer.poll() is not None, 240 + steps)
        trainer.finish()
    assert saved(system.run) == saved(calm), "the faults changed the weights or the cache"
    return steps


def _await_training(system: System) -> None:
    """Until a round that began after now has been denoised, committed and trained on."""
    flow_steps = (system.settings["flow.lag"] + 1) * system.settings["flow.round_steps"]
    target = wait_for(system.status, every=_POLL_SECONDS)["step"] + flow_steps + 1
    wait_for(lambda: system.status().get("step", 0) >= target, every=_POLL_SECONDS)


def _await_whole(system: System) -> None:
    """Until every worker is back, and there is a new evaluation and a new checkpoint."""
    step = wait_for(system.status)["step"]

    def is_whole() -> bool:
        status = system.status()
        return (
            bool(status)
            and status["denoisers"] + status["evaluators"] == len(WORKERS)
            and min(status["kid_step"] or 0, status["checkpoint_step"] or 0) >= step
        )

    wait_for(is_whole, every=_POLL_SECONDS)


def _check_stores(system: System) -> None:
    """Every checkpoint passes its checksums, as does the model, and Redis holds every slot."""
    ModelFiles.read(system.run / "model").decode("the model")
    for path in (system.run / "checkpoints").glob("step-*"):
        with suppress(FileNotFoundError):  # Pruned just now.
            read_checkpoint(path)
    client = system.redis.client
    values = client.mget(client.keys("sfbd:*}:[0-9]*"))
    assert -1 not in map(client.ttl, client.keys()), "a key would never expire"
    images = np.stack([np.frombuffer(value, np.float16) for value in values])
    assert images.shape == np.load(system.dataset / "noisy.npy").reshape(-1, 64).shape
    assert (np.abs(images) <= 1).all(), "a bad sample is in the cache"
