"""Times a network on this machine, for `--time`."""

import gc
import time
from collections.abc import Callable
from itertools import count

import numpy as np
import torch

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.model.files import ModelSpec
from sfbd.model.trained import Model
from sfbd.training.batch import read_batch
from sfbd.training.batch_plan import plan_step
from sfbd.training.learner import Learner
from sfbd.training.sizing import Pace
from sfbd.training.team import Team


def measure_pace(pool: Pool, ranks: Team, config: Config, seconds: float) -> Pace:
    """Real steps of one rank's share of the batch, and real passes. The weights are dropped."""
    pace = _measure(pool, ranks, config, seconds)
    if ranks.device.type == "cuda":
        gc.collect()  # A learner and its graphs refer to each other, and hold a pass's memory.
        torch.cuda.empty_cache()
    return pace


def _measure(pool: Pool, ranks: Team, config: Config, seconds: float) -> Pace:
    spec, device = ModelSpec.of(config, pool), ranks.device
    learner, model = Learner(config, spec, Team(device)), Model(spec, device)
    learner.start()

    def step(number: int) -> None:
        plan = plan_step(config, pool, number).share(0, ranks.size)
        learner.step(number, read_batch(plan, pool, pool.noisy))

    x = torch.from_numpy(pool.noisy.read(np.zeros(model.batch_size, int))).to(device).float()
    sigma, labels = x.new_ones(len(x), 1, 1, 1), torch.full((len(x),), -1, device=device)
    step_seconds = _time(step, 0.8 * seconds, device)
    with torch.inference_mode():
        batch_seconds = _time(lambda _: model.predictor(x, sigma, labels), 0.2 * seconds, device)
    return Pace(step_seconds, batch_seconds / len(x))


def _time(action: Callable[[int], object], seconds: float, device: torch.device) -> float:
    """The mean time of a call, after the first, which compiles or picks kernels."""

    def done(number: int) -> float:
        action(number)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    began = done(0)
    return next((now - began) / n for n in count(1) if (now := done(n)) - began >= seconds)
