"""`sfbd train` and `sfbd trainer`, which take the same options."""

import os
import re
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from sfbd.errors import FailedRun, SfbdError
from sfbd_services.addresses import Address
from sfbd_services.cli import options

if TYPE_CHECKING:
    from sfbd.config.settings import Settings

app = typer.Typer()

_REDIS_START_SECONDS = 20


@app.command("trainer", help="The trainer alone, for Compose, torchrun and Slurm. Workers dial in.")
@app.command("train", help="Train on this machine, or resume the run that is in --out.")
def train(
    context: typer.Context,
    datasets: Annotated[
        list[Path], typer.Argument(metavar="DATASET...", help="From `sfbd corrupt`.")
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The run's private folder.")
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="By default the network is fitted to the job."),
    ] = None,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, as TOML.")] = None,
    pairs: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="One setting.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the configuration, and do not train.")
    ] = False,
    method: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="online, sfbd, ambient, consistency or clean."),
    ] = None,
    gamma: Annotated[
        str | None, typer.Option(metavar="G|auto", help="The share of the cache refreshed a round.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For the weights and the batches.")] = None,
    steps: Annotated[
        int | None, typer.Option(help="All optimiser steps, with pretraining.")
    ] = None,
    time: Annotated[
        str | None, typer.Option(metavar="15m|2h", help="Fit the network and the steps to this.")
    ] = None,
    pretrain_steps: Annotated[int | None, typer.Option(help="Steps before the first fill.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Images a step, over all ranks.")] = None,
    init: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Start from our model, or a diffusers one.")
    ] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(metavar="E", help="Differential privacy, for each person of a dataset."),
    ] = None,
    delta: Annotated[
        float | None, typer.Option(metavar="D", help="Goes with --epsilon. By default 1e-7.")
    ] = None,
    device: options.Device = None,
    worker_batch_size: Annotated[
        int | None,
        typer.Option(min=1, help="Images in a worker's pass. Lower it if one runs out of memory."),
    ] = None,
    redis: Annotated[
        str | None, options.serving(metavar="URL", envvar="SFBD_REDIS", help="Keep the cache here.")
    ] = None,
    redis_password_file: Annotated[
        Path | None, options.serving(metavar="FILE", help="Holds Redis's password.")
    ] = None,
    metrics: options.Metrics = None,
    metrics_certificate: options.Certificate = None,
    trusted_network: options.Trusted = False,
    listen: Annotated[
        str, options.serving(metavar="HOST:PORT", help="TLS beyond loopback.")
    ] = "127.0.0.1:0",
    advertise: Annotated[
        str | None, options.serving(metavar="HOST:PORT", help="Where workers should dial.")
    ] = None,
    worker_file: Annotated[
        Path | None, options.serving(metavar="FILE", help="Also write worker.json here.")
    ] = None,
    linger: Annotated[
        float, options.serving(min=0, metavar="SECONDS", help="Go on serving after the end.")
    ] = 0,
    end_file: Annotated[
        Path | None,
        options.serving(
            metavar="FILE",
            help="Create it once the run is over: finished, failed or stopped by an admin.",
        ),
    ] = None,
) -> None:
    _hide_password(redis)
    from sfbd.config.settings import gather, read_pair
    from sfbd_services.metrics import MetricsEndpoint

    alone = context.info_name == "trainer"
    if alone and worker_batch_size:
        raise SfbdError("`sfbd trainer` starts no workers: give each its own --batch-size")
    endpoint = MetricsEndpoint.parse(metrics, metrics_certificate, trusted_network)
    asked = gather(
        config,
        {key: value for pair in pairs or [] for key, value in read_pair(pair).items()},
        preset=preset,
        method=method,
        gamma=gamma,
        seed=seed,
        steps=steps,
        time=time,
        pretrain_steps=pretrain_steps,
        batch_size=batch_size,
        init=init,
        epsilon=epsilon,
        delta=delta,
    )
    if dry_run:
        return _print_plan(datasets, out, asked, device, alone)
    if out is None:
        raise SfbdError("give --out RUN, a folder for the run")

    from sfbd_services.cache.redis_server import RedisServer
    from sfbd_services.local.training import show_progress, train_locally
    from sfbd_services.trainer.hosting import Companion, Hosting
    from sfbd_services.trainer.observe.metrics import TrainerMetrics
    from sfbd_services.trainer.service import run_trainer

    companions: list[Companion] = [show_progress]
    if endpoint:
        companions.insert(
            0, lambda run: endpoint.serving(TrainerMetrics(run.config, run.status, run.guarantee))
        )
    wait = _REDIS_START_SECONDS if alone else 0
    hosting = Hosting(
        device=device,
        redis=RedisServer(redis, redis_password_file, trusted_network, wait) if redis else None,
        listen=Address.parse(listen),
        advertise=advertise and str(Address.parse(advertise)),
        worker_file=worker_file,
        linger_seconds=linger,
        companions=companions,
    )
    run = run_trainer if alone else partial(train_locally, worker_batch_size=worker_batch_size)
    try:
        if not run(datasets, out, asked, hosting):
            return None
    except FailedRun:
        if end_file:
            end_file.touch()
        raise
    print(f"model: {out / 'model'}", flush=True)
    if end_file:
        end_file.touch()
    return None


