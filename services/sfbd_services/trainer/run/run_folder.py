"""RUN: the private folder that holds everything a run writes."""

import fcntl
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sfbd.errors import SfbdError
from sfbd.model.origin import RECORD
from sfbd.output.staging import MODEL_WEIGHTS, check_outside_models
from sfbd_services.disk import Place, anchored
from sfbd_services.rpc.connection import ADMIN_FILE, STATUS_FILE, WORKER_FILE
from sfbd_services.trainer.run.checkpoint import remove_unfinished

_ID_FILE, _CHECKPOINTS = "run.id", "checkpoints"


class OwnFolder:
    """The folder that this trainer has locked, whatever it has been renamed to since."""

    def __init__(self, root: Place, run_id: str) -> None:
        assert root.anchor is not None
        self.path, self._stat = root.anchor_path, os.fstat(root.anchor)
        self.id = run_id
        """Names the run's keys in Redis."""
        self.inode = self._stat.st_ino
        """Tells this folder from a copy of it."""
        self.config = root / "config.toml"
        self.datasets = root / RECORD
        self.checkpoints = root / _CHECKPOINTS
        self.metrics = root / "metrics.jsonl"
        self.previews = root / "previews"
        self.report = root / "report.html"
        self.model = root / "model"
        self.withdrawn = root / "withdrawn"
        self.logs = root / "logs"
        self.overrides = root / "overrides.json"
        self.secrets = root / "secrets.json"
        self.status = root / STATUS_FILE
        self.worker_file, self.admin_file = root / WORKER_FILE, root / ADMIN_FILE

    def check_no_model(self) -> None:
        """For a run that would begin at step 0."""
        if (self.model / MODEL_WEIGHTS).exists():
            raise SfbdError(
                f"{self.path} has a model but no checkpoint to resume from, and starting again "
                f"would overwrite {self.model}: give another --out"
            )

    def has_moved(self) -> bool:
        with suppress(FileNotFoundError):
            return not os.path.samestat(self._stat, self.path.stat())
        return True

    def cannot_save(self, error: BaseException) -> str:
        return f"cannot save in {self.path}: {str(error) or repr(error)}"

    def record(self, event: str, **fields: Any) -> None:
        """Add a line to metrics.jsonl."""
        line = json.dumps({"event": event, "time": round(time.time(), 3), **fields}) + "\n"
        with self.metrics.open("a+b") as file:
            # A full disk may have cut the last line short.
            if file.tell() and (file.seek(-1, 2), file.read(1))[1] != b"\n":
                line = "\n" + line
            file.write(line.encode())


class RunFolder:
    """A folder by its name: enough to plan a job. Writing takes `locked`."""

    def __init__(self, path: Path) -> None:
        self.path, self.checkpoints = path, path / _CHECKPOINTS

    def check_usable(self) -> None:
        check_outside_models(self.path)
        if self.path.exists() and not self.path.is_dir():
            raise SfbdError(f"--out {self.path} is a file, not a folder")
        if self.path.exists() and not (self.path / _ID_FILE).exists() and any(self.path.iterdir()):
            raise SfbdError(
                f"--out {self.path} holds other files and is not a run: name a new folder"
            )

    @contextmanager
    def locked(self) -> Iterator[OwnFolder]:
        """Make the folder if need be, and be its only trainer."""
        self.check_usable()
        self.path.mkdir(parents=True, exist_ok=True)
        self.path.chmod(0o700)
        id_file = self.path / _ID_FILE
        with anchored(self.path) as root, id_file.open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise SfbdError(f"another trainer is running in {self.path}") from None
            if not (run_id := id_file.read_text().strip()):
                run_id = secrets.token_hex(8)
                with (root / _ID_FILE).open("wb") as file:
                    file.write(f"{run_id}\n".encode())
            own = OwnFolder(root, run_id)
            for folder in (own.checkpoints, own.previews, own.logs):
                folder.make_folder()
            remove_unfinished(own.checkpoints)
            yield own
