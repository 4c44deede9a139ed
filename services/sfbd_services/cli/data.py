"""Commands for the data owner."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sfbd.errors import SfbdError
from sfbd.text import printable
from sfbd_services.cli import options, reading
from sfbd_services.cli.printing import progress_bar

app = typer.Typer()


OutOption = Annotated[Path, typer.Option(metavar="DATASET", help="The new dataset's folder.")]
SigmaOption = Annotated[
    float, typer.Option(parser=reading.parse_number, metavar="S", help=reading.SIGMA_HELP)
]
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
UnreadableOption = Annotated[
    bool, typer.Option("--allow-unreadable", help="Go on however many images cannot be read.")
]


@app.command()
def corrupt(
    context: typer.Context,
    source: reading.SourceArgument,
    out: OutOption,
    sigma: SigmaOption,
    size: reading.Size = None,
    crop: reading.Crop = None,
    fit: reading.Fit = None,
    masks: reading.Mask = None,
    grey: reading.Grey = False,
    clean: CleanOption = None,
    clean_people: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Store these people without noise: one id a line."),
    ] = None,
    keep_clean: Annotated[
        int, typer.Option(metavar="K", help="Store an image each of K people without noise.")
    ] = 0,
    hold_out: Annotated[
        float,
        typer.Option(
            parser=reading.parse_number, metavar="SHARE", help="The share of people to test on."
        ),
    ] = 0,
    group: reading.Group = None,
    no_group: reading.NoGroup = False,
    test_out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.npz", help="The test set; by default DATASET-test.npz."),
    ] = None,
    labels: LabelsOption = None,
    label_table: reading.Table = None,
    label_column: reading.Column = None,
    label_level: reading.Level = None,
    where: reading.Where = None,
    unlisted: reading.Unlisted = None,
    split: reading.Split = None,
    every: Annotated[
        int | None,
        typer.Option(metavar="K", help="Take every K-th slice of a volume, however alike."),
    ] = None,
    layout: reading.Layout = None,
    value_range: reading.Range = None,
    key: reading.Key = None,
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

    with progress_bar() as progress:
        summary = corruption.corrupt(**options.keywords(context), progress=progress)
    print(summary)
    for cause in summary.refusals[:-1]:
        print(printable(f"error: a real run would stop: {cause}"), file=sys.stderr)
    if summary.refusals:
        raise SfbdError(f"a real run would stop: {summary.refusals[-1]}")


@app.command()
def import_noisy(
    context: typer.Context,
    source: reading.SourceArgument,
    out: OutOption,
    sigma: SigmaOption,
    clean: CleanOption = None,
    group: reading.Group = None,
    no_group: reading.NoGroup = False,
    labels: LabelsOption = None,
    label_table: reading.Table = None,
    label_column: reading.Column = None,
    label_level: reading.Level = None,
    where: reading.Where = None,
    unlisted: reading.Unlisted = None,
    split: reading.Split = None,
    layout: reading.Layout = None,
    value_range: reading.Range = None,
    key: reading.Key = None,
    allow_unreadable: UnreadableOption = False,
    trust_sigma: Annotated[
        bool, typer.Option("--trust-sigma", help="Accept a σ that the estimate contradicts.")
    ] = False,
) -> None:
    """Write a dataset from images that are noisy already."""
    from sfbd.data import importing

    with progress_bar() as progress:
        summary = importing.import_noisy(**options.keywords(context), progress=progress)
    print(summary)
