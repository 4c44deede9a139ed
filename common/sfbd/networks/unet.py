"""The paper's U-Nets: DDPM++ and NCSN++ (Song et al. 2021), as Karras et al. (2022) size them."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfbd.config.schema import Network
from sfbd.networks.backbone import Backbone
from sfbd.networks.layers import Attention, Conditioning, Dropout, GroupNorm, conv, pad_to_multiple
from sfbd.networks.winograd import WinogradConv

_SUM_SCALE = 0.5**0.5
_ATTENTION_SIDES = range(9, 17)


def _norm(channels: int) -> GroupNorm:
    return GroupNorm(min(32, channels // 4), channels)


class Resample(nn.Module):
    """Halves or doubles the resolution with the filter [1, 1] or, if `smooth`, [1, 3, 3, 1]."""

    def __init__(self, direction: Literal["down", "up"], smooth: bool) -> None:
        super().__init__()
        self.direction, self.smooth = direction, smooth
        taps = torch.tensor([1.0, 3, 3, 1]) / 8
        self.filter = nn.Buffer(taps.outer(taps), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        down, channels = self.direction == "down", x.shape[1]
        if not self.smooth:
            return F.avg_pool2d(x, 2) if down else F.interpolate(x, scale_factor=2)
        weight = self.filter.expand(channels, 1, 4, 4)
        if down:
            return F.conv2d(x, weight, stride=2, padding=1, groups=channels)
        return F.conv_transpose2d(x, 4 * weight, stride=2, padding=1, groups=channels)


class Block(nn.Module):
    """A residual block, which may resample on the way in and attend on the way out."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        network: Network,
        *,
        resample: Literal["down", "up"] | None = None,
        attend: bool = False,
    ) -> None:
        super().__init__()
        self.dropout = Dropout(network.dropout)
        self.resample = Resample(resample, network.kind == "ncsn++") if resample else nn.Identity()
        self.norm_in, self.conv_in = _norm(inputs), conv(inputs, outputs, kind=WinogradConv)
        self.shift = nn.Linear(4 * network.width, outputs)
        self.norm_out = _norm(outputs)
        self.conv_out = conv(outputs, outputs, gain=1e-5, kind=WinogradConv)
        self.skip = conv(inputs, outputs, 1) if resample or inputs != outputs else nn.Identity()
        self.attention = Attention(outputs, _norm(outputs)) if attend else None

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        h = self.conv_in(self.resample(F.silu(self.norm_in(x))))
        h = F.silu(self.norm_out(h + self.shift(condition)[:, :, None, None]))
        h = self.conv_out(self.dropout(h))
        x = h.add_(self.skip(self.resample(x))).mul_(_SUM_SCALE)
        return x if self.attention is None else self.attention(x).add_(x).mul_(_SUM_SCALE)


class UNet(Backbone):
    """F of the preconditioning, for images of any size."""

    def __init__(self, network: Network, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        ncsn = network.kind == "ncsn++"
        widths = [network.width * multiplier for multiplier in network.multipliers]
        attends = [max(shape[1:]) >> level in _ATTENTION_SIDES for level in range(len(widths))]
        self.multiple = 2 ** (len(widths) - 1)
        self.conditioning = Conditioning(
            network.width * (2 if ncsn else 1),
            4 * network.width,
            classes,
            "fourier" if ncsn else "positional",
        )
        self.stem = conv(shape[0], network.width)

        self.down = nn.ModuleList()
        # NCSN++ also carries the input down a residual path, which joins after each halving.
        self.input_path = nn.ModuleDict()
        skips, carried = [network.width], shape[0]
        for level, width in enumerate(widths):
            if level:
                if ncsn:
                    path = nn.Sequential(conv(carried, skips[-1]), Resample("down", smooth=True))
                    self.input_path[str(len(self.down))], carried = path, skips[-1]
                self.down.append(Block(skips[-1], skips[-1], network, resample="down"))
                skips.append(skips[-1])
            for _ in range(network.blocks[level]):
                self.down.append(Block(skips[-1], width, network, attend=attends[level]))
                skips.append(width)

        now = widths[-1]
        self.up = nn.ModuleList([Block(now, now, network, attend=True), Block(now, now, network)])
        self.joins_skip = [False, False]
        for level, width in reversed(list(enumerate(widths))):
            for left in reversed(range(network.blocks[level] + 1)):
                attend = attends[level] and not left
                self.up.append(Block(now + skips.pop(), width, network, attend=attend))
                self.joins_skip.append(True)
                now = width
            if level:
                self.up.append(Block(now, now, network, resample="up"))
                self.joins_skip.append(False)
        self.head = nn.Sequential(_norm(now), nn.SiLU(), conv(now, shape[0], gain=1e-5))

    def hidden_weights(self) -> list[nn.Parameter]:
        return self._convolutions_but(self.stem, self.head[-1])

    def forward(self, x: Tensor, level: Tensor, labels: Tensor, augment: Tensor) -> Tensor:
        condition = self.conditioning(level, labels, augment)
        carried = pad_to_multiple(x, self.multiple).contiguous(memory_format=torch.channels_last)
        skips = [h := self.stem(carried)]
        for index, block in enumerate(self.down):
            h = block(h, condition)
            if str(index) in self.input_path:
                h = carried = (h + self.input_path[str(index)](carried)) * _SUM_SCALE
            skips.append(h)
        for block, joins_skip in zip(self.up, self.joins_skip, strict=True):
            h = block(torch.cat([h, skips.pop()], 1) if joins_skip else h, condition)
        return self.head(h)[:, :, : x.shape[2], : x.shape[3]]
