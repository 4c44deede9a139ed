"""The options of every command that reads a SOURCE, named as `open_source` names them."""

import re
from pathlib import Path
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
Size = Annotated[
    Any,
    typer.Option(
        "--size", parser=_parse_size, metavar="N|HxW", help="Resize to this size: see --fit."
    ),
]
Crop = Annotated[
    Any,
    typer.Option(
        "--crop",
        parser=_parse_size,
        metavar="N|HxW",
        help="Cut this many pixels from the centre of each image, before --size.",
    ),
]
Fit = Annotated[
    Literal["crop", "pad"] | None,
    typer.Option("--fit", help="For images of another shape: cut off the edges, or add black."),
]
Mask = Annotated[
    list[Any] | None,
    typer.Option(
        "--mask",
        parser=_parse_box,
        metavar="T,L,B,R",
        help="Blank this box in every image, in pixels after --size. May be repeated.",
    ),
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where", metavar="COLUMN=VALUE", help="Take these rows of the table. May be repeated."
    ),
]
Unlisted = Annotated[
    Literal["skip", "keep"] | None,
    typer.Option("--unlisted", help="Leave out images that the table lacks, or take them."),
]
Group = Annotated[
    str | None,
    typer.Option(
        "--group", metavar="COLUMN", help="The table's column of people; `folder` is one a folder."
    ),
]
NoGroup = Annotated[
    bool, typer.Option("--no-group", help="Take each image as a person, whatever the source says.")
]
Split = Annotated[
    str | None,
    typer.Option(
        "--split",
        metavar="train|val|test|all",
        help="Of a source that has splits; train if unsaid.",
    ),
]
Range = Annotated[
    Any,
    typer.Option(
        "--range",
        parser=_parse_range,
        metavar="LOW:HIGH",
        help="The values of black and white in images that are not 8-bit.",
    ),
]
Layout = Annotated[
    str | None,
    typer.Option("--layout", metavar="NHW|NHWC|NCHW", help="The axes of an array, if ambiguous."),
]
Key = Annotated[
    str | None,
    typer.Option("--key", help="The .npz array or parquet column of images, if there are several."),
]
SIGMA_HELP = "The noise's standard deviation on the pixel scale [-1, 1], such as 0.2."
SourceArgument = Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCE_HELP)]
Table = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A CSV or .jsonl table of files and classes.")
]
Column = Annotated[str | None, typer.Option(metavar="NAME", help="The table's column of classes.")]
Level = Annotated[
    int | None, typer.Option(metavar="N", help="The folders that are classes; 1 is the outermost.")
]
UseLabels = Annotated[
    bool | None,
    typer.Option("--labels/--no-labels", help="Use classes as `corrupt --labels` does, or none."),
]
Grey = Annotated[bool, typer.Option("--grey", help="Turn colour images grey.")]
