"""The `sfbd` command. Commands import what they need when they run, so that it starts quickly."""

import sys
from typing import NoReturn

import typer

from sfbd.errors import SfbdError
from sfbd_services.cli import data, quality

app = typer.Typer(
    help="Train diffusion models on noisy copies of private images.",
    add_completion=False,
    pretty_exceptions_enable=False,  # They print local variables, which may be secrets.
)
for module in (data, quality):
    app.add_typer(module.app)


def main() -> None:
    """Run the command line. A fault that the user can mend is one line and a non-zero exit."""
    try:
        sys.exit(app(args=sys.argv[1:] or ["--help"], prog_name="sfbd", standalone_mode=False))
    except typer.TyperException as error:
        _fail(error.format_message(), 2)
    except (SfbdError, OSError) as error:
        _fail(str(error), 1)


def _fail(cause: str, status: int) -> NoReturn:
    print("error:", " ".join(cause.splitlines()), file=sys.stderr)
    sys.exit(status)
