"""`sfbd admin`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sfbd_services.cli import options
from sfbd_services.cli.streams import reader_left

if TYPE_CHECKING:
    from sfbd_services.admin.client import AdminClient

app = typer.Typer(name="admin", help="Watch and steer a run.")


@app.callback()
def connect(
    context: typer.Context,
    run: Annotated[Path | None, typer.Option(envvar="SFBD_RUN", help="The run's folder.")] = None,
    connect: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A copy of the run's admin.json.")
    ] = None,
    address: options.Address = None,
) -> None:
    context.obj = {"run": None if connect else run, "connect": connect, "address": address}


def _client(context: typer.Context) -> "AdminClient":
    from sfbd_services.admin.client import AdminClient

    return AdminClient(**context.obj)


@app.command()
def status(
    context: typer.Context,
    as_json: Annotated[bool, typer.Option("--json", help="Print every figure as JSON.")] = False,
) -> None:
    """Show where the run is, and what to do about it."""
    from sfbd_services.report.display import lines

    now = _client(context).status()
    print(json.dumps(now, indent=2) if as_json else "\n".join(lines(now)))


@app.command()
def watch(context: typer.Context) -> None:
    """Follow the run until it ends."""
    from sfbd_services.report.display import status_display

    with status_display(stderr=False) as show:
        for now in _client(context).watch():
            show(now)
            if reader_left():
                return


@app.command(context_settings={"ignore_unknown_options": True})  # So that -1 gets its reason.
def set_gamma(
    context: typer.Context, gamma: Annotated[str, typer.Argument(metavar="G|auto")]
) -> None:
    """Set the share of the cache refreshed each round, or let KID steer it."""
    now = _client(context).set_gamma(gamma)
    print(f"γ is {'adaptive, now ' if now['adaptive'] else ''}{now['gamma']:.3g}")


@app.command()
def pause(context: typer.Context) -> None:
    """Hold training after the current step."""
    print(f"paused at step {_client(context).pause()['step']:,}")


@app.command()
def resume(context: typer.Context) -> None:
    """Continue a paused run."""
    print(f"resumed at step {_client(context).resume()['step']:,}")


@app.command()
def checkpoint(context: typer.Context) -> None:
    """Write a checkpoint and the model, and return once they are on disk."""
    print(f"saved at step {_client(context).checkpoint()['checkpoint_step']:,}")


@app.command()
def stop(context: typer.Context) -> None:
    """Save the run and end it. The command that started it resumes it."""
    print(f"saved and stopped at step {_client(context).stop()['step']:,}")
