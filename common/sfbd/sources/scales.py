"""Decides which source values are black and white, once for a whole set of images."""

import math
from collections.abc import Mapping

from sfbd.errors import SfbdError
from sfbd.sources.entries import Kind

type Range = tuple[float, float]

BYTE_RANGE: Range = (0, 255)

_ROUNDING = 1e-3
"""How far arithmetic may have carried a float past the end of its range."""


def union(first: Range | None, second: Range) -> Range:
    return (min(first[0], second[0]), max(first[1], second[1])) if first else second


def deep_range(scales: Mapping[Kind, Range]) -> Range | None:
    """The widest scale of integers, unless 8 bits hold it."""
    deep = [scale for kind, scale in scales.items() if kind != "float" and scale != BYTE_RANGE]
    return max(deep, key=lambda scale: scale[1] - scale[0], default=None)


def settle_scales(
    name: str, extents: Mapping[Kind, Range], stated: Range | None, known: Mapping[Kind, Range]
) -> dict[Kind, Range]:
    """The scale of each kind. A declared depth is a kind of its own only beside another one."""
    depths = {kind for kind in extents if kind not in ("8-bit", "integer", "float")}
    merged: dict[Kind, Range] = {}
    for kind, extent in extents.items():
        if kind in depths and kind not in known and (stated or len(depths) == 1):
            kind = "integer"
        merged[kind] = union(merged.get(kind), extent)
    return {
        kind: BYTE_RANGE
        if kind == "8-bit"
        else stated or known.get(kind) or _infer_range(name, kind, extent)
        for kind, extent in merged.items()
    }


def _infer_range(name: str, kind: Kind, extent: Range) -> Range:
    """The conventional range that holds `extent`, the lowest and highest value in the set."""
    low, high = extent
    if kind == "float":
        if low >= -_ROUNDING and high <= 1 + _ROUNDING:
            return (0, 1)
        if -1 - _ROUNDING <= low < -0.5 and high <= 1 + _ROUNDING:
            return (-1, 1)
        if low >= -_ROUNDING and 127 < high <= 255 + _ROUNDING:
            return BYTE_RANGE
    elif not 0 < high - low < 16:  # So few levels are a mask, or some physical unit.
        black = 0 if low >= 0 else -(1 << (math.ceil(-low) - 1).bit_length())
        for bits in (8, 10, 12, 14, 16):
            if high < black + (1 << bits):
                return (black, black + (1 << bits) - 1)
    raise SfbdError(
        f"the values in {name} run from {low:g} to {high:g}, which fits no usual scale: "
        "give the values of black and white with --range LOW:HIGH"
    )
