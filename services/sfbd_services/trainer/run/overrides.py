"""RUN/overrides.json: the admin's changes, kept for the next start."""

import json
from typing import Any

from sfbd.config.gamma import GammaSetting
from sfbd.errors import SfbdError
from sfbd_services.disk import Place, write_file


class Overrides:
    def __init__(self, file: Place, configured_gamma: GammaSetting) -> None:
        self._file, self._configured = file, configured_gamma
        self._kept: dict[str, Any] = {"gamma": configured_gamma, "paused": False}

    def replay(self) -> dict[str, Any]:
        """The change that brings a new trainer to where the admin left the last."""
        if not self._file.exists():
            return {}
        try:
            kept = json.loads(self._file.read_bytes())
            # A γ that has since been changed in the configuration is the newer wish.
            holds = kept["configured_gamma"] == self._configured
            change = {"gamma": (kept if holds else self._kept)["gamma"], "paused": kept["paused"]}
        except (ValueError, KeyError, TypeError):
            raise SfbdError(f"{self._file} is damaged: delete it") from None
        self.record(change)
        return change

    def record(self, change: dict[str, Any]) -> None:
        kept = self._kept | change | {"configured_gamma": self._configured}
        write_file(self._file, json.dumps(kept).encode())
        self._kept = kept
