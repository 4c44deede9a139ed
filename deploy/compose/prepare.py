"""Runs before the other Compose services, in the data's folder. Its arguments are the trainer's."""

import os
import secrets
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from sfbd.data.dataset import MANIFEST
from sfbd_services.disk import write_file

DEMO, RUN, SECRETS, ENDED = map(Path, ("/data", "/runs/run", "/secrets", "/state/ended"))


def password(service: str) -> bytes:
    path = SECRETS / service / "password"
    if not path.exists():
        write_file(path, secrets.token_hex(24).encode())
    return path.read_bytes()


def write_demo() -> None:
    with TemporaryDirectory() as folder:
        subprocess.run(["sfbd", "demo", "--data-only", "--out", folder], check=True)
        # A volume cannot be renamed into place, so the manifest comes last.
        for file in sorted(Path(folder, "dataset").iterdir(), key=lambda f: f.name == MANIFEST):
            write_file(DEMO / file.name, file.read_bytes())


def check_readable(here: Path) -> None:
    """Datasets are private to their owner, whom the containers' user may not be."""
    for name in (".", *sys.argv[1:]):
        if (path := here / name).is_dir() and not os.access(path, os.R_OK | os.X_OK):
            owner = path.stat()
            sys.exit(
                f"error: user {os.getuid()} cannot read {Path('SFBD_DATA', name)}: "
                f"set SFBD_USER={owner.st_uid}:{owner.st_gid}, its owner"
            )


def main() -> None:
    # First, so that a refusal leaves nothing behind that belongs to the wrong user.
    check_readable(Path.cwd())
    if Path.cwd() == DEMO and not (DEMO / MANIFEST).exists():
        write_demo()
    if status := subprocess.call(["sfbd", "trainer", "--dry-run", *sys.argv[1:]]):
        if RUN.exists():
            print("This Compose project holds a run. For another, set COMPOSE_PROJECT_NAME.")
        sys.exit(status)

    write_file(SECRETS / "redis/redis.conf", b"requirepass %b\n" % password("redis"))
    password("grafana")
    (SECRETS / "grafana/password").chmod(0o644)  # Grafana has a user, and the volume, to itself.
    ENDED.unlink(missing_ok=True)


if __name__ == "__main__":
    try:
        main()
    except PermissionError as error:
        sys.exit(f"error: {error.filename} is another SFBD_USER's: set COMPOSE_PROJECT_NAME")
