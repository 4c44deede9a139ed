"""The whole system on one machine: `sfbd train`, and `sfbd_services.train`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from sfbd.config.settings import Settings, gather
from sfbd.device import pick_device
from sfbd.errors import SfbdError
from sfbd.measures.features import extractor_name
from sfbd.measures.weights import fetch_weights
from sfbd.training.compiling import compiles
from sfbd_services.cache.redis_server import RedisServer
from sfbd_services.local.supervisor import own_workers
from sfbd_services.periodic import repeating
from sfbd_services.report.display import status_display
from sfbd_services.rpc.status import status_fields
from sfbd_services.trainer.flow.board import Role
from sfbd_services.trainer.hosting import Hosting, Running
from sfbd_services.trainer.service import run_trainer

type PathLike = str | os.PathLike[str]


def train(
    datasets: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    method: str | None = None,
    gamma: float | str | None = None,
    seed: int | None = None,
    steps: int | None = None,
    time: str | float | None = None,
    pretrain_steps: int | None = None,
    batch_size: int | None = None,
    init: PathLike | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    redis: str | None = None,
    device: str | None = None,
    worker_batch_size: int | None = None,
    progress: bool = False,
) -> Path:
    """Train in the folder `out`, or resume the run that is there, and return the model's folder.

    The options are those of `sfbd train`, with `settings` for its `--set` pairs. `time` is text
    such as "15m", or seconds. With `progress` it shows the status on standard error.
    """
    asked = gather(
        Path(config) if config else None,
        settings or {},
        preset=preset,
        method=method,
        gamma=gamma,
        seed=seed,
        steps=steps,
        time=time,
        pretrain_steps=pretrain_steps,
        batch_size=batch_size,
        init=init and str(init),
        epsilon=epsilon,
        delta=delta,
    )
    paths = [datasets] if isinstance(datasets, str | os.PathLike) else datasets
    hosting = Hosting(
        device, RedisServer(redis) if redis else None, companions=[show_progress] * progress
    )
    return train_locally(
        [Path(path) for path in paths], Path(out), asked, hosting, worker_batch_size
    )


@contextmanager
def show_progress(run: Running) -> Iterator[None]:
    with status_display(stderr=True) as show:
        guarded = run.inbox.guard("the display")(lambda: show(status_fields(run.status())))
        with repeating(guarded, 0.5, "display"):
            yield


def train_locally(
    datasets: Sequence[Path],
    out: Path,
    asked: Settings,
    hosting: Hosting,
    worker_batch_size: int | None = None,
) -> Path:
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise SfbdError("under torchrun, use `sfbd trainer`, with `sfbd denoiser` beside it")
    device = pick_device(hosting.device)
    if device.type == "cuda" and not hosting.device:
        # The workers get a spare GPU, if there is one.
        device = pick_device(f"cuda:{torch.cuda.device_count() - 1}")

    def workers(run: Running) -> AbstractContextManager[None]:
        config, options = run.config, dict[Role, list[str]]()
        shared = [f"--device={device}"]
        if worker_batch_size:
            shared.append(f"--batch-size={worker_batch_size}")
        if device.type == "cuda":
            shared.append(f"--precision={config.train.precision}")
        if config.has_cache:
            options[Role.DENOISER] = [*shared]
            if not compiles(config, device):
                options[Role.DENOISER].append("--no-compile")
        if config.eval.every:
            options[Role.EVALUATOR] = [*shared]
            name, given = extractor_name(config.eval.extractor, device), config.eval.weights
            # Now, so that a missing download stops the run before it has trained.
            if weights := fetch_weights(name, Path(given) if given else None):
                options[Role.EVALUATOR].append(f"--extractor-weights={weights}")
        return own_workers(run, options)

    hosting = replace(hosting, own_workers=True, companions=[workers, *hosting.companions])
    run_trainer(datasets, out, asked, hosting)
    return out / "model"
