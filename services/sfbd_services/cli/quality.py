"""The command that measures how good a model is."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd_services.cli.bar import progress_bar
from sfbd_services.cli.data import TableOption
from sfbd_services.cli.options import DeviceOption
from sfbd_services.cli.source_options import (
    SOURCE_HELP,
    CropOption,
    KeyOption,
    LayoutOption,
    RangeOption,
    SizeOption,
    SplitOption,
)

if TYPE_CHECKING:
    from sfbd.quality.evaluation import Evaluation

app = typer.Typer()

SubjectArgument = Annotated[
    str, typer.Argument(metavar="MODEL|SOURCE", help="A model, or images already generated.")
]
CountOption = Annotated[
    int | None,
    typer.Option(metavar="N", help="Samples from a model: 50,000 on a GPU, 2,000 on a CPU."),
]
SeedOption = Annotated[int, typer.Option(metavar="N", min=0, help="The seed of the samples.")]
ExtractorOption = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="inception, resnet18 or random; auto is inception on a GPU and random on a CPU.",
    ),
]
WeightsOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The extractor's weights, in place of a download."),
]
DatasetOption = Annotated[
    Path | None,
    typer.Option(
        "--dataset", metavar="DATASET", help="What the model was trained on; found in its run."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]

_SKIPPED_SHOWN = 5


@app.command()
def evaluate(
    subject: SubjectArgument,
    reference: Annotated[str, typer.Option(metavar="SOURCE", help=f"Real images. {SOURCE_HELP}")],
    utility: Annotated[
        bool,
        typer.Option("--utility", help="Also train a classifier on samples, and test it on these."),
    ] = False,
    dataset: DatasetOption = None,
    originals: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="With --utility, also train one on the originals."),
    ] = None,
    label_table: TableOption = None,
    count: CountOption = None,
    seed: SeedOption = 0,
    extractor: ExtractorOption = "auto",
    extractor_weights: WeightsOption = None,
    device: DeviceOption = None,
    size: SizeOption = None,
    crop: CropOption = None,
    split: SplitOption = None,
    layout: LayoutOption = None,
    value_range: RangeOption = None,
    key: KeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure FID, KID, precision, recall and the copy rate against real images."""
    from sfbd.quality import evaluation

    with progress_bar() as progress:
        result = evaluation.evaluate(
            subject,
            reference,
            utility=utility,
            dataset=dataset,
            originals=originals,
            label_table=label_table,
            count=count,
            seed=seed,
            size=size,
            extractor=extractor,
            extractor_weights=extractor_weights,
            device=device,
            progress=progress,
            crop=crop,
            split=split,
            layout=layout,
            value_range=value_range,
            key=key,
        )
    print(json.dumps(asdict(result), indent=2) if as_json else _describe_evaluation(result))
    name_skipped(result.skipped)


def _describe_evaluation(result: "Evaluation") -> str:
    from sfbd.quality.summary import describe

    bias = {True: "  biased upwards: fewer images than dimensions", False: ""}
    name, pixels = result.extractor, result.pixel_distance
    rows = {
        f"FID ({name})": f"{result.fid:.2f}{bias[result.fid_biased]}",
        f"KID ({name})": f"{result.kid:.5f}",
        f"Precision ({name})": f"{result.precision:.3f}",
        f"Recall ({name})": f"{result.recall:.3f}",
        "Pixel distance": "not measured at this size"
        if pixels is None
        else f"{pixels:.2f}{bias[result.pixel_distance_biased]}",
        "Copy rate (pixels)": f"{result.copy_rate:.2%}",
    }
    shape = "x".join(map(str, result.shape))
    lines = [f"{result.samples:,} samples against {result.references:,} references, at {shape}"]
    lines += [f"  {label:<24}{value}" for label, value in rows.items()]
    if name != "inception":
        lines.append("Published figures use --extractor inception, and do not compare with these.")
    return "\n".join(lines + (["", *describe(result.utility)] if result.utility else []))


def name_skipped(skipped: dict[str, str]) -> None:
    if skipped:
        print(f"Damaged images left out: {len(skipped):,}", file=sys.stderr)
    for name, cause in sorted(skipped.items())[:_SKIPPED_SHOWN]:
        print(f"  {name}: {cause}", file=sys.stderr)
