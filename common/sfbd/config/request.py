"""What a run was asked to be. It is stored with the run, so that a resume need not guess."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sfbd.config import sizing
from sfbd.config.resolve import Machine, resolve
from sfbd.config.schema import Config
from sfbd.config.settings import Settings, read_preset, settings_of, validate
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError

FIXED_FOR_A_RUN = (
    *("preset", "method", "init", "conditional", "network.", "scale."),
    *("train.optimizer", "privacy.hold_out"),
)

Measure = Callable[[Config, float], sizing.Pace]
"""Times a configuration's network on this machine, for about so many seconds."""


@dataclass(frozen=True)
class Request:
    asked: Settings
    start: Settings = field(default_factory=dict)
    """What came with the model of `--init`."""
    measured: Settings = field(default_factory=dict)
    """The size and the length that were found to fit `--time`."""

    def resolve(self, pool: Pool, machine: Machine) -> Config:
        return resolve(self.measured | self.asked, pool, machine, self.start)

    def fitted_to_time(self, pool: Pool, machine: Machine, measure: Measure) -> "Request":
        """The widest network that the time is enough for, and the steps that fill the time."""
        config = self.resolve(pool, machine)
        if not (allowed := config.train.seconds) or "train.steps" in self.asked:
            return self
        side, private = max(pool.shape[1:]), len(pool.teachers(config.method))
        timing = min(10.0, allowed / 80)

        def fit(size: Settings, seconds: float) -> "Request":
            def taking(steps: int) -> "Request":
                return replace(self, measured=size | {"train.steps": steps})

            sized = replace(self, measured=size).resolve(pool, machine)
            pace = measure(sized, seconds)

            def cost(steps: int) -> float:
                whole = taking(max(steps, sized.train.pretrain_steps * given)).resolve(
                    pool, machine
                )
                return sizing.seconds_for(whole, pace, pool.private, machine.shares_device)

            given = "train.pretrain_steps" in self.asked
            most = math.ceil(sizing.most_images(sized, pool) / sized.train.batch_size)
            return taking(sizing.steps_within(allowed - 1.5 * timing, cost, most))

        size: Settings = {}
        if "network.width" not in read_preset(config.preset) | self.start | self.asked:
            size = {"network.width": sizing.narrowest(side)}
            for width in sizing.WIDTHS[sizing.WIDTHS.index(size["network.width"]) :]:
                train = fit({"network.width": width}, timing / 8).resolve(pool, machine).train
                widest = sizing.width_for(side, private, train.steps * train.batch_size)
                if widest >= width:
                    size = {"network.width": width}
                if widest <= width:
                    break
        return fit(size, timing)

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
            measured["train.steps"] = self._steps_in(seconds, config)
        request = replace(self, asked=asked, measured=measured)
        stored = settings_of(config)
        # The phase that the run is in stays the one that it is in.
        if step >= train.pretrain_steps:
            kept = {"train.pretrain_steps": train.pretrain_steps}
        else:
            kept = {}
        kept |= {key: stored[key] for key in stored if key.startswith(FIXED_FOR_A_RUN)}
        before, after = (
            settings_of(resolve(kept | one.measured | one.asked, pool, machine, {}))
            for one in (self, request)
        )
        moved = {key: after[key] for key in after if after[key] != before[key]}
        if "train.pretrain_steps" in moved:
            moved["train.pretrain_steps"] = max(step, moved["train.pretrain_steps"])
        return request, validate(stored | moved | changes)

    @staticmethod
    def _steps_in(seconds: float, config: Config) -> int:
        if not config.train.seconds:
            raise SfbdError("this run was not given a --time: give --steps to change its length")
        return max(1, round(config.train.steps * seconds / config.train.seconds))
