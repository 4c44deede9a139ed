"""The progress bar of the commands that read or write many images."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sfbd.sources.source import Progress


@contextmanager
def progress_bar() -> Iterator["Progress"]:
    """Yields `show(stage, done, total)`, which draws only on a terminal."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bars:

        def show(stage: str, done: int, total: int | None) -> None:
            if not bars.tasks or bars.tasks[0].description != stage:
                for task in bars.task_ids:
                    bars.remove_task(task)
                bars.add_task(stage, total=total)
            bars.update(bars.task_ids[0], completed=done)

        yield show
