"""Times a network on this machine, for `--time`."""

import gc
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.model.files import ModelSpec
from sfbd.model.trained import Model
from sfbd.training.batch import read_batch
from sfbd.training.batch_plan import Planner
from sfbd.training.learner import Learner
from sfbd.training.sizing import Pace
from sfbd.training.team import Team

_PROBE_VALUES, _PROBES = 1 << 22, 3


class Link(NamedTuple):
    """The time of an all-reduce."""

    seconds_a_call: float = 0.0
    seconds_a_value: float = 0.0


def measure_link(ranks: Team) -> Link:
    """Every rank calls this. Later the others are waiting for rank 0's plan, and cannot join in."""
    if ranks.size == 1:
        return Link()

    def seconds(values: int) -> float:
        probe = torch.zeros(values, device=ranks.device)
        runs = [
            _run(lambda _: ranks.average(probe), range(1), ranks.device) for _ in range(_PROBES)
        ]
        return min(runs)

    return Link(seconds(1), seconds(_PROBE_VALUES) / _PROBE_VALUES)


def measure_pace(
    pool: Pool, ranks: Team, config: Config, seconds: float, link: Link | None = None
) -> Pace:
    """Real steps of one rank's share of the batch, and real passes. The weights are dropped."""
    pool = pool.arranged(conditional=config.conditional, unseen=0)
    pace = _measure(pool, ranks, config, seconds, link or Link())
    if ranks.device.type == "cuda":
        gc.collect()  # A learner and its graphs refer to each other, and hold a pass's memory.
        torch.cuda.empty_cache()
    return pace


def _measure(pool: Pool, ranks: Team, config: Config, seconds: float, link: Link) -> Pace:
    spec, device = ModelSpec.of(config, pool), ranks.device
    learner, model = Learner(config, spec, Team(device)), Model(spec, device)
    learner.start()
    planner = Planner(config, pool)

    def step(number: int) -> None:
        plan = planner.plan(number % config.train.steps).share(0, ranks.size)
        learner.step(number, read_batch(plan, pool, pool.noisy))

    x = torch.from_numpy(pool.noisy.read(np.zeros(model.batch_size, int))).to(device).float()
    sigma, labels = x.new_ones(len(x), 1, 1, 1), torch.full((len(x),), -1, device=device)
    step_seconds = _time(step, 0.8 * seconds, device)
    # The ranks vote, and then average their gradients.
    values = sum(map(torch.numel, model.predictor.parameters()))
    step_seconds += 2 * link.seconds_a_call + values * link.seconds_a_value
    with torch.inference_mode():
        batch_seconds = _time(lambda _: model.predictor(x, sigma, labels), 0.2 * seconds, device)
    return Pace(step_seconds, batch_seconds / len(x))


def _time(action: Callable[[int], object], seconds: float, device: torch.device) -> float:
    """The mean time of a call, after the first, which compiles or picks kernels."""
    _run(action, range(1), device)
    calls, spent = 0, 0.0
    while not calls or spent < seconds:
        # Ever more at once: training does not wait for the GPU at each step either.
        more = min(calls, math.ceil(calls * (seconds - spent) / spent)) if calls else 1
        spent += _run(action, range(1 + calls, 1 + calls + more), device)
        calls += more
    return spent / calls


def _run(action: Callable[[int], object], numbers: range, device: torch.device) -> float:
    began = time.perf_counter()
    for number in numbers:
        action(number)
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - began
