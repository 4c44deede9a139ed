"""`sfbd demo`: the whole job, on Fashion-MNIST."""

from pathlib import Path
from typing import Annotated

import typer

from sfbd_services.cli import options

app = typer.Typer()

_SIGMA, _CLEAN_IMAGES, _SHOWN = 0.59, 50, 32


@app.command()
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where it all goes.")] = Path(
        "sfbd-demo"
    ),
    steps: Annotated[int | None, typer.Option(help="Train for more or fewer steps.")] = None,
    data_only: Annotated[
        bool, typer.Option("--data-only", help="Write DIR/dataset, and do not train.")
    ] = False,
    device: options.Device = None,
) -> None:
    """Learn to draw clothes from 5,000 noisy and 50 clean images, in a minute or two."""
    from sfbd.data.corruption import corrupt
    from sfbd.data.demo import demo_images

    dataset, picture = out / "dataset", out / "demo.png"
    if not dataset.exists():
        images, names = demo_images()
        corrupt(
            images[_CLEAN_IMAGES:],
            dataset,
            _SIGMA,
            clean=images[:_CLEAN_IMAGES],
            labels=names[_CLEAN_IMAGES:],
            clean_labels=names[:_CLEAN_IMAGES],
        )
    print(f"dataset: {dataset} (Fashion-MNIST, noised at σ = {_SIGMA})", flush=True)
    if data_only:
        return

    from sfbd.config.settings import gather
    from sfbd.data.dataset import open_dataset
    from sfbd.model.trained import load
    from sfbd.output.pictures import save_sheet
    from sfbd.pixels import to_bytes
    from sfbd_services.local.training import show_progress, train_locally
    from sfbd_services.trainer.hosting import Hosting

    asked = gather(None, {"eval.extractor": "random"}, preset="demo", steps=steps)
    hosting = Hosting(device, companions=[show_progress])
    folder = train_locally([dataset], out / "run", asked, hosting)

    model, data = load(folder, device), open_dataset(dataset)
    noisy = data.noisy[:_SHOWN]
    labels = -1 if data.noisy_labels is None else data.noisy_labels[:_SHOWN]
    bands = {
        f"Noisy: what the model was given (σ = {data.sigma})": to_bytes(noisy),
        "Denoised: the same images, restored by the model": to_bytes(
            model.denoise(noisy, data.sigma, labels)
        ),
        "Generated: new images": model.sample(2 * _SHOWN).transpose(0, 3, 1, 2),
    }
    save_sheet(picture, bands)
    print(f"picture: {picture}\nmodel: {folder}")
