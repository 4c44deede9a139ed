"""Where the trainer runs, and what runs beside it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sfbd.config.schema import Config
from sfbd.model.record import Guarantee
from sfbd.v1.admin_pb2 import Status
from sfbd_services.addresses import Address
from sfbd_services.cache.redis_server import RedisServer
from sfbd_services.disk import Place
from sfbd_services.rpc.connection import Connection
from sfbd_services.trainer.flow.board import Role, Seat
from sfbd_services.trainer.inbox import Inbox


@dataclass(frozen=True)
class Running:
    """A run as other threads may know it. Nothing here reaches the training thread's state."""

    config: Config
    status: Callable[[], Status]
    inbox: Inbox
    seats: Mapping[Role, Callable[[], list[Seat]]]
    connection: Connection
    """For a worker on this machine."""
    logs: Place
    guarantee: Guarantee | None


type Companion = Callable[[Running], AbstractContextManager[Any]]
"""Something that runs beside rank 0 for as long as it trains, such as a progress display."""


@dataclass(frozen=True)
class Hosting:
    """Where the trainer runs, as opposed to what it trains."""

    device: str | None = None
    redis: RedisServer | None = None
    listen: Address = Address("127.0.0.1", 0)  # noqa: RUF009
    advertise: str | None = None
    worker_file: Path | None = None
    linger_seconds: float = 0
    own_workers: bool = False
    """Whether a companion starts the workers, so that a missing one is on its way."""
    companions: Sequence[Companion] = ()
