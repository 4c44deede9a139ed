"""What training needs to know of any network."""

from abc import ABC, abstractmethod

from torch import nn


class Backbone(nn.Module, ABC):
    @abstractmethod
    def hidden_weights(self) -> list[nn.Parameter]:
        """The matrices that Muon moves. Adam moves every other parameter."""

    def _convolutions_but(self, *outer: nn.Module) -> list[nn.Parameter]:
        """For networks whose hidden layers are all the convolutions that touch no pixel."""
        inner = (layer for layer in self.modules() if layer not in outer)
        return [layer.weight for layer in inner if isinstance(layer, nn.Conv2d)]  # type: ignore[misc]
