"""Clocks and tables. The peers' environment imports this too, so it needs only torch."""

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import torch

BY_CPU_TIME = bool(os.environ.get("BENCH_CPU_TIME"))
"""Use it with OMP_NUM_THREADS=1. It counts this process and children that ended."""


class Row(NamedTuple):
    name: str
    value: object
    passed: bool | None = None
    """None for a figure that is not a check."""


def clock() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return host_clock()


def host_clock() -> float:
    """It does not wait for a GPU."""
    return time.process_time() + sum(os.times()[2:4]) if BY_CPU_TIME else time.perf_counter()


def seconds_of(work: Callable[[], object]) -> float:
    began = clock()
    work()
    return clock() - began


def steady_seconds(work: Callable[[], object], budget_seconds: float) -> float:
    """The median time of `work`, after one call to warm up, repeated until the budget is spent."""
    work()
    times = [seconds_of(work)]
    while sum(times) < budget_seconds:
        times.append(seconds_of(work))
    return statistics.median(times)


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_machine() -> None:
    query = ["sysctl", "-n", "machdep.cpu.brand_string"] if sys.platform == "darwin" else ["lscpu"]
    text = subprocess.check_output(query, text=True, env=os.environ | {"LC_ALL": "C"})
    name = text.split("Model name:")[-1].splitlines()[0].strip()
    print(
        f"{name} ({torch.backends.cpu.get_cpu_capability()}), threads: {torch.get_num_threads()}, "
        f"Python {platform.python_version()}, torch {torch.__version__}, "
        f"by {'CPU time' if BY_CPU_TIME else 'the wall clock'}.\n"
    )


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], labels: int = 1) -> None:
    """As Markdown. The first `labels` columns are text, and the rest are figures."""
    rule = ["---"] * labels + ["---:"] * (len(header) - labels)
    for cells in (header, rule, *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)
