"""`make bench-gpu`: check a GPU, take the production path on it, and time that.

python -m benchmarks.speed.gpu [STAGE...] [--precision P] [--batch-size N] [--minutes M] [--small]

`--device cpu --small` rehearses it without a GPU. It exits with 1 if a check fails.
"""

import argparse
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor
from torch._dynamo.utils import counters

import sfbd
import sfbd_services
from benchmarks.speed.echo import train_with_echo
from benchmarks.speed.flow import Flow
from benchmarks.speed.recipe import SHAPE
from benchmarks.speed.runs import SIGMA, events, make_dataset, reference_recipe, timed_run
from benchmarks.speed.timing import Row, note, print_machine, print_table, steady_seconds
from harness import Processes, Redis, options
from sfbd.config.schema import Config
from sfbd.config.settings import Settings, read_preset, validate
from sfbd.data.demo import demo_images
from sfbd.device import pick_device, pick_dtype
from sfbd.diffusion.precondition import build_predictor
from sfbd.output.pictures import save_sheet
from sfbd.training.compiling import obstacle
from sfbd_services.trainer.hosting import Hosting

_TOLERANCE = 0.1
"""A wrong kernel is off by about 1, and bfloat16 by a few hundredths."""
_SMALL: Settings = {"network.width": 16, "network.blocks": [1, 1, 1]}
_SMALL |= {"sample.levels": 2, "denoise.levels": 2}
_STAGES = ("kernels", "losses", "train", "resume", "sending", "ranks", "samples")
_CLEAN_IMAGES = 50
_LEAST_SHARE = 0.95


def near(name: str, error: float) -> Row:
    return Row(f"{name}: relative error", f"{error:.4f}", error < _TOLERANCE)


def rate(name: str, images_a_second: float) -> Row:
    return Row(f"{name}: images/s", f"{images_a_second:,.0f}")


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


