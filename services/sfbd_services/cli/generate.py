"""`sfbd sample`, `sfbd denoise` and `sfbd export`."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sfbd.errors import SfbdError
from sfbd.limits import MAX_IMAGES
from sfbd_services.cli import options
from sfbd_services.cli.printing import progress_bar

if TYPE_CHECKING:
    import numpy as np

app = typer.Typer()

OutOption = Annotated[
    Path,
    typer.Option(
        metavar="DIR|FILE.npy|FILE.npz", help="Pictures, or one uint8 array, N x H x W x C."
    ),
]
FormatOption = Annotated[
    Literal["png", "png16", "tiff"],
    typer.Option("--format", help="png16 and tiff keep the values of a source deeper than 8 bits."),
]


@app.command()
def sample(
    model: options.ModelArgument,
    out: OutOption,
    count: Annotated[
        int | None, typer.Option(min=1, max=MAX_IMAGES, help="How many images; by default 16.")
    ] = None,
    per_class: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="So many of each class, with a contact sheet."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other images.")] = 0,
    label: Annotated[str | None, typer.Option("--class", metavar="NAME", help="One class.")] = None,
    guidance: Annotated[
        float | None, typer.Option(help="How firmly to keep to the class: 1 is not at all.")
    ] = None,
    solver: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="multistep-sde, multistep, heun, heun-slope, euler or sde."
        ),
    ] = None,
    levels: Annotated[int | None, typer.Option(help="Noise levels on the way down.")] = None,
    file_format: FormatOption = "png",
    device: options.Device = None,
    batch_size: options.Batch = None,
    precision: options.Precision = "auto",
) -> None:
    """Generate new images."""
    if per_class and (count or label):
        raise SfbdError("--per-class does not go with --count or --class")
    import numpy as np

    from sfbd.model.trained import load
    from sfbd.output.contact import ContactSheet
    from sfbd.output.images import Contents, Encoding, beside, write_images
    from sfbd.output.staging import check_output, new_output

    loaded = load(model, device, precision)
    loaded.batch_size = batch_size or loaded.batch_size
    encoding = Encoding(file_format, loaded.spec.value_range)
    if per_class:
        labels, indices = loaded.per_class(per_class)
    else:
        labels, indices = loaded.labels(count or 16, seed, label=label), np.arange(count or 16)
    contents = Contents(indices, labels, loaded.classes, in_class_folders=bool(per_class))
    drawn = loaded.draw(labels, indices, seed, guidance=guidance, solver=solver, levels=levels)
    batches, also = _counted(drawn, len(labels), "sampling"), ""
    if per_class:
        sheet, path = ContactSheet(loaded.classes), beside(out, "sheet.png")
        check_output(path)
        write_images(out, sheet.watching(batches, labels), contents, encoding)
        with new_output(path) as staged:
            sheet.save(staged)
        also = f", and the contact sheet {path}"
    else:
        write_images(out, batches, contents, encoding)
    print(f"wrote {len(labels):,} images to {out}{also}")


@app.command()
def denoise(
    model: options.ModelArgument,
    dataset: Annotated[Path, typer.Argument(metavar="DATASET", help="From `sfbd corrupt`.")],
    out: OutOption,
    file_format: FormatOption = "png",
    device: options.Device = None,
    batch_size: options.Batch = None,
    precision: options.Precision = "auto",
) -> None:
    """Restore a dataset's noisy images. The result is nearly as sensitive as the originals."""
    import numpy as np

    from sfbd.data.dataset import open_dataset
    from sfbd.model.trained import load
    from sfbd.output.images import Contents, Encoding, write_images

    data, loaded = open_dataset(dataset), load(model, device, precision)
    if data.shape != loaded.shape:
        raise SfbdError(f"the model is for images of shape {loaded.shape}, not {data.shape}")
    size = loaded.batch_size = batch_size or loaded.batch_size
    count, label_of = len(data.noisy), {name: n for n, name in enumerate(loaded.classes)}
    own = np.full(count, -1) if data.noisy_labels is None else data.noisy_labels
    labels = np.array([*(label_of.get(name, -1) for name in data.classes), -1])[own]
    batches = (
        loaded.denoise(data.noisy[at : at + size], data.sigma, labels[at : at + size], seed=at)
        for at in range(0, count, size)
    )
    contents = Contents(np.arange(count), own, data.classes)
    encoding = Encoding(file_format, data.value_range)
    write_images(out, _counted(batches, count, "denoising"), contents, encoding, private=True)
    print(f"wrote {count:,} images to {out}: guard them as you do the originals")


@app.command()
def export(
    model: options.ModelArgument,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file.")],
) -> None:
    """Write a model as one file that onnxruntime samples from, without torch."""
    from sfbd.model.exporting import export_onnx

    export_onnx(model, out)
    print(f"wrote {out}: the model's README.md shows how to sample from it")


def _counted(batches: Iterable["np.ndarray"], total: int, verb: str) -> Iterator["np.ndarray"]:
    with progress_bar() as show:
        done = 0
        show(verb, done, total)
        for batch in batches:
            yield batch
            done += len(batch)
            show(verb, done, total)
