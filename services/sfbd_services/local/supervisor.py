"""The workers that `sfbd train` starts for itself, and starts again when they die."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sfbd.errors import SfbdError
from sfbd_services.trainer.flow.board import Board
from sfbd_services.trainer.leader import Leader

_POLL_SECONDS = 0.25
_MOST_SECONDS_AWAY, _MOST_SECONDS_STARTING = 5, 300

log = logging.getLogger(__name__)


class _Child:
    def __init__(self, board: Board[Any], options: Sequence[str], leader: Leader) -> None:
        self._board, self._control = board, leader.control
        self._log = leader.folder.logs / f"{board.role}.log"
        self._command = [sys.executable, "-P", "-m", "sfbd_services", board.role, "--with-parent"]
        self._command += [f"--run={leader.folder.path}", f"--address={leader.address}", *options]
        self._start()

    def _start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only the trainer. It exits when its
        # standard input closes, which happens however this process ends.
        with self._log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._overdue_at = time.monotonic() + _MOST_SECONDS_STARTING

    def check(self) -> None:
        status, role = self._process.poll(), self._board.role
        if self._board.workers:
            self._overdue_at = time.monotonic() + _MOST_SECONDS_AWAY
        if status is not None and 0 < status < 128:
            last = (self._log.read_text(errors="replace").splitlines() or ["no output"])[-1]
            self._control.fail(SfbdError(f"the {role} failed: {last.removeprefix('error: ')}"))
        elif status is not None or time.monotonic() > self._overdue_at:
            log.warning("the %s was killed or is frozen: starting another", role)
            self.stop()
            self._start()

    def stop(self) -> None:
        self._process.kill()
        self._process.communicate()


@contextmanager
def own_workers(leader: Leader, options: dict[str, list[str]]) -> Iterator[None]:
    """Keep one worker of each kind that the run needs. `options` are their arguments, by kind."""
    config, children, done = leader.job.config, list[_Child](), threading.Event()

    def supervise() -> None:
        while not (done.wait(_POLL_SECONDS) or leader.control.ended or leader.stopping):
            for child in children:
                child.check()

    watcher = threading.Thread(target=supervise, name="supervisor", daemon=True)
    watcher.start()
    try:
        boards: list[Board[Any]] = [leader.refresher.board] * config.has_cache
        for board in boards + [leader.monitor.board] * bool(config.eval.every):
            children.append(_Child(board, options[board.role], leader))
        yield
    finally:
        done.set()
        watcher.join()
        for child in children:
            child.stop()
