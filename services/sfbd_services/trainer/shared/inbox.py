"""How other threads reach the training thread."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass

from sfbd.config.gamma import GammaSetting
from sfbd.errors import SfbdError


@dataclass(frozen=True)
class SetGamma:
    setting: GammaSetting


@dataclass(frozen=True)
class SetPaused:
    paused: bool


@dataclass(frozen=True)
class Save:
    """Done when a checkpoint that was taken after it is on disk."""


type Steering = SetGamma | SetPaused
type Command = Steering | Save


class Stopping(Exception):
    """The run is to stop, so a wait is over."""


class Inbox:
    """Only the training thread calls `take` and `sleep`. Any thread may call the rest."""

    def __init__(self, signalled: Callable[[], bool]) -> None:
        self._signalled = signalled
        self._commands: deque[tuple[Command, Future[int]]] = deque()
        self._news = threading.Event()
        self._stop_reason = ""
        self._failure: SfbdError | None = None

    def ask(self, command: Command) -> Future[int]:
        """The result is the step at which it was carried out."""
        done: Future[int] = Future()
        self._commands.append((command, done))
        self.wake()
        return done

    def stop(self, reason: str) -> None:
        """Have the run save and end in good order."""
        self._stop_reason = self._stop_reason or reason
        self.wake()

    def fail(self, error: SfbdError) -> None:
        """Have the run save, and then raise `error`."""
        self._failure = self._failure or error
        self.wake()

    @contextmanager
    def guard(self, what: str) -> Iterator[None]:
        """For all work beside the training thread: a failure ends the run with its cause."""
        try:
            yield
        except SfbdError as error:
            self.fail(error)
        except Exception as error:
            cause = error if isinstance(error, OSError) else repr(error)
            failure = SfbdError(f"{what} failed: {cause}")
            failure.__cause__ = error
            self.fail(failure)

    def wake(self) -> None:
        """Say that a wait might be over."""
        self._news.set()

    @property
    def stop_reason(self) -> str:
        return self._stop_reason

    @property
    def failure(self) -> SfbdError | None:
        return self._failure

    def stopping(self) -> bool:
        return self._signalled() or bool(self._stop_reason or self._failure)

    def take(self) -> Iterator[tuple[Command, Future[int]]]:
        while self._commands:
            yield self._commands.popleft()

    def sleep(self, seconds: float) -> None:
        """Until `wake`, at most."""
        self._news.wait(seconds)
        self._news.clear()
