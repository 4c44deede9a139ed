"""Ctrl-C and SIGTERM, as a request to save and exit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Interrupted(BaseException):
    """A signal has ended the run. Like KeyboardInterrupt, it is no Exception."""

    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.exit_status = 128 + number


@dataclass
class Signals:
    number: int = 0
    deferred: bool = False
    """Until this is set there is nothing to save, and a signal raises Interrupted at once."""


@contextmanager
def catching_signals() -> Iterator[Signals]:
    """Note the first signal. A second Ctrl-C gives up on a last checkpoint."""
    caught = Signals()

    def note(number: int, frame: object) -> None:
        if not caught.deferred or caught.number == number == signal.SIGINT:
            raise Interrupted(number)
        caught.number = number

    # Python lets only its main thread handle signals.
    main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, note) for n in (signal.SIGINT, signal.SIGTERM) if main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
