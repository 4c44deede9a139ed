"""The layers that the networks share."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfbd.device import is_eager_cpu

AUGMENT_LABELS, EDM_LABELS = 15, 9
"""The values that describe what was done to an image. Some networks read only EDM's, the first."""
_VECTOR_CHANNELS = 16


def conv(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    *,
    gain: float = 1,
    stride: int = 1,
    kind: type[nn.Conv2d] = nn.Conv2d,
) -> nn.Conv2d:
    """A padded convolution. With a tiny `gain`, a residual branch starts as the identity."""
    layer = kind(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2)
    nn.init.xavier_uniform_(layer.weight, gain)
    assert layer.bias is not None
    nn.init.zeros_(layer.bias)
    return layer


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Pad the bottom and right edges, so that any size can be halved often enough."""
    rows, columns = -x.shape[2] % multiple, -x.shape[3] % multiple
    return F.pad(x, (0, columns, 0, rows)) if rows or columns else x


class GroupNorm(nn.GroupNorm):
    """Stays in 16 bits, where autocast would leave them. The kernels accumulate in float32."""

    def __init__(self, groups: int, channels: int) -> None:
        super().__init__(groups, channels, 1e-6)

    def forward(self, x: Tensor) -> Tensor:
        # torch's 16-bit CPU kernel is several times slower on groups that are not whole vectors.
        narrow = is_eager_cpu(x) and self.num_channels // self.num_groups % _VECTOR_CHANNELS
        dtype = torch.float32 if narrow else x.dtype
        with torch.autocast(x.device.type, enabled=False):
            weight, bias = self.weight.to(dtype), self.bias.to(dtype)
            return F.group_norm(x.to(dtype), self.num_groups, weight, bias, self.eps).to(x.dtype)


class Dropout(nn.Dropout):
    """On a CPU, torch draws 64 random bits for each value. Sixteen are enough, and much quicker."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and is_eager_cpu(x)):
            return super().forward(x)
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = words.view(torch.int16)[: x.numel()].view(len(x), *x.shape[2:], -1)
        kept = draws.ge_(int(self.p * 2**16) - 2**15).permute(0, 3, 1, 2)
        return x * kept.to(x.dtype).mul_(1 / (1 - self.p))


def label_table(classes: int, features: int) -> nn.Embedding:
    """Row 0 stands for "no class", label -1. All start at zero, which changes nothing."""
    return nn.Embedding.from_pretrained(torch.zeros(classes + 1, features), freeze=False)


class Conditioning(nn.Module):
    """One vector for the noise level, the class and the augmentation that was applied."""

    def __init__(
        self,
        features: int,
        width: int,
        classes: int,
        kind: Literal["positional", "fourier", "dense"],
    ) -> None:
        """The `dense` kind has frequencies that suit ln σ / 4, and classes that start apart."""
        super().__init__()
        self.width, ramp = width, torch.linspace(0, 1, features // 2)
        if kind == "fourier":
            self.frequencies = nn.Buffer(32 * math.pi * torch.randn(len(ramp)))
        else:
            self.frequencies = nn.Buffer(16 * 0.02**ramp if kind == "dense" else 1e-4**ramp)
        told = AUGMENT_LABELS if kind == "dense" else EDM_LABELS
        self.augment = nn.Linear(told, features, bias=False)
        self.label = label_table(classes, features) if classes else None
        if kind == "dense":
            nn.init.zeros_(self.augment.weight)
            if self.label is not None:
                nn.init.normal_(self.label.weight, std=0.5)
        self.mix = nn.Sequential(
            nn.Linear(features, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def forward(self, level: Tensor, labels: Tensor, augment: Tensor) -> Tensor:
        angles = level[:, None] * self.frequencies
        told = self.augment(augment[:, : self.augment.in_features])
        features = torch.cat([angles.sin(), angles.cos()], 1) + told
        if self.label is not None:
            features = features + self.label(labels + 1)
        return self.mix(features)


class Attention(nn.Module):
    """Self-attention between the positions of a feature map, without the residual sum."""

    def __init__(self, channels: int, norm: nn.Module, heads: int = 1) -> None:
        super().__init__()
        self.heads = heads
        self.norm = norm
        self.qkv = conv(channels, 3 * channels, 1, gain=0.2**0.5)
        self.out = conv(channels, channels, 1, gain=1e-5)

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        tokens = self.qkv(self.norm(x)).permute(0, 2, 3, 1)
        q, k, v = tokens.reshape(batch, height * width, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        if is_eager_cpu(x):  # There the fused kernel's gradient takes several times as long.
            mixed = ((q * q.shape[-1] ** -0.5) @ k.mT).softmax(-1) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v)
        mixed = mixed.transpose(1, 2)
        return self.out(mixed.reshape(batch, height, width, channels).permute(0, 3, 1, 2))
