"""Telling which of the compared runs a chart lacks, and why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from expmonitor.charts.chart import Chart

_MOST_NAMED = 3
_MOST_IN_DETAIL = 60  # a longer tooltip is higher than the screen


def listed(labels: Sequence[str], most: int = _MOST_NAMED) -> str:
    """As in "a, b and c", or "a, b and 9 more"."""
    if len(labels) > most:
        labels = [*labels[: most - 1], f"{len(labels) - most + 1:,} more"]
    return " and ".join(filter(None, (", ".join(labels[:-1]), labels[-1])))


def with_missing(chart: Chart, missing: Mapping[str, Sequence[str]]) -> Chart:
    """`missing` has the runs' labels by a sentence, in which {runs} stands for them and {have} for has or have."""
    notes, details = [], []
    for sentence, labels in missing.items():
        if not labels:
            continue
        before, _, after = sentence.replace("{have}", "has" if len(labels) == 1 else "have").partition("{runs}")
        notes.append(f"{before}{listed(labels)}{after}")
        if len(labels) > _MOST_NAMED:
            details.append(f"{before}{listed(labels, _MOST_IN_DETAIL)}{after}")
    return replace(chart, notes=(*chart.notes, *notes), details=(*chart.details, *details))
