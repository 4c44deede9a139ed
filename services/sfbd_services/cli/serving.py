"""Options that every service takes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd.errors import SfbdError
from sfbd_services.addresses import Address

if TYPE_CHECKING:
    from sfbd_services.metrics import MetricsEndpoint

PANEL = "Serving"

MetricsOption = Annotated[
    str | None,
    typer.Option(metavar="[HOST:]PORT", help="Serve Prometheus metrics.", rich_help_panel=PANEL),
]
CertificateOption = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="TLS for --metrics: a certificate and its key, as PEM.",
        rich_help_panel=PANEL,
    ),
]
TrustedOption = Annotated[
    bool,
    typer.Option(
        "--trusted-network",
        help="Allow metrics and Redis without TLS beyond loopback.",
        rich_help_panel=PANEL,
    ),
]


def metrics_endpoint(
    address: str | None, certificate: Path | None, trusted_network: bool
) -> "MetricsEndpoint | None":
    if address is None:
        if certificate:
            raise SfbdError("--metrics-certificate needs --metrics HOST:PORT")
        return None
    from sfbd_services.metrics import MetricsEndpoint

    return MetricsEndpoint(Address.parse(address), certificate, trusted_network)
