"""Algorithm 1 in one process, with no services: for trying an idea."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from sfbd.config.schema import Config
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.flow.schedule import Refresh, Rounds, Schedule
from sfbd.model.files import ModelSpec
from sfbd.model.trained import Model
from sfbd.training.algorithm import online_sfbd
from sfbd.training.batch import read_batch
from sfbd.training.batch_plan import Planner
from sfbd.training.learner import Learner
from sfbd.training.team import Team
from sfbd.training.warm_start import first_weights, read_start


@dataclass
class LocalFlow:
    """The cache as an array. There is no evaluator, so an adaptive γ stays at γ₀."""

    config: Config
    pool: Pool
    averaged: Callable[[], Model]

    def __post_init__(self) -> None:
        self.cache = np.empty((len(self.pool.noisy), *self.pool.shape), np.float16)
        self._refresh, self._round = Refresh(len(self.cache), self.config.seed), 0

    def read(self, slots: np.ndarray) -> np.ndarray:
        return self.cache[slots]

    def fill(self) -> None:
        self._denoise(np.arange(len(self.cache)))

    def adapt_gamma(self) -> float:
        flow = self.config.flow
        return flow.gamma_initial if flow.gamma == "auto" else flow.gamma

    def refresh(self, gamma: float) -> None:
        if self._round:
            self._denoise(np.array(self._refresh.draw(self._round, gamma), int))
        self._round += 1

    def _denoise(self, slots: np.ndarray) -> None:
        noisy = self.pool.noisy
        self.cache[slots] = self.averaged().denoise(
            noisy.read(slots), noisy.sigmas[slots], noisy.labels[slots], seed=self._round
        )


def train_solo(config: Config, pool: Pool, device: torch.device) -> Model:
    """The averaged model, in memory. It takes no membership test, so it is not for sharing."""
    if config.privacy.epsilon:
        raise SfbdError("train_solo gives no guarantee: privacy.epsilon needs sfbd_services.train")
    pool = pool.arranged(conditional=config.conditional, unseen=config.privacy.unseen)
    spec, train = ModelSpec.of(config, pool), config.train
    start = read_start(config.init, pool.shape) if config.init else None
    learner = Learner(config, spec, Team(device), first_weights(config, pool, start))
    model, planner = Model(spec, device, train.precision), Planner(config, pool)

    def averaged() -> Model:
        model.set_weights(learner.ema_weights())
        return model

    def m_proj(steps: range) -> None:
        for step in steps:
            learner.step(step, read_batch(planner.plan(step), pool, flow))

    flow = LocalFlow(config, pool, averaged)
    rounds = Rounds(train.pretrain_steps, config.flow.round_steps) if config.has_cache else None
    learner.start()
    online_sfbd(Schedule(0, train.steps, rounds), m_proj, flow)
    return averaged()
