"""A network's parameters as views of one vector.

An optimiser step, the EMA update and a snapshot are then one kernel each, whatever the depth.
"""

from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor, nn

_ALIGNMENT = 16


class Layout:
    """Where each parameter lies. The `hidden` ones come first, those of one shape together."""

    def __init__(self, network: nn.Module, hidden_weights: Sequence[nn.Parameter]) -> None:
        parameters, chosen = dict(network.named_parameters()), set(hidden_weights)
        hidden = [name for name, parameter in parameters.items() if parameter in chosen]
        self._places: dict[str, tuple[torch.Size, tuple[int, ...], int]] = {}
        self._stacks: list[tuple[int, int, tuple[int, int, int]]] = []
        self.size = 0

        def shape_of(name: str) -> torch.Size:
            return parameters[name].shape

        for shape, group in groupby(sorted(hidden, key=shape_of), shape_of):
            start, names = self.size, list(group)
            for name in names:
                self._place(name, parameters.pop(name), alignment=1)
            self._stacks.append((start, self.size, (len(names), shape[0], -1)))
        self.hidden_size = self.size
        for name, parameter in parameters.items():
            self._place(name, parameter, _ALIGNMENT)

    def _place(self, name: str, parameter: Tensor, alignment: int) -> None:
        self.size += -self.size % alignment
        self._places[name] = parameter.shape, parameter.stride(), self.size
        self.size += parameter.numel()

    def views(self, vector: Tensor) -> dict[str, Tensor]:
        """`vector` as parameters, by name."""
        return {name: vector.as_strided(*place) for name, place in self._places.items()}

    def matrices(self, vector: Tensor) -> list[Tensor]:
        """The hidden part of `vector` as stacks of matrices, each outputs x inputs."""
        return [vector[start:end].view(shape) for start, end, shape in self._stacks]

    def adopt(self, network: nn.Module) -> tuple[Tensor, Tensor]:
        """Move the network's parameters and gradients into two vectors, and return those."""
        weights = next(network.parameters()).new_zeros(self.size)
        gradients = torch.zeros_like(weights)
        views, gradient_views = self.views(weights), self.views(gradients)
        for name, parameter in network.named_parameters():
            parameter.data = views[name].copy_(parameter.data)
            parameter.grad = gradient_views[name]
        return weights, gradients
