"""The `sfbd` command. Commands import what they need when they run, so that it starts quickly."""

import gc
import logging
import os
import sys
from typing import NoReturn

import typer

from sfbd.errors import SfbdError
from sfbd.memory import keep_freed_memory
from sfbd.text import printable
from sfbd_services.cli import (
    admin,
    audit,
    data,
    demo,
    generate,
    preview,
    quality,
    release,
    training,
    workers,
)
from sfbd_services.cli.streams import sturdy_streams
from sfbd_services.signals import Interrupted, catching_signals

_MEMORY_OPTIONS = dict.fromkeys(("corrupt", "import-noisy", "preview"), "--size")

app = typer.Typer(
    help="Train diffusion models on noisy copies of private images.",
    add_completion=False,
    pretty_exceptions_enable=False,  # They print local variables, which may be secrets.
)
for module in (demo, preview, data, training, generate, quality, audit, release, workers, admin):
    app.add_typer(module.app)


class _Log(logging.Handler):
    """Writes to whatever `sys.stderr` is now, which a live display replaces."""

    def emit(self, record: logging.LogRecord) -> None:
        _tell(self.format(record))


def main() -> None:
    """Run the command line. A fault that the user can mend is one line and a non-zero exit."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # Its faults reach us as exceptions.
    # OpenMP's idle threads spin for milliseconds, which on a shared machine starves the others.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # By default, the collector sweeps torch's objects over and over while it is imported.
    gc.set_threshold(100_000)
    keep_freed_memory()
    log = logging.getLogger("sfbd_services")
    log.handlers, log.level = [_Log()], logging.INFO
    arguments = sys.argv[1:] or ["--help"]
    with sturdy_streams():
        try:
            with catching_signals():  # A signal unwinds the command, which cleans up as it goes.
                status = app(args=arguments, prog_name="sfbd", standalone_mode=False)
                sys.stdout.flush()
            sys.exit(status)
        except Interrupted as signal:
            sys.exit(signal.exit_status)
        except typer.TyperException as error:
            _fail(error.format_message(), 2)
        except (SfbdError, OSError) as error:
            _fail(str(error), 1)
        except MemoryError:
            _fail(f"out of memory: lower {_MEMORY_OPTIONS.get(arguments[0], '--batch-size')}", 1)


def _fail(cause: str, status: int) -> NoReturn:
    _tell(f"error: {cause}")
    sys.exit(status)


def _tell(line: str) -> None:
    print(printable(line.replace("\n", " ")), file=sys.stderr, flush=True)
