"""Lets weights out into RUN/model only once they have been through the membership test."""

import math
import time
from typing import Any

import numpy as np
import torch

from sfbd.model.trained import Model
from sfbd.privacy.guard import Leak, Verdict, can_measure, measure_leak
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.shared.inbox import Inbox

_TESTS_A_RUN = 4
_TIME_BETWEEN_TESTS = 50
"""As a multiple of a test's own, unless a test is asked for."""


class Gate:
    """Only the training thread calls it."""

    def __init__(self, job: Job, device: torch.device, inbox: Inbox) -> None:
        self._pool, self._limit, self._inbox = job.pool, job.config.privacy.limit, inbox
        self._every = math.ceil(job.config.train.steps / _TESTS_A_RUN)
        self._model = Model(job.spec, device) if can_measure(job.pool) else None
        self._rested_at = 0.0
        self.latest: dict[str, Any] = {"membership": Verdict.NOT_MEASURED}
        """The newest test, under its names in the status."""
        self.model_step: int | None = None
        """The step of the weights that were last let out."""

    @property
    def has_failed(self) -> bool:
        return self.latest["membership"] == Verdict.FAIL

    def is_due(self, step: int) -> bool:
        """However short a run is, it keeps an earlier model to fall back on."""
        return self._model is not None and step % self._every == 0

    def admits(self, step: int, weights: dict[str, np.ndarray], *, insist: bool) -> bool:
        """Whether `weights` may be shared. If they fail the test, the run is asked to stop."""
        if self._model is not None and self.latest.get("membership_step") != step:
            if not insist and time.monotonic() < self._rested_at:
                return False
            began = time.monotonic()
            self._model.set_weights(weights)
            leak = measure_leak(self._model, self._pool)
            self._rested_at = began + _TIME_BETWEEN_TESTS * (time.monotonic() - began)
            self._judge(step, leak)
        if not self.has_failed:
            self.model_step = step
        return not self.has_failed

    def _judge(self, step: int, leak: Leak) -> None:
        self.latest = {
            "membership": leak.verdict(self._limit),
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
                "More images, fewer --steps or a lower network.width would help"
            )

    def state_dict(self) -> dict[str, Any]:
        return {"latest": self.latest, "model_step": self.model_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The stored test is judged again, since the limit may have changed."""
        self.model_step, latest = state["model_step"], state["latest"]
        if "membership_step" in latest:
            figures = (
                latest[key] for key in ("membership_auc", "membership_error", "held_out_loss")
            )
            self._judge(latest["membership_step"], Leak(*figures))
