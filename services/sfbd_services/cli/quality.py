"""Commands that measure a model."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd_services.cli.bar import progress_bar
from sfbd_services.cli.options import DeviceOption
from sfbd_services.cli.source_options import (
    SOURCE_HELP,
    KeyOption,
    LayoutOption,
    RangeOption,
    SizeOption,
)

if TYPE_CHECKING:
    from sfbd.quality.audit import Audit, Findings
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
JsonOption = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]

_SKIPPED_SHOWN = 5


@app.command()
def evaluate(
    subject: SubjectArgument,
    reference: Annotated[str, typer.Option(metavar="SOURCE", help=f"Real images. {SOURCE_HELP}")],
    count: CountOption = None,
    seed: SeedOption = 0,
    extractor: ExtractorOption = "auto",
    extractor_weights: WeightsOption = None,
    device: DeviceOption = None,
    size: SizeOption = None,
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
            count=count,
            seed=seed,
            size=size,
            extractor=extractor,
            extractor_weights=extractor_weights,
            device=device,
            progress=progress,
            layout=layout,
            value_range=value_range,
            key=key,
        )
    print(json.dumps(asdict(result), indent=2) if as_json else _describe_evaluation(result))
    _name_skipped(result.skipped)


@app.command()
def audit(
    subject: SubjectArgument,
    originals: Annotated[
        str, typer.Option(metavar="SOURCE", help=f"The training images. {SOURCE_HELP}")
    ],
    control: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="Real images that the model never saw.")
    ] = None,
    sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Save the closest pairs. It shows originals."),
    ] = None,
    count: CountOption = None,
    seed: SeedOption = 0,
    extractor: ExtractorOption = "auto",
    extractor_weights: WeightsOption = None,
    device: DeviceOption = None,
    size: SizeOption = None,
    layout: LayoutOption = None,
    value_range: RangeOption = None,
    key: KeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search a model's samples for near copies of the original images."""
    from sfbd.quality import audit as auditing

    with progress_bar() as progress:
        result = auditing.audit(
            subject,
            originals,
            control=control,
            sheet=sheet,
            count=count,
            seed=seed,
            size=size,
            extractor=extractor,
            extractor_weights=extractor_weights,
            device=device,
            progress=progress,
            layout=layout,
            value_range=value_range,
            key=key,
        )
    print(json.dumps(asdict(result), indent=2) if as_json else _describe_audit(result, sheet))
    _name_skipped(result.skipped)


def _describe_evaluation(result: "Evaluation") -> str:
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
    return "\n".join(lines)


def _describe_audit(result: "Audit", sheet: Path | None) -> str:
    def column(title: str, found: "Findings") -> dict[str, str]:
        return {
            "": title,
            "Images": f"{found.images:,}",
            "Copy rate": f"{found.copy_rate:.2%}",
            "Near copies": f"{found.copies:,}",
            "  of which mirrored": f"{found.mirrored_copies:,}",
            "Originals copied": f"{found.originals_copied:,}",
            "Median distance in pixels": f"{found.median_pixel_distance:.3f}",
            f"Copy rate in features ({result.extractor})": f"{found.feature_copy_rate:.2%}",
            f"Median distance in features ({result.extractor})": (
                f"{found.median_feature_distance:.3f}"
            ),
        }

    columns = [column("Samples", result)]
    if result.control:
        columns.append(column("Control", result.control))
    lines = [f"Searched {result.originals:,} distinct originals."]
    lines += [f"  {row:<40}" + "".join(f"{c[row]:>10}" for c in columns) for row in columns[0]]
    if not result.control:
        lines.append("To see what chance gives, add --control with images the model never saw.")
    lines.append(
        f"The closest pairs are in {sheet}. It shows originals: keep it private."
        if sheet
        else "To see the closest pairs, add --sheet FILE.png."
    )
    lines.append("This finds whole-image copies in these samples. It is no proof of privacy.")
    return "\n".join(lines)


def _name_skipped(skipped: dict[str, str]) -> None:
    if skipped:
        print(f"Damaged images left out: {len(skipped):,}", file=sys.stderr)
    for name, cause in sorted(skipped.items())[:_SKIPPED_SHOWN]:
        print(f"  {name}: {cause}", file=sys.stderr)
