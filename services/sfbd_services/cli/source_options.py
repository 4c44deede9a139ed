"""The options of every command that reads a SOURCE, named as `open_source` names them."""

import re
from typing import Annotated, Any

import typer

SOURCE_HELP = (
    "A folder, zip, tar, .npy, .npz or parquet file of images, or cifar10, celeba or fashion-mnist."
)


def parse_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise typer.BadParameter(
            f"{text!r} is not a number; write it like 0.2, with a point"
        ) from None


def _parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)(?:[xX×](\d+))?", text.strip())
    if not match:
        raise typer.BadParameter(f"{text!r} is not a size; write it like 64 or 32x64, height first")
    return int(match[1]), int(match[2] or match[1])


def _parse_range(text: str) -> tuple[float, float]:
    low, colon, high = text.partition(":")
    if not colon:
        raise typer.BadParameter(f"{text!r} is not a range; write it like 0:4095 or -1:1")
    return parse_number(low), parse_number(high)


# A pair is typed as Any, because typer would take a tuple to mean two arguments.
SizeOption = Annotated[
    Any,
    typer.Option(
        "--size", parser=_parse_size, metavar="N|HxW", help="Resize and centre-crop to this size."
    ),
]
CropOption = Annotated[
    Any,
    typer.Option(
        "--crop",
        parser=_parse_size,
        metavar="N|HxW",
        help="Cut this many pixels from the centre of each image, before --size.",
    ),
]
SplitOption = Annotated[
    str | None,
    typer.Option(
        "--split",
        metavar="train|val|test|all",
        help="Of a source that has splits; train if unsaid.",
    ),
]
RangeOption = Annotated[
    Any,
    typer.Option(
        "--range",
        parser=_parse_range,
        metavar="LOW:HIGH",
        help="The values of black and white in images that are not 8-bit.",
    ),
]
LayoutOption = Annotated[
    str | None,
    typer.Option("--layout", metavar="NHW|NHWC|NCHW", help="The axes of an array, if ambiguous."),
]
KeyOption = Annotated[
    str | None,
    typer.Option("--key", help="The .npz array or parquet column of images, if there are several."),
]
