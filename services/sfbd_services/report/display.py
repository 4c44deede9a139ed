"""A run's status, for people."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from sfbd.text import printable
from sfbd_services.rpc.status import Fields, figures, headline

_LOG_SECONDS = 10
_BAR_WIDTH = 24


def lines(status: Fields) -> list[str]:
    advice = (f"! {advice}" for advice in status["advice"])
    return [printable(line) for line in (headline(status), *figures(status), *advice)]


@contextmanager
def status_display(stderr: bool) -> Iterator[Callable[[Fields], None]]:
    """Shows each status in place on a terminal, and otherwise as a line now and then."""
    console = Console(stderr=stderr)
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:

            def redraw(status: Fields) -> None:
                done = _BAR_WIDTH * status["step"] // status["steps"]
                bar = "█" * done + "░" * (_BAR_WIDTH - done)
                live.update(Text("\n".join([bar, *lines(status)])), refresh=True)

            yield redraw
        return
    phase, next_time = "", 0.0

    def log(status: Fields) -> None:
        nonlocal phase, next_time
        if status["phase"] != phase or time.monotonic() >= next_time:
            phase, next_time = status["phase"], time.monotonic() + _LOG_SECONDS
            print(*lines(status), sep=" | ", file=console.file, flush=True)

    yield log
