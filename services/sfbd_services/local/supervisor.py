"""The workers that `sfbd train` starts for itself, and replaces a few times if they are lost."""

import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from sfbd.errors import SfbdError
from sfbd_services.periodic import repeating
from sfbd_services.trainer.flow.board import Role
from sfbd_services.trainer.hosting import Running
from sfbd_services.trainer.inbox import Trouble

_POLL_SECONDS = 0.25
_MOST_SECONDS_AWAY, _MOST_SECONDS_STARTING = 5, 300
_FIRST_TASK_SECONDS, _LEAST_TASK_SECONDS, _TIMES_THE_SLOWEST_TASK = 600, 30, 10
_MOST_LOSSES_IN_A_ROW = 5
_SOUND_AFTER_SECONDS = 600
"""A worker that has answered, and lasted this long, ends a row of losses."""


class _Child:
    def __init__(self, role: Role, options: Sequence[str], run: Running) -> None:
        self._role, self._run, self._log = role, run, run.logs / f"{role}.log"
        self._command = [sys.executable, "-P", "-m", "sfbd_services", role, "--with-parent"]
        self._command += options
        self._losses = self._hangs = 0
        self._slowest_seconds = 0.0
        self._start()

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only the trainer. It exits when its
        # standard input closes, which happens however this process ends.
        with self._log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        assert self._process.stdin
        with suppress(BrokenPipeError):  # It is dead already, as `check` will find.
            self._process.stdin.write(self._run.connection.as_line())
        self._started_at, self._has_answered = time.monotonic(), False
        self._overdue_at = self._started_at + _MOST_SECONDS_STARTING

    def check(self) -> None:
        if not (loss := self._exit() or self._silence()):
            return
        self.close()
        lasted = time.monotonic() - self._started_at > _SOUND_AFTER_SECONDS
        self._losses = 1 if self._has_answered and lasted else self._losses + 1
        if self._losses >= _MOST_LOSSES_IN_A_ROW:
            raise SfbdError(
                f"the {self._role} {loss}, and has been lost {self._losses} times in a row: "
                f"see {self._log}"
            )
        self._run.inbox.troubles.report(
            Trouble.LOST_WORKER, f"the {self._role} {loss}: starting another"
        )
        self._start()

    def _exit(self) -> str | None:
        """How it died, if it has. An error of its own would only happen again."""
        if (status := self._process.poll()) is None:
            return None
        if 0 < status <= 128:
            *_, last = self._log.read_bytes().decode(errors="replace").splitlines() or ["no output"]
            # The worker names its own option, which `sfbd train` calls otherwise.
            cause = last.removeprefix("error: ").replace("--batch-size", "--worker-batch-size")
            raise SfbdError(f"the {self._role} failed: {cause}")
        number = -status if status < 0 else status - 128
        names = {each.value: each.name for each in signal.Signals}
        return f"was killed by {names[number]}" if number in names else f"exited with {status}"

    def _silence(self) -> str | None:
        """A frozen process loses its connection. One that hangs in a task keeps it."""
        now = time.monotonic()
        for seat in self._run.seats[self._role]():
            if seat.process != str(self._process.pid):
                continue
            self._overdue_at = now + _MOST_SECONDS_AWAY
            if seat.slowest_seconds is not None:
                if not self._has_answered:
                    self._run.inbox.troubles.over(Trouble.LOST_WORKER)
                self._has_answered = True
                self._slowest_seconds = max(self._slowest_seconds, seat.slowest_seconds)
            if seat.task and now - seat.busy_since > (allowed := self._task_seconds()):
                self._hangs += 1
                return f"hung in a task for {allowed:,.0f} s"
        return "is frozen" if now > self._overdue_at else None

    def _task_seconds(self) -> float:
        """It doubles with each hang, in case the task was only slow."""
        fitted = max(_LEAST_TASK_SECONDS, _TIMES_THE_SLOWEST_TASK * self._slowest_seconds)
        return (fitted if self._slowest_seconds else _FIRST_TASK_SECONDS) * 2**self._hangs

    def close(self) -> None:
        self._process.kill()
        assert self._process.stdin
        self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):  # A stuck driver can outlast even SIGKILL.
            self._process.wait(_MOST_SECONDS_AWAY)


@contextmanager
def own_workers(run: Running, options: Mapping[Role, Sequence[str]]) -> Iterator[None]:
    """Keep one worker of each role in `options`, which are its arguments."""
    with ExitStack() as stack:
        children = [stack.enter_context(closing(_Child(r, options[r], run))) for r in options]

        @run.inbox.guard("replacing a worker")
        def supervise() -> None:
            for child in children:
                if not (run.inbox.stopping() or run.status().ending):
                    child.check()

        with repeating(supervise, _POLL_SECONDS, "supervisor"):
            yield
