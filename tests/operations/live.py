"""A run that goes on until a test stops it."""

import json
from pathlib import Path
from typing import Any

from harness import wait_for
from sfbd_services import AdminClient

ENDLESS = {"train.steps": 1_000_000}


def advance(admin: AdminClient, steps: int) -> dict[str, Any]:
    """Train for at least `steps` more steps, and return the status of the paused run."""
    goal = admin.resume()["step"] + steps
    wait_for(lambda: admin.status()["step"] >= goal)
    admin.pause()
    return wait_for(lambda: "admin" in (now := admin.status())["waiting_for"] and now)


def records(run: Path, event: str) -> list[dict[str, Any]]:
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [record for record in lines if record["event"] == event]


def secrets_of(run: Path) -> list[str]:
    kept = json.loads((run / "secrets.json").read_text())
    return [kept["admin_token"], kept["worker_token"], kept["private_key"].splitlines()[1]]
