"""The trainer's secrets, and the check that every call must pass."""

import hmac
import json
import secrets
from collections.abc import Callable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

import grpc
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sfbd.errors import SfbdError
from sfbd_services.disk import Place, write_file
from sfbd_services.rpc.connection import SERVER_NAME


@dataclass(frozen=True, repr=False)
class Secrets:
    worker_token: str
    admin_token: str
    certificate: str
    private_key: str

    @classmethod
    def kept_at(cls, path: Path | Place) -> Self:
        """Made on first use, and the same ever after, so that connection files stay valid."""
        if not path.exists():
            made = cls(secrets.token_hex(32), secrets.token_hex(32), *_self_signed())
            write_file(path, json.dumps(asdict(made)).encode())
        try:
            return cls(**json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise SfbdError(f"{path} is damaged: delete it to have new secrets made") from None


def _self_signed() -> tuple[str, str]:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, SERVER_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return certificate.public_bytes(pem).decode(), private.decode()


class TokenCheck(grpc.ServerInterceptor):
    """Health is open. Reflection takes either token, Admin the admin's, the rest the worker's."""

    def __init__(self, kept: Secrets) -> None:
        self._tokens = {"admin": kept.admin_token, "worker": kept.worker_token}

    def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Any], details: Any
    ) -> Any:
        if details.method.startswith("/grpc.health.v1.Health/"):
            return continuation(details)
        shown = str(dict(details.invocation_metadata).get("authorization", "")).encode()
        roles = [
            role
            for role, token in self._tokens.items()
            if hmac.compare_digest(shown, f"Bearer {token}".encode())
        ]
        if not roles:
            return _refusal(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")
        needed = "admin" if details.method.startswith("/sfbd.v1.Admin/") else "worker"
        if needed not in roles and not details.method.startswith("/grpc.reflection."):
            return _refusal(
                grpc.StatusCode.PERMISSION_DENIED, f"this call needs the {needed} token"
            )
        return continuation(details)


def _refusal(code: grpc.StatusCode, reason: str) -> grpc.RpcMethodHandler:
    return grpc.stream_stream_rpc_method_handler(lambda _, context: context.abort(code, reason))
