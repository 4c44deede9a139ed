"""Commands for the data owner."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from sfbd_services.cli.bar import progress_bar
from sfbd_services.cli.source_options import (
    SOURCE_HELP,
    KeyOption,
    LayoutOption,
    RangeOption,
    SizeOption,
    parse_number,
)

app = typer.Typer()

SIGMA_HELP = "The noise's standard deviation on the pixel scale [-1, 1], such as 0.2."

SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
OutOption = Annotated[Path, typer.Option(metavar="DATASET", help="The new dataset's folder.")]
SigmaOption = Annotated[float, typer.Option(parser=parse_number, metavar="S", help=SIGMA_HELP)]
CleanOption = Annotated[
    str | None, typer.Option(metavar="SOURCE", help="Public images, to be stored without noise.")
]
LabelsOption = Annotated[
    bool | None,
    typer.Option(
        "--labels/--no-labels",
        help="Store subfolders' names as classes. By default, for all but DICOM files.",
    ),
]


@app.command()
def corrupt(
    source: SourceArgument,
    out: OutOption,
    sigma: SigmaOption,
    size: SizeOption = None,
    clean: CleanOption = None,
    keep_clean: Annotated[
        int, typer.Option(metavar="K", help="Store K random images of SOURCE without noise.")
    ] = 0,
    labels: LabelsOption = None,
    layout: LayoutOption = None,
    value_range: RangeOption = None,
    key: KeyOption = None,
    insecure_seed: Annotated[
        int | None,
        typer.Option(metavar="N", help="Repeatable, removable noise: for public data only."),
    ] = None,
) -> None:
    """Add noise to private images, once, and write a dataset to train on."""
    from sfbd.data import corruption

    with progress_bar() as progress, _interruptible():
        summary = corruption.corrupt(
            source,
            out,
            sigma,
            size=size,
            clean=clean,
            keep_clean=keep_clean,
            labels=labels,
            layout=layout,
            value_range=value_range,
            key=key,
            insecure_seed=insecure_seed,
            progress=progress,
        )
    print(summary)


@app.command()
def import_noisy(
    source: SourceArgument,
    out: OutOption,
    sigma: SigmaOption,
    clean: CleanOption = None,
    labels: LabelsOption = None,
    layout: LayoutOption = None,
    value_range: RangeOption = None,
    key: KeyOption = None,
    trust_sigma: Annotated[
        bool, typer.Option("--trust-sigma", help="Accept a σ that the estimate contradicts.")
    ] = False,
) -> None:
    """Write a dataset from images that are noisy already."""
    from sfbd.data import importing

    with progress_bar() as progress, _interruptible():
        summary = importing.import_noisy(
            source,
            out,
            sigma,
            clean=clean,
            labels=labels,
            layout=layout,
            value_range=value_range,
            key=key,
            trust_sigma=trust_sigma,
            progress=progress,
        )
    print(summary)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Treat SIGTERM like Ctrl-C, so that a half-written dataset is removed."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
