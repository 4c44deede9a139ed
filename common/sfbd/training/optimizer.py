"""Adam, RAdam and Muon on flat vectors. A step that is not finite is skipped, on the device."""

import math

import torch
from torch import Tensor
from torch.optim.adam import adam

from sfbd.config.schema import Training
from sfbd.training.flat import Layout

_MOMENTUM = 0.9
_NEWTON_SCHULZ_STEPS = 4


class Optimizer:
    """Muon on the layout's hidden weights, and fused Adam on everything else."""

    def __init__(self, train: Training, layout: Layout, weights: Tensor, dtype: torch.dtype):
        self._train, self._layout, self._weights = train, layout, weights
        self._dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        self._beta2 = 0.99 if train.optimizer == "muon" else 0.999
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self.count, self._share = weights.new_zeros(()), weights.new_zeros(())

    def schedule(self, step: int, age: int) -> None:
        """Set the rates for `step`. `age` counts from the optimiser's fresh start."""
        if age == 0:
            for state in (self.mean, self.square, self.count):
                state.zero_()
        rate = learning_rate_share(self._train, step, age)
        if self._train.optimizer == "radam":
            rate *= radam_rectifier(age + 1, self._beta2)
        self._share.fill_(rate)

    def step(self, gradients: Tensor, failed: Tensor) -> None:
        """`failed` is 1 to skip and 0 to step. It launches the same kernels every time."""
        rest = slice(self._layout.hidden_size, None)
        adam(
            params=[self._weights[rest]],
            grads=[gradients[rest]],
            exp_avgs=[self.mean[rest]],
            exp_avg_sqs=[self.square[rest]],
            max_exp_avg_sqs=[],
            state_steps=[self.count],
            fused=True,
            found_inf=failed,
            amsgrad=False,
            beta1=_MOMENTUM,
            beta2=self._beta2,
            lr=self._train.learning_rate * self._share,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        if self._layout.hidden_size:
            self._muon(gradients, 1 - failed)

    def _muon(self, gradients: Tensor, passed: Tensor) -> None:
        """Nesterov momentum, orthogonalised (Jordan et al. 2024), with decoupled weight decay."""
        hidden = slice(self._layout.hidden_size)
        gradient = gradients[hidden].nan_to_num_(0, 0, 0).mul_(passed)
        gradient.lerp_(self.mean[hidden].lerp_(gradient, (1 - _MOMENTUM) * passed), _MOMENTUM)
        for stack in self._layout.matrices(gradients):
            stack.copy_(orthogonalise(stack.to(self._dtype)))
            if stack.shape[1] > stack.shape[2]:
                stack.mul_(math.sqrt(stack.shape[1] / stack.shape[2]))
        gradient.add_(self._weights[hidden], alpha=self._train.weight_decay)
        rate = self._train.muon_learning_rate * self._share
        self._weights[hidden].addcmul_(gradient, passed * rate, value=-1)


def orthogonalise(stack: Tensor) -> Tensor:
    """Push each matrix's singular values towards 1, by a quintic Newton-Schulz iteration."""
    if stack.shape[1] > stack.shape[2]:
        return orthogonalise(stack.mT).mT
    x = stack / (torch.linalg.matrix_norm(stack, keepdim=True) + 1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def learning_rate_share(train: Training, step: int, age: int) -> float:
    """A linear warm-up, a plateau, and a linear cool-down over the end of the run."""
    warm = (age + 1) / max(1, train.warmup_steps)
    return min(1.0, warm, (train.steps - step) / max(1.0, train.cooldown * train.steps))


def radam_rectifier(count: int, beta2: float) -> float:
    """RAdam is Adam at this share of the rate (Liu et al. 2020). Its first five steps are idle."""
    limit = 2 / (1 - beta2) - 1
    length = limit - 2 * count * beta2**count / (1 - beta2**count)
    if length <= 5:
        return 0.0
    return math.sqrt((length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length))
