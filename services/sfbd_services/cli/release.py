"""The command that makes the hand-over."""

from pathlib import Path
from typing import Annotated

import typer

from sfbd.limits import MAX_IMAGES
from sfbd_services.cli import options
from sfbd_services.cli.audit import EXIT_STATUS, describe
from sfbd_services.cli.printing import as_json_text, name_skipped, progress_bar

app = typer.Typer()


@app.command()
def release(
    context: typer.Context,
    model: options.ModelArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder, to be shared.")],
    originals: options.Originals = None,
    control: options.Control = None,
    per_class: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="So many images of each class.")
    ] = None,
    count: Annotated[
        int | None, typer.Option(min=1, max=MAX_IMAGES, metavar="N", help="Or so many in all.")
    ] = None,
    dataset: options.Datasets = None,
    seed: options.Seed = 0,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Sample, audit and score a set of images, and write it to DIR if it passes.

    Exits with 0 for a pass, 3 for a leak and 4 for no verdict. A model that was trained under
    --epsilon is released on its guarantee, and needs no originals.
    """
    from sfbd.handover import releasing
    from sfbd.quality import summary

    with progress_bar() as progress:
        result = releasing.release(**options.keywords(context), progress=progress)
    if not result.audit:
        assert result.guarantee
        lines = [
            result.guarantee.meaning,
            "That does not cover the clean images: the model may copy them, or show who gave them.",
            "No real image was read. For your own eyes, use `sfbd audit` and `sfbd evaluate`.",
            f"wrote {out}: share the whole folder",
        ]
        print(as_json_text(result) if as_json else "\n\n".join(lines))
        return
    parts = [
        describe(result.audit, None, None),
        *("\n".join(summary.describe(utility)) for utility in result.utility),
        f"wrote {out}: share the whole folder" if result.out else f"{out} was not written.",
    ]
    print(as_json_text(result) if as_json else "\n\n".join(parts))
    name_skipped(result.audit.skipped)
    raise typer.Exit(EXIT_STATUS[result.audit.verdict])