def _hide_password(url: str | None) -> None:
    """Anyone can read a process's arguments, so start again with the URL in the environment."""
    if not url or not re.search("://.*@|[?&]password=", url):
        return
    words = sys.orig_argv
    if not {url, f"--redis={url}"} & set(words):
        return
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise SfbdError("anyone can read torchrun's arguments: use --redis-password-file FILE")
    kept = [
        word
        for before, word in pairwise(["", *words])
        if "--redis" not in (before, word.partition("=")[0])
    ]
    os.execve(sys.executable, kept, os.environ | {"SFBD_REDIS": url})


def _print_plan(
    datasets: list[Path], out: Path | None, asked: "Settings", device: str | None, alone: bool
) -> None:
    import torch

    from sfbd.config.settings import toml_lines
    from sfbd.device import named_gpu, pick_device
    from sfbd.training.pace import measure_pace
    from sfbd.training.request import Measure
    from sfbd.training.resolve import Machine
    from sfbd_services.trainer.ranks import Ranks
    from sfbd_services.trainer.run.cover import check_cover, open_cover
    from sfbd_services.trainer.run.job import open_pool, plan_job
    from sfbd_services.trainer.run.run_folder import RunFolder

    def cannot_measure(*_: object) -> NoReturn:
        raise SfbdError("--time is measured on the GPU, and this machine has none: give --steps")

    pool = open_pool(datasets)
    if unspent := check_cover(pool, out, asked):
        print(*(line for line in toml_lines(unspent) if line.split()[0] in asked), sep="\n")
        print("# The rest is fitted to the stand-ins, which only a real run may draw.")
        return
    if cover := open_cover(pool, out, asked):
        pool, asked = cover.pool, cover.asked
    measure: Measure
    if device and device != "cpu" and not torch.cuda.device_count():
        named_gpu(device)
        machine, measure = Machine(gpu=True, own_workers=not alone), cannot_measure
    else:
        ranks = Ranks(pick_device(device))
        machine = Machine.of(ranks.device, 1, not alone)
        measure = partial(measure_pace, pool, ranks)
    job = plan_job(pool, RunFolder(out) if out else None, asked, machine, measure)
    print(*toml_lines(job.config), sep="\n")
    print(f"# images: {len(job.pool.noisy):,} noisy and {len(job.pool.clean):,} clean")
    print(f"# held out for the membership test: {len(job.pool.unseen):,} more")
    print(f"# trains on: {job.mixture.describe()}")
    print(f"# parameters: {job.count_parameters():,}")
