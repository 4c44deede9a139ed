"""The options of every command that reads a SOURCE, named as `open_source` names them."""

import re
from typing import Annotated, Any, Literal

import typer

from sfbd.errors import SfbdError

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


def _parse_box(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(, ?\d+){3}", text.strip()):
        raise typer.BadParameter(f"{text!r} is not a box; write top,left,bottom,right, as 0,0,8,32")
    return tuple(map(int, text.split(",")))


def parse_where(conditions: list[str] | None) -> dict[str, str]:
    found: dict[str, str] = {}
    for condition in conditions or ():
        title, equals, value = condition.partition("=")
        if not (title and equals) or title in found:
            raise SfbdError(f"--where takes COLUMN=VALUE, once for a column, not {condition!r}")
        found[title] = value
    return found


def parse_group(column: str | None, no_group: bool) -> str | Literal[False] | None:
    if column and no_group:
        raise SfbdError("give --group or --no-group, not both")
    return False if no_group else column


# A pair is typed as Any, because typer would take a tuple to mean two arguments.
SizeOption = Annotated[
    Any,
    typer.Option(
        "--size", parser=_parse_size, metavar="N|HxW", help="Resize to this size: see --fit."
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
FitOption = Annotated[
    Literal["crop", "pad"] | None,
    typer.Option("--fit", help="For images of another shape: cut off the edges, or add black."),
]
MaskOption = Annotated[
    list[Any] | None,
    typer.Option(
        "--mask",
        parser=_parse_box,
        metavar="T,L,B,R",
        help="Blank this box in every image, in pixels after --size. May be repeated.",
    ),
]
WhereOption = Annotated[
    list[str] | None,
    typer.Option(
        "--where", metavar="COLUMN=VALUE", help="Take these rows of the table. May be repeated."
    ),
]
UnlistedOption = Annotated[
    Literal["skip", "keep"] | None,
    typer.Option("--unlisted", help="Leave out images that the table lacks, or take them."),
]
GroupOption = Annotated[
    str | None,
    typer.Option(
        "--group", metavar="COLUMN", help="The table's column of people; `folder` is one a folder."
    ),
]
NoGroupOption = Annotated[
    bool, typer.Option("--no-group", help="Take each image as a person, whatever the source says.")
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
