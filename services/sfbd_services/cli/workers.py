"""`sfbd denoiser` and `sfbd evaluator`."""

import os
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd.errors import SfbdError
from sfbd_services.cli import options

if TYPE_CHECKING:
    from sfbd_services.rpc.connection import Connection

app = typer.Typer()

ConnectOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The run's worker.json, or a copy of it.")
]
RunOption = Annotated[Path | None, typer.Option(help="The run's folder, in place of --connect.")]
WithParentOption = Annotated[bool, typer.Option(hidden=True)]


@app.command()
def denoiser(
    connect: ConnectOption = None,
    run: RunOption = None,
    address: options.Address = None,
    device: options.Device = None,
    batch_size: options.Batch = None,
    precision: options.Precision = "auto",
    compile: Annotated[bool, typer.Option(help="Compile the network, on a GPU.")] = True,
    metrics: options.Metrics = None,
    metrics_certificate: options.Certificate = None,
    trusted_network: options.Trusted = False,
    with_parent: WithParentOption = False,
) -> None:
    """Denoise images for a trainer until its run is over. Any number may join."""
    trainer = _trainer(connect, run, with_parent)
    from sfbd.device import pick_device
    from sfbd_services.denoiser.worker import DenoiserWorker
    from sfbd_services.metrics import MetricsEndpoint

    chosen = pick_device(device)
    worker = DenoiserWorker(chosen, batch_size, precision, compile and chosen.type == "cuda")
    endpoint = MetricsEndpoint.parse(metrics, metrics_certificate, trusted_network)
    with endpoint.serving(worker) if endpoint else nullcontext():
        worker.run(trainer, address)


@app.command()
def evaluator(
    connect: ConnectOption = None,
    run: RunOption = None,
    address: options.Address = None,
    device: options.Device = None,
    batch_size: options.Batch = None,
    precision: options.Precision = "auto",
    extractor_weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The extractor's weights, to save a download."),
    ] = None,
    metrics: options.Metrics = None,
    metrics_certificate: options.Certificate = None,
    trusted_network: options.Trusted = False,
    with_parent: WithParentOption = False,
) -> None:
    """Measure KID for a trainer until its run is over."""
    trainer = _trainer(connect, run, with_parent)
    from sfbd.device import pick_device
    from sfbd_services.evaluator.worker import EvaluatorWorker
    from sfbd_services.metrics import MetricsEndpoint

    worker = EvaluatorWorker(pick_device(device), batch_size, precision, extractor_weights)
    endpoint = MetricsEndpoint.parse(metrics, metrics_certificate, trusted_network)
    with endpoint.serving(worker) if endpoint else nullcontext():
        worker.run(trainer, address)


def _trainer(connect: Path | None, run: Path | None, with_parent: bool) -> "Path | Connection":
    from sfbd_services.rpc.connection import WORKER_FILE, Connection

    if with_parent:  # It sends the connection, since the run's folder may be moved.
        connection = Connection.parse(sys.stdin.buffer.readline(), "standard input")
        threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
        return connection
    if run and not connect:
        return run / WORKER_FILE
    if connect and not run:
        return connect
    raise SfbdError("give either --run RUN or --connect FILE")
