"""python -m benchmarks.quality --cells SOURCE --chests SOURCE [--only PATTERN...] [--out DIR]

Each run is kept in DIR, so the command can be stopped and given again.
"""

import argparse
import json
import os
import re
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.quality import images
from benchmarks.quality.rows import ROWS, Row
from benchmarks.quality.runs import figures_file, measure
from benchmarks.quality.table import Figures, table_lines

_SEEDS = 4


def main() -> None:
    cores = os.cpu_count() or 1
    parser = argparse.ArgumentParser(usage=__doc__)
    images.add_sources(parser)
    parser.add_argument("--only", nargs="+", default=[""], help="patterns for 'study: row'")
    parser.add_argument("--seeds", type=int, default=2, choices=range(_SEEDS + 1))
    parser.add_argument("--jobs", type=int, default=min(cores, 8), help="runs at a time")
    args = parser.parse_args()

    rows = [row for pattern in args.only for row in ROWS if re.search(pattern, row.title)]
    for source in {row.data.source for row in rows}:
        images.store(source, args)
    missing: dict[Path, tuple[Row, int]] = {}
    for seed in range(args.seeds):
        for row in rows:
            if not (file := figures_file(args.out, row, seed)).exists():
                missing.setdefault(file, (row, seed))
    os.environ["OMP_NUM_THREADS"] = str(max(1, cores // args.jobs))
    with ProcessPoolExecutor(args.jobs, get_context("spawn"), max_tasks_per_child=1) as workers:
        jobs = [workers.submit(measure, args.out, row, seed) for row, seed in missing.values()]
        for job in jobs:
            job.result()

    def kept(row: Row) -> dict[int, Figures]:
        files = {seed: figures_file(args.out, row, seed) for seed in range(_SEEDS)}
        return {seed: json.loads(file.read_text()) for seed, file in files.items() if file.exists()}

    text = "\n".join(table_lines(ROWS, {row: kept(row) for row in ROWS}))
    (args.out / "table.md").write_text(text, "utf-8")
    print(text)


if __name__ == "__main__":
    main()
