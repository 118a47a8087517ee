"""The ranges and ticks of a chart's axes, shared by the window and the figures."""

from __future__ import annotations

import math

import numpy as np

from expmonitor.charts.chart import Chart, Limits, Span
from expmonitor.model import Array

_HUGE = 1e150  # a diverged run's values must not overflow the drawing's arithmetic


def drawable(values: Array) -> Array:
    return values.clip(-_HUGE, _HUGE)


def _padded(span: Span | None, limits: Limits, share: float) -> Span:
    low, high = (min(max(end, -_HUGE), _HUGE) for end in span or (0.0, 1.0))
    margin = (high - low) * share if high - low > 1e-12 * abs(high) else abs(high) * 0.05 or 1.0
    low, high = low - margin if limits[0] is None else limits[0], high + margin if limits[1] is None else limits[1]
    if low < high:
        return low, high
    return (high - (abs(high) or 1), high) if limits[0] is None else (low, low + (abs(low) or 1))


def x_range(chart: Chart) -> Span:
    span = chart.x_span
    if span and (bar := max((line.width for line in chart.lines if line.shape == "bars"), default=0)):
        span = span[0] - bar / 2, span[1] + bar / 2
    if span and chart.reciprocal_x:
        span = 0.0, max([span[1], *(guide.at for guide in chart.guides if guide.axis == "x")])
    return _padded(span, chart.x_limits, 0 if chart.picture else 0.015)


def y_range(chart: Chart, within: Span) -> Span:
    """For what lies in the x range; as logarithms on a log axis."""
    whole = chart.x_span is None or (within[0] <= chart.x_span[0] and chart.x_span[1] <= within[1])
    span = (None if whole else chart.y_span(within)) or chart.y_span()
    low, high = chart.y_limits
    if chart.log_y:
        span = span and (min(max(span[0], -150), 150), min(max(span[1], -150), 150))
        low, high = (math.log10(end) if end and end > 0 else None for end in (low, high))
    elif low is None and span and span[0] == 0 and any(line.shape == "bars" for line in chart.lines):
        low = 0.0
    return _padded(span, (low, high), 0 if chart.picture else 0.05)


def reciprocal_ticks(left: float, right: float, most: int) -> list[tuple[float, str]]:
    """Round lengths at roughly even frequencies."""
    ticks: dict[float, str] = {}
    for frequency in np.linspace(max(left, 0), right, max(most, 2) + 2)[1:-1].tolist():
        if frequency > 0:
            length = float(f"{1 / frequency:.2g}")
            length = 5 * round(length / 5) if 30 < length < 100 else length
            ticks[1 / length] = f"{length:g}"
    return list(ticks.items())
