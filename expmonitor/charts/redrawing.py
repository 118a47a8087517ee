"""The charts that a tab offers for export, each with the key by which a workspace draws it again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart
from expmonitor.charts.spec import ChartSpec


def with_keys(charts: Sequence[Chart], specs: Sequence[ChartSpec]) -> list[Chart]:
    """Views of maps make their charts without the catalogue, and list their specs in the same order."""
    known = {chart.key for chart in charts}
    keys = [key for key in map(catalogue.stored_key, specs) if key not in known]
    if len(keys) != sum(not chart.key for chart in charts):
        return list(charts)
    return [chart if chart.key else replace(chart, key=keys.pop(0)) for chart in charts]
