"""What a checkpoint holds, and under which keys. Stored checkpoints depend on them."""

from dataclasses import dataclass

from sfbd.flow.gamma import Gamma
from sfbd.training.learner import Learner
from sfbd_services.trainer.flow.evaluations import EvalScheduler
from sfbd_services.trainer.flow.publisher import Publisher
from sfbd_services.trainer.flow.refresher import Refresher
from sfbd_services.trainer.flow.store import Store
from sfbd_services.trainer.observe.progress import Progress
from sfbd_services.trainer.run.checkpoint import Checkpoint
from sfbd_services.trainer.run.gate import Gate
from sfbd_services.trainer.run.job import Job
from sfbd_services.trainer.run.saver import Snapshot


@dataclass(frozen=True)
class SavedParts:
    job: Job
    progress: Progress
    learner: Learner
    publisher: Publisher
    store: Store
    refresher: Refresher
    evaluations: EvalScheduler
    gamma: Gamma
    gate: Gate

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

    def restore(self, checkpoint: Checkpoint) -> None:
        self.learner.load_state_dict(dict(checkpoint.arrays("learner")))
        self.publisher.load_arrays(checkpoint.arrays("published"))
        self.store.load_arrays(checkpoint.arrays("cache"))
        self.refresher.load_state_dict(checkpoint.state["refresher"])
        self.evaluations.load_state_dict(checkpoint.state["monitor"])
        self.gamma.load_state_dict(checkpoint.state["monitor"])
        if "gate" in checkpoint.state:  # Format 1 has none.
            self.gate.load_state_dict(checkpoint.state["gate"])
        self.progress.step = checkpoint.state["step"]
