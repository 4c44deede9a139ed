"""The command that helps to choose σ."""

import json
import os
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd_services.cli import options, reading
from sfbd_services.cli.printing import aligned, progress_bar

if TYPE_CHECKING:
    from sfbd.privacy.preview import Preview

app = typer.Typer()


@app.command()
def preview(
    source: reading.SourceArgument,
    sigma: Annotated[
        list[float],
        typer.Option(parser=reading.parse_number, metavar="S...", help=reading.SIGMA_HELP),
    ],
    # An option takes one value, so those that follow it arrive as arguments.
    more_sigmas: Annotated[
        list[float] | None,
        typer.Argument(parser=reading.parse_number, metavar="[S]...", hidden=True),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.png", help="The picture; by default sfbd-preview[-N].png."),
    ] = None,
    size: reading.Size = None,
    crop: reading.Crop = None,
    fit: reading.Fit = None,
    mask: reading.Mask = None,
    grey: reading.Grey = False,
    labels: reading.UseLabels = None,
    label_table: reading.Table = None,
    label_column: reading.Column = None,
    label_level: reading.Level = None,
    where: reading.Where = None,
    unlisted: reading.Unlisted = None,
    split: reading.Split = None,
    layout: reading.Layout = None,
    value_range: reading.Range = None,
    key: reading.Key = None,
    as_json: options.Json = False,
) -> None:
    """See what each noise level hides and what survives it, before choosing one."""
    from sfbd.data.noise import check_sigma
    from sfbd.data.summary import describe_reading
    from sfbd.output.staging import check_sheet
    from sfbd.privacy import preview as previewing
    from sfbd.sources.labels import label_options
    from sfbd.sources.source import open_source

    sigmas = sorted({*sigma, *(more_sigmas or [])})
    for level in sigmas:
        check_sigma(level)
    out = out or _free_name()
    check_sheet(out, "--out", source)
    labelling = label_options(
        labels, label_table, label_column, label_level, False, reading.parse_where(where), unlisted
    )
    with progress_bar() as progress:
        opened = open_source(
            source,
            size=size,
            crop=crop,
            fit=fit,
            masks=mask or (),
            channels=1 if grey else None,
            split=split,
            labelling=labelling,
            layout=layout,
            value_range=value_range,
            key=key,
            progress=progress,
        )
        result = previewing.preview(opened, sigmas, out)

    if as_json:
        print(json.dumps(asdict(result) | {"picture": str(out)}))
        return
    print(*_describe(result), sep="\n")
    print(*describe_reading(opened.scales, opened.passed_over, opened.skipped), sep="\n")
    print(f"Wrote {out}, which shows originals: delete it once you have looked")


def _free_name() -> Path:
    names = (f"sfbd-preview{f'-{number}' if number > 1 else ''}.png" for number in count(1))
    return Path(next(name for name in names if not os.path.lexists(name)))


def _describe(result: "Preview") -> list[str]:
    table = [["σ", "Noisy PSNR", "Filtered PSNR", "Finest detail", "Accuracy", "Matched back"]]
    if result.classes:
        table.append(["0", "", "", "", f"{result.original_accuracy:.0%}", ""])
    table += [
        [
            f"{row.sigma:g}",
            f"{row.noisy_psnr:z.1f} dB",
            f"{row.denoised_psnr:z.1f} dB",
            "none" if row.finest_detail is None else f"{row.finest_detail:.1f} px",
            "-" if row.accuracy is None else f"{row.accuracy:.0%}",
            f"{row.match_rate:.1%}",
        ]
        for row in result.levels
    ]
    accuracy = (
        f"a quick classifier of {result.classes:,} classes, trained on filtered images and tested "
        f"on {result.tested:,} others.\n  Guessing gives {1 / result.classes:.0%}. "
        # The 95% margin of a share near a half.
        f"Chance alone moves each figure by about {100 / result.tested**0.5:.0f} points."
        if result.classes
        else "needs two or more classes, with several images each."
    )
    return [
        *aligned(table, str.rjust),
        "Finest detail: the narrowest stripes that are, on average, stronger than the noise.",
        "  Finer marks of high contrast, such as text, can survive: look at the picture.",
        f"Accuracy: {accuracy}",
        f"Matched back: the noisy image is nearest to its own original, of {result.images:,}.",
        "  When this is high, someone who holds an original can tell that it is in the dataset.",
        "A trained model restores more than the simple filter does.",
        "Start with σ = 0.4. Go higher only if the accuracy stays within chance of that at σ = 0."
        if result.classes
        else "Start with σ = 0.4. Go higher only if the picture still shows what you need.",
    ]
