"""The ranges and ticks of a chart's axes, shared by the window and the figures."""

import math
from collections.abc import Sequence

from expmonitor.charts.chart import Chart, Limits, Span, union
from expmonitor.charts.drawing.time_axis import clock_ticks
from expmonitor.model.data import Array

Ticks = Sequence[tuple[float, str]]

_ROUND_LENGTHS = (1, 5, 2, 3, 4, 1.5, 8, 6, 2.5, 7, 1.2, 3.5)  # times a power of ten, the roundest first
_HUGE = 1e150  # a diverged run's values must not overflow the drawing's arithmetic


def drawable(values: Array) -> Array:
    """Return the values, clipped so that drawing them cannot overflow."""
    return values.clip(-_HUGE, _HUGE)


def _padded(span: Span | None, limits: Limits, share: float) -> Span:
    low, high = (min(max(end, -_HUGE), _HUGE) for end in span or (0.0, 1.0))
    ends = [low, high, *(end for end in limits if end is not None)]  # A limit can lengthen the axis beyond the data.
    margin = (max(ends) - min(ends)) * share if high - low > 1e-12 * abs(high) else abs(high) * 0.05 or 1.0
    low, high = low - margin if limits[0] is None else limits[0], high + margin if limits[1] is None else limits[1]
    if low < high:
        return low, high
    return (high - (abs(high) or 1), high) if limits[0] is None else (low, low + (abs(low) or 1))


def _log_x_range(chart: Chart) -> Span:
    span = union(line.trace.over_log_x.x_span for line in chart.lines)
    left, right = (math.log10(end) if end and end > 0 else None for end in chart.x_limits)
    left, right = _padded(span, (left, right), 0.015)
    return 10 ** min(max(left, -150), 149), 10 ** min(max(right, -149), 150)


def x_range(chart: Chart) -> Span:
    """Return the range of the x axis that shows all the data, in plain numbers even on a log axis."""
    if chart.log_x:
        return _log_x_range(chart)
    span = chart.x_span
    if span and chart.x_time and span[0] == span[1]:
        span = span[0] - 1 / chart.x_time.factor, span[1] + 1 / chart.x_time.factor
    if span and (bar := max((line.width for line in chart.lines if line.shape == "bars"), default=0)):
        span = span[0] - bar / 2, span[1] + bar / 2
    if span and chart.x_is_whole and span[0] == span[1]:  # or a lone iteration would get fractions for ticks
        span = span[0] - 1, span[1] + 1
    if span and chart.reciprocal_x:
        span = 0.0, max([span[1], *(guide.at for guide in chart.guides if guide.axis == "x")])
    return _padded(span, chart.x_limits, 0 if chart.picture else 0.015)


def y_range(chart: Chart, within: Span) -> Span:
    """Return the range of the y axis for the data in an x range, as logarithms on a log axis."""
    whole = chart.x_span is None or (within[0] <= chart.x_span[0] and chart.x_span[1] <= within[1])
    span = (None if whole else chart.y_span(within)) or chart.y_span()
    low, high = chart.y_limits
    if chart.log_y:
        span = span and (min(max(span[0], -150), 150), min(max(span[1], -150), 150))
        low, high = (math.log10(end) if end and end > 0 else None for end in (low, high))
    elif low is None and span and span[0] == 0 and any(line.shape == "bars" for line in chart.lines):
        low = 0.0
    return _padded(span, (low, high), 0 if chart.picture else 0.05)


def _round_ticks(low: float, high: float, most: int, whole: bool = False) -> tuple[list[float], float]:
    rough = (high - low) / max(most, 2)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough * 0.999)
    step = max(step, 1.0) if whole else step
    return [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)], step


