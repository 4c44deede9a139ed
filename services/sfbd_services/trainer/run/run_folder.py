"""RUN: the private folder that holds everything a run writes."""

import fcntl
import json
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sfbd.errors import SfbdError
from sfbd_services.disk import write_file
from sfbd_services.rpc.connection import ADMIN_FILE, WORKER_FILE


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.checkpoints = path / "checkpoints"
        self.metrics = path / "metrics.jsonl"
        self.previews = path / "previews"
        self.report = path / "report.html"
        self.model = path / "model"
        self.logs = path / "logs"
        self.overrides = path / "overrides.json"
        self.secrets = path / "secrets.json"
        self.worker_file, self.admin_file = path / WORKER_FILE, path / ADMIN_FILE
        self._id_file = path / "run.id"

    def check_usable(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise SfbdError(f"--out {self.path} is a file, not a folder")
        if self.path.exists() and not self._id_file.exists() and any(self.path.iterdir()):
            raise SfbdError(
                f"--out {self.path} holds other files and is not a run: name a new folder"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Make the folder if need be, and be its only trainer."""
        self.check_usable()
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(0o700)
        with self._id_file.open("a+") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SfbdError(f"another trainer is running in {self.path}") from None
            if not self.id:
                print(secrets.token_hex(8), file=file, flush=True)
            for folder in (self.checkpoints, self.previews, self.logs):
                folder.mkdir(exist_ok=True)
            for leftover in self.checkpoints.glob(".*.partial"):
                leftover.unlink()
            yield

    @property
    def id(self) -> str:
        """Names the run's keys in Redis."""
        return self._id_file.read_text().strip()

    def record(self, event: str, **fields: Any) -> None:
        """Add a line to metrics.jsonl."""
        line = json.dumps({"event": event, "time": round(time.time(), 3), **fields}) + "\n"
        with self.metrics.open("a+b") as file:
            # A full disk may have cut the last line short.
            if file.tell() and (file.seek(-1, 2), file.read(1))[1] != b"\n":
                line = "\n" + line
            file.write(line.encode())

    def replace_model(self, files: dict[str, bytes]) -> None:
        """Swap in a whole new model folder, so that its files always belong together."""
        new, old = self.path / ".model.partial", self.path / ".model.old"
        try:
            new.mkdir(exist_ok=True)
            for name, data in files.items():
                write_file(new / name, data)
                (new / name).chmod(0o644)
            if self.model.exists():
                shutil.rmtree(old, ignore_errors=True)
                self.model.rename(old)
            new.rename(self.model)
        finally:
            for folder in (new, old):
                shutil.rmtree(folder, ignore_errors=True)
