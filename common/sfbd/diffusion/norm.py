"""Group normalisation that stays fast on channels-last CPU tensors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_EPSILON = 1e-6
_VECTOR_CHANNELS = 16


class GroupNorm(nn.GroupNorm):
    """GroupNorm(x + shift), where `shift` has one value for each image and channel.

    torch's CPU kernel is up to ten times slower when a group is not a whole number of vectors
    wide, as in most layers of the paper's networks. Those go by way of each channel's moments.
    """

    def __init__(self, groups: int, channels: int) -> None:
        super().__init__(groups, channels, _EPSILON)

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        if x.is_cpu and self.num_channels // self.num_groups % _VECTOR_CHANNELS:
            return self._from_moments(x, 0 if shift is None else shift.float())
        if shift is not None:
            x = x + shift[:, :, None, None]
        # Autocast would run this in float32 on a GPU. The kernels accumulate in float32 anyway.
        with torch.autocast(x.device.type, enabled=False):
            weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
            return F.group_norm(x, self.num_groups, weight, bias, self.eps)

    def _from_moments(self, x: Tensor, shift: Tensor | int) -> Tensor:
        def by_group(values: Tensor) -> Tensor:
            grouped = values.unflatten(1, (self.num_groups, -1))
            return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)

        mean, variance = _ChannelMoments.apply(x)
        offset = shift - by_group(mean + shift)
        scale = self.weight * (by_group(variance + (mean + offset).square()) + self.eps).rsqrt()
        bias = self.bias + offset * scale
        return torch.addcmul(_per_pixel(bias, x), x, _per_pixel(scale, x))


class _ChannelMoments(torch.autograd.Function):
    """The mean and variance of each channel of each image, in float32."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> tuple[Tensor, Tensor]:
        # Batch norm's kernel is vectorised over channels. Float32 running figures, which a
        # momentum of zero leaves alone, make it return float32.
        unused = torch.zeros(x.shape[1])
        moments = [torch.batch_norm_update_stats(one, unused, unused, 0.0) for one in x.split(1)]
        mean, variance = map(torch.stack, zip(*moments, strict=True))
        context.save_for_backward(x, mean)
        return mean, variance

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        x, mean = context.saved_tensors
        of_mean, of_variance = (gradient / (x.shape[2] * x.shape[3]) for gradient in gradients)
        constant = of_mean - 2 * of_variance * mean
        return torch.addcmul(_per_pixel(constant, x), x, _per_pixel(2 * of_variance, x))


def _per_pixel(values: Tensor, x: Tensor) -> Tensor:
    return values.to(x.dtype)[:, :, None, None]
