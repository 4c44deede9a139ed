"""Rank 0's parts, and what a checkpoint holds of them. Stored checkpoints depend on the keys."""

import torch

from sfbd.flow.gamma import Gamma
from sfbd.training.learner import Learner
from sfbd_services.cache.redis_cache import RedisCache
from sfbd_services.trainer.flow.board import Board, Role
from sfbd_services.trainer.flow.drift import DriftGauge
from sfbd_services.trainer.flow.evaluations import EvalResult, EvalScheduler
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.flow.refresher import Denoised, Refresher
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.inbox import Inbox
from sfbd_services.trainer.run.checkpoint import Checkpoint
from sfbd_services.trainer.run.gate import Gate
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.run.progress import Progress
from sfbd_services.trainer.run.run_folder import OwnFolder
from sfbd_services.trainer.run.saver import Saver, Snapshot


class State:
    """It belongs to the training thread. Others get only the inbox, boards and publisher."""

    def __init__(
        self,
        job: Job,
        folder: OwnFolder,
        learner: Learner,
        shared: RedisCache | None,
        device: torch.device,
        inbox: Inbox,
        own_workers: bool,
    ) -> None:
        config, flow, pool = job.config, job.config.flow, job.pool
        self.job, self.config, self.folder, self.learner = job, config, folder, learner
        self.inbox, self.own_workers, self.progress = inbox, own_workers, Progress()
        self.denoisers = Board[Denoised](Role.DENOISER, flow, inbox, own_workers)
        self.evaluators = Board[EvalResult](Role.EVALUATOR, flow, inbox, own_workers)
        self.boards = self.denoisers, self.evaluators
        self.publisher = Publisher(job.spec, learner.ema_on_device, self.boards)
        self.gamma = Gamma(flow.gamma_initial, flow.gamma_ceiling, flow.gamma_memory, flow.gamma)
        slots = len(pool.noisy) if config.has_cache else 0
        self.store = Store(slots, pool.shape, shared, inbox, folder.path)
        self.refresher = Refresher(config, self.denoisers, self.publisher, self.store)
        self.evaluations = EvalScheduler(config, self.evaluators, self.publisher, self.gamma)
        self.drift, self.gate = DriftGauge(pool.noisy, self.store), Gate(job, device, inbox)
        self.saver = Saver(job, folder, self.snapshot, inbox)
        if job.checkpoint:
            self._restore(job.checkpoint)
        self.publisher.publish(self.progress.step)

    def snapshot(self, asked_for: bool) -> Snapshot:
        step, weights = self.progress.step, self.learner.ema_weights()
        model = weights if self.gate.admits(step, weights, insist=asked_for) else None
        state = self.job.identity() | {
            "step": step,
            "refresher": self.refresher.state_dict(),
            "monitor": self.evaluations.state_dict() | self.gamma.state_dict(),
            "gate": self.gate.state_dict(),
        }
        groups = {
            "learner": self.learner.state_dict().items(),
            "published": self.publisher.arrays(),
            "cache": self.store.freeze(),
        }
        arrays = ((f"{group}/{name}", array) for group in groups for name, array in groups[group])
        return Snapshot(
            step=step,
            state=state,
            arrays=arrays,
            model=model,
            model_step=self.gate.model_step,
            record=self.gate.record(),
            failed=self.gate.has_failed,
            figures=dict(self.evaluations.latest),
            release=self.store.thaw,
        )

    def _restore(self, checkpoint: Checkpoint) -> None:
        self.learner.load_state_dict(dict(checkpoint.arrays("learner")))
        self.publisher.load_arrays(checkpoint.arrays("published"))
        self.store.load_arrays(checkpoint.arrays("cache"))
        self.refresher.load_state_dict(checkpoint.state["refresher"])
        self.evaluations.load_state_dict(checkpoint.state["monitor"])
        self.gamma.load_state_dict(checkpoint.state["monitor"])
        if "gate" in checkpoint.state:  # Format 1 has none.
            self.gate.load_state_dict(checkpoint.state["gate"])
        self.progress.step = checkpoint.state["step"]
