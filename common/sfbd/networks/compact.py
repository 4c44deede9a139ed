"""A U-Net built for quality per second, where nearly all the time goes to dense convolutions."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfbd.config.schema import Network
from sfbd.networks.layers import Conditioning, conv, dropout, pad_to_multiple
from sfbd.networks.norm import GroupNorm


class Block(nn.Module):
    """A residual block whose middle is scaled and shifted by the condition."""

    def __init__(self, channels: int, condition: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.norm = GroupNorm(channels // 16, channels)
        self.conv_in, self.conv_out = conv(channels, channels), conv(channels, channels, gain=1e-5)
        self.modulate = nn.Linear(condition, 2 * channels)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulate(condition)[:, :, None, None].chunk(2, 1)
        h = F.silu(torch.addcmul(shift, self.conv_in(F.silu(self.norm(x))), 1 + scale))
        return self.conv_out(dropout(h, self.dropout * self.training)).add_(x)


class Stage(nn.ModuleList):
    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        for block in self:
            x = block(x, condition)
        return x


class CompactUNet(nn.Module):
    """F of the preconditioning. It works on patches, and its skips add instead of concatenating."""

    def __init__(self, network: Network, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        self.patch = network.patch
        widths = [network.width * multiplier for multiplier in network.multipliers]
        values, condition = shape[0] * self.patch**2, 2 * network.width
        rows, columns = (-(-side // self.patch) for side in shape[1:])

        def stages(levels: int) -> nn.ModuleList:
            return nn.ModuleList(
                Stage(Block(width, condition, network.dropout) for _ in range(count))
                for width, count in zip(widths[:levels], network.blocks, strict=False)
            )

        self.conditioning = Conditioning(condition, condition, classes, fourier=False)
        self.stem = conv(values, widths[0])
        self.position = nn.Parameter(torch.zeros(1, widths[0], rows, columns))
        self.down, self.up = stages(len(widths)), stages(len(widths) - 1)
        self.halve = nn.ModuleList(conv(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.expand = nn.ModuleList(conv(b, 4 * a, 1) for a, b in pairwise(widths))
        self.head = conv(widths[0], values, gain=1e-5)

    def forward(self, x: Tensor, level: Tensor, labels: Tensor, augment: Tensor) -> Tensor:
        condition = self.conditioning(level, labels, augment)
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
        return _crop(F.pixel_shuffle(self.head(h), self.patch), x)


def _crop(x: Tensor, like: Tensor) -> Tensor:
    return x if x.shape == like.shape else x[:, :, : like.shape[2], : like.shape[3]]
