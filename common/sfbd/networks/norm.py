"""Group normalisation that stays fast on channels-last bfloat16 CPU tensors."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfbd.device import is_eager_cpu

_EPSILON = 1e-6
_VECTOR_CHANNELS = 16


class GroupNorm(nn.GroupNorm):
    """GroupNorm(x + shift), where `shift` has one value for each image and channel.

    torch's 16-bit CPU kernel is up to ten times slower when a group is not a whole number of
    vectors wide, as in most layers of the paper's networks. Those go by way of sums over channels.
    """

    def __init__(self, groups: int, channels: int) -> None:
        super().__init__(groups, channels, _EPSILON)

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        narrow = self.num_channels // self.num_groups % _VECTOR_CHANNELS
        if narrow and is_eager_cpu(x) and x.dtype == torch.bfloat16:
            shift = torch.zeros(x.shape[:2]) if shift is None else shift.float()
            return _ByChannel.apply(x, shift, self.weight, self.bias, self.num_groups)
        if shift is not None:
            x = x + shift[:, :, None, None]
        # Autocast would run this in float32 on a GPU. The kernels accumulate in float32 anyway.
        with torch.autocast(x.device.type, enabled=False):
            weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
            return F.group_norm(x, self.num_groups, weight, bias, self.eps)


class _ByChannel(torch.autograd.Function):
    """The normalised value is (x + offset) gain. All but x are float32, images x channels."""

    @staticmethod
    def forward(
        context: Any, x: Tensor, shift: Tensor, weight: Tensor, bias: Tensor, groups: int
    ) -> Tensor:
        # Batch norm's kernel is vectorised over channels. Float32 running figures, which a
        # momentum of zero leaves alone, make it return float32.
        unused = torch.zeros(x.shape[1])
        moments = [torch.batch_norm_update_stats(one, unused, unused, 0.0) for one in x.split(1)]
        mean, variance = map(torch.stack, zip(*moments, strict=True))
        offset = shift - _group_mean(mean + shift, groups)
        gain = (_group_mean(variance + (mean + offset).square(), groups) + _EPSILON).rsqrt()
        context.groups = groups
        context.save_for_backward(x, mean, offset, gain, weight)
        return _affine(x, weight * gain, bias + weight * gain * offset)

    @staticmethod
    def backward(context: Any, of_y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, None]:
        x, mean, offset, gain, weight = context.saved_tensors
        pixels = x.shape[2] * x.shape[3]
        of_bias = of_y.sum((2, 3)).float()
        of_weight = ((of_y * x).sum((2, 3)) + offset * of_bias) * gain
        # Through the group's variance and mean, x gains a gradient of slope x + constant.
        slope = -gain.square() * _group_mean(weight * of_weight, context.groups) / pixels
        constant = slope * offset - gain * _group_mean(weight * of_bias, context.groups) / pixels
        of_x = _affine(x, slope, constant).addcmul_(of_y, _per_pixel(weight * gain, x))
        of_shift = weight * gain * of_bias + pixels * (slope * mean + constant)
        return of_x, of_shift, of_weight.sum(0), of_bias.sum(0), None


def _group_mean(values: Tensor, groups: int) -> Tensor:
    grouped = values.unflatten(1, (groups, -1))
    return grouped.mean(2, keepdim=True).expand_as(grouped).flatten(1)


def _affine(x: Tensor, slope: Tensor, constant: Tensor) -> Tensor:
    return torch.addcmul(_per_pixel(constant, x), x, _per_pixel(slope, x))


def _per_pixel(values: Tensor, x: Tensor) -> Tensor:
    return values.to(x.dtype)[:, :, None, None]
