"""The command that measures how good a model is."""

from pathlib import Path
from typing import Annotated

import typer

from sfbd_services.cli import options, reading
from sfbd_services.cli.printing import as_json_text, name_skipped, progress_bar

app = typer.Typer()


@app.command()
def evaluate(
    context: typer.Context,
    subject: options.SubjectArgument,
    reference: Annotated[
        str, typer.Option(metavar="SOURCE", help=f"Real images. {reading.SOURCE_HELP}")
    ],
    utility: Annotated[
        bool,
        typer.Option("--utility", help="Also train a classifier on samples, and test it on these."),
    ] = False,
    dataset: Annotated[
        Path | None,
        typer.Option(
            "--dataset", metavar="DATASET", help="What the model was trained on; found in its run."
        ),
    ] = None,
    originals: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="With --utility, also train one on the originals."),
    ] = None,
    label_table: reading.Table = None,
    count: options.Count = None,
    seed: options.Seed = 0,
    extractor: options.Extractor = "auto",
    extractor_weights: options.Weights = None,
    device: options.Device = None,
    size: reading.Size = None,
    crop: reading.Crop = None,
    split: reading.Split = None,
    layout: reading.Layout = None,
    value_range: reading.Range = None,
    key: reading.Key = None,
    as_json: options.Json = False,
) -> None:
    """Measure FID, KID, precision, recall and the copy rate against real images."""
    from sfbd.quality import evaluation, summary

    with progress_bar() as progress:
        result = evaluation.evaluate(**options.keywords(context), progress=progress)
    print(as_json_text(result) if as_json else "\n".join(summary.describe_evaluation(result)))
    name_skipped(result.skipped)
