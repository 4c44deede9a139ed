"""Time `sfbd corrupt` on an archive of images, and on growing arrays of 32x32 RGB images.

python benchmarks/corrupt.py [ARCHIVE] [--counts 50000 500000] [--scratch DIR]

Linux only. Memory is the peak of what the process holds apart from mapped files. The largest
default array needs 8 GB of scratch space.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from sfbd.data.dataset import open_dataset


def measure(source: Path, scratch: Path | None) -> None:
    with TemporaryDirectory(dir=scratch) as folder:
        out = Path(folder, "dataset")
        command = ["-m", "sfbd_services", "corrupt", source, "--out", out, "--sigma", "0.2"]
        command.append("--no-labels")
        before, peak_kib = os.times(), 0
        with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kib = max([peak_kib, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
                time.sleep(0.05)
        after = os.times()
        if process.returncode:
            sys.exit(process.returncode)
        images = len(open_dataset(out).noisy)
    wall = after.elapsed - before.elapsed
    cpu = sum(after[2:4]) - sum(before[2:4])
    print(f"| {source.name} | {images:,} | {wall:.1f} | {cpu:.1f} | {peak_kib / 1024:.0f} |")


def random_array(path: Path, count: int) -> None:
    images = np.lib.format.open_memmap(path, "w+", np.uint8, (count, 32, 32, 3))
    generator = np.random.default_rng(0)
    for chunk in np.array_split(images, count // 10_000 + 1):
        chunk[:] = generator.integers(0, 256, chunk.shape, np.uint8)
    images.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description="Time `sfbd corrupt`.")
    parser.add_argument("archive", type=Path, nargs="?", help="a source of same-sized images")
    parser.add_argument("--counts", type=int, nargs="*", default=[50_000, 500_000])
    parser.add_argument("--scratch", type=Path, help="where to write the temporary files")
    options = parser.parse_args()

    print("| Source | Images | Wall (s) | CPU (s) | Memory (MiB) |\n|---|---:|---:|---:|---:|")
    if options.archive:
        measure(options.archive, options.scratch)
    for count in options.counts:
        with TemporaryDirectory(dir=options.scratch) as folder:
            source = Path(folder, "random.npy")
            random_array(source, count)
            measure(source, options.scratch)


if __name__ == "__main__":
    main()
