"""Dialling a Redis server or cluster."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from sfbd.errors import SfbdError
from sfbd_services.addresses import Address

REDIS_ERRORS = (redis.RedisError, RedisClusterException, OSError)
_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class RedisServer:
    url: str = field(repr=False)
    password_file: Path | None = None
    trusted_network: bool = False
    wait_seconds: float = 0
    """How long to wait for a server that has not started yet."""

    def __str__(self) -> str:
        """Without the password."""
        parts = urlsplit(self.url)
        return f"Redis at {parts.netloc.rpartition('@')[2] or parts.path}"

    def connect(self) -> Any:
        """A client that has had an answer: a cluster client if the server is part of a cluster."""
        self._check_url()
        options: dict[str, Any] = {
            "socket_timeout": _TIMEOUT_SECONDS,
            "socket_connect_timeout": _TIMEOUT_SECONDS,
            "retry": Retry(NoBackoff(), 1),
        }
        if self.password_file:
            options["password"] = self.password_file.read_text("utf-8-sig").strip()
        deadline = time.monotonic() + self.wait_seconds
        while True:
            try:
                client: Any = redis.Redis.from_url(self.url, **options)
                client.ping()  # Refused, unlike INFO, while the server loads a snapshot.
                if not client.info("cluster")["cluster_enabled"]:
                    return client
                client.close()
                return redis.RedisCluster.from_url(self.url, **options)
            except redis.AuthenticationError:
                raise SfbdError(f"{self} refused the password, or wants one") from None
            except REDIS_ERRORS as error:
                if time.monotonic() >= deadline:
                    raise SfbdError(f"cannot reach {self}: {error}") from None
                time.sleep(0.25)

    def _check_url(self) -> None:
        try:
            parts = redis.connection.parse_url(self.url)
        except ValueError:
            raise SfbdError(
                "--redis takes redis://HOST:PORT, rediss://HOST:PORT or unix:///PATH"
            ) from None
        remote = not Address(parts.get("host", "localhost"), 0).is_loopback
        if self.url.startswith("redis://") and remote and not self.trusted_network:
            raise SfbdError(
                f"{self} is beyond loopback, and the cache holds denoised private images: "
                "use rediss:// for TLS, or --trusted-network on a network that is yours alone"
            )
