"""What to train: the datasets, the resolved configuration, and where to start from."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sfbd.config.migration import migrated
from sfbd.config.schema import Config
from sfbd.config.settings import Settings, settings_of, validate
from sfbd.data.dataset import open_dataset
from sfbd.data.pool import Pool
from sfbd.diffusion.precondition import build_predictor
from sfbd.errors import SfbdError
from sfbd.model.files import ModelSpec
from sfbd.model.record import Ancestor, Guarantee
from sfbd.privacy.guard import check_testable
from sfbd.training.budget import most_steps
from sfbd.training.mixture import Mixture, Used
from sfbd.training.request import FIXED_FOR_A_RUN, Measure, Request
from sfbd.training.resolve import Machine, largest_task
from sfbd.training.warm_start import first_weights, read_start
from sfbd_services.trainer.run.checkpoint import Checkpoint, newest_checkpoint
from sfbd_services.trainer.run.cover import Cover
from sfbd_services.trainer.run.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    config: Config
    pool: Pool
    request: Request
    checkpoint: Checkpoint | None = None
    init: dict[str, Tensor] | None = None
    ancestors: tuple[Ancestor, ...] = ()
    start: Used = field(default_factory=Used)
    cover: Cover | None = None
    """Under `--epsilon`. Then `pool` is of stand-ins."""

    @property
    def guarantee(self) -> Guarantee | None:
        return self.cover.guarantee if self.cover else None

    @property
    def spec(self) -> ModelSpec:
        return ModelSpec.of(self.config, self.pool)

    @property
    def mixture(self) -> Mixture:
        return Mixture(self.config, self.pool, self.start)

    def count_parameters(self) -> int:
        spec = self.spec
        predictor = build_predictor(spec.network, spec.scale, spec.shape, len(spec.classes))
        return sum(map(torch.numel, predictor.parameters()))

    def identity(self) -> dict[str, Any]:
        """What a checkpoint or another rank needs to rebuild this job."""
        return {
            "settings": settings_of(self.config),
            "request": asdict(self.request),
            "start": self.start,
            "datasets": self.pool.fingerprints,
            "by_person": self.pool.by_person,
        }


def open_pool(datasets: Sequence[Path]) -> Pool:
    return Pool([open_dataset(path) for path in datasets])


def plan_job(
    pool: Pool, folder: RunFolder | None, asked: Settings, machine: Machine, measure: Measure
) -> Job:
    """A new job, or the one in `folder` with the changes `asked`."""
    checkpoint = newest_checkpoint(folder.checkpoints) if folder else None
    if folder and checkpoint:
        job = _resumed(pool, checkpoint, asked, machine, f"the run in {folder.path}")
        _check_workable(job.config, job.pool, machine)
        return _explained(job)
    start = read_start(str(asked["init"]), pool.shape) if asked.get("init") else None
    request = Request(asked, start.settings if start else {})
    _check_workable(request.resolve(pool, machine), pool, machine)
    request = request.fitted_to_time(pool, machine, measure)
    config = request.resolve(pool, machine)
    if "method" in request.measured:
        log.info("--time is too short to denoise every image, so the method is ambient")
    pool = _arranged(pool, config)
    ancestors = start.ancestors if start else ()
    return _explained(
        Job(config, pool, request, None, first_weights(config, pool, start), ancestors)
    )


def rebuild_job(pool: Pool, identity: dict[str, Any], owner: str) -> Job:
    if identity["datasets"] != pool.fingerprints:
        raise SfbdError(f"{owner} has different datasets from those given: give another --out")
    stored = migrated(identity)
    config = validate(stored["settings"])
    pool = _arranged(pool, config, stored["by_person"])
    return Job(config, pool, Request(**stored["request"]), start=Used(*stored["start"]))


def _resumed(
    pool: Pool, checkpoint: Checkpoint, asked: Settings, machine: Machine, owner: str
) -> Job:
    stored, step = rebuild_job(pool, checkpoint.state, owner), checkpoint.state["step"]
    before = settings_of(stored.config)
    wished = settings_of(validate(before | asked, whole=False))
    for key in asked:
        if (
            key.startswith((*FIXED_FOR_A_RUN, "train.pretrain_steps"))
            and wished[key] != before[key]
        ):
            raise SfbdError(
                f"{owner} has {key} = {before[key]}, which cannot change to {wished[key]}: "
                "give another --out"
            )
    if wished["train.steps"] < step:
        raise SfbdError(f"{owner} has already taken {step} steps")
    used = stored.mixture.used(step)
    request, config = stored.request.changed(asked, stored.config, used, pool, machine)
    if request.measured and (config.train.seconds or 0) > before["train.seconds"]:
        skipped = "--time was too short to denoise every image" * ("method" in request.measured)
        log.info(
            "the run keeps the network's width, and the method %s, that it began with%s. "
            "A new --out would fit them to this --time",
            config.method,
            f": its first {skipped}" * bool(skipped),
        )
    if config.train.steps < wished["train.steps"]:
        log.info("its budgets or its --time now end the run at step %d", config.train.steps)
    # What is left of the budgets is spread over what is left of the run.
    start = stored.start if config == stored.config else used
    return Job(config, stored.pool, request, checkpoint, start=start)


def _explained(job: Job) -> Job:
    config = job.config
    if job.request.measured and config.train.steps == most_steps(config, job.pool):
        log.info("the run will end before its --time: more would teach it who took part")
    if config.privacy.limit < 1 and (overrun := job.mixture.overrun()) > 1:
        log.warning(
            "%d steps use the images %.1f times as often as is known to be safe, so the model may "
            "copy them or fail its membership test: --steps %d would keep to the budgets",
            config.train.steps,
            overrun,
            most_steps(config, job.pool),
        )
    return job


def _arranged(pool: Pool, config: Config, by_person: bool = True) -> Pool:
    unseen = config.privacy.unseen
    return pool.arranged(conditional=config.conditional, unseen=unseen, by_person=by_person)


def _check_workable(config: Config, pool: Pool, machine: Machine) -> None:
    train = config.train
    if train.batch_size < machine.ranks:
        raise SfbdError(f"a batch of {train.batch_size} cannot be shared by {machine.ranks} ranks")
    if not len(pool.clean):
        for needs_clean, setting in (
            (config.method == "clean", "--method clean"),
            (train.pretrain == "clean", "train.pretrain = clean"),
            (config.flow.clean_weight > 0, "flow.clean_weight above 0"),
        ):
            if needs_clean:
                raise SfbdError(f"{setting} needs clean images, and the dataset has none")
    if config.flow.task_size > (most := largest_task(pool.shape)):
        raise SfbdError(f"flow.task_size is at most {most} for images of this size")
    check_testable(config, pool)
