"""Decides which source values are black and white, once for a whole set of images."""

import math
from collections.abc import Mapping

from sfbd.data.readers.entries import Kind
from sfbd.errors import SfbdError

Range = tuple[float, float]

BYTE_RANGE: Range = (0, 255)


def union(first: Range | None, second: Range) -> Range:
    return (min(first[0], second[0]), max(first[1], second[1])) if first else second


def check_range(stated: Range) -> None:
    if not -math.inf < stated[0] < stated[1] < math.inf:
        raise SfbdError(f"--range must run from low to high, not {stated[0]:g}:{stated[1]:g}")


def deep_range(scales: Mapping[Kind, Range]) -> Range | None:
    """The widest scale of integers, unless 8 bits hold it."""
    deep = [scale for kind, scale in scales.items() if kind != "float" and scale != BYTE_RANGE]
    return max(deep, key=lambda scale: scale[1] - scale[0], default=None)


def infer_range(name: str, kind: Kind, extent: Range) -> Range:
    """The conventional range that holds `extent`, the lowest and highest value in the set."""
    low, high = extent
    if kind == "float":
        if low >= 0 and high <= 1:
            return (0, 1)
        if -1 <= low < -0.5 and high <= 1:
            return (-1, 1)
        if low >= 0 and 127 < high <= 255:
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
