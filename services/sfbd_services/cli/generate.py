"""`sfbd sample` and `sfbd denoise`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES
from sfbd_services.cli.bar import progress_bar
from sfbd_services.cli.options import BatchOption, DeviceOption

if TYPE_CHECKING:
    import numpy as np

app = typer.Typer()

ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model, such as RUN/model.")]
OutOption = Annotated[
    Path, typer.Option(metavar="DIR|FILE.npy", help="PNG files, or one uint8 array, N x H x W x C.")
]


@app.command()
def sample(
    model: ModelArgument,
    out: OutOption,
    count: Annotated[int, typer.Option(min=1, max=MAX_IMAGES, help="How many images.")] = 16,
    seed: Annotated[int, typer.Option(min=0, help="Image i comes from the seed plus i.")] = 0,
    label: Annotated[str | None, typer.Option("--class", metavar="NAME", help="One class.")] = None,
    guidance: Annotated[
        float | None, typer.Option(help="How firmly to keep to --class: 1 is none, 2 the default.")
    ] = None,
    solver: Annotated[
        str | None, typer.Option(metavar="NAME", help="multistep, heun, heun-slope, euler or sde.")
    ] = None,
    levels: Annotated[int | None, typer.Option(help="Noise levels on the way down.")] = None,
    device: DeviceOption = None,
    batch_size: BatchOption = None,
) -> None:
    """Generate new images."""
    from sfbd.model.trained import load
    from sfbd.output.images import write_images

    loaded = load(model, device)
    loaded.batch_size = batch_size or loaded.batch_size
    batches = loaded.sample_batches(
        count, seed, label=label, guidance=guidance, solver=solver, levels=levels
    )
    write_images(out, _counted(batches, count, "sampling"), count, first=seed)
    print(f"wrote {count:,} images to {out}")


@app.command()
def denoise(
    model: ModelArgument,
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="From `sfbd corrupt`.")],
    out: OutOption,
    device: DeviceOption = None,
    batch_size: BatchOption = None,
) -> None:
    """Restore a dataset's noisy images. The result is nearly as sensitive as the originals."""
    from sfbd.data.dataset import open_dataset
    from sfbd.data.pixels import to_bytes
    from sfbd.model.trained import load
    from sfbd.output.images import write_images

    data, loaded = open_dataset(dataset), load(model, device)
    if data.shape != loaded.shape:
        raise SfbdError(f"the model is for images of shape {loaded.shape}, not {data.shape}")
    size = loaded.batch_size = batch_size or loaded.batch_size
    known = {i: loaded.classes.index(n) for i, n in enumerate(data.classes) if n in loaded.classes}

    def batches() -> Iterator["np.ndarray"]:
        for start in range(0, len(data.noisy), size):
            part = slice(start, start + size)
            own = [] if data.noisy_labels is None else data.noisy_labels[part].tolist()
            labels = [known.get(label, -1) for label in own]
            images = loaded.denoise(data.noisy[part], data.sigma, labels or -1, seed=start)
            yield to_bytes(images).transpose(0, 2, 3, 1)

    count = len(data.noisy)
    write_images(out, _counted(batches(), count, "denoising"), count, private=True)
    print(f"wrote {count:,} images to {out}: guard them as you do the originals")


def _counted(batches: Iterable["np.ndarray"], total: int, verb: str) -> Iterator["np.ndarray"]:
    with progress_bar() as show:
        done = 0
        show(verb, done, total)
        for batch in batches:
            yield batch
            done += len(batch)
            show(verb, done, total)
