"""The command that tests whether a model gives away its training images."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd_services.cli.bar import progress_bar
from sfbd_services.cli.data import ColumnOption, LevelOption, TableOption
from sfbd_services.cli.options import DeviceOption
from sfbd_services.cli.preview import UseLabelsOption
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
    parse_group,
)

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from sfbd.privacy.summary import Audit

app = typer.Typer()

# 1 is an error, and 2 a misused option.
EXIT_STATUS = {"pass": 0, "leak": 3, "no verdict": 4}

OriginalsOption = Annotated[
    list[str], typer.Option(metavar="SOURCE", help=f"The private images. {SOURCE_HELP}")
]
ControlOption = Annotated[
    list[str] | None,
    typer.Option(metavar="SOURCE", help="Real images of people whom the model never saw."),
]
DatasetsOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--dataset",
        metavar="DATASET",
        help="What the model was trained on; found in its run. "
        "For several, repeat it with its --originals and --control.",
    ),
]


@app.command()
def audit(
    subject: SubjectArgument,
    originals: OriginalsOption,
    control: ControlOption = None,
    dataset: DatasetsOption = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="Save a printable page. It shows no image."),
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
    crop: CropOption = None,
    fit: FitOption = None,
    masks: MaskOption = None,
    labels: UseLabelsOption = None,
    label_table: TableOption = None,
    label_column: ColumnOption = None,
    label_level: LevelOption = None,
    group: GroupOption = None,
    no_group: NoGroupOption = False,
    split: SplitOption = None,
    layout: LayoutOption = None,
    value_range: RangeOption = None,
    key: KeyOption = None,
    as_json: JsonOption = False,
) -> None:
    """Test whether a model copies its training images, or tells which they were.

    Exits with 0 for a pass, 3 for a leak and 4 for no verdict.
    """
    from sfbd.privacy import audit as auditing

    with progress_bar() as progress:
        result = auditing.audit(
            subject,
            [*originals],
            control=[*(control or ())],
            dataset=[*(dataset or ())],
            report=report,
            sheet=sheet,
            count=count,
            seed=seed,
            size=size,
            crop=crop,
            fit=fit,
            masks=masks or None,
            labels=labels,
            label_table=label_table,
            label_column=label_column,
            label_level=label_level,
            group=parse_group(group, no_group),
            split=split,
            extractor=extractor,
            extractor_weights=extractor_weights,
            device=device,
            progress=progress,
            layout=layout,
            value_range=value_range,
            key=key,
        )
    print(as_json_text(result) if as_json else describe(result, sheet, report))
    name_skipped(result.skipped)
    raise typer.Exit(EXIT_STATUS[result.verdict])


def as_json_text(result: "DataclassInstance") -> str:
    return json.dumps(asdict(result), indent=2, default=lambda section: section.model_dump())


def describe(result: "Audit", sheet: Path | None, report: Path | None) -> str:
    from sfbd.privacy.summary import HEADLINES, attack_table, copy_table, part_table, tested

    sets = list(filter(None, (result, result.control)))
    features = f"in features ({result.extractor})"
    copies = [
        *copy_table(result),
        ["Median distance in pixels", *(f"{x.median_pixel_distance:.3f}" for x in sets)],
        [f"Copy rate {features}", *(f"{x.feature_copy_rate:.2%}" for x in sets)],
        [f"Median distance {features}", *(f"{x.median_feature_distance:.3f}" for x in sets)],
    ]
    lines = [*tested(result), "", *_aligned(copies), ""]
    if result.membership:
        lines += [*_aligned(attack_table(result.membership)), ""]
        lines += [*_aligned(part_table(result.membership)), ""]
    lines.append("Brackets are 90% intervals, which count people.")
    if sheet:
        lines.append(f"The closest pairs are in {sheet}. It shows originals: keep it private.")
    if report:
        lines.append(f"The report is in {report}.")
    lines += ["", HEADLINES[result.verdict], *(f"  {reason}" for reason in result.reasons)]
    return "\n".join(lines)


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["   ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
