"""`sfbd denoiser` and `sfbd evaluator`."""

import os
import threading
from pathlib import Path
from typing import Annotated

import typer

from sfbd.errors import SfbdError
from sfbd_services.cli.admin import AddressOption
from sfbd_services.cli.options import BatchOption, DeviceOption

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
    address: AddressOption = None,
    device: DeviceOption = None,
    batch_size: BatchOption = None,
    compile: Annotated[bool, typer.Option(help="Compile the network, on a GPU.")] = True,
    with_parent: WithParentOption = False,
) -> None:
    """Denoise images for a trainer until its run is over. Any number may join."""
    file = _connection_file(connect, run, with_parent)
    from sfbd.device import can_compile, pick_device
    from sfbd_services.denoiser.worker import DenoiserWorker

    chosen = pick_device(device)
    DenoiserWorker(chosen, batch_size, compile and can_compile(chosen)).run(file, address)


@app.command()
def evaluator(
    connect: ConnectOption = None,
    run: RunOption = None,
    address: AddressOption = None,
    device: DeviceOption = None,
    batch_size: BatchOption = None,
    extractor_weights: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The extractor's weights, to save a download."),
    ] = None,
    with_parent: WithParentOption = False,
) -> None:
    """Measure KID for a trainer until its run is over."""
    file = _connection_file(connect, run, with_parent)
    from sfbd.device import pick_device
    from sfbd_services.evaluator.worker import EvaluatorWorker

    EvaluatorWorker(pick_device(device), batch_size, extractor_weights).run(file, address)


def _connection_file(connect: Path | None, run: Path | None, with_parent: bool) -> Path:
    from sfbd_services.rpc.connection import WORKER_FILE

    if with_parent:
        threading.Thread(target=lambda: (os.read(0, 1), os._exit(0)), daemon=True).start()
    if run and not connect:
        return run / WORKER_FILE
    if connect and not run:
        return connect
    raise SfbdError("give either --run RUN or --connect FILE")
