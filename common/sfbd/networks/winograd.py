"""A padded 3 x 3 convolution in 16 products for every 36: F(2x2, 3x3) of Lavin and Gray (2016).

torch's CPU convolution is direct, and already runs at the processor's peak, so only doing less
arithmetic can beat it. Below the layer itself, images are N x H x W x C, and H and W are even.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfbd.device import is_eager_cpu

_FEWEST_CHANNELS, _FEWEST_PIXELS = 128, 256
"""Below either, the transforms cost more than they save."""

_PIXELS_AT_ONCE = 4096
"""Images go through in groups of about this size, so that their tiles stay in the cache."""

_G = torch.tensor([[2.0, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2
_A = torch.tensor([[1.0, 0], [1, 1], [1, -1], [0, -1]])
_FILTER, _OUTPUT = _G.kron(_G), _A.kron(_A)
_MIDDLE = 5
"""This entry of a tile is the sum of its middle four inputs, and adds to all four outputs."""


class WinogradConv(nn.Conv2d):
    """Takes the short cut where it pays. That never depends on the batch, so neither do results."""

    def forward(self, x: Tensor) -> Tensor:
        if not (is_eager_cpu(x) and self._pays(x)):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            y = _Convolution.apply(x.permute(0, 2, 3, 1), self.weight, self.bias)
        return y.permute(0, 3, 1, 2)

    def _pays(self, x: Tensor) -> bool:
        rows, columns = x.shape[2:]
        # AMX multiplies 16-bit matrices so quickly that little is left to save.
        amx = x.dtype != torch.float32 and torch.cpu._is_amx_tile_supported()
        wide = min(self.in_channels, self.out_channels) >= _FEWEST_CHANNELS
        return wide and rows * columns >= _FEWEST_PIXELS and not (rows % 2 or columns % 2 or amx)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        taps = weight.permute(2, 3, 0, 1).to(x.dtype, memory_format=torch.contiguous_format)
        context.save_for_backward(x, taps)
        filters, y = _mix(_FILTER, taps.flatten(0, 1)), x.new_empty(*x.shape[:3], len(weight))
        for part in _groups(x):
            products = _input_tiles(x[part]) @ filters.mT
            products[_MIDDLE] += bias.to(x.dtype)
            _assemble(products, y[part])
        return y

    @staticmethod
    def backward(context: Any, of_y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        # The gradient of x is a convolution of that of y, with the taps in reverse. The gradient
        # of those taps is the same algorithm transposed, so the two share their tiles.
        x, taps = context.saved_tensors
        reverse = _FILTER.flip(1)
        filters, of_x = _mix(reverse, taps.flatten(0, 1)), x.new_empty(x.shape)
        of_taps, of_bias = torch.zeros(taps.shape), torch.zeros(of_y.shape[3])
        for part in _groups(x):
            tiles = _input_tiles(of_y[part])
            _assemble(tiles @ filters, of_x[part])
            inputs = _mix(_OUTPUT, _output_tiles(x[part]).reshape(4, -1, x.shape[3]))
            of_taps += _mix(reverse.T, tiles.mT @ inputs).view_as(taps)
            of_bias += tiles[_MIDDLE].sum(0)
        return of_x, of_taps.permute(2, 3, 0, 1), of_bias


def _groups(x: Tensor) -> list[slice]:
    size = max(1, _PIXELS_AT_ONCE // (x.shape[1] * x.shape[2]))
    return [slice(start, start + size) for start in range(0, len(x), size)]


def _mix(matrix: Tensor, stack: Tensor) -> Tensor:
    """Linear combinations of the matrices in `stack`, one for each row of `matrix`."""
    return (matrix.to(stack.dtype) @ stack.flatten(1)).view(-1, *stack.shape[1:])


def _output_tiles(x: Tensor) -> Tensor:
    """A view of the 2 x 2 tiles of `x`, with the place in the tile first."""
    return x.unfold(1, 2, 2).unfold(2, 2, 2).permute(4, 5, 0, 1, 2, 3)


def _assemble(products: Tensor, images: Tensor) -> None:
    """Write AᵀmA into `images`, for each tile m of `products`."""
    tiles = _output_tiles(images)
    tiles.copy_(_mix(_OUTPUT.T, products).view_as(tiles))


def _input_tiles(x: Tensor) -> Tensor:
    """BᵀdB for each overlapping 4 x 4 tile d, as 16 x tiles x C."""
    x = F.pad(x, (0, 0, 1, 1, 1, 1))
    for axis in (-2, -3):
        a, b, c, d = x.unfold(axis, 4, 2).unbind(-1)
        x = x.new_empty(4, *a.shape)
        torch.sub(a, c, out=x[0])
        torch.add(b, c, out=x[1])
        torch.sub(c, b, out=x[2])
        torch.sub(b, d, out=x[3])
    return x.view(16, -1, x.shape[-1])
