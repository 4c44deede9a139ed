"""The command that tests whether a model gives away its training images."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd_services.cli.bar import progress_bar
from sfbd_services.cli.options import DeviceOption
from sfbd_services.cli.quality import (
    CountOption,
    ExtractorOption,
    JsonOption,
    SeedOption,
    SubjectArgument,
    WeightsOption,
    name_skipped,
)
from sfbd_services.cli.source_options import (
    SOURCE_HELP,
    KeyOption,
    LayoutOption,
    RangeOption,
    SizeOption,
)

if TYPE_CHECKING:
    from sfbd.quality.audit import Audit, Findings

app = typer.Typer()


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
    name_skipped(result.skipped)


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