class Bench:
    """Each of `_STAGES` is a method. Only `resume` needs another, `train`, to have run."""

    def __init__(self, asked: argparse.Namespace) -> None:
        self._asked, self._device = asked, pick_device(asked.device)
        batch = self._batch = asked.batch_size or (4 if asked.small else 256)
        self._steps, self._brief = (24, 12) if asked.small else (160, 24)
        # Two passes a step. The images are random, so a model has no use but to learn them.
        self._settings: Settings = {"preset": "cifar10", "train.precision": asked.precision}
        self._settings |= {"train.batch_size": 2 * batch, "train.micro_batch": batch}
        self._settings |= {"privacy.limit": 1, "privacy.unseen": 0, "flow.gamma": 0.02}
        self._settings |= {"eval.extractor": "random", "eval.samples": batch, "eval.every": 0}
        self._settings |= {"train.pretrain_steps": 4, "train.warmup_steps": 4}
        self._settings |= _SMALL if asked.small else {}
        self._dataset = asked.out / f"random-{batch}"
        if not self._dataset.exists():
            make_dataset(self._dataset, 4 * batch)

    def kernels(self) -> Iterator[Row]:
        config, device = validate(read_preset("cifar10") | self._settings), self._device
        exact = output_and_gradient(config, torch.device("cpu"), torch.float32)
        own = output_and_gradient(config, device, pick_dtype(device, self._asked.precision))
        for name, got, true in zip(("Output", "Gradient"), own, exact, strict=True):
            yield near(f"{name}, against the CPU", float((got - true).norm() / true.norm()))
        if not self._asked.small:
            recipe, noisy = reference_recipe(device), torch.randn(self._batch, *SHAPE).to(device)
            yield rate("Training, reference recipe", recipe.training_rate(self._batch))
            seconds = steady_seconds(lambda: recipe.heun(noisy, SIGMA), 2)
            yield rate("Denoising, reference recipe", self._batch / seconds)

    def losses(self) -> Iterator[Row]:
        """The default network learns so quickly that a wrong step shows in its loss."""
        dataset, (images, labels), losses = self._fresh("demo"), demo_images(), []
        sfbd.corrupt(images, dataset, SIGMA, keep_clean=_CLEAN_IMAGES, labels=labels)
        steps = self._steps if self._asked.small else 400
        for precision, mode in [
            ("float32", "off"),
            *((self._asked.precision, mode) for mode in self._asked.modes),
        ]:
            run, label = self._fresh("losses"), f"precision {precision}, compile {mode}"
            settings: Settings = {"train.precision": precision, "train.compile": mode}
            settings |= {"train.steps": steps, "method": "ambient", "eval.every": 0}
            settings |= {"privacy.unseen": 0, "privacy.limit": 1}
            timeline = timed_run(dataset, run, settings, Hosting(self._asked.device))
            yield rate(f"Training, {label}", timeline.rate(steps // 2))
            losses.append(events(run, "status")[-1]["loss"])
            if len(losses) > 1:
                yield near(f"Last loss, {label}", abs(losses[-1] / losses[0] - 1))

    def train(self) -> Iterator[Row]:
        """The start of a run of the preset's own length."""
        run, steps = self._fresh("train"), self._steps
        torch.compiler.reset()
        counters.clear()
        settings = self._settings | {"eval.every": steps // 2 - 4}
        timeline = timed_run(self._dataset, run, settings, Hosting(self._asked.device), steps)
        yield rate("Training", timeline.rate(steps // 2))  # Compiling is over by then.
        yield from self._health(run, steps)
        evaluated = events(run, "status")[-1].get("kid_step")
        yield Row("Last evaluated at step", evaluated, bool(evaluated))
        if self._device.type == "cuda" and not obstacle(self._device):
            graphs = counters["stats"]["unique_graphs"]
            yield Row("Graphs that the trainer compiled", graphs, graphs > 0)
            compiled = "uncompiled" not in (run / "logs/denoiser.log").read_text()
            yield Row("The denoiser compiled", compiled, compiled)
        elif self._device.type == "cuda":
            yield Row("Not compiled", obstacle(self._device))
        model = sfbd.load(run / "model", self._device, self._asked.precision)
        noisy = torch.randn(self._batch, *SHAPE).numpy()
        seconds = steady_seconds(lambda: model.denoise(noisy, SIGMA), 1)
        yield rate("Denoising, uncompiled", self._batch / seconds)

    def resume(self) -> Iterator[Row]:
        run = self._asked.out / "train"
        if not run.exists():
            sys.exit("run the stage `train` first")
        reached = events(run, "status")[-1]["step"]
        steps = reached + self._brief
        timed_run(self._dataset, run, {}, Hosting(self._asked.device), steps)
        first = events(run, "start")[-1]["step"]
        yield Row("Resumed from step", first, first == reached)
        yield from self._health(run, steps)

    def sending(self) -> Iterator[Row]:
        """Every round's weights go to a denoiser that does no arithmetic, against sending none."""
        settings = self._settings | {"train.steps": self._steps, "train.compile": "graphs"}
        flow: Settings = {"flow.pacing": "exact", "flow.lag": 1, "flow.gamma": 0.125}
        flow |= {"flow.round_steps": 4} if self._asked.small else {}
        hosting, first = Hosting(self._asked.device), self._steps // 2
        alone = settings | {"method": "ambient"}
        bare = timed_run(self._dataset, self._fresh("sending"), alone, hosting).rate(first)
        run = self._fresh("sending")
        online = settings | flow | {"method": "online"}
        sent = timed_run(self._dataset, run, online, hosting, train=train_with_echo).rate(first)
        yield rate("Training, with no weights sent", bare)
        yield rate("Training, with every round's sent", sent)
        # On a CPU the two compete for the same cores.
        kept = sent >= _LEAST_SHARE * bare if self._device.type == "cuda" else None
        yield Row("Share of the speed that is kept", f"{sent / bare:.0%}", kept)
        yield from self._health(run, self._steps)

    def ranks(self) -> Iterator[Row]:
        """Under torchrun, which on GPUs means NCCL, from Redis."""
        if (count := self._asked.ranks) < 2:
            yield Row("Not run: it needs two GPUs or more", count)
            return
        run, device = self._fresh("ranks"), f"--device={self._device.type}"
        settings = self._settings | {"train.batch_size": 2 * self._batch * count}
        settings |= {"train.steps": self._steps, "flow.pacing": "exact"}
        with Processes(self._asked.out) as processes:
            where = "--out", run, device, "--redis", Redis(processes).url
            trainer = processes.torchrun(
                count, "trainer", self._dataset, *where, *options(settings)
            )
            denoiser = processes.sfbd("denoiser", "--run", run, device)
            while trainer.poll() is None:  # `finish` has a test's patience.
                if denoiser.poll():
                    sys.exit(f"the denoiser failed:\n{denoiser.output}")
                time.sleep(1)
            trainer.finish()
        last = events(run, "status")[-1]
        yield rate(f"Training on {count} ranks", last["images_per_second"])
        yield Row("Steps", last["step"], last["step"] == self._steps)

    def samples(self) -> Iterator[Row]:
        """Every default, on real images."""
        asked, dataset, run = self._asked, self._fresh("dataset"), self._fresh("samples")
        source, labels = (asked.source, None) if asked.source else demo_images()
        sfbd.corrupt(
            source, dataset, SIGMA, size=asked.size, keep_clean=_CLEAN_IMAGES, labels=labels
        )
        settings: Settings = {"eval.extractor": "random", "train.precision": asked.precision}
        if asked.small:
            settings |= {"train.steps": self._steps, "method": "ambient", "sample.levels": 2}
        else:
            settings["train.seconds"] = 60 * asked.minutes
        folder = sfbd_services.train(dataset, run, settings=settings, device=asked.device)
        images = sfbd.load(folder, self._device, asked.precision).sample(32)
        save_sheet(sheet := asked.out / "samples.png", {"Generated": images.transpose(0, 3, 1, 2)})
        yield Row("Steps", events(run, "status")[-1]["step"])
        yield Row("Samples", sheet)

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(folder := self._asked.out / name, ignore_errors=True)
        return folder

    @staticmethod
    def _health(run: Path, steps: int) -> Iterator[Row]:
        last = events(run, "status")[-1]
        yield Row("Steps", last["step"], last["step"] == steps)
        lost = last["errors"]["lost_worker"] + last["errors"]["bad_answer"]
        yield Row("Lost workers and bad answers", lost, not lost)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description="Check and time the GPU path.")
    known = *_STAGES, "flow", *Flow.STAGES
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"of {', '.join(known)}")
    parser.add_argument("--out", type=Path, default=Path("runs"), help="it writes OUT/bench-gpu")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="auto", choices=["auto", "bfloat16", "float16"])
    parser.add_argument("--modes", nargs="+", default=["off", "graphs", "on"], help="for `losses`")
    parser.add_argument("--batch-size", type=int, help="of one pass: lower it on a small card")
    parser.add_argument("--ranks", type=int, default=torch.cuda.device_count(), help="for torchrun")
    parser.add_argument(
        "--minutes", type=float, default=5, help="of a run, in `samples` and `flow`"
    )
    parser.add_argument("--source", help="for `flow`; `samples` can take the demo's images")
    parser.add_argument("--preset", help="for `flow`")
    parser.add_argument("--count", type=int, default=10_000, help="samples of each, for `flow`")
    parser.add_argument("--size", type=int, help="to which the source is resized")
    parser.add_argument("--small", action="store_true", help="a narrow network, and a few steps")
    asked = parser.parse_args(arguments)
    if unknown := set(asked.stages) - set(known):
        parser.error(f"no stage {unknown.pop()}: there are {', '.join(known)}")
    stages = [one for name in asked.stages for one in (Flow.STAGES if name == "flow" else [name])]
    if Flow.STAGES[0] in stages and not asked.source:
        parser.error("the flow needs --source: CIFAR-10's training images, with their classes")
    asked.out /= "bench-gpu"
    asked.out.mkdir(parents=True, exist_ok=True)
    device, failed = pick_device(asked.device), False
    print_machine()
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, {pick_dtype(device, asked.precision)}.\n")
    verdicts = {None: "", True: "pass", False: "FAIL"}
    for stage in stages or _STAGES:
        note(f"stage {stage}")
        began = time.monotonic()
        rows = list(
            Flow(asked).run(stage) if stage in Flow.STAGES else getattr(Bench(asked), stage)()
        )
        rows.append(Row("Seconds", round(time.monotonic() - began)))
        print_table([stage, "Value", "Verdict"], ([*row[:2], verdicts[row.passed]] for row in rows))
        failed |= any(row.passed is False for row in rows)
    sys.exit(failed)


if __name__ == "__main__":
    main()