def _texts(values: list[float], step: float) -> list[str]:
    largest = max(map(abs, values), default=0)
    digits = min(15, max(1, math.floor(math.log10(largest or step)) - math.floor(math.log10(step) + 1e-9) + 1))
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if max(1e4, unit) <= largest < 1e12 and step >= unit / 100:
            return [f"{value / unit:.6g}{suffix}" if value else "0" for value in values]
    if 1e-3 <= largest < 1e7:
        return [f"{value:.{max(0, -math.floor(math.log10(step) + 1e-9))}f}" for value in values]
    return [f"{value:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e") for value in values]


def linear_ticks(low: float, high: float, most: int, whole: bool = False) -> Ticks:
    """Return up to about `most` labelled ticks at round numbers, which are integers if `whole`."""
    values, step = _round_ticks(low, high, most, whole)
    for more in range(most + 1, 2 * most + 3):
        if len(values) < 2:  # one number is no scale, and a step finer than need be crowds a short axis
            values, step = _round_ticks(low, high, more, whole)
    return list(zip(values, _texts(values, step), strict=True))


def log_ticks(low: float, high: float, most: int) -> Ticks:
    """Return the labelled ticks of a log axis. `low`, `high` and the ticks' positions are logarithms."""
    if high - low < 0.9:
        return [(math.log10(at), text) for at, text in linear_ticks(10**low, 10**high, most) if at > 0]
    factors = next((each for each in ((1, 2, 5), (1, 3)) if (high - low) * len(each) <= most + 1), (1,))
    powers = range(math.floor(low), math.ceil(high) + 1) if len(factors) > 1 else _round_ticks(low, high, most, True)[0]
    values = [factor * 10.0**power for power in powers for factor in factors if abs(power) < 300]
    return [(math.log10(at), _texts([at], at)[0]) for at in values if low <= math.log10(at) <= high]


def x_ticks(chart: Chart, left: float, right: float, most: int) -> Ticks:
    """Return up to about `most` ticks for the chart's x axis, at plain x values."""
    if chart.reciprocal_x:
        return reciprocal_ticks(left, right, most)
    most = min(most, 10)
    if chart.x_time and not chart.x_time.unit:
        return clock_ticks(left, right, most * 3 // 4)
    factor = chart.x_time.factor if chart.x_time else 1.0
    if chart.log_x:
        ticks = log_ticks(math.log10(left * factor), math.log10(right * factor), most)
        return [(10**at / factor, text) for at, text in ticks]
    ticks = linear_ticks(left * factor, right * factor, most, chart.x_is_whole and right - left > 1)
    return [(at / factor, text) for at, text in ticks]


def y_ticks(chart: Chart, low: float, high: float, most: int) -> Ticks:
    """Return the ticks of the chart's y axis. On a log axis, the range and the positions are logarithms."""
    return (log_ticks if chart.log_y else linear_ticks)(low, high, most)


def reciprocal_ticks(left: float, right: float, most: int) -> list[tuple[float, str]]:
    """Return ticks for a frequency axis, at the roundest lengths that leave room for their labels."""
    if right <= 0:
        return []
    gap = (right - left) / (max(most, 2) + 1)
    low = max(left, 0.7 * gap)  # towards zero, all lengths crowd into one place
    if low >= right:
        return []
    powers = range(math.floor(-math.log10(right)), math.ceil(-math.log10(low)) + 1)
    lengths = [factor * 10.0**power for factor in _ROUND_LENGTHS for power in powers]
    if right < 2 * low:  # zoomed in so far that the axis is nearly linear in length
        lengths = [length for length, _ in linear_ticks(1 / right, 1 / low, most)]
    ticks: dict[float, str] = {}
    for length in lengths:
        if low <= 1 / length <= right and all(abs(1 / length - taken) >= 0.85 * gap for taken in ticks):
            ticks[1 / length] = f"{length:.12g}"
    return sorted(ticks.items())


def length_text(length: float) -> str:
    """Format a resolution, without its unit."""
    return f"{length:.2f}" if round(length, 2) < 10 else f"{length:.1f}"
