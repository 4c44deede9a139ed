"""Commands for the data owner."""

import sys
from pathlib import Path
from typing import Annotated, Any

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
    context: typer.Context,
    source: SourceArgument,
    out: OutOption,
    sigma: SigmaOption,
    size: SizeOption = None,
    crop: CropOption = None,
    fit: FitOption = None,
    masks: MaskOption = None,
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

    with progress_bar() as progress:
        summary = corruption.corrupt(**_keywords(context), progress=progress)
    print(summary)
    for cause in summary.refusals[:-1]:
        print(printable(f"error: a real run would stop: {cause}"), file=sys.stderr)
    if summary.refusals:
        raise SfbdError(f"a real run would stop: {summary.refusals[-1]}")


@app.command()
def import_noisy(
    context: typer.Context,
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

    with progress_bar() as progress:
        summary = importing.import_noisy(**_keywords(context), progress=progress)
    print(summary)


def _keywords(context: typer.Context) -> dict[str, Any]:
    """A command's parameters are the keywords of the function that it calls."""
    given = {name: value for name, value in context.params.items() if value is not None}
    group = parse_group(given.get("group"), given.pop("no_group"))
    return given | {"group": group, "where": parse_where(given.get("where"))}
