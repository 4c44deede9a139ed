"""A run's status, for people."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text

Status = dict[str, Any]
_LOG_SECONDS = 10
_BAR_WIDTH = 24


def headline(status: Status) -> str:
    parts = [f"{status['phase']}: step {status['step']:,} of {status['steps']:,}"]
    if status["phase"] == "filling":
        parts.append(f"cache {status['cache_filled']:.0%}")
    if status["seconds_left"]:
        parts.append(f"{timedelta(seconds=round(status['seconds_left']))} left")
    if status["loss"] is not None:
        parts.append(f"loss {status['loss']:.3f}")
    if rate := status["images_per_second"]:
        parts.append(f"{rate:,.0f} images/s" if rate >= 100 else f"{rate:.1f} images/s")
    return ", ".join(parts)


def details(status: Status) -> Iterator[str]:
    if status["gamma"] is not None:
        line = f"γ {status['gamma']:.3g} ({'adaptive' if status['adaptive'] else 'fixed'})"
        if status["effective_gamma"] is not None:
            line += f", effective {status['effective_gamma']:.3g}"
        yield line + ("" if status["drift"] is None else f", drift {status['drift']:+.2f}")
    names = {"kid": "KID", "noisy_kid": "noisy KID"}
    if figures := [f"{names[key]} {status[key]:.3g}" for key in names if status[key] is not None]:
        copies = "" if status["copy_rate"] is None else f", copies {status['copy_rate']:.1%}"
        source = f"{status['extractor']} features, step {status['kid_step']:,}"
        yield f"{', '.join(figures)} ({source}){copies}"
    errors = [f"{kind} {count}" for kind, count in status["errors"].items() if count]
    yield f"denoisers {status['denoisers']}, evaluators {status['evaluators']}" + (
        f"; errors: {', '.join(errors)}" if errors else ""
    )
    yield from (f"! {advice}" for advice in status["advice"])


@contextmanager
def status_display() -> Iterator[Callable[[Status], None]]:
    """Shows each status in place on a terminal, and otherwise as a line now and then."""
    console = Console(stderr=True)
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:

            def redraw(status: Status) -> None:
                done = _BAR_WIDTH * status["step"] // status["steps"]
                bar = "█" * done + "░" * (_BAR_WIDTH - done)
                live.update(
                    Text("\n".join([bar, headline(status), *details(status)])), refresh=True
                )

            yield redraw
        return
    phase, next_time = "", 0.0

    def log(status: Status) -> None:
        nonlocal phase, next_time
        if status["phase"] != phase or time.monotonic() >= next_time:
            phase, next_time = status["phase"], time.monotonic() + _LOG_SECONDS
            print(headline(status), *details(status), sep=" | ", file=sys.stderr, flush=True)

    yield log


@contextmanager
def following(read: Callable[[], Status]) -> Iterator[None]:
    """Show the status that `read` returns for as long as the block lasts."""
    done = threading.Event()
    with status_display() as show:

        def follow() -> None:
            while not done.wait(0.5):
                show(read())

        thread = threading.Thread(target=follow, name="display", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        show(read())
