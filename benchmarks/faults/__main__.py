"""Injects seeded faults into torchrun, Redis and the workers, and times the recovery.

PYTHONPATH=tests python -m benchmarks.faults
"""

import argparse
import random
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median
from tempfile import mkdtemp

import psutil

from benchmarks.faults.kinds import KINDS, SILENT
from benchmarks.faults.system import deployed
from benchmarks.faults.trial import check_nothing_changed, inject

MOST_RECOVERY_SECONDS = 30
PAST_EVERY_TIMEOUT_SECONDS = 25


def plan_faults(count: int, kinds: list[str], seed: int) -> list[tuple[str, float]]:
    """The kinds in turn, shuffled. The first of each silent kind outlasts every timeout."""
    draw, plan = random.Random(seed), []
    for number in range(count):
        kind = kinds[number % len(kinds)]
        lasts = kind in SILENT and number < len(kinds)
        plan.append((kind, PAST_EVERY_TIMEOUT_SECONDS if lasts else draw.uniform(0.2, 4)))
    return draw.sample(plan, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", action="append", choices=KINDS, metavar="KIND")
    parser.add_argument("--delay", type=float, default=0.1, help="seconds, on the workers' link")
    arguments = parser.parse_args()
    plan = plan_faults(arguments.faults, arguments.only or list(KINDS), arguments.seed)
    folder, recoveries = Path(mkdtemp(prefix="sfbd-faults-")), defaultdict(list)
    print(f"the logs are in {folder}, and stay there if a check fails", flush=True)
    with deployed(folder, 2, arguments.delay) as system:
        for (kind, _), seconds in zip(plan, inject(system, plan, arguments.seed), strict=True):
            recoveries[kind].append(seconds)
            print(f"{kind}: training again after {seconds:.1f} s", flush=True)
        steps = check_nothing_changed(system)

    print(f"\n{'fault':42}count  median s  worst s")
    for kind in filter(recoveries.__contains__, KINDS):
        times = recoveries[kind]
        print(f"{kind:42}{len(times):5}{median(times):10.1f}{max(times):9.1f}")
    print(f"after {steps:,} steps, weights and cache equal those of a run with no fault")
    print(f"load average {psutil.getloadavg()[2]:.1f} on {psutil.cpu_count()} cores")
    if max(map(max, recoveries.values())) > MOST_RECOVERY_SECONDS:
        sys.exit(f"a recovery took more than {MOST_RECOVERY_SECONDS} s")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
