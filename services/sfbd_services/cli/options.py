"""Options that several commands share."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sfbd_services.cli.reading import SOURCE_HELP, parse_group, parse_where

Device = Annotated[
    str | None, typer.Option(metavar="cpu|cuda[:N]", help="By default a GPU, if there is one.")
]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16", "float16"],
    typer.Option(help="Of the network's arithmetic. auto is the fastest that the device has."),
]
Batch = Annotated[
    int | None, typer.Option(min=1, help="Images in one pass. Lower it if memory runs out.")
]
SubjectArgument = Annotated[
    str, typer.Argument(metavar="MODEL|SOURCE", help="A model, or images already generated.")
]
Count = Annotated[
    int | None,
    typer.Option(metavar="N", help="Samples from a model: 50,000 on a GPU, 2,000 on a CPU."),
]
Seed = Annotated[int, typer.Option(metavar="N", min=0, help="The seed of the samples.")]
Extractor = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="inception, resnet18 or random; auto is inception on a GPU and random on a CPU.",
    ),
]
Weights = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The extractor's weights, in place of a download."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")]
ModelArgument = Annotated[Path, typer.Argument(metavar="MODEL", help="A model, such as RUN/model.")]
Originals = Annotated[
    list[str] | None, typer.Option(metavar="SOURCE", help=f"The private images. {SOURCE_HELP}")
]
Control = Annotated[
    list[str] | None,
    typer.Option(metavar="SOURCE", help="Real images of people whom the model never saw."),
]
Datasets = Annotated[
    list[Path] | None,
    typer.Option(
        "--dataset",
        metavar="DATASET",
        help="What the model was trained on; found in its run. "
        "For several, repeat it with its --originals and --control.",
    ),
]
Address = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="Dial here instead of the connection file's address."),
]
serving = partial(typer.Option, rich_help_panel="Serving")

Metrics = Annotated[str | None, serving(metavar="[HOST:]PORT", help="Serve Prometheus metrics.")]
Certificate = Annotated[
    Path | None,
    serving(
        metavar="FILE",
        exists=True,
        dir_okay=False,
        help="TLS for --metrics: a certificate and its key, as PEM.",
    ),
]
Trusted = Annotated[
    bool, serving("--trusted-network", help="Allow metrics and Redis without TLS beyond loopback.")
]


def keywords(context: typer.Context) -> dict[str, Any]:
    """What a command was given, for the function that it calls, whose keywords have its names."""
    repeatable = {option.name for option in context.command.params if option.multiple}
    given: dict[str, Any] = {
        name: list(value) if name in repeatable else value
        for name, value in context.params.items()
        if value not in (None, ()) and name != "as_json"
    }
    if "no_group" in given:
        given["group"] = parse_group(given.get("group"), given.pop("no_group"))
    if "where" in given:
        given["where"] = parse_where(given["where"])
    return given
