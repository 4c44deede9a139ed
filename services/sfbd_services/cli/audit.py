"""The command that tests whether a model gives away its training images."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd_services.cli import options, reading
from sfbd_services.cli.printing import aligned, as_json_text, name_skipped, progress_bar

if TYPE_CHECKING:
    from sfbd.privacy.summary import Audit

app = typer.Typer()

# 1 is an error, and 2 a misused option.
EXIT_STATUS = {"pass": 0, "leak": 3, "no verdict": 4}


@app.command()
def audit(
    context: typer.Context,
    subject: options.SubjectArgument,
    originals: options.Originals,
    control: options.Control = None,
    dataset: options.Datasets = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Save a printable page. It shows no image."),
    ] = None,
    sheet: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="Save the closest pairs. It shows originals."),
    ] = None,
    count: options.Count = None,
    seed: options.Seed = 0,
    extractor: options.Extractor = "auto",
    extractor_weights: options.Weights = None,
    device: options.Device = None,
    size: reading.Size = None,
    crop: reading.Crop = None,
    fit: reading.Fit = None,
    masks: reading.Mask = None,
    labels: reading.UseLabels = None,
    label_table: reading.Table = None,
    label_column: reading.Column = None,
    label_level: reading.Level = None,
    group: reading.Group = None,
    no_group: reading.NoGroup = False,
    split: reading.Split = None,
    layout: reading.Layout = None,
    value_range: reading.Range = None,
    key: reading.Key = None,
    as_json: options.Json = False,
) -> None:
    """Test whether a model copies its training images, or tells which they were.

    Exits with 0 for a pass, 3 for a leak and 4 for no verdict.
    """
    from sfbd.privacy import audit as auditing

    with progress_bar() as progress:
        result = auditing.audit(**options.keywords(context), progress=progress)
    print(as_json_text(result) if as_json else describe(result, sheet, report))
    name_skipped(result.skipped)
    raise typer.Exit(EXIT_STATUS[result.verdict])


def describe(result: "Audit", sheet: Path | None, report: Path | None) -> str:
    from sfbd.privacy.summary import (
        HEADLINES,
        attack_table,
        beside_verdict,
        copy_table,
        part_table,
        tested,
    )

    sets = list(filter(None, (result, result.control)))
    features = f"in features ({result.extractor})"
    copies = [
        *copy_table(result),
        ["Median distance in pixels", *(f"{x.median_pixel_distance:.3f}" for x in sets)],
        [f"Copy rate {features}", *(f"{x.feature_copy_rate:.2%}" for x in sets)],
        [f"Median distance {features}", *(f"{x.median_feature_distance:.3f}" for x in sets)],
    ]
    lines = [*tested(result), "", *aligned(copies), ""]
    if result.membership:
        lines += [*aligned(attack_table(result.membership)), ""]
        lines += [*aligned(part_table(result.membership)), ""]
        lines.append("Datasets and classes are numbered as on the model's card.")
    lines.append("Brackets are 90% intervals, which count people.")
    if sheet:
        lines.append(f"The closest pairs are in {sheet}. It shows originals: keep it private.")
    if report:
        lines.append(f"The report is in {report}.")
    lines += ["", HEADLINES[result.verdict], *(f"  {reason}" for reason in beside_verdict(result))]
    return "\n".join(lines)
