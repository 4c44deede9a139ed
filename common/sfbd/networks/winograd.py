"""A padded 3 x 3 convolution in fewer products, after Winograd (Lavin and Gray 2016).

torch's CPU convolution is direct, and already runs at the processor's peak, so only doing less
arithmetic can beat it. Below the layer itself, images are N x H x W x C, in whole tiles.
"""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sfbd.device import is_eager_cpu

_FEWEST_CHANNELS, _FEWEST_PIXELS = 128, 64
"""Below either, the transforms cost more than they save."""

_TILES_AT_ONCE = 256
"""Images go through in groups of about this many tiles, so that those stay in the cache."""


class _Algorithm(NamedTuple):
    """The transforms of a whole tile, whose entries they take in one row."""

    side: int
    """Of a tile of the output."""
    input: Tensor
    filter: Tensor
    output: Tensor

    @classmethod
    def of(cls, *matrices: list[list[float]]) -> Self:
        """From Bᵀ, G and Aᵀ, which work along one axis."""
        return cls(len(matrices[2]), *(m.kron(m) for m in map(torch.tensor, matrices)))


_SMALL = _Algorithm.of(
    [[1.0, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
    [[1.0, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]],
    [[1.0, 1, 1, 0], [0, 1, -1, -1]],
)
"""F(2x2, 3x3): 16 products for every 36."""
_LARGE = _Algorithm.of(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ],
    [
        [1 / 4, 0, 0],
        [-1 / 6, -1 / 6, -1 / 6],
        [-1 / 6, 1 / 6, -1 / 6],
        [1 / 24, 1 / 12, 1 / 6],
        [1 / 24, -1 / 12, 1 / 6],
        [0, 0, 1],
    ],
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
)
"""F(4x4, 3x3): 9 products for every 36. It magnifies rounding too much for 16 bits."""


class WinogradConv(nn.Conv2d):
    """Takes the short cut where it pays. That never depends on the batch, so neither do results."""

    def forward(self, x: Tensor) -> Tensor:
        algorithm = _LARGE if x.dtype == torch.float32 else _SMALL
        if not (is_eager_cpu(x) and self._pays(x, algorithm.side)):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            y = _Convolution.apply(x.permute(0, 2, 3, 1), self.weight, self.bias, algorithm)
        return y.permute(0, 3, 1, 2)

    def _pays(self, x: Tensor, side: int) -> bool:
        rows, columns = x.shape[2:]
        # AMX multiplies 16-bit matrices so quickly that little is left to save.
        amx = x.dtype != torch.float32 and torch.cpu._is_amx_tile_supported()
        wide = min(self.in_channels, self.out_channels) >= _FEWEST_CHANNELS
        tiled = not (rows % side or columns % side)
        return wide and tiled and rows * columns >= _FEWEST_PIXELS and not amx


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, by: _Algorithm) -> Tensor:
        taps = weight.permute(2, 3, 0, 1).to(x.dtype, memory_format=torch.contiguous_format)
        context.save_for_backward(x, taps)
        context.by = by
        filters, y = _mix(by.filter, taps.flatten(0, 1)), x.new_empty(*x.shape[:3], len(weight))
        for part in _groups(x, by):
            products = _input_tiles(x[part], by) @ filters.mT
            # The second entry of the second row adds once to every output.
            products[by.side + 3] += bias.to(x.dtype)
            _assemble(products, y[part], by)
        return y

    @staticmethod
    def backward(context: Any, of_y: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        # The gradient of x is a convolution of that of y, with the taps in reverse. The gradient
        # of those taps is the same algorithm transposed, so the two share their tiles.
        (x, taps), by = context.saved_tensors, context.by
        reverse = by.filter.flip(1)
        filters, of_x = _mix(reverse, taps.flatten(0, 1)), x.new_empty(x.shape)
        of_taps = torch.zeros(taps.shape)
        for part in _groups(x, by):
            tiles = _input_tiles(of_y[part], by)
            _assemble(tiles @ filters, of_x[part], by)
            inputs = _mix(by.output.T, _stacked(_tiles(x[part], by.side, by.side)))
            of_taps += _mix(reverse.T, tiles.mT @ inputs).view_as(taps)
        return of_x, of_taps.permute(2, 3, 0, 1), of_y.sum((0, 1, 2)).float(), None


def _groups(x: Tensor, by: _Algorithm) -> list[slice]:
    size = max(1, _TILES_AT_ONCE * by.side**2 // (x.shape[1] * x.shape[2]))
    return [slice(start, start + size) for start in range(0, len(x), size)]


def _mix(matrix: Tensor, stack: Tensor) -> Tensor:
    """Linear combinations of the matrices in `stack`, one for each row of `matrix`."""
    return (matrix.to(stack.dtype) @ stack.flatten(1)).view(-1, *stack.shape[1:])


def _tiles(x: Tensor, side: int, stride: int) -> Tensor:
    """A view of `x`, with the place in the tile first."""
    return x.unfold(1, side, stride).unfold(2, side, stride).permute(4, 5, 0, 1, 2, 3)


def _stacked(tiles: Tensor) -> Tensor:
    """As places x tiles x C."""
    return tiles.reshape(len(tiles) ** 2, -1, tiles.shape[-1])


def _assemble(products: Tensor, images: Tensor, by: _Algorithm) -> None:
    """Write AᵀmA into `images`, for each tile m of `products`."""
    tiles = _tiles(images, by.side, by.side)
    tiles.copy_(_mix(by.output, products).view_as(tiles))


def _input_tiles(x: Tensor, by: _Algorithm) -> Tensor:
    """BᵀdB for each tile d, which overlaps its neighbours by two pixels."""
    return _mix(by.input, _stacked(_tiles(F.pad(x, (0, 0, 1, 1, 1, 1)), by.side + 2, by.side)))
