"""The processes that take one optimiser step together."""

from dataclasses import dataclass

import torch
import torch.distributed as dist


@dataclass(frozen=True)
class Team:
    """By default this process alone, and nothing is sent."""

    device: torch.device
    rank: int = 0
    size: int = 1

    def share_tensor(self, tensor: torch.Tensor) -> None:
        """Overwrite `tensor` with rank 0's."""
        if self.size > 1:
            dist.broadcast(tensor, 0)

    def average(self, tensor: torch.Tensor) -> None:
        """Overwrite `tensor` with its mean over the ranks."""
        if self.size > 1:
            dist.all_reduce(tensor.div_(self.size))
