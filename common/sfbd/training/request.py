"""What a run was asked to be. It is stored with the run, so that a resume need not guess."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from sfbd.config.schema import Config
from sfbd.config.settings import Settings, read_preset, settings_of, validate
from sfbd.data.pool import Pool
from sfbd.errors import SfbdError
from sfbd.training import sizing
from sfbd.training.budget import budget, most_steps
from sfbd.training.mixture import Used
from sfbd.training.resolve import FOLLOW_THE_LENGTH, Machine, leaves_method_open, resolve

FIXED_FOR_A_RUN = (
    *("preset", "method", "init", "conditional", "network.", "scale."),
    *("train.optimizer", "privacy.unseen", "privacy.stand_ins"),
)

_FILL = 0.2
"""If filling the cache would take more of `--time` than this, the steps are worth more."""

type Measure = Callable[[Config, float], sizing.Pace]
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
        may_skip_cache = config.has_cache and machine.shares_device and leaves_method_open(chosen)
        timing, began = min(10.0, allowed / 80), time.monotonic()

        def trying(settings: Settings) -> Config:
            return replace(self, measured=settings).resolve(pool, machine)

        def fit(settings: Settings, pace: sizing.Pace) -> Settings:
            sized = trying(settings)
            if may_skip_cache and sizing.fill_seconds(sized, pace, pool.private) > _FILL * allowed:
                settings = settings | {"method": "ambient"}

            def taking(steps: int) -> Settings:
                return settings | {"train.steps": max(steps, chosen.get("train.pretrain_steps", 0))}

            def cost(steps: int) -> float:
                whole = trying(taking(steps))
                return sizing.seconds_for(whole, pace, pool.private, machine.shares_device)

            left = allowed - (time.monotonic() - began)
            return taking(sizing.steps_within(left, cost, most_steps(sized, pool)))

        size: Settings = {"train.compile": "graphs"} if machine.gpu else {}
        if "network.width" not in chosen | self.start:
            size["network.width"] = sizing.narrowest(max(pool.shape[1:]))
            for width in sizing.WIDTHS[sizing.WIDTHS.index(size["network.width"]) :]:
                trial = size | {"network.width": width}
                tried = trying(fit(trial, measure(trying(trial), timing / 8)))
                widest = sizing.width_for(tried, pool, tried.train.steps * tried.train.batch_size)
                size = trial if widest >= width else size
                if widest <= width:
                    break
        pace = measure(trying(size), timing)
        if machine.gpu and sizing.worth_compiling(trying(fit(size, pace))):
            compiled = size | {"train.compile": "on"}
            if (faster := measure(trying(compiled), timing)).step_seconds < pace.step_seconds:
                size, pace = compiled, faster
        return replace(self, measured=fit(size, pace))

    def changed(
        self, changes: Settings, config: Config, used: Used, pool: Pool, machine: Machine
    ) -> tuple["Request", Config]:
        """The request and the configuration of a run that has `used` so much, with `changes`.

        The defaults that follow the length are fitted anew. The rest stay as `config` has them,
        whatever machine or version resumes the run.
        """
        asked, measured, train = self.asked | changes, dict(self.measured), config.train
        stored = settings_of(config)
        wished = validate(stored | changes, whole=False)
        if settings_of(wished) == stored:
            return replace(self, asked=asked), config
        step, steps, seconds = used.step, wished.train.steps, wished.train.seconds
        if seconds and seconds != train.seconds and "train.steps" not in changes:
            asked.pop("train.steps", None)
            if not (train.seconds and "train.steps" in measured):
                raise SfbdError(
                    "this run was not fitted to a --time: give --steps to change its length"
                )
            timed = measured.setdefault("train.seconds", train.seconds)
            steps = min(round(measured["train.steps"] * seconds / timed), most_steps(wished, pool))
        chosen = read_preset(config.preset) | asked
        if "train.steps" not in (asked if measured else chosen):
            # A length that we chose keeps to the budgets, and one that is used up ends the run.
            steps = min(steps, step + _rows_left(wished, pool, used) // wished.train.batch_size)
            steps = max(1, step, steps, chosen.get("train.pretrain_steps", 0))
        kept = {key: stored[key] for key in stored if key not in FOLLOW_THE_LENGTH}
        kept |= {key: asked[key] for key in asked if key in FOLLOW_THE_LENGTH} | changes
        kept["train.steps"] = steps
        usual = resolve(kept, pool, machine, {}).train.pretrain_steps
        # The run stays in the phase that it is in.
        pretraining = step < train.pretrain_steps
        kept["train.pretrain_steps"] = max(step, usual) if pretraining else train.pretrain_steps
        inherited = {key: self.start[key] for key in self.start if key == "sample.boost"}
        request = replace(self, asked=asked, measured=measured)
        return request, resolve(kept, pool, machine, inherited)


def _rows_left(config: Config, pool: Pool, used: Used) -> int:
    allowed = budget(config, pool)
    return max(0, allowed.clean - used.clean) + max(0, allowed.private - used.private)
