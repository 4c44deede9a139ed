"""Ctrl-C, SIGTERM and SIGHUP, as a request to clean up or save, and exit."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


class Interrupted(BaseException):
    """A signal has ended the work. Like KeyboardInterrupt, it is no Exception."""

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
        # A closing terminal sends several signals, and the later ones must not cut a cleanup short.
        if isinstance(sys.exception(), Interrupted) and number != signal.SIGINT:
            return
        if not caught.deferred or caught.number == number == signal.SIGINT:
            raise Interrupted(number)
        caught.number = number

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    # Python lets only its main thread handle signals.
    main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in numbers if main}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
