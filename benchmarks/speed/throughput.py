"""`make bench`: the paper's CIFAR-10 network on a CPU, beside the reference recipe and the peers.

python -m benchmarks.speed.throughput PEERS_PYTHON [--compile]
"""

import argparse
import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch.nn import functional as F

import sfbd
from benchmarks.speed.recipe import DENOISING_BATCH, SHAPE, TRAINING_BATCH, edm_levels
from benchmarks.speed.runs import SIGMA, make_dataset, reference_recipe, timed_run
from benchmarks.speed.timing import note, print_machine, print_table, seconds_of, steady_seconds
from sfbd.device import pick_dtype
from sfbd_services.trainer.hosting import Hosting

_CPU = torch.device("cpu")
_HEUN_EVALUATIONS = 2 * len(edm_levels(SIGMA)) - 1
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(128 << 20), "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
"""What sfbd sets for itself. The tuned peers get it too."""


@dataclass
class Result:
    name: str
    parameters: int
    gflop: float
    training: float
    forward: float
    evaluations: int = _HEUN_EVALUATIONS

    @property
    def denoising(self) -> float:
        return self.forward / self.evaluations


def ceiling_gflops() -> float:
    """The best rate of torch's convolution, alone, at the network's commonest size."""
    x, weight = (
        torch.randn(size).to(pick_dtype(_CPU), memory_format=torch.channels_last)
        for size in ((16, 256, 32, 32), (256, 256, 3, 3))
    )
    seconds = min(seconds_of(lambda: F.conv2d(x, weight, padding=1)) for _ in range(20))
    return 2 * x.numel() * weight[0].numel() / seconds / 1e9


def reference() -> Result:
    recipe = reference_recipe(_CPU)
    size, training = recipe.size(), recipe.training_rate()
    seconds = seconds_of(lambda: recipe.heun(recipe.images(DENOISING_BATCH), SIGMA))
    forward = DENOISING_BATCH * _HEUN_EVALUATIONS / seconds
    return Result("reference recipe", *size, training, forward)


def ours(like: Result) -> Result:
    settings = {"preset": "cifar10", "eval.every": 0, "train.batch_size": TRAINING_BATCH}
    settings |= {"train.steps": 5, "train.pretrain_steps": 1}
    with TemporaryDirectory() as folder:
        dataset, run = make_dataset(Path(folder, "dataset"), 2, 2), Path(folder, "run")
        training = timed_run(dataset, run, settings, Hosting("cpu")).rate(first=2)
        model = sfbd.load(run / "model", "cpu")
    noisy, calls = torch.randn(DENOISING_BATCH, *SHAPE).numpy(), []
    with model.predictor.register_forward_hook(lambda *_: calls.append(None)):
        model.denoise(noisy[:1], SIGMA)
    seconds = steady_seconds(lambda: model.denoise(noisy, SIGMA), budget_seconds=3)
    forward = DENOISING_BATCH * len(calls) / seconds
    return Result("**sfbd**", like.parameters, like.gflop, training, forward, len(calls))


def peer(python: Path, name: str, variants: list[str], env: dict[str, str]) -> list[Result]:
    note(f"timing {name}: {'; '.join(variants)}")
    command = [python, "-m", "benchmarks.speed.peers", name, *variants]
    lines = subprocess.check_output(command, text=True, env=os.environ | env).splitlines()
    return [Result(**json.loads(line)) for line in lines if line.startswith("{")]


def print_results(results: list[Result], gflops: float) -> None:
    base, *_, own = results
    print(
        f"The ceiling is a bare convolution's {gflops:.0f} GFLOP/s: "
        f"{gflops / base.gflop / 3:.2f} images/s in training, and {gflops / base.gflop:.1f} in one "
        "evaluation.\n"
    )
    print_table(
        ["Training", "Parameters", "GFLOP", "Images/s", "× reference", "sfbd's lead", "Of ceiling"],
        (
            [
                r.name,
                f"{r.parameters / 1e6:.1f} M",
                f"{r.gflop:.1f}",
                f"{r.training:.2f}",
                f"{r.training / base.training:.2f}",
                f"{own.training / r.training:.2f}",
                f"{3 * r.gflop * r.training / gflops:.0%}",
            ]
            for r in results
        ),
    )
    header = [f"Denoising from σ = {SIGMA}", "Evaluations", "Images/s", "× reference"]
    print_table(
        [*header, "Evaluations/s", "sfbd's lead in those", "Of ceiling"],
        (
            [
                r.name,
                r.evaluations,
                f"{r.denoising:.2f}",
                f"{r.denoising / base.denoising:.2f}",
                f"{r.forward:.1f}",
                f"{own.forward / r.forward:.2f}",
                f"{r.gflop * r.forward / gflops:.0%}",
            ]
            for r in results
        ),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time sfbd beside its peers.")
    parser.add_argument("python", type=Path, help="the interpreter of the peers' environment")
    parser.add_argument("--compile", action="store_true", help="add the peers under torch.compile")
    options = parser.parse_args()
    tuned = ["bf16", "bf16, channels-last"] + ["bf16, channels-last, compiled"] * options.compile

    # The reference goes first, because sfbd changes the allocator's settings for the process.
    note("timing the reference recipe")
    results = [reference()]
    for name in ("physicsnemo", "diffusers"):
        results += peer(options.python, name, ["as shipped"], {})
        results += peer(options.python, name, tuned, _ALLOCATOR)
    note("timing sfbd")
    results.append(ours(like=results[0]))
    print_machine()
    print_results(results, ceiling_gflops())


if __name__ == "__main__":
    main()
