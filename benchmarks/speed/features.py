"""`make bench-features`: every feature, small and large, and what the services cost.

python -m benchmarks.speed.features [--only interfaces|costs]
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.speed import interfaces
from benchmarks.speed.costs import print_costs
from benchmarks.speed.runs import make_dataset
from benchmarks.speed.timing import note, print_machine, print_table
from harness import Processes, Redis


def rows(scratch: Path) -> Iterator[interfaces.Row]:
    yield from interfaces.start_up()
    for feature, *size in (
        (interfaces.corruption, 1000),
        (interfaces.corruption, 50_000),
        (interfaces.network, "demo", 500),
        (interfaces.network, "cifar10", 2),
        (interfaces.scoring, 100),
        (interfaces.scoring, 2000),
    ):
        note(f"timing {feature.__name__}: {', '.join(map(str, size))}")
        with TemporaryDirectory(dir=scratch) as folder:
            yield from feature(Path(folder), *size)


def print_interfaces(scratch: Path) -> None:
    def cell(seconds: float | None) -> str:
        return "" if seconds is None else f"{seconds:.{4 if seconds < 0.01 else 2}f}"

    measured = list(rows(scratch))
    order = [row.feature for row in measured]
    measured.sort(key=lambda row: order.index(row.feature))
    print_table(
        ["Seconds", "Size", "Command", "Python", "gRPC"],
        ([r.feature, r.size, *map(cell, (r.command, r.python, r.grpc))] for r in measured),
        labels=2,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time every feature.")
    parser.add_argument("--only", choices=["interfaces", "costs"], help="half of the tables")
    only = parser.parse_args().only
    print_machine()
    with TemporaryDirectory() as name:
        scratch = Path(name)
        if only != "costs":
            print_interfaces(scratch)
        if only != "interfaces":
            os.environ["OMP_NUM_THREADS"] = "1"  # One core trains, and the other serves it.
            few, many = (make_dataset(scratch / str(count), count) for count in (5000, 50_000))
            with Processes(scratch) as processes:
                print_costs(scratch, few, many, Redis(processes).url)


if __name__ == "__main__":
    main()
