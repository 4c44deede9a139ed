"""`make bench-gpu`: check the accelerated path against float32 on the CPU, and then time it.

python -m benchmarks.speed.gpu [--precision P] [--modes off on graphs] [--batch-size N] [--small]

`--device cpu --small --modes off` rehearses it without a GPU. It exits with 1 if a check fails.
"""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from benchmarks.speed.recipe import SHAPE
from benchmarks.speed.runs import SIGMA, make_dataset, reference_recipe, timed_run
from benchmarks.speed.timing import note, print_machine, print_table, steady_seconds
from harness import Processes, Redis, options
from sfbd.config.schema import Config
from sfbd.config.settings import Settings, read_preset, validate
from sfbd.device import pick_device, pick_dtype
from sfbd.diffusion.precondition import build_predictor
from sfbd.model.trained import load
from sfbd_services.trainer.hosting import Hosting

_TOLERANCE = 0.1
"""A wrong kernel is off by about 1, and bfloat16 by a few hundredths."""
_SMALL: Settings = {"network.width": 16, "network.blocks": [1, 1, 1]}


def output_and_gradient(config: Config, device: torch.device, dtype: torch.dtype) -> list[Tensor]:
    """Of the same network on the same images, wherever it runs."""
    torch.manual_seed(0)
    denoiser = build_predictor(config.network, config.scale, SHAPE, 0).eval()
    for layer in denoiser.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.reset_parameters()  # As built, the residual branches are silent.
    x, sigma = torch.randn(2, *SHAPE).to(device), torch.tensor([0.5, 5.0], device=device)
    y = denoiser.place(device, dtype)(x, sigma.view(-1, 1, 1, 1), sigma.new_full((2,), -1).long())
    gradients = torch.autograd.grad((y - x).square().sum(), list(denoiser.parameters()))
    return [y.detach().cpu(), torch.cat([gradient.flatten() for gradient in gradients]).cpu()]


def last_status(run: Path) -> dict:
    events = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "status"][-1]


def train_on_ranks(dataset: Path, run: Path, settings: Settings, device: str, ranks: int) -> None:
    """Under torchrun, which on GPUs means NCCL, from Redis."""
    with Processes(run.parent) as processes:
        where = [f"--device={device}", "--redis", Redis(processes).url]
        trainer = processes.torchrun(
            ranks, "trainer", dataset, "--out", run, *where, *options(settings)
        )
        processes.sfbd("denoiser", "--run", run, f"--device={device}", "--no-compile")
        trainer.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description="Check and time the GPU path.")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="auto", choices=["auto", "bfloat16", "float16"])
    parser.add_argument("--modes", nargs="+", default=["off", "on", "graphs"], help="train.compile")
    parser.add_argument("--batch-size", type=int, default=128, help="lower it on a small card")
    parser.add_argument("--ranks", type=int, default=torch.cuda.device_count(), help="for torchrun")
    parser.add_argument("--small", action="store_true", help="a narrow network, and no reference")
    asked = parser.parse_args()
    device, batch = pick_device(asked.device), asked.batch_size
    dtype = pick_dtype(device, asked.precision)
    settings: Settings = {"preset": "cifar10", "eval.every": 0, "flow.gamma": 0.02}
    settings |= {"train.steps": 60, "train.pretrain_steps": 10, "train.warmup_steps": 10}
    settings |= {"train.batch_size": batch, "train.micro_batch": batch} | (
        _SMALL if asked.small else {}
    )
    config = validate(read_preset("cifar10") | settings)
    print_machine()
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, {dtype}.\n")

    exact = output_and_gradient(config, torch.device("cpu"), torch.float32)
    checks = [
        (
            f"{name}, against float32 on the CPU",
            float((got - true).norm() / true.norm()),
            _TOLERANCE,
        )
        for name, got, true in zip(
            ("Output", "Gradient"), output_and_gradient(config, device, dtype), exact, strict=True
        )
    ]
    rates = {}
    with TemporaryDirectory() as name:
        dataset, losses = make_dataset(Path(name, "dataset"), 4 * batch), {}
        for precision, mode in [("float32", "off"), *((asked.precision, m) for m in asked.modes)]:
            note(label := f"precision {precision}, compile {mode}")
            run = Path(name, f"{precision}-{mode}")
            chosen = settings | {"train.precision": precision, "train.compile": mode}
            rates[f"Training, {label}"] = timed_run(
                dataset, run, chosen, Hosting(asked.device)
            ).rate(30)
            losses[label] = last_status(run)["loss"]
        model = load(run / "model", device)
        if asked.ranks > 1:
            note(label := f"{asked.ranks} ranks")
            chosen = settings | {"train.precision": asked.precision, "flow.pacing": "exact"}
            train_on_ranks(dataset, Path(name, "ranks"), chosen, device.type, asked.ranks)
            losses[label] = last_status(Path(name, "ranks"))["loss"]
    (_, true_loss), *others = losses.items()
    for label, loss in others:
        checks.append((f"Last loss, {label}", abs(loss / true_loss - 1), _TOLERANCE))

    noisy = torch.randn(batch, *SHAPE)
    rates["Denoising"] = batch / steady_seconds(lambda: model.denoise(noisy.numpy(), SIGMA), 2)
    if not asked.small:
        recipe, noisy = reference_recipe(device), noisy.to(device)
        rates["Training, reference recipe"] = recipe.training_rate(batch)
        seconds = steady_seconds(lambda: recipe.heun(noisy, SIGMA), 2)
        rates["Denoising, reference recipe"] = batch / seconds

    print_table(
        ["Check", "Relative error", "Limit", "Verdict"],
        ([n, f"{e:.4f}", limit, "pass" if e < limit else "FAIL"] for n, e, limit in checks),
    )
    print_table(
        ["Speed", "Images/s"], ([name, f"{rate:,.0f}"] for name, rate in sorted(rates.items()))
    )
    sys.exit(not all(error < limit for _, error, limit in checks))


if __name__ == "__main__":
    main()
