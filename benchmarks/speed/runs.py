"""The product as the benchmarks use it: datasets, timed runs, and the paper's network."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import torch

import sfbd
from benchmarks.speed.recipe import SHAPE, Recipe
from benchmarks.speed.timing import host_clock
from harness import wait_for
from sfbd.config.settings import Settings, read_preset, validate
from sfbd.networks.layers import AUGMENT_LABELS, Dropout
from sfbd.networks.unet import UNet
from sfbd.networks.winograd import WinogradConv
from sfbd_services.local.training import train_locally
from sfbd_services.trainer.flow.board import Role
from sfbd_services.trainer.hosting import Hosting, Running
from sfbd_services.trainer.lead import Lead

SIGMA = 0.2


def events(run: Path, kind: str) -> list[dict]:
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def random_images(count: int, seed: int = 0) -> np.ndarray:
    """uint8, N x 32 x 32 x 3, in blocks of 4 x 4 pixels."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 8, 8, SHAPE[0]), np.uint8)
    return coarse.repeat(4, 1).repeat(4, 2)


def make_dataset(out: Path, noisy: int, clean: int = 50) -> Path:
    sfbd.corrupt(random_images(noisy + clean), out, SIGMA, keep_clean=clean)
    return out


def reference_recipe(device: torch.device) -> Recipe:
    """Our `cifar10` network in eager float32, with torch's own convolutions and dropout."""
    network = UNet(validate(read_preset("cifar10")).network, SHAPE, 0).to(device)
    for layer in network.modules():
        if isinstance(layer, WinogradConv | Dropout):
            layer.__class__ = type(layer).__base__

    def call(x: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
        labels = level.new_full(level.shape, -1, dtype=torch.int64)
        return network(x, level, labels, x.new_zeros(len(x), AUGMENT_LABELS))

    return Recipe(network, call)


@dataclass
class Timeline:
    """A run's clock readings, by step."""

    batch_size: int = 0
    began: dict[int, float] = field(default_factory=dict)
    waited: dict[int, float] = field(default_factory=dict)
    """Seconds spent on the flow and on evaluation before the step."""
    memory_bytes: int = 0
    """What the trainer held at its last step, apart from mapped files."""
    _events: dict[int, torch.cuda.Event] = field(default_factory=dict)

    def mark(self, step: int) -> None:
        """A GPU notes its own time. Waiting for it would empty the queue that runs keep full."""
        self.began[step] = host_clock()
        if torch.cuda.is_initialized():
            self._events[step] = torch.cuda.Event(enable_timing=True)
            self._events[step].record()

    def rate(self, first: int) -> float:
        """Images a second from the step `first` to the end, with all that comes between steps."""
        last = max(self.began)
        seconds = self.began[last] - self.began[first]
        if first in self._events:
            self._events[last].synchronize()
            seconds = self._events[first].elapsed_time(self._events[last]) / 1000
        return self.batch_size * (last - first) / seconds


def timed_run(
    dataset: Path,
    out: Path,
    settings: Settings,
    hosting: Hosting,
    until: int | None = None,
    train: Callable[..., object] = train_locally,
) -> Timeline:
    """What `sfbd train` does, with a clock on it. The first step waits for the workers to start.

    With `until`, the run is stopped at that step, as an admin would stop it.
    """
    timeline = Timeline()

    @contextmanager
    def watch(run: Running) -> Iterator[None]:
        config, before_step, after_step = run.config, Lead.before_step, Lead.after_step
        timeline.batch_size = config.train.batch_size

        def timed_before_step(hooks: Lead) -> None:
            before_step(hooks)
            step = next(reversed(timeline.began))
            timeline.waited[step] = host_clock() - timeline.began[step]

        def timed_after_step(hooks: Lead, taken: int) -> None:
            after_step(hooks, taken)
            timeline.mark(taken)
            if taken == until:
                run.inbox.stop("the benchmark has its figures")
            if taken == config.train.steps:
                memory = psutil.Process().memory_info()
                timeline.memory_bytes = memory.rss - getattr(memory, "shared", 0)

        wait_for(lambda: run.seats[Role.DENOISER]() or not config.has_cache)
        wait_for(lambda: run.seats[Role.EVALUATOR]() or not config.eval.every)
        timeline.mark(run.status().step)
        with patch.multiple(Lead, before_step=timed_before_step, after_step=timed_after_step):
            yield

    train([dataset], out, settings, replace(hosting, companions=[watch]))
    return timeline
