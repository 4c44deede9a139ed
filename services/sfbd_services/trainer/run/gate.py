"""Lets weights out into RUN/model only once they have been through the membership test."""

import math
import time
from typing import Any

import numpy as np
import torch

from sfbd.data.split import rounded
from sfbd.errors import SfbdError
from sfbd.model.record import Ancestor, Figure, Record, Site, Verdict, inherited
from sfbd.model.trained import Model
from sfbd.privacy.guard import Leak, measure_leak
from sfbd.training.sizing import planned_tests
from sfbd.training.warm_start import unrecorded
from sfbd_services.trainer.inbox import Inbox
from sfbd_services.trainer.run.job import Job

_TIME_BETWEEN_TESTS = 50
"""As a multiple of a test's own, unless a test is asked for."""


class Gate:
    """Only the training thread calls it."""

    def __init__(self, job: Job, device: torch.device, inbox: Inbox) -> None:
        self._pool, self._limit, self._inbox = job.pool, job.config.privacy.limit, inbox
        tests = planned_tests(job.config, job.pool.private)
        self._every = math.ceil(job.config.train.steps / tests)
        precision = job.config.train.precision
        self._model = Model(job.spec, device, precision) if len(job.pool.unseen) else None
        self._config, self._guarantee = job.config, job.guarantee
        self._ancestors = job.ancestors or unrecorded(job.config)
        self._rested_at = 0.0
        self.latest: dict[str, Any] = {"membership": self._verdict(None)}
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
        # Weights that passed are what a failure falls back on, so doubtful ones wait for the end.
        is_last = step == self._config.train.steps or self._inbox.stop_reason
        doubtful = not self.latest["membership"].is_pass
        if self.has_failed or (doubtful and self._kept_passed() and not is_last):
            return False
        self.model_step = step
        return True

    def record(self) -> Record:
        """Of the weights that were last let out."""
        if self._guarantee:
            return Record(
                verdict=Verdict.GUARANTEED,
                limit=self._limit,
                figure=None,
                sites=(),
                ancestors=self._ancestors,
                unseen=0,
                guarantee=self._guarantee,
            )
        pool, leak = self._pool, self._kept()
        verdict, unseen = self._verdict(leak), self._config.privacy.unseen
        figures = dict(enumerate(leak.sites if leak else ()))
        sites = []
        for site, dataset in enumerate(pool.datasets):
            people = pool.noisy.people[pool.noisy.sites == site]
            sites.append(
                Site(
                    fingerprint=dataset.fingerprint,
                    sigma=dataset.sigma,
                    images=rounded(len(people)),
                    people=rounded(len(np.unique(people))) if dataset.knows_people else None,
                    figure=_rounded(figures.get(site)),
                )
            )
        return Record(
            verdict=verdict,
            limit=self._limit,
            figure=_rounded(leak),
            sites=tuple(sites),
            ancestors=self._ancestors,
            unseen=None if unseen == pool.default_unseen else unseen,
            by_person=pool.by_person,
        )

    def _verdict(self, leak: Leak | None) -> Verdict:
        if self._guarantee:
            return Verdict.GUARANTEED
        if leak:
            own = leak.verdict(self._limit)
        elif self._config.method == "clean":
            own = Verdict.CLEAN_ONLY
        else:
            own = Verdict.LIFTED if self._limit == 1 else Verdict.NOT_MEASURED
        return inherited(own, self._ancestors)

    def _judge(self, step: int) -> None:
        leak = self._tests[step]
        self.latest = {
            "membership": self._verdict(leak),
            "membership_auc": leak.auc,
            "membership_error": leak.error,
            "membership_step": step,
            "held_out_loss": leak.held_out_loss,
        }
        if not (self.has_failed and (figure := leak.failure(self._limit))):
            return
        whose = "who was trained on"
        if len(leak.sites) > 1 and figure in leak.sites:
            whose += f" in {self._pool.datasets[leak.sites.index(figure)].path}"
        kept = "No model had passed"
        if self._kept_passed():
            kept = f"The model is that of step {self.model_step}, which passed"
        self._inbox.stop(
            f"at step {step} the weights tell {whose} (AUC {figure.auc:.2f}, and privacy.limit is "
            f"{self._limit:g}). {kept}. "
            "In another --out, more people, fewer --steps or a lower network.width would help"
        )

    @property
    def shared_step(self) -> int | None:
        """That of the weights in RUN/model. A run that fails keeps only some that had passed."""
        withdrawn = self.has_failed and not self._kept_passed()
        return None if withdrawn else self.model_step

    def _kept(self) -> Leak | None:
        return None if self.model_step is None else self._tests.get(self.model_step)

    def _kept_passed(self) -> bool:
        return self.model_step is not None and self._verdict(self._kept()).is_pass

    def state_dict(self) -> dict[str, Any]:
        return {
            "tests": [[step, leak.model_dump()] for step, leak in self._tests.items()],
            "model_step": self.model_step,
            "ancestors": [ancestor.model_dump() for ancestor in self._ancestors],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The stored tests are judged again, since the limit may have changed."""
        tests = {step: Leak(**figures) for step, figures in state["tests"]}
        # Format 2 tested only the whole, which says nothing for one dataset of several.
        self._tests = {
            step: leak
            for step, leak in tests.items()
            if leak.sites or len(self._pool.datasets) == 1 or leak.failure(self._limit)
        }
        self.model_step = state["model_step"]
        if "ancestors" in state:
            self._ancestors = tuple(Ancestor(**ancestor) for ancestor in state["ancestors"])
        if (shared := self._kept()) and (figure := shared.failure(self._limit)):
            raise SfbdError(
                f"this run's model has AUC {figure.auc:.2f}, and privacy.limit is "
                f"{self._limit:g}: do not share it; give another --out"
            )
        self.latest = {"membership": self._verdict(None)}
        if self._tests:
            self._judge(max(self._tests))


def _rounded(figure: Figure | None) -> Figure | None:
    """More digits would give away the exact numbers of people."""
    return figure and Figure(auc=round(figure.auc, 2), error=round(figure.error, 2))
