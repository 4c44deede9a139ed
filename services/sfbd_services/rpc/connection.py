"""The connection file: all that a worker or an admin needs to dial the trainer."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import grpc

from sfbd.errors import SfbdError
from sfbd_services.addresses import Address
from sfbd_services.disk import Place, write_file
from sfbd_services.rpc import options

WORKER_FILE, ADMIN_FILE, STATUS_FILE = "worker.json", "admin.json", "status.json"

SERVER_NAME = "sfbd-trainer"
"""The name in every trainer's certificate. Clients trust the one certificate, at any address."""


@dataclass(frozen=True)
class Connection:
    address: str
    token: str = field(repr=False)
    certificate: str | None = None
    folder_inode: int | None = None
    """In the admin's file: tells the trainer's own folder from a copy of it."""

    @classmethod
    def read(cls, path: Path, address: str | None = None) -> Self:
        """`address` takes the place of the file's own, as behind NAT or a published port."""
        return cls.parse(path.read_bytes(), str(path), address)

    @classmethod
    def parse(cls, data: bytes, name: str, address: str | None = None) -> Self:
        with suppress(ValueError, KeyError, TypeError):
            fields = json.loads(data)
            address, token = address or fields["address"], fields["token"]
            read = cls(address, token, fields.get("certificate"), fields.get("folder_inode"))
            # gRPC would quote a token that is no valid header in its error.
            if re.fullmatch("[!-~]+", read.token) and all(
                isinstance(text, str) for text in (read.address, read.certificate or "")
            ):
                return read
        raise SfbdError(f"{name} is not a connection file")

    def as_line(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    def write(self, path: Path | Place) -> None:
        write_file(path, self.as_line())

    @property
    def metadata(self) -> tuple[tuple[str, str]]:
        """To be sent with every call."""
        return (("authorization", f"Bearer {self.token}"),)

    def dial(self) -> grpc.Channel:
        address = Address.parse(self.address)
        if self.certificate:
            credentials = grpc.ssl_channel_credentials(self.certificate.encode())
            named = [*options.CLIENT, ("grpc.ssl_target_name_override", SERVER_NAME)]
            return grpc.secure_channel(str(address), credentials, named)
        if not address.is_loopback:
            raise SfbdError(
                f"{address} is beyond loopback, and the connection file has no certificate: "
                "start the trainer with --listen 0.0.0.0:PORT and copy the file again"
            )
        return grpc.insecure_channel(str(address), options.CLIENT)
