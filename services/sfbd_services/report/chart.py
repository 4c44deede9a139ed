"""A line chart, as inline SVG."""

import math
from collections.abc import Mapping, Sequence
from html import escape

type Points = Sequence[tuple[int, float]]

_WIDTH, _HEIGHT = 400, 190
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 380, 10, 166
_MOST_DOTS = 40
_RATIO_FOR_LOG = 30


def chart(title: str, lines: Mapping[str, Points], last_step: int) -> str:
    """A figure of the `lines` that have points, or nothing if none has."""
    lines = {label: points for label, points in lines.items() if points}
    if not lines:
        return ""
    values = [value for points in lines.values() for _, value in points]
    low, high = min(values), max(values)
    logarithmic = low > 0 and high / low > _RATIO_FOR_LOG
    scale = math.log10 if logarithmic else float
    ticks = _decades(low, high) if logarithmic else _round_ticks(low, high)
    floor, ceiling = scale(min(low, ticks[0])), scale(max(high, ticks[-1]))

    def x(step: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * step / max(last_step, 1), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (scale(value) - floor) / (ceiling - floor), 1)

    shapes, legend = [], []
    for tick in ticks:
        shapes.append(f'<path class="rule" d="M{_LEFT} {y(tick)}H{_RIGHT}"/>')
        shapes.append(f'<text class="y" x="{_LEFT - 6}" y="{y(tick) + 4}">{_short(tick)}</text>')
    for tick in _round_ticks(0, max(last_step, 4)):
        if tick <= last_step:
            shapes.append(f'<text x="{x(tick)}" y="{_HEIGHT - 6}">{_short(tick)}</text>')
    for index, (label, points) in enumerate(lines.items()):
        places = [(x(step), y(value)) for step, value in points]
        path = " ".join(f"{across},{down}" for across, down in places)
        shapes.append(f'<polyline class="line{index}" points="{path}"/>')
        for across, down in places if len(places) <= _MOST_DOTS else ():
            shapes.append(f'<circle class="line{index}" cx="{across}" cy="{down}" r="2.2"/>')
        legend.append(
            f'<span class="line{index}">{escape(label)} {_short(points[-1][1], 3)}</span>'
        )
    return (
        f"<figure><figcaption><b>{escape(title)}</b> {' '.join(legend)}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)} by step">'
        f"{''.join(shapes)}</svg></figure>"
    )


def _round_ticks(low: float, high: float) -> list[float]:
    """A few multiples of 1, 2 or 5 that span the range."""
    if math.isclose(low, high, rel_tol=1e-3, abs_tol=1e-12):
        low, high = min(0, 2 * low), max(0, 2 * high) if abs(high) > 1e-12 else 1
    rough = (high - low) / 4
    unit = 10 ** math.floor(math.log10(rough))
    gap = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [index * gap for index in range(math.floor(low / gap), math.ceil(high / gap) + 1)]


def _decades(low: float, high: float) -> list[float]:
    first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
    return [10.0**power for power in range(first, last + 1, math.ceil((last - first) / 5))]


def _short(value: float, digits: int = 4) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.{digits}g}"
