"""Runs every service for half an hour, and fails if its memory, files or disk grow.

PYTHONPATH=tests python -m benchmarks.soak
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import psutil

from benchmarks.faults.system import System, deployed
from harness import wait_for

SAMPLE_SECONDS = 5
CUT_EVERY_SAMPLES = 12
HISTORY = ("metrics.jsonl", "previews", "report.html")
"""What a run keeps for good. It grows with the number of evaluations, and is only reported."""
ALLOWED_GROWTH = {"memory, MB": 5, "open files": 2, "threads": 2, "disk, MB": 0.01, "versions": 2}

type Sample = dict[tuple[str, str], float]


def measure(system: System) -> Sample:
    services = {f"rank {rank}": system.rank(rank) for rank in range(system.ranks)}
    services |= system.members | {"redis": system.redis.process}
    services["torchrun"] = services.pop("trainer")
    sample: Sample = defaultdict(float)
    for name, process in services.items():
        # Less the pages of libraries, which the kernel takes back at will and could hide a leak.
        memory = process.memory_info()
        sample[name, "memory, MB"] = (memory.rss - memory.shared) / 1e6
        sample[name, "open files"] = process.num_fds()
        sample[name, "threads"] = process.num_threads()
    for folder, _, names in os.walk(system.run):
        for path in (Path(folder, name) for name in names):
            kind = "history" if path.relative_to(system.run).parts[0] in HISTORY else "run folder"
            with suppress(FileNotFoundError):  # Renamed or pruned just now.
                size, versions = size_of(path)
                sample[kind, "disk, MB"] += size / 1e6
                sample["checkpoint", "versions"] = max(sample["checkpoint", "versions"], versions)
    return sample


def size_of(path: Path) -> tuple[int, int]:
    """A checkpoint holds one to three published versions, by chance: they are counted apart."""
    if path.suffix != ".zip":
        return path.stat().st_size, 0
    with ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    published = {name for name in sizes if name.startswith("published/")}
    versions = {name.split("/")[1] for name in published}
    return sum(sizes[name] for name in sizes.keys() - published), len(versions)


def soak(system: System, seconds: float) -> list[Sample]:
    """Every minute the workers and the trainer have to dial again."""
    wait_for(lambda: system.status().get("kid_step"), 600, every=1)
    samples, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        time.sleep(SAMPLE_SECONDS)
        assert system.status(), "the trainer does not answer"
        samples.append(measure(system))
        if len(samples) % CUT_EVERY_SAMPLES == 0:
            system.link.cut()
            system.redis.client.flushall()
    return samples


def report(samples: list[Sample]) -> bool:
    """Compare the last sixth with the second: the first is for warming up."""
    sixth, flat = len(samples) // 6, True
    print(f"{'':24}", *(f"{f'sixth {n + 1}':>9}" for n in range(6)))
    for key in samples[0]:
        parts = [median(s[key] for s in samples[n * sixth : (n + 1) * sixth]) for n in range(6)]
        grows = key[0] != "history" and parts[-1] - parts[1] > ALLOWED_GROWTH[key[1]]
        print(f"{' '.join(key):24}", *(f"{part:9.2f}" for part in parts), "GROWS" * grows)
        flat &= not grows
    return flat


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--delay", type=float, default=0.1, help="seconds, on the workers' link")
    arguments = parser.parse_args()
    settings = {"flow.gamma": "auto", "flow.gamma_initial": 0.1, "flow.gamma_ceiling": 0.2}
    settings |= {"eval.every": 20, "checkpoint.every_seconds": 5}
    with TemporaryDirectory() as path, deployed(Path(path), 2, arguments.delay, settings) as system:
        samples = soak(system, arguments.minutes * 60)
        status = system.status()
    print(f"{status['step']:,} steps, {status['refreshed_samples']:,} refreshed samples,")
    print(f"errors {status['errors']}, load {psutil.getloadavg()[2]:.1f}")
    sys.exit(0 if report(samples) else "a service grows")


if __name__ == "__main__":
    main()
