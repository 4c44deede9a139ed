"""The trainer's side of evaluation: it issues the tasks, and hands their figures to γ."""

import math
import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from sfbd.config.schema import Config
from sfbd.flow.gamma import Gamma
from sfbd_services.trainer.flow.board import Board
from sfbd_services.trainer.flow.publisher import Publisher


@dataclass(frozen=True)
class EvalResult:
    step: int
    """The step of the weights."""
    extractor: str
    figures: dict[str, float]
    """Those that could be measured, under their names in the status."""
    preview: np.ndarray
    classes: list[str]
    """The name of each preview's class."""

    @property
    def fields(self) -> dict[str, Any]:
        """As the status, the history and the model card take it."""
        return self.figures | {"extractor": self.extractor, "kid_step": self.step}


class EvalScheduler:
    def __init__(
        self, config: Config, board: Board[EvalResult], publisher: Publisher, gamma: Gamma
    ) -> None:
        self._config, self._board, self._publisher, self._gamma = config, board, publisher, gamma
        self._issued_step = 0
        self.latest: dict[str, Any] = {}
        """The `fields` of the newest."""
        self.arrived_at = time.time()

    def is_due(self, step: int) -> bool:
        every = self._config.eval.every
        if every and step == self._config.train.steps:
            return self.latest.get("kid_step") != step
        if not every or step % every or step <= self._issued_step:
            return False
        return self._steers or not self._board.uncommitted()

    def issue(self, step: int) -> None:
        flow, last = self._config.flow, step == self._config.train.steps
        lag = 0 if last or flow.pacing == "async" else flow.lag * flow.round_steps
        self._publisher.publish(step)
        self._board.issue(step, step + lag)
        if not last:  # A run that is extended evaluates this step again, as a longer one would.
            self._issued_step = step

    def must_wait(self, step: int) -> bool:
        """Whether the run has to wait for the evaluator before it goes on from `step`."""
        flow = self._config.flow
        if not self._board.owes(step):
            return False
        if step == self._config.train.steps:
            return self._board.is_served
        # With no lag the services share a device, and take turns on it.
        in_turn = flow.pacing == "exact" and flow.lag == 0
        return self._steers or (in_turn and self._board.is_served)

    def commit(self, step: int) -> list[EvalResult]:
        """Take in the answers that are due."""
        train, answers = self._config.train, self._board.collect(step)
        for task, evaluation in answers:
            figures = evaluation.figures
            if evaluation.extractor != self.latest.get("extractor"):
                self._gamma.worst_kid = 0.0  # Each extractor has a scale of its own.
            if train.pretrain_steps <= task.version < train.steps:
                kid = figures.get("kid", math.nan)
                self._gamma.observe(kid, figures.get("copy_rate", 0.0))
            self.latest, self.arrived_at = evaluation.fields, time.time()
        return [evaluation for _, evaluation in answers]

    def state_dict(self) -> dict[str, Any]:
        return {
            "ledger": self._board.state_dict(),
            "issued_step": self._issued_step,
            "latest": self.latest,
            "arrived_at": self.arrived_at,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self._config.eval.every:
            self._board.load_state_dict(state["ledger"])
        self._issued_step, self.latest = state["issued_step"], dict(state["latest"])
        self.latest.pop("noisy_kid", None)  # A figure of format 1.
        self.arrived_at = state["arrived_at"]

    @property
    def _steers(self) -> bool:
        """Whether the run's result depends on the evaluations."""
        exact = self._config.flow.pacing == "exact"
        return exact and self._config.has_cache and self._gamma.setting == "auto"
