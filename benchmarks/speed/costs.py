"""What the services cost the training loop, and how that grows with the number of images."""

import itertools
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.speed.echo import train_with_echo
from benchmarks.speed.recipe import SHAPE
from benchmarks.speed.runs import Timeline, timed_run
from benchmarks.speed.timing import note, print_table, seconds_of
from sfbd.config.settings import Settings
from sfbd.device import pick_device
from sfbd.training.learner import Learner
from sfbd.training.pace import measure_pace
from sfbd.training.resolve import Machine
from sfbd_services.cache.base import Cache
from sfbd_services.cache.memory import MemoryCache
from sfbd_services.cache.redis_cache import RedisCache
from sfbd_services.cache.redis_server import RedisServer
from sfbd_services.trainer.batches import Batches
from sfbd_services.trainer.hosting import Hosting
from sfbd_services.trainer.ranks import Ranks
from sfbd_services.trainer.run.job import Job, open_pool, plan_job

_ROUND_STEPS, _REFRESHES_A_ROUND = 20, 50
_TURNS = 4
_ONLINE: Settings = {
    "preset": "demo",
    "train.pretrain_steps": 0,
    "eval.every": 0,
    "privacy.unseen": 0,
    "privacy.limit": 1,
    # Every row comes from the cache.
    "flow.ambient": False,
    "flow.clean_weight": 0,
    "flow.round_steps": _ROUND_STEPS,
    # The trainer waits for a round's answers one round later, so any delay counts against it.
    "flow.pacing": "exact",
    "flow.lag": 1,
}
_TRIVIAL: Settings = _ONLINE | {
    "network.kind": "plain",
    "network.width": 16,
    "network.multipliers": [1],
    "network.blocks": [1],
    "network.patch": 16,
    "train.batch_size": 256,
    "train.micro_batch": 256,
    "train.augment": 0,
    "train.jitter": 0,
}


def alone(work: Callable[..., Any], *arguments: object) -> Any:
    """`work` in a new process, so that its memory and its threads are its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(work, *arguments).result()


def _job(dataset: Path, settings: Settings) -> Job:
    pool = open_pool([dataset])
    measure = partial(measure_pace, pool, Ranks(torch.device("cpu")))
    return plan_job(pool, None, settings, Machine(gpu=False), measure)


def _run(dataset: Path, out: Path, settings: Settings, rounds: int, url: str | None) -> Timeline:
    gamma = _REFRESHES_A_ROUND / len(open_pool([dataset]).noisy)
    settings = settings | {"train.steps": rounds * _ROUND_STEPS, "flow.gamma": gamma}
    hosting = Hosting("cpu", RedisServer(url) if url else None)
    return timed_run(dataset, out, settings, hosting, train=train_with_echo)


def _bare_rate(dataset: Path, steps: int) -> float:
    """The optimiser's steps alone, on one batch that is already a tensor."""
    job, ranks = _job(dataset, _ONLINE), Ranks(pick_device("cpu"))
    learner, cache = Learner(job.config, job.spec, ranks), MemoryCache(len(job.pool.noisy), SHAPE)
    slots = np.arange(len(job.pool.noisy))
    cache.write(slots, job.pool.noisy.read(slots).clip(-1, 1))
    with closing(Batches(job.config, job.pool, cache, ranks)) as batches:
        batch = batches.take(0, 1)
    learner.start()
    times = [seconds_of(lambda step=step: learner.step(step, batch)) for step in range(steps + 5)]
    return job.config.train.batch_size * steps / sum(times[5:])


def _by_turns(dataset: Path, folder: Path, url: str) -> np.ndarray:
    """The rates bare, from memory and from Redis, in turn, since a machine's speed drifts."""

    def served(name: str, cache: str | None) -> float:
        return _run(dataset, folder / name, _ONLINE, 6, cache).rate(first=_ROUND_STEPS)

    return np.array(
        [
            [_bare_rate(dataset, 5 * _ROUND_STEPS), served(f"m{n}", None), served(f"r{n}", url)]
            for n in range(_TURNS)
        ]
    ).mean(0)


def _feed_rate(job: Job, cache: Cache, steps: int = 200) -> float:
    for slots in np.array_split(np.arange(len(job.pool.noisy)), 100):
        cache.write(slots, job.pool.noisy.read(slots))
    with closing(Batches(job.config, job.pool, cache, Ranks(torch.device("cpu")))) as batches:
        seconds = seconds_of(lambda: sum(len(batches.take(n, steps).images) for n in range(steps)))
    return job.config.train.batch_size * steps / seconds


def print_costs(folder: Path, few: Path, many: Path, url: str) -> None:
    """`many` is a dataset ten times the size of `few`. Each process is to have one thread."""
    note("timing training from Redis")
    rates = alone(_by_turns, few, folder, url)
    job = _job(many, _TRIVIAL)
    with closing(RedisCache(RedisServer(url), "feed", SHAPE)) as shared:
        shared.claim(len(job.pool.noisy))
        feeds = _feed_rate(job, shared), _feed_rate(job, MemoryCache(len(job.pool.noisy), SHAPE))
        shared.release()
    sources = "on one tensor, with no services", "from the cache in memory", "from Redis"
    rows = [
        [f"`demo` network, {source}", f"{rate:,.0f}", f"{rate / rates[0]:.0%}"]
        for source, rate in zip(sources, rates, strict=True)
    ]
    for source, rate in zip(("Redis", "memory"), feeds, strict=True):
        rows.append([f"Batches from {source}, with no network", f"{rate:,.0f}", ""])
    print_table(["One trainer thread", "Images/s", "Share"], rows)

    rows = []
    for (name, cache), dataset in itertools.product(
        [("Redis", url), ("memory", None)], [few, many]
    ):
        count = len(open_pool([dataset]).noisy)
        note(f"timing a trivial network on {count:,} images, with the cache in {name}")
        run = alone(_run, dataset, folder / f"{name}-{count}", _TRIVIAL, 10, cache)
        rate = run.rate(first=_ROUND_STEPS)
        figures = f"{rate:,.0f}", f"{1000 * run.batch_size / rate:.1f}", f"{run.waited[0]:.1f}"
        sizes = run.memory_bytes, 2 * count * np.prod(SHAPE)
        rows.append([name, f"{count:,}", *figures, *(f"{size / 1e6:,.0f}" for size in sizes)])
    header = ["Images", "Images/s", "Step (ms)", "Fill (s)", "Trainer (MB)", "Cache (MB)"]
    print_table(["Trivial network, cache in", *header], rows)
