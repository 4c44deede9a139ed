"""What the training thread, the gRPC threads and the signal handlers tell each other."""

import json
import logging
import threading
from collections import Counter
from typing import Literal

from sfbd.errors import SfbdError
from sfbd_services.disk import write_file
from sfbd_services.trainer.run.run_folder import RunFolder

Gamma = float | Literal["auto"]

log = logging.getLogger(__name__)


class Control:
    """`changed` guards the task boards, and is notified whenever a wait might be over."""

    def __init__(self, folder: RunFolder, configured_gamma: Gamma) -> None:
        self.changed = threading.Condition()
        self.stop_asked = False
        self.failure: SfbdError | None = None
        self.errors = Counter(dict.fromkeys(("skipped_step", "bad_answer", "cache", "disk"), 0))
        self.troubles: dict[str, str] = {}
        """What is wrong now, by kind."""
        self.ended: Literal["finished", "stopped", "interrupted"] | None = None

        self._folder, self._configured_gamma = folder, configured_gamma
        self._writing = threading.Lock()
        self.gamma, self.paused = configured_gamma, False
        if folder.overrides.exists():
            try:
                kept = json.loads(folder.overrides.read_bytes())
                self.paused = kept["paused"]
                # A γ that has since been changed in the configuration is the newer wish.
                if kept["configured_gamma"] == configured_gamma:
                    self.gamma = kept["gamma"]
                else:
                    self.override()
            except (ValueError, KeyError, TypeError):
                raise SfbdError(f"{folder.overrides} is damaged: delete it") from None

    def override(self, *, gamma: Gamma | None = None, paused: bool | None = None) -> None:
        """Apply an admin's change, once it is on disk."""
        with self._writing:
            gamma, paused = gamma or self.gamma, self.paused if paused is None else paused
            kept = {"gamma": gamma, "paused": paused, "configured_gamma": self._configured_gamma}
            write_file(self._folder.overrides, json.dumps(kept).encode())
            self.gamma, self.paused = gamma, paused
        self.notify()

    def trouble(self, kind: str, cause: str) -> None:
        """Count a fault that the run expects to outlive."""
        if self.troubles.get(kind) != cause:
            log.warning("%s", cause)
        self.errors[kind] += 1
        self.troubles[kind] = cause

    def recovered(self, kind: str) -> None:
        self.troubles.pop(kind, None)

    def fail(self, error: SfbdError) -> None:
        """Have the run save and stop with this cause."""
        self.failure = self.failure or error
        self.notify()

    def notify(self) -> None:
        with self.changed:
            self.changed.notify_all()
