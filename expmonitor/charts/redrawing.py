"""The charts that a tab offers for export, each with the key by which a workspace draws it again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps import NotFetched
from expmonitor.charts.spec import ChartSpec
from expmonitor.errors import MonitorError


def all_charts(specs: Sequence[ChartSpec], context: PlotContext, shown: Sequence[Chart]) -> list[Chart]:
    """Those in view keep their zoom."""
    in_view, charts = {chart.key: chart for chart in shown}, []
    for spec in specs:
        try:
            charts.append(in_view.get(catalogue.stored_key(spec)) or catalogue.build(spec, context))
        except (MonitorError, NotFetched):  # its card says why there is no chart
            continue
    return [chart for chart in charts if chart.lines or chart.picture]


def with_keys(charts: Sequence[Chart], specs: Sequence[ChartSpec]) -> list[Chart]:
    """Views of maps make their charts without the catalogue, and list their specs in the same order."""
    known = {chart.key for chart in charts}
    keys = [key for key in map(catalogue.stored_key, specs) if key not in known]
    if len(keys) != sum(not chart.key for chart in charts):
        return list(charts)
    return [chart if chart.key else replace(chart, key=keys.pop(0)) for chart in charts]
