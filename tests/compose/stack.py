"""The committed Compose file, on whichever engine the `docker` command uses."""

import json
import os
import secrets
import subprocess
from collections.abc import Mapping
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlencode

import docker
from docker.models.containers import Container

from harness import free_port

ROOT = Path(__file__).parents[2]

SERVICES = ("trainer", "denoiser", "evaluator", "prometheus")
"""With what they depend on, all but Grafana."""


class Stack:
    """A project of its own, on free ports, that is removed with its volumes at the end."""

    def __init__(self, variables: Mapping[str, object]) -> None:
        self.name, self._prometheus_port = f"sfbd-test-{secrets.token_hex(4)}", free_port()
        self.env = {
            "COMPOSE_FILE": str(ROOT / "docker-compose.yml"),
            "COMPOSE_PROJECT_NAME": self.name,
            "COMPOSE_DISABLE_ENV_FILE": "1",
            "SFBD_ADDRESS": f"127.0.0.1:{free_port()}",
            "SFBD_PROMETHEUS_PORT": str(self._prometheus_port),
            **{name: str(value) for name, value in variables.items()},
        }
        where = self._docker("context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
        self._engine = docker.DockerClient(where.strip(), version="auto")

    def compose(self, *arguments: object) -> str:
        return self._docker("compose", *arguments)

    def containers(self, service: str | None = None) -> list[Container]:
        labels = [f"com.docker.compose.project={self.name}"]
        labels += [f"com.docker.compose.service={service}"] if service else []
        return self._engine.containers.list(all=True, filters={"label": labels})

    def container(self, service: str) -> Container:
        [only] = self.containers(service)
        return only

    def fetch(self, name: str, folder: Path) -> Path:
        """Copy something out of the run's folder."""
        self.compose("cp", f"trainer:/runs/run/{name}", folder)
        return folder / name

    def prometheus(self, path: str, **query: str) -> Any:
        connection = HTTPConnection("127.0.0.1", self._prometheus_port, timeout=60)
        connection.request("GET", f"/api/v1/{path}?{urlencode(query)}")
        reply = json.load(connection.getresponse())
        assert reply["status"] == "success", reply
        return reply["data"]

    def _docker(self, *arguments: object) -> str:
        inherited = {name: text for name, text in os.environ.items() if "SFBD_" not in name}
        done = subprocess.run(
            ["docker", *map(str, arguments)],
            env=inherited | self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            print(self.compose("logs", "--tail", 30))  # pytest shows it after a failure.
        finally:
            self.compose("down", "--volumes", "--timeout", 1)
