"""The seconds that each feature takes through the command line, Python and gRPC."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import sfbd
import sfbd_services
from benchmarks.speed.runs import SIGMA, make_dataset, random_images, timed_run
from benchmarks.speed.timing import seconds_of, steady_seconds
from harness import Processes, options, wait_for
from sfbd.config.settings import Settings
from sfbd.data.dataset import open_dataset
from sfbd.privacy.audit import audit
from sfbd.quality.evaluation import evaluate
from sfbd.v1 import admin_pb2, admin_pb2_grpc, weights_pb2, weights_pb2_grpc
from sfbd_services.rpc.connection import ADMIN_FILE, WORKER_FILE, Connection
from sfbd_services.trainer.hosting import Hosting


@dataclass(frozen=True)
class Row:
    feature: str
    size: str
    command: float | None = None
    python: float | None = None
    grpc: float | None = None


def command(*arguments: object) -> float:
    words = [sys.executable, "-m", "sfbd_services", *map(str, arguments)]

    def run() -> None:
        done = subprocess.run(words, capture_output=True, text=True)
        if done.returncode not in (0, 4):  # An audit with no control gives no verdict.
            sys.exit(f"sfbd {arguments[0]} failed:\n{done.stderr}")

    return seconds_of(run)


def start_up() -> Iterator[Row]:
    def python(code: str) -> float:
        return seconds_of(lambda: subprocess.run([sys.executable, "-c", code], check=True))

    yield Row("Start-up", "`--help`; `import sfbd`", command("--help"), python("import sfbd"))
    yield Row("Start-up", "`import torch`, for scale", python=python("import torch"))


def corruption(folder: Path, count: int) -> Iterator[Row]:
    """Leaves a dataset in `folder`/dataset."""
    np.save(source := folder / "images.npy", random_images(count + 50))
    arguments = [source, "--out", folder / "again", "--sigma", SIGMA, "--keep-clean", 50]
    python = seconds_of(lambda: sfbd.corrupt(source, folder / "dataset", SIGMA, keep_clean=50))
    yield Row("Corrupt", f"{count:,} images", command("corrupt", *arguments), python)


def scoring(folder: Path, count: int) -> Iterator[Row]:
    samples, real = folder / "samples.npy", folder / "real.npy"
    np.save(samples, random_images(count, 1))
    np.save(real, random_images(count, 2))
    for score, option in ((evaluate, "--reference"), (audit, "--originals")):
        yield Row(
            score.__name__.capitalize(),
            f"{count:,} against {count:,}",
            command(score.__name__, samples, option, real, "--extractor=random", "--device=cpu"),
            seconds_of(lambda score=score: score(samples, real, extractor="random", device="cpu")),
        )


def network(folder: Path, preset: str, count: int) -> Iterator[Row]:
    """Every feature that runs the network of `preset`, on `count` images where it takes any."""
    dataset, run = make_dataset(folder / "dataset", count), folder / "run"
    size, images = f"`{preset}`", f"`{preset}`, {count:,} images"
    base: Settings = {"preset": preset, "train.batch_size": 2, "sample.solver": "multistep"}
    base |= {"sample.levels": 10, "eval.extractor": "random", "eval.samples": count}
    base["privacy.limit"] = 1  # These are too few people to be tested.

    ambient = base | {"method": "ambient", "eval.every": 0}
    for feature, steps in (("Train one step and save", 1), ("Resume, one step and save", 2)):
        settings = ambient | {"train.steps": steps}
        yield Row(
            feature,
            size,
            command("train", dataset, "--out", folder / "a", "--device=cpu", *options(settings)),
            seconds_of(
                lambda settings=settings: sfbd_services.train(
                    dataset, folder / "b", settings=settings, device="cpu"
                )
            ),
        )

    online = base | {"train.steps": 3, "train.pretrain_steps": 1, "eval.every": 2}
    waited = timed_run(dataset, run, online, Hosting("cpu")).waited
    yield Row("Fill the cache", images, grpc=waited[1])
    yield Row("KID", images, grpc=waited[2])
    yield from _steering(folder, dataset, folder / "a", size)

    model, noisy = run / "model", open_dataset(dataset).noisy
    yield Row(
        "Load and sample",
        images,
        command("sample", model, "--count", count, "--out", folder / "s.npy", "--device=cpu"),
        seconds_of(lambda: sfbd.load(model, "cpu").sample(count)),
    )
    yield Row(
        "Load and denoise",
        images,
        command("denoise", model, dataset, "--out", folder / "d.npy", "--device=cpu"),
        seconds_of(lambda: sfbd.load(model, "cpu").denoise(noisy, SIGMA)),
    )


def _steering(folder: Path, dataset: Path, run: Path, size: str) -> Iterator[Row]:
    """Calls to a trainer that has resumed `run` and been paused."""
    (run / ADMIN_FILE).unlink(missing_ok=True)
    with Processes(folder) as processes:
        threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(os.cpu_count()))}
        arguments = ["train", dataset, "--out", run, "--steps", 1_000_000, "--device=cpu"]
        trainer = processes.sfbd(*arguments, env=threads)
        wait_for(lambda: (run / ADMIN_FILE).exists() or trainer.poll() is not None)
        client = sfbd_services.AdminClient(run)
        client.pause()
        admin, worker = (Connection.read(run / name, None) for name in (ADMIN_FILE, WORKER_FILE))
        with admin.dial() as channel:
            stub = admin_pb2_grpc.AdminStub(channel)

            def call(method: Callable[..., object], request: object) -> Callable[[], object]:
                return lambda: method(request, metadata=admin.metadata)

            yield Row(
                "Status",
                size,
                command("admin", "--run", run, "status"),
                steady_seconds(client.status, 0.1),
                steady_seconds(call(stub.GetStatus, admin_pb2.GetStatusRequest()), 0.1),
            )
            yield Row(
                "Checkpoint",
                size,
                command("admin", "--run", run, "checkpoint"),
                seconds_of(client.checkpoint),
                seconds_of(call(stub.Checkpoint, admin_pb2.CheckpointRequest())),
            )
            fetch, request = weights_pb2_grpc.WeightsStub(channel).Fetch, weights_pb2.FetchRequest()
            seconds = seconds_of(lambda: list(fetch(request, metadata=worker.metadata)))
            yield Row("Publish weights", size, grpc=seconds)
