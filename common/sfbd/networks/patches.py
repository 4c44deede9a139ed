"""U-Nets built for quality per second. They work on patches, and their skips add."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfbd.config.schema import Network
from sfbd.networks.backbone import Backbone
from sfbd.networks.layers import Attention, Conditioning, GroupNorm, conv, pad_to_multiple


class SpectralBlock(nn.Module):
    """Widens through 3 x 3, is scaled and shifted by the condition, and narrows through 1 x 1.

    It has no normalisation, which would hide from the network how strong the signal is.
    """

    def __init__(self, channels: int, condition: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.conv_in = conv(channels, 2 * channels)
        self.conv_out = conv(2 * channels, channels, 1, gain=1e-5)
        self.modulate = nn.Linear(condition, 4 * channels)

    def prepare(self, x: Tensor) -> Tensor:
        return x

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulate(condition)[:, :, None, None].chunk(2, 1)
        h = F.silu(torch.addcmul(shift, self.conv_in(self.prepare(x)), 1 + scale))
        return self.conv_out(F.dropout(h, self.dropout, self.training)).add_(x)


class PlainBlock(SpectralBlock):
    """Normalises first, and has two 3 x 3 convolutions of one width."""

    def __init__(self, channels: int, condition: int, dropout: float) -> None:
        nn.Module.__init__(self)
        self.dropout = dropout
        self.norm = GroupNorm(channels // 16, channels)
        self.conv_in, self.conv_out = conv(channels, channels), conv(channels, channels, gain=1e-5)
        self.modulate = nn.Linear(condition, 2 * channels)

    def prepare(self, x: Tensor) -> Tensor:
        return F.silu(self.norm(x))


class AttentionBlock(Attention):
    """Lets distant parts of an image agree, which convolutions learn slowly."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, GroupNorm(1, channels), heads=channels // math.gcd(channels, 32))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x).add_(x)


class Stage(nn.ModuleList):
    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        for block in self:
            x = block(x, condition)
        return x


class PatchUNet(Backbone):
    """F of the preconditioning. It gives `outputs` values for each of the image's."""

    def __init__(
        self,
        network: Network,
        shape: tuple[int, int, int],
        conditioning: Conditioning,
        block: Callable[[int, int, float], nn.Module],
        outputs: int,
    ) -> None:
        super().__init__()
        self.patch = network.patch
        widths = [network.width * multiplier for multiplier in network.multipliers]
        values = shape[0] * self.patch**2
        rows, columns = (-(-side // self.patch) for side in shape[1:])

        def stages(levels: int) -> nn.ModuleList:
            return nn.ModuleList(
                Stage(block(width, conditioning.width, network.dropout) for _ in range(count))
                for width, count in zip(widths[:levels], network.blocks, strict=False)
            )

        self.conditioning = conditioning
        self.stem = conv(values, widths[0])
        self.position = nn.Parameter(torch.zeros(1, widths[0], rows, columns))
        self.down, self.up = stages(len(widths)), stages(len(widths) - 1)
        if network.attention:
            coarsest = cast(Stage, self.down[-1])
            for index in reversed(range(0, network.blocks[-1], 2)):
                coarsest.insert(index + 1, AttentionBlock(widths[-1]))
        self.halve = nn.ModuleList(conv(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.expand = nn.ModuleList(conv(b, 4 * a, 1) for a, b in pairwise(widths))
        self.head = conv(widths[0], outputs * values, gain=1e-5)

    def hidden_weights(self) -> list[nn.Parameter]:
        return self._convolutions_but(self.stem, self.head)

    def before_head(self, h: Tensor, condition: Tensor) -> Tensor:
        return h

    def forward(
        self,
        x: Tensor,
        level: Tensor,
        labels: Tensor,
        augment: Tensor,
        guidance: Tensor | None = None,
    ) -> Tensor:
        condition = self.conditioning(level, labels, augment)
        if guidance is not None:
            # To first order, this is what a second pass with no class would give.
            anything = self.conditioning(level, torch.full_like(labels, -1), augment)
            condition = anything + guidance[:, None].to(anything.dtype) * (condition - anything)
        patches = F.pixel_unshuffle(pad_to_multiple(x, self.patch), self.patch)
        h = self.stem(patches.contiguous(memory_format=torch.channels_last))
        h, skips = h + self.position.to(h.dtype), []
        for index, stage in enumerate(self.down):
            if index:
                skips.append(h)
                h = self.halve[index - 1](pad_to_multiple(h, 2))
            h = stage(h, condition)
        for expand, stage in zip(self.expand[::-1], self.up[::-1], strict=True):
            skip = skips.pop()
            h = skip + _crop(F.pixel_shuffle(expand(h), 2), skip)
            h = stage(h, condition)
        return _crop(F.pixel_shuffle(self.head(self.before_head(h, condition)), self.patch), x)


class PlainUNet(PatchUNet):
    def __init__(self, network: Network, shape: tuple[int, int, int], classes: int) -> None:
        conditioning = Conditioning(2 * network.width, 2 * network.width, classes, "positional")
        super().__init__(network, shape, conditioning, PlainBlock, outputs=1)


class SpectralUNet(PatchUNet):
    """The default. Its two outputs are a correction and a gate: see `SpectralPredictor`."""

    def __init__(self, network: Network, shape: tuple[int, int, int], classes: int) -> None:
        conditioning = Conditioning(2 * network.width, 2 * network.width, classes, "dense")
        super().__init__(network, shape, conditioning, SpectralBlock, outputs=2)
        self.gain = nn.Linear(conditioning.width, network.width)
        for parameter in self.gain.parameters():
            nn.init.zeros_(parameter)

    def before_head(self, h: Tensor, condition: Tensor) -> Tensor:
        # Adam moves every weight alike, so a wider head would otherwise take larger steps.
        return h * ((1 + self.gain(condition)) * (32 / h.shape[1]))[:, :, None, None]


def _crop(x: Tensor, like: Tensor) -> Tensor:
    return x if x.shape[2:] == like.shape[2:] else x[:, :, : like.shape[2], : like.shape[3]]
