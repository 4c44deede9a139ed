"""A service's Prometheus endpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.registry import Collector

from sfbd.errors import SfbdError
from sfbd_services.addresses import Address


@dataclass(frozen=True)
class MetricsEndpoint:
    address: Address
    certificate: Path | None = None
    """A PEM file with a certificate and its private key."""
    trusted_network: bool = False

    @classmethod
    def parse(cls, address: str | None, certificate: Path | None, trusted: bool) -> Self | None:
        if certificate and address is None:
            raise SfbdError("--metrics-certificate needs --metrics HOST:PORT")
        return None if address is None else cls(Address.parse(address), certificate, trusted)

    def __post_init__(self) -> None:
        if not self.address.port:
            raise SfbdError("--metrics needs a port that Prometheus can be told of, not 0")
        if not (self.address.is_loopback or self.certificate or self.trusted_network):
            raise SfbdError(
                f"--metrics {self.address} is beyond loopback: give --metrics-certificate FILE "
                "for TLS, or --trusted-network on a network that is yours alone"
            )

    @contextmanager
    def serving(self, collector: Collector) -> Iterator[None]:
        registry = CollectorRegistry()
        registry.register(collector)
        ProcessCollector(registry=registry)
        pem = str(self.certificate) if self.certificate else None
        try:
            server, _ = start_http_server(self.address.port, self.address.host, registry, pem, pem)
        except OSError as error:
            raise SfbdError(f"cannot serve metrics on {self.address}: {error}") from None
        with server:
            try:
                yield
            finally:
                server.shutdown()
