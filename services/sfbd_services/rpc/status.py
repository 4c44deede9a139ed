"""The status as plain values, and in words."""

from collections.abc import Iterator
from datetime import timedelta
from enum import StrEnum
from typing import Any

from sfbd.v1.admin_pb2 import Status

type Fields = dict[str, Any]


class Phase(StrEnum):
    PRETRAINING = "pretraining"
    FILLING = "filling"
    TRAINING = "training"
    PAUSED = "paused"
    FINISHED = "finished"
    STOPPED = "stopped"

    @property
    def has_ended(self) -> bool:
        return self in (Phase.FINISHED, Phase.STOPPED)


class Ending(StrEnum):
    FINISHED = "finished"
    STOPPED = "stopped"
    INTERRUPTED = "interrupted"
    FAILED = "failed"

    @property
    def is_final(self) -> bool:
        """Whether the workers should leave, and not wait for another trainer."""
        return self in (Ending.FINISHED, Ending.STOPPED)


class Wait(StrEnum):
    """What the training thread can wait for."""

    DENOISERS = "denoisers"
    EVALUATOR = "the evaluator"
    REDIS = "Redis"
    ADMIN = "the admin to resume"
    DISK = "the last checkpoint"


def status_fields(status: Status) -> Fields:
    """Every field by name, with None for a figure that has not been measured."""
    fields = {
        field.name: None
        if field.has_presence and not status.HasField(field.name)
        else getattr(status, field.name)
        for field in Status.DESCRIPTOR.fields
    }
    return fields | {
        "errors": dict(sorted(status.errors.items())),
        "stale": list(status.stale),
        "advice": list(status.advice),
    }


def headline(status: Fields) -> str:
    parts = [f"{status['phase']}: step {status['step']:,} of {status['steps']:,}"]
    if status["phase"] == Phase.FILLING:
        parts.append(f"cache {status['cache_filled']:.0%}")
    if status["seconds_left"]:
        parts.append(f"{timedelta(seconds=round(status['seconds_left']))} left")
    if status["loss"] is not None:
        parts.append(f"loss {status['loss']:.3f}")
    if rate := status["images_per_second"]:
        parts.append(f"{rate:,.0f} images/s" if rate >= 100 else f"{rate:.1f} images/s")
    if status["waiting_for"] and status["phase"] != Phase.PAUSED:
        seconds = round(status["this_wait_seconds"])
        so_far = f" ({timedelta(seconds=seconds)} so far)" if seconds else ""
        parts.append(f"waiting for {status['waiting_for']}{so_far}")
    return ", ".join(parts)


def figures(status: Fields) -> Iterator[str]:
    if status["end_reason"]:
        yield f"{status['ending']}: {status['end_reason']}"
    if status["gamma"] is not None:
        line = f"γ {status['gamma']:.3g} ({'adaptive' if status['adaptive'] else 'fixed'})"
        if status["effective_gamma"] is not None:
            line += f", effective {status['effective_gamma']:.3g}"
        if status["drift"] is not None:
            line += f", drift {status['drift']:+.2f} ({_measured(status, 'drift')})"
        yield line
    if status["kid"] is not None:
        copies = "" if status["copy_rate"] is None else f", copies {status['copy_rate']:.1%}"
        source = f"{status['extractor']} features, {_measured(status, 'kid')}"
        yield f"KID {status['kid']:.3g} ({source}){copies}"
    if status["membership_auc"] is not None:
        yield (
            f"held-out loss {status['held_out_loss']:.4f}, membership AUC "
            f"{status['membership_auc']:.2f} ± {status['membership_error']:.2f}: "
            f"{status['membership']} (step {status['membership_step']:,})"
        )
    elif status["membership"]:
        yield f"membership {status['membership']}"
    if not Phase(status["phase"]).has_ended:
        yield f"denoisers {status['denoisers']}, evaluators {status['evaluators']}"
    if errors := [f"{kind} {count}" for kind, count in status["errors"].items() if count]:
        yield f"errors: {', '.join(errors)}"


def _measured(status: Fields, figure: str) -> str:
    step = f"step {status[f'{figure}_step']:,}"
    return f"stale: {step}" if figure in status["stale"] else step
