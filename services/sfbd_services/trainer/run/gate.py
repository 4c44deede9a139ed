"""Lets weights out into RUN/model only once they have been through the membership test."""

import math
import time
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from sfbd.errors import SfbdError
from sfbd.model.trained import Model
from sfbd.privacy.guard import Leak, Verdict, can_measure, measure_leak
from sfbd.training.sizing import planned_tests
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.shared.inbox import Inbox

_TIME_BETWEEN_TESTS = 50
"""As a multiple of a test's own, unless a test is asked for."""


class Gate:
    """Only the training thread calls it."""

    def __init__(self, job: Job, device: torch.device, inbox: Inbox) -> None:
        self._pool, self._limit, self._inbox = job.pool, job.config.privacy.limit, inbox
        tests = planned_tests(job.config, job.pool.private)
        self._every = math.ceil(job.config.train.steps / tests)
        self._model = Model(job.spec, device) if can_measure(job.pool) else None
        self._has_past = bool(job.config.init)
        self._rested_at = 0.0
        self.latest: dict[str, Any] = {"membership": Verdict.NOT_MEASURED}
        """The newest test, under its names in the status."""
        self.model_step: int | None = None
        """The step of the weights that were last let out."""
        self._tests: dict[int, Leak] = {}
        """By step: the newest, and that of `model_step`."""

    @property
    def has_failed(self) -> bool:
        return self.latest["membership"] == Verdict.FAIL

    def is_due(self, step: int) -> bool:
        return self._model is not None and step % self._every == 0

    def admits(self, step: int, weights: dict[str, np.ndarray], *, insist: bool) -> bool:
        """Whether `weights` may be shared. If they fail the test, the run is asked to stop."""
        if self._model is not None and step not in self._tests:
            if not insist and time.monotonic() < self._rested_at:
                return False
            began = time.monotonic()
            self._model.set_weights(weights)
            kept = {at: leak for at, leak in self._tests.items() if at == self.model_step}
            self._tests = kept | {step: measure_leak(self._model, self._pool)}
            self._rested_at = began + _TIME_BETWEEN_TESTS * (time.monotonic() - began)
            self._judge(step)
        if not self.has_failed:
            self.model_step = step
        return not self.has_failed

    def _judge(self, step: int) -> None:
        leak = self._tests[step]
        verdict = leak.verdict(self._limit)
        self.latest = {
            "membership": Verdict.PARTIAL
            if verdict == Verdict.PASS and self._has_past
            else verdict,
            "membership_auc": leak.auc,
            "membership_error": leak.error,
            "membership_step": step,
            "held_out_loss": leak.held_out_loss,
        }
        if self.has_failed:
            kept = f"The model is that of step {self.model_step}"
            self._inbox.stop(
                f"at step {step} the weights tell training images from others (AUC {leak.auc:.2f}, "
                f"and privacy.limit is {self._limit:g}). "
                f"{'No model had passed' if self.model_step is None else kept}. "
                "In another --out, more images, fewer --steps or a lower network.width would help"
            )

    def state_dict(self) -> dict[str, Any]:
        tests = [[step, asdict(leak)] for step, leak in self._tests.items()]
        return {"tests": tests, "model_step": self.model_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The stored tests are judged again, since the limit may have changed."""
        self._tests = {step: Leak(**figures) for step, figures in state["tests"]}
        self.model_step = state["model_step"]
        shared = self._tests.get(state["model_step"])
        if shared and shared.verdict(self._limit) == Verdict.FAIL:
            raise SfbdError(
                f"this run's model was written under a higher privacy.limit, and fails "
                f"{self._limit:g} with AUC {shared.auc:.2f}: do not share it; give another --out"
            )
        if self._tests:
            self._judge(max(self._tests))
