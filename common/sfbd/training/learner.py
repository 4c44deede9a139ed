"""The M-Proj step of Algorithm 1: one optimiser step, which never waits for the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sfbd.config.schema import Config
from sfbd.device import SMALLER, out_of_memory, pick_dtype
from sfbd.diffusion.precondition import build_predictor
from sfbd.model.files import ModelSpec
from sfbd.training.batch import Batch
from sfbd.training.compiling import compiled, compiles
from sfbd.training.ema import ema_weight
from sfbd.training.flat import Layout
from sfbd.training.objective import Predict, batch_losses
from sfbd.training.optimizer import Optimizer
from sfbd.training.replay import Replayed
from sfbd.training.team import Team


class Learner:
    def __init__(
        self, config: Config, spec: ModelSpec, team: Team, init: dict[str, Tensor] | None = None
    ) -> None:
        self._config, self._team = config, team
        train, device = config.train, team.device
        dtype = pick_dtype(device, train.precision)
        torch.manual_seed(config.seed)
        self._predictor = build_predictor(spec.network, spec.scale, spec.shape, len(spec.classes))
        self._predictor.load_state_dict(init or {}, strict=False)
        self._predictor.place(device, dtype)
        hidden = self._predictor.network.hidden_weights() if train.optimizer == "muon" else []
        self._layout = Layout(self._predictor, hidden)
        weights, self._gradients = self._layout.adopt(self._predictor)
        self._optimizer = Optimizer(train, self._layout, weights, dtype)
        self._vectors = {
            "weights": weights,
            "ema": weights.clone(),
            "mean": self._optimizer.mean,
            "square": self._optimizer.square,
        }
        self._buffers = {
            name: value
            for name, value in self._predictor.state_dict().items()
            if name not in self._layout.views(weights)
        }
        # float16 gradients underflow unless the loss is scaled up.
        self._scales_loss = dtype == torch.float16
        self._loss_scale = weights.new_tensor(2.0**12 if self._scales_loss else 1.0)
        self._tally = weights.new_zeros(3)
        self._loss, self._ema_weight = weights.new_zeros(()), weights.new_zeros(())
        self._forward: Predict = self._predictor
        self._accumulate: Callable[..., None] = self._add_gradient
        self._update: Callable[[], None] = self._move_weights

    def start(self) -> None:
        """Take rank 0's state, and make ready to step. Every rank calls this once."""
        train, device = self._config.train, self._team.device
        for tensor in (*self._vectors.values(), *self._others().values()):
            self._team.share_tensor(tensor)
        if compiles(self._config, device):
            self._forward = compiled(self._predictor, device)
        if device.type == "cuda":
            torch.backends.cudnn.benchmark = True
            # The consistency loss takes a different number of rows at every step.
            if train.compile != "off" and self._config.method != "consistency":
                self._accumulate = Replayed(self._add_gradient, device)
                self._update = Replayed(self._move_weights, device)

    def step(self, step: int, batch: Batch) -> None:
        config, train, team = self._config, self._config.train, self._team
        # Seeded afresh, so that a checkpoint needs no random state beyond the step.
        seed = int(np.random.SeedSequence([config.seed, step, team.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if team.device.type == "cuda":
            torch.cuda.manual_seed(seed)

        self._gradients.zero_()
        self._loss.zero_()
        size = min(train.micro_batch, len(batch.images))
        with out_of_memory(f"lower train.micro_batch from {size}" if size > 1 else SMALLER):
            for part in batch.split(size):
                self._accumulate(*part)
        # Not DDP, which would cut a compiled network into a graph for nearly every parameter.
        team.average(self._gradients)
        self._optimizer.schedule(step, self._optimizer_age(step))
        self._ema_weight.fill_(ema_weight(train, step))
        self._update()

    def _add_gradient(self, *part: Tensor) -> None:
        losses = batch_losses(
            self._config, Batch(*part), self._predictor.variance, self._forward, self._teacher
        )
        # The ranks are averaged, and their shares of the batch may be unequal.
        loss = losses.sum() * (self._team.size / self._config.train.batch_size)
        (loss * self._loss_scale).backward()
        self._loss += loss.detach()

    def _move_weights(self) -> None:
        # The gradients are the same on every rank, so all skip a bad step together.
        if self._scales_loss:
            self._gradients /= self._loss_scale
        passed = self._gradients.dot(self._gradients).isfinite()
        if self._scales_loss:
            self._loss_scale *= torch.where(passed, 2 ** (1 / 1000), 0.5)
        failed = (~passed).float()
        self._optimizer.step(self._gradients, failed)
        self._vectors["ema"].lerp_(self._vectors["weights"], self._ema_weight)
        self._tally += torch.stack([torch.where(passed, self._loss, 0), 1 - failed, failed])

    def take_tally(self) -> tuple[float, int, int]:
        """Since the last call: the sum of the loss, the steps taken, and the steps skipped."""
        loss, taken, skipped = self._tally.tolist()
        self._tally.zero_()
        return loss, int(taken), int(skipped)

    def ema_on_device(self) -> dict[str, Tensor]:
        """A copy of the averaged model, for which the host does not wait."""
        return self._layout.views(self._vectors["ema"].clone()) | self._buffers

    def ema_weights(self) -> dict[str, np.ndarray]:
        """A copy of the averaged model."""
        return {name: view.cpu().numpy() for name, view in self.ema_on_device().items()}

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy, by the parameters' names."""
        vectors = {kind: v.to("cpu", copy=True) for kind, v in self._vectors.items()}
        others = {name: value.to("cpu", copy=True) for name, value in self._others().items()}
        return {name: value.numpy() for name, value in (self._named(vectors) | others).items()}

    def load_state_dict(self, state: dict[str, np.ndarray]) -> None:
        for name, tensor in (self._named(self._vectors) | self._others()).items():
            tensor.copy_(torch.from_numpy(state[name]))

    def _named(self, vectors: dict[str, Tensor]) -> dict[str, Tensor]:
        return {
            f"{kind}/{name}": view
            for kind, vector in vectors.items()
            for name, view in self._layout.views(vector).items()
        }

    def _others(self) -> dict[str, Tensor]:
        buffers = {f"buffers/{name}": value for name, value in self._buffers.items()}
        return buffers | {"count": self._optimizer.count, "loss_scale": self._loss_scale}

    def _optimizer_age(self, step: int) -> int:
        """The original SFBD starts a new optimiser every round."""
        since = step - self._config.train.pretrain_steps
        if self._config.method != "sfbd" or since < 0:
            return step
        return since % self._config.flow.round_steps

    def _teacher(self, *inputs: Tensor) -> Tensor:
        self._predictor.eval()
        average = self._layout.views(self._vectors["ema"])
        prediction = torch.func.functional_call(self._predictor, average, inputs)
        self._predictor.train()
        return prediction
