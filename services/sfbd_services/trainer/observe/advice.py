"""What a status means: which figures are out of date, and what to do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from sfbd.config.schema import Config
from sfbd.v1.admin_pb2 import Status
from sfbd_services.rpc.status import Phase, Wait

_ROUNDS_TO_JUDGE = 5
_EVALUATIONS_TO_STALE = 3
_DRIFT_TO_WARN = 0.6
_COPY_RATE_TO_WARN = 0.05
_WAITING_TO_WARN = 0.2


@dataclass(frozen=True)
class Recent:
    rounds: Sequence[tuple[float, float]]
    """The γ asked for and the γ delivered, in each."""
    slots: int
    waiting_share: float

    @property
    def asked(self) -> float:
        return fmean(asked for asked, _ in self.rounds)

    @property
    def delivered(self) -> float:
        return fmean(delivered for _, delivered in self.rounds)


def stale_figures(status: Status, config: Config, recent: Recent) -> Iterator[str]:
    if status.HasField("kid_step"):
        allowed = 0 if status.phase == Phase.FINISHED else _EVALUATIONS_TO_STALE * config.eval.every
        if status.step - status.kid_step > allowed:
            yield "kid"
    if status.HasField("drift") and recent.rounds:
        rounds_since = (status.step - status.drift_step) / config.flow.round_steps
        # Either the cache that was measured is gone, or it shows nothing of the present weights.
        frozen = len(recent.rounds) >= _ROUNDS_TO_JUDGE and status.owed_samples
        if rounds_since * recent.delivered >= 1 or (frozen and not recent.delivered):
            yield "drift"


def advice(status: Status, config: Config, recent: Recent, own_workers: bool) -> Iterator[str]:
    """With `own_workers` the trainer starts them itself, so a missing one is on its way."""
    if status.phase == Phase.PAUSED:
        yield "the run is paused: `sfbd admin resume` continues it"
    if not Phase(status.phase).has_ended:
        yield from _on_denoisers(status, config, recent, own_workers)
        yield from _on_evaluators(status, config, own_workers)
    if status.phase in (Phase.TRAINING, Phase.PAUSED, Phase.FINISHED):
        drift = 0 if "drift" in status.stale else status.drift
        if drift > _DRIFT_TO_WARN:
            solver = "" if config.denoise.solver == "heun" else "use denoise.solver = heun, "
            yield f"the cache holds grain: {solver}train for longer, or lower denoise.tilt"
        if drift < -_DRIFT_TO_WARN:
            yield "the cache is losing fine detail: raise denoise.levels"
        if status.copy_rate > _COPY_RATE_TO_WARN:
            yield (f"{status.copy_rate:.0%} of samples copy a clean image: lower train.clean_uses")


def _on_denoisers(
    status: Status, config: Config, recent: Recent, own_workers: bool
) -> Iterator[str]:
    flow = config.flow
    if status.owed_samples and not status.denoisers and not own_workers:
        effect = "training waits" if status.waiting_for == Wait.DENOISERS else "the cache is frozen"
        yield f"no denoiser is connected, so {effect}: start `sfbd denoiser`"
    elif len(recent.rounds) < _ROUNDS_TO_JUDGE:
        return
    elif flow.pacing == "async":
        asked, delivered = recent.asked, recent.delivered
        # Less than one task behind is only because deliveries come in whole tasks.
        behind = (asked - delivered) * len(recent.rounds) * recent.slots
        if delivered < 0.8 * asked and behind > min(flow.task_size, status.owed_samples - 1):
            remedy = "check their logs"
            if delivered:
                remedy = f"add about {max(1, round(status.denoisers * (asked / delivered - 1)))}"
            yield f"denoisers deliver γ = {delivered:.2g} of the {asked:.2g} asked: {remedy}"
    elif flow.lag and (share := recent.waiting_share) > _WAITING_TO_WARN:
        yield f"training waits for its workers {share:.0%} of the time: add denoisers, or lower γ"


def _on_evaluators(status: Status, config: Config, own_workers: bool) -> Iterator[str]:
    if not config.eval.every:
        return
    overdue = (status.step - status.kid_step) // config.eval.every
    is_late = status.step - status.kid_step > _EVALUATIONS_TO_STALE * config.eval.every
    if status.evaluators or own_workers:
        if is_late:
            yield (
                f"KID is {overdue} evaluations behind: check the evaluator's log, "
                "or lower eval.samples"
            )
    elif status.adaptive:
        yield "no evaluator is connected to steer γ: start `sfbd evaluator`, or set a fixed γ"
    elif is_late:
        yield f"KID is {overdue} evaluations behind: start `sfbd evaluator`"
