"""Options that several commands share."""

from typing import Annotated, Literal

import typer

DeviceOption = Annotated[
    str | None, typer.Option(metavar="cpu|cuda[:N]", help="By default a GPU, if there is one.")
]
PrecisionOption = Annotated[
    Literal["auto", "float32", "bfloat16", "float16"],
    typer.Option(help="Of the network's arithmetic. auto is the fastest that the device has."),
]
BatchOption = Annotated[
    int | None, typer.Option(min=1, help="Images in one pass. Lower it if memory runs out.")
]
