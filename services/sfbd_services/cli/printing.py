"""What several commands print: a progress bar, tables, JSON and the images that they skipped."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

_SKIPPED_SHOWN = 5
_SECONDS_A_LINE = 30


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int | None], None]]:
    """Yields `show(stage, done, total)`, which draws on a terminal, and else logs now and then."""
    from rich import progress
    from rich.console import Console

    console, logged = Console(stderr=True), time.monotonic()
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
            nonlocal logged
            if not console.is_terminal and time.monotonic() - logged >= _SECONDS_A_LINE:
                logged = time.monotonic()
                print(stage + (f": {done:,} of {total:,}" if total else ""), file=sys.stderr)
            if not bars.tasks or bars.tasks[0].description != stage:
                for task in bars.task_ids:
                    bars.remove_task(task)
                bars.add_task(stage, total=total)
            bars.update(bars.task_ids[0], completed=done)

        yield show


def aligned(table: list[list[str]], justify: Callable[[str, int], str] = str.ljust) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["   ".join(map(justify, cells, widths)).rstrip() for cells in table]


def as_json_text(result: Any) -> str:
    return json.dumps(asdict(result), indent=2, default=lambda section: section.model_dump())


def name_skipped(skipped: dict[str, str]) -> None:
    if skipped:
        print(f"Damaged images left out: {len(skipped):,}", file=sys.stderr)
    for name, cause in sorted(skipped.items())[:_SKIPPED_SHOWN]:
        print(f"  {name}: {cause}", file=sys.stderr)
