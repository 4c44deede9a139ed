"""Reproduce one cell of the paper's Tables 1 and 2: python recipes/reproduce.py SETTING METHOD

It noises the data, trains, and scores 50,000 samples. Give the command again to resume.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

# Data set, σ, clean images, and the levels of the sampler's grid from σ down.
SETTINGS = {
    "cifar10-0.2-50": ("cifar10", 0.2, 50, 6),
    "cifar10-0.2-5000": ("cifar10", 0.2, 5000, 6),
    "cifar10-0.59-2000": ("cifar10", 0.59, 2000, 8),
    "celeba-0.2-50": ("celeba", 0.2, 50, 11),
    "celeba-1.38-50": ("celeba", 1.38, 50, 18),
    "celeba-1.38-1500": ("celeba", 1.38, 1500, 18),
}
METHODS = {
    "osfbd": ["--method=online", "--gamma=0.001"],
    "osfbd-adaptive": ["--method=online", "--gamma=auto", "--set=flow.gamma_initial=0.001"],
    "osfbd-van": ["--method=online", "--gamma=0.001", "--set=train.pretrain=clean"],
    "sfbd": ["--method=sfbd", "--set=train.pretrain=clean"],
    "tweediediff+": ["--method=consistency"],
    "tweediediff": ["--method=consistency", "--set=train.pretrain=clean"],
    "edm": ["--method=clean"],
}
# Fifty images are memorised long before the default length of pretraining.
CLEAN_ONLY_STEPS = 2000


def commands(setting: str, method: str, out: Path, source: str | None) -> list[list[str]]:
    name, sigma, clean, levels = SETTINGS[setting]
    source, dataset, run = source or name, out / setting / "dataset", out / setting / method
    corrupt = ["corrupt", source, f"--sigma={sigma}", f"--keep-clean={clean}"]
    if method == "edm":  # Every original is clean, and the noisy test split is never read.
        dataset = out / name / "originals"
        corrupt = ["corrupt", f"{name}:test", f"--sigma={sigma}", f"--clean={source}"]
    corrupt += ["--no-labels", "--allow-repeats"]  # Every image, as in the paper.
    train = ["train", str(dataset), f"--out={run}", f"--preset=paper-{name}", *METHODS[method]]
    train.append(f"--set=denoise.levels={levels}")
    if "--set=train.pretrain=clean" in train:
        train.append(f"--pretrain-steps={CLEAN_ONLY_STEPS}")
    score = ["evaluate", str(run / "model"), f"--reference={source}", "--count=50000"]
    first = [] if dataset.exists() else [[*corrupt, f"--out={dataset}"]]
    return [*first, train, [*score, "--extractor=inception"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setting", choices=SETTINGS)
    parser.add_argument("method", choices=METHODS)
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    parser.add_argument("--source", help="your own copy of the training images")
    parser.add_argument("--print", action="store_true", help="show the commands, and run none")
    args = parser.parse_args()
    for command in commands(args.setting, args.method, args.out, args.source):
        print(shlex.join(["sfbd", *command]), flush=True)
        program = [sys.executable, "-m", "sfbd_services"]
        if not args.print and (code := subprocess.call([*program, *command])):
            sys.exit(code)


if __name__ == "__main__":
    main()
