"""What a run was asked to be. It is stored with the run, so that a resume need not guess."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sfbd.config.schema import Config
from sfbd.config.settings import Settings, read_preset, settings_of, validate
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.training import sizing
from sfbd.training.resolve import Machine, resolve

FIXED_FOR_A_RUN = (
    *("preset", "method", "init", "conditional", "network.", "scale."),
    *("train.optimizer", "privacy.unseen"),
)

_FILL = 0.2
"""If filling the cache would take more of `--time` than this, the steps are worth more."""
_UNCOMPILED: Settings = {"train.compile": "graphs"}

Measure = Callable[[Config, float], sizing.Pace]
"""Times a configuration's network on this machine, for about so many seconds."""


@dataclass(frozen=True)
class Request:
    asked: Settings
    start: Settings = field(default_factory=dict)
    """What came with the model of `--init`."""
    measured: Settings = field(default_factory=dict)
    """The size, the length and the method that were found to fit `--time`."""

    def resolve(self, pool: Pool, machine: Machine) -> Config:
        return resolve(self.measured | self.asked, pool, machine, self.start)

    def fitted_to_time(self, pool: Pool, machine: Machine, measure: Measure) -> "Request":
        """The widest network that the time is enough for, and the steps that fill the time."""
        config = self.resolve(pool, machine)
        if not (allowed := config.train.seconds) or "train.steps" in self.asked:
            return self
        chosen = read_preset(config.preset) | self.asked
        may_skip_cache = machine.shares_device and not any(
            key.startswith(("method", "flow.", "denoise.", "train.pretrain")) for key in chosen
        )
        timing, began = min(10.0, allowed / 80), time.monotonic()

        def fit(size: Settings, seconds: float, more: Settings) -> "Request":
            sized = replace(self, measured=size | more).resolve(pool, machine)
            pace = measure(sized, seconds)
            fewest = self.asked.get("train.pretrain_steps", 0)

            if may_skip_cache and sizing.fill_seconds(sized, pace, pool.private) > _FILL * allowed:
                size = size | {"method": "ambient"}

            def taking(steps: int) -> "Request":
                return replace(self, measured=size | {"train.steps": max(steps, fewest)})

            def cost(steps: int) -> float:
                whole = taking(steps).resolve(pool, machine)
                return sizing.seconds_for(whole, pace, pool.private, machine.shares_device)

            left = allowed - (time.monotonic() - began)
            return taking(sizing.steps_within(left, cost, sizing.most_steps(sized, pool)))

        size: Settings = {}
        if "network.width" not in chosen | self.start:
            size = {"network.width": sizing.narrowest(max(pool.shape[1:]))}
            for width in sizing.WIDTHS[sizing.WIDTHS.index(size["network.width"]) :]:
                trial = fit({"network.width": width}, timing / 8, _UNCOMPILED)
                tried = trial.resolve(pool, machine)
                # A run that privacy ends early has time to spare for a wider network.
                spare = tried.train.steps >= sizing.most_steps(tried, pool)
                images = math.inf if spare else tried.train.steps * tried.train.batch_size
                widest = sizing.width_for(tried, pool, images)
                if widest >= width:
                    size = {"network.width": width}
                if widest <= width:
                    break
        fitted = fit(size, timing, _UNCOMPILED)
        if machine.gpu and sizing.worth_compiling(fitted.resolve(pool, machine)):
            return fit(size, timing, {"train.compile": "on"})
        return fitted

    def changed(
        self, changes: Settings, config: Config, step: int, pool: Pool, machine: Machine
    ) -> tuple["Request", Config]:
        """The request and the configuration of a run at `step` that is given `changes`.

        Only the defaults that the changes move are fitted anew. The rest stay as `config` has
        them, whatever machine or version resumes the run.
        """
        asked, measured, train = self.asked | changes, dict(self.measured), config.train
        seconds = validate(settings_of(config) | changes, whole=False).train.seconds
        if seconds and seconds != train.seconds and "train.steps" not in changes:
            asked.pop("train.steps", None)
            if not (train.seconds and "train.steps" in measured):
                raise SfbdError(
                    "this run was not fitted to a --time: give --steps to change its length"
                )
            steps = max(1, round(measured["train.steps"] * seconds / train.seconds))
            measured["train.steps"] = min(steps, sizing.most_steps(config, pool))
        request = replace(self, asked=asked, measured=measured)
        stored = settings_of(config)
        kept = {key: stored[key] for key in stored if key.startswith(FIXED_FOR_A_RUN)}
        kept["train.steps"] = train.steps
        if step >= train.pretrain_steps:  # The run stays in the phase that it is in.
            kept["train.pretrain_steps"] = train.pretrain_steps
        before, after = (
            settings_of(resolve(kept | one.measured | one.asked, pool, machine, {}))
            for one in (self, request)
        )
        moved = {key: after[key] for key in after if after[key] != before[key]}
        if "train.pretrain_steps" in moved:
            moved["train.pretrain_steps"] = max(step, moved["train.pretrain_steps"])
        return request, validate(stored | moved | changes)
