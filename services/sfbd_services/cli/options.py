"""Options that several commands share."""

from typing import Annotated

import typer

DeviceOption = Annotated[
    str | None, typer.Option(metavar="cpu|cuda[:N]", help="By default a GPU, if there is one.")
]
BatchOption = Annotated[
    int | None, typer.Option(min=1, help="Images in one pass. Lower it if memory runs out.")
]
