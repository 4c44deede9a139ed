"""What to train: the datasets, the resolved configuration, and where to start from."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sfbd.config.resolve import Machine, for_new_length, largest_task, resolve
from sfbd.config.schema import Config
from sfbd.config.settings import Settings, settings_of, validate
from sfbd.data.dataset import open_dataset
from sfbd.data.pool import Pool
from sfbd.diffusion.precondition import Denoiser
from sfbd.errors import SfbdError
from sfbd.model.files import ModelSpec
from sfbd.training.warm_start import read_start
from sfbd_services.trainer.run.checkpoint import Checkpoint, newest_checkpoint
from sfbd_services.trainer.run.run_folder import RunFolder

_FIXED_FOR_A_RUN = (
    *("preset", "method", "init", "conditional", "network.", "scale."),
    *("train.optimizer", "train.pretrain_steps"),
)


@dataclass(frozen=True)
class Job:
    config: Config
    pool: Pool
    checkpoint: Checkpoint | None = None
    init: dict[str, Tensor] | None = None

    @property
    def spec(self) -> ModelSpec:
        config = self.config
        return ModelSpec(
            shape=self.pool.shape,
            classes=self.pool.classes,
            unlabelled=int((self.pool.noisy.labels < 0).sum()),
            network=config.network,
            scale=config.scale,
            denoise=config.denoise,
            sample=config.sample,
        )

    def count_parameters(self) -> int:
        spec = self.spec
        denoiser = Denoiser(spec.network, spec.scale, spec.shape, len(spec.classes))
        return sum(map(torch.numel, denoiser.parameters()))

    def identity(self) -> dict[str, Any]:
        """What a checkpoint or another rank needs to rebuild this job."""
        return {"settings": settings_of(self.config), "datasets": self.pool.fingerprints}


def open_pool(datasets: Sequence[Path]) -> Pool:
    return Pool([open_dataset(path) for path in datasets])


def plan_job(pool: Pool, folder: RunFolder | None, asked: Settings, machine: Machine) -> Job:
    """A new job, or the one in `folder` with the changes `asked`."""
    checkpoint = newest_checkpoint(folder.checkpoints) if folder else None
    if folder and checkpoint:
        stored, step = checkpoint.state["settings"], checkpoint.state["step"]
        steps = validate(stored | asked).train.steps
        stored = stored | for_new_length(validate(stored), steps, step)
        owner = f"the run in {folder.path}"
        job = rebuild_job(pool, checkpoint.state, owner, stored | asked, checkpoint)
        for key, value in settings_of(job.config).items():
            if key.startswith(_FIXED_FOR_A_RUN) and value != stored.get(key, value):
                raise SfbdError(
                    f"the run in {folder.path} has {key} = {stored[key]}, which cannot change to "
                    f"{value}: give another --out"
                )
        if steps < step:
            raise SfbdError(f"the run in {folder.path} has already taken {step} steps")
    else:
        start = read_start(str(asked["init"]), pool.shape) if asked.get("init") else None
        config = resolve(asked, pool, machine, start.settings if start else {})
        pool = pool if config.conditional else pool.without_classes()
        job = Job(config, pool, init=start.weights_for(pool.classes) if start else None)
    _check_workable(job, machine)
    return job


def rebuild_job(
    pool: Pool,
    identity: dict[str, Any],
    owner: str,
    changes: Settings | None = None,
    checkpoint: Checkpoint | None = None,
) -> Job:
    if identity["datasets"] != pool.fingerprints:
        raise SfbdError(f"{owner} has different datasets from those given: give another --out")
    config = validate(identity["settings"] | (changes or {}))
    return Job(config, pool if config.conditional else pool.without_classes(), checkpoint)


def _check_workable(job: Job, machine: Machine) -> None:
    config, train = job.config, job.config.train
    if train.batch_size < machine.ranks:
        raise SfbdError(f"a batch of {train.batch_size} cannot be shared by {machine.ranks} ranks")
    if config.has_cache and train.pretrain_steps > train.steps:
        raise SfbdError(
            f"--steps counts pretraining too: {train.steps} is fewer than the "
            f"{train.pretrain_steps} of --pretrain-steps"
        )
    if not len(job.pool.clean):
        for needs_clean, setting in (
            (config.method == "clean", "--method clean"),
            (train.pretrain == "clean", "train.pretrain = clean"),
            (config.flow.clean_weight > 0, "flow.clean_weight above 0"),
        ):
            if needs_clean:
                raise SfbdError(f"{setting} needs clean images, and the dataset has none")
    if config.flow.task_size > (most := largest_task(job.pool.shape)):
        raise SfbdError(f"flow.task_size is at most {most} for images of this size")
