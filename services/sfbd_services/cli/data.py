"""Commands for the data owner."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from sfbd.errors import SfbdError
from sfbd.text import printable
from sfbd_services.cli.bar import progress_bar
from sfbd_services.cli.source_options import (
    SOURCE_HELP,
    CropOption,
    FitOption,
    GroupOption,
    KeyOption,
    LayoutOption,
    MaskOption,
    NoGroupOption,
    RangeOption,
    SizeOption,
    SplitOption,
    UnlistedOption,
    WhereOption,
    parse_group,
    parse_number,
    parse_where,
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
        help="Store folder names as classes, which the shared model shows; or store no classes.",
    ),
]
TableOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A CSV or .jsonl table of files and classes.")
]
ColumnOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="The table's column of classes.")
]
LevelOption = Annotated[
    int | None, typer.Option(metavar="N", help="The folders that are classes; 1 is the outermost.")
]
UnreadableOption = Annotated[
    bool, typer.Option("--allow-unreadable", help="Go on however many images cannot be read.")
]


@app.command()
def corrupt(
    source: SourceArgument,
    out: OutOption,
    sigma: SigmaOption,
    size: SizeOption = None,
    crop: CropOption = None,
    fit: FitOption = None,
    mask: MaskOption = None,
    grey: Annotated[bool, typer.Option("--grey", help="Turn colour images grey.")] = False,
    clean: CleanOption = None,
    keep_clean: Annotated[
        int,
        typer.Option(metavar="K", help="Store an image each of K people without noise."),
    ] = 0,
    hold_out: Annotated[
        float,
        typer.Option(parser=parse_number, metavar="SHARE", help="The share of people to test on."),
    ] = 0,
    group: GroupOption = None,
    no_group: NoGroupOption = False,
    test_out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="The test set; by default DATASET-test.npz."),
    ] = None,
    labels: LabelsOption = None,
    label_table: TableOption = None,
    label_column: ColumnOption = None,
    label_level: LevelOption = None,
    where: WhereOption = None,
    unlisted: UnlistedOption = None,
    split: SplitOption = None,
    every: Annotated[
        int | None,
        typer.Option(metavar="K", help="Take every K-th slice of a volume, however alike."),
    ] = None,
    layout: LayoutOption = None,
    value_range: RangeOption = None,
    key: KeyOption = None,
    allow_repeats: Annotated[
        bool,
        typer.Option(
            "--allow-repeats", help="Noise near copies and enlarged images too, which weakens it."
        ),
    ] = False,
    allow_unreadable: UnreadableOption = False,
    allow_marks: Annotated[
        bool, typer.Option("--allow-marks", help="Go on although text may be burned into images.")
    ] = False,
    allow_mixed: Annotated[
        bool,
        typer.Option("--allow-mixed", help="Go on with masks, or with pictures in two classes."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read everything and report, but write no dataset.")
    ] = False,
    sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="With --dry-run, show the originals as fitted."),
    ] = None,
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
            crop=crop,
            fit=fit,
            masks=mask or (),
            grey=grey,
            clean=clean,
            keep_clean=keep_clean,
            hold_out=hold_out,
            test_out=test_out,
            labels=labels,
            label_table=label_table,
            label_column=label_column,
            label_level=label_level,
            group=parse_group(group, no_group),
            where=parse_where(where),
            unlisted=unlisted,
            split=split,
            every=every,
            layout=layout,
            value_range=value_range,
            key=key,
            allow_repeats=allow_repeats,
            allow_unreadable=allow_unreadable,
            allow_marks=allow_marks,
            allow_mixed=allow_mixed,
            dry_run=dry_run,
            sheet=sheet,
            insecure_seed=insecure_seed,
            progress=progress,
        )
    print(summary)
    for cause in summary.refusals[:-1]:
        print(printable(f"error: a real run would stop: {cause}"), file=sys.stderr)
    if summary.refusals:
        raise SfbdError(f"a real run would stop: {summary.refusals[-1]}")


@app.command()
def import_noisy(
    source: SourceArgument,
    out: OutOption,
    sigma: SigmaOption,
    clean: CleanOption = None,
    group: GroupOption = None,
    no_group: NoGroupOption = False,
    labels: LabelsOption = None,
    label_table: TableOption = None,
    label_column: ColumnOption = None,
    label_level: LevelOption = None,
    where: WhereOption = None,
    unlisted: UnlistedOption = None,
    split: SplitOption = None,
    layout: LayoutOption = None,
    value_range: RangeOption = None,
    key: KeyOption = None,
    allow_unreadable: UnreadableOption = False,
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
            label_table=label_table,
            label_column=label_column,
            label_level=label_level,
            group=parse_group(group, no_group),
            where=parse_where(where),
            unlisted=unlisted,
            split=split,
            layout=layout,
            value_range=value_range,
            key=key,
            allow_unreadable=allow_unreadable,
            trust_sigma=trust_sigma,
            progress=progress,
        )
    print(summary)


@contextmanager
def _interruptible() -> Iterator[None]:
    """Treat SIGTERM and SIGHUP like Ctrl-C, so that a half-written dataset is removed."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    previous = {n: signal.signal(n, signal.default_int_handler) for n in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
