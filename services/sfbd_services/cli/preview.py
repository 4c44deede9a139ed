"""The command that helps to choose σ."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from sfbd.errors import SfbdError
from sfbd_services.cli.bar import progress_bar
from sfbd_services.cli.data import SIGMA_HELP, SourceArgument
from sfbd_services.cli.source_options import (
    KeyOption,
    LayoutOption,
    RangeOption,
    SizeOption,
    parse_number,
)

app = typer.Typer()


@app.command()
def preview(
    source: SourceArgument,
    sigma: Annotated[
        list[float], typer.Option(parser=parse_number, metavar="S...", help=SIGMA_HELP)
    ],
    # An option takes one value, so those that follow it arrive as arguments.
    more_sigmas: Annotated[
        list[float] | None, typer.Argument(parser=parse_number, metavar="[S]...", hidden=True)
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE.png", help="The picture.")] = Path(
        "sfbd-preview.png"
    ),
    size: SizeOption = None,
    layout: LayoutOption = None,
    value_range: RangeOption = None,
    key: KeyOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
) -> None:
    """See what each noise level hides, before choosing one."""
    from sfbd.data import preview as previewing
    from sfbd.data.noise import check_sigma
    from sfbd.data.sources import open_source
    from sfbd.data.summary import describe_reading

    sigmas = sorted({*sigma, *(more_sigmas or [])})
    for level in sigmas:
        check_sigma(level)
    if out.suffix.lower() != ".png":
        raise SfbdError(f"--out must be a .png file, not {out}")
    if out.resolve().is_relative_to(Path(source).resolve()):
        raise SfbdError(f"{out} would become one of the images in {source}: give --out elsewhere")
    with progress_bar() as progress:
        opened = open_source(
            source, size=size, layout=layout, value_range=value_range, key=key, progress=progress
        )
        result = previewing.preview(opened, sigmas, out)

    if as_json:
        print(json.dumps(asdict(result) | {"picture": str(out)}))
        return
    print(f"{'σ':>6}  Noisy PSNR  Filtered PSNR  Matched back")
    for row in result.levels:
        print(
            f"{row.sigma:6g}  {row.noisy_psnr:7.1f} dB  {row.denoised_psnr:10.1f} dB  "
            f"{row.match_rate:12.1%}"
        )
    print(
        f"Matched back: the noisy image is nearest to its own original, of {result.images:,}.\n"
        "Someone who holds an original can tell that it is in the dataset when this is high.\n"
        "A trained model restores more than the simple filter does."
    )
    print(*describe_reading(opened.scales, opened.passed_over, opened.skipped), sep="\n")
    print(f"Wrote {out}, which shows originals: keep it private")
