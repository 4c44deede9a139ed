"""RUN/overrides.json: the admin's changes, kept for the next start."""

import json
from typing import Any

from sfbd.config.gamma import GammaSetting
from sfbd.errors import SfbdError
from sfbd_services.disk import Place, write_file
from sfbd_services.trainer.shared.inbox import SetGamma, SetPaused, Steering


class Overrides:
    def __init__(self, file: Place, configured_gamma: GammaSetting) -> None:
        self._file = file
        self._kept: dict[str, Any] = {"gamma": configured_gamma, "paused": False}
        self._kept["configured_gamma"] = configured_gamma

    def replay(self) -> list[Steering]:
        """The commands that bring a new trainer to where the admin left the last."""
        if not self._file.exists():
            return []
        try:
            kept = json.loads(self._file.read_bytes())
            # A γ that has since been changed in the configuration is the newer wish.
            holds = kept["configured_gamma"] == self._kept["configured_gamma"]
            gamma, paused = (kept if holds else self._kept)["gamma"], kept["paused"]
        except (ValueError, KeyError, TypeError):
            raise SfbdError(f"{self._file} is damaged: delete it") from None
        self._write(gamma=gamma, paused=paused)
        return [SetGamma(gamma), SetPaused(paused)]

    def record(self, command: Steering) -> None:
        if isinstance(command, SetGamma):
            self._write(gamma=command.setting)
        else:
            self._write(paused=command.paused)

    def _write(self, **changes: object) -> None:
        write_file(self._file, json.dumps(self._kept | changes).encode())
        self._kept |= changes
