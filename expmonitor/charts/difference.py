"""One map minus another, and their FSC, as a workspace draws them again."""

from __future__ import annotations

import json

from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.fsc import map_fsc_chart
from expmonitor.charts.sections import SliceOptions, caption, chosen_volume, section_chart
from expmonitor.charts.spec import StoredArgument
from expmonitor.errors import MonitorError
from expmonitor.model.data import Volume

Named = tuple[str, str, float | None]  # a run's location, its map's name, and the step or None for the newest


def _read_named(text: str) -> Named:
    location, name, step = json.loads(text)
    return str(location), str(name), None if step is None else float(step)


PAIR = (
    StoredArgument("first", json.dumps, _read_named),
    StoredArgument("second", json.dumps, _read_named),
    StoredArgument("fit", json.dumps, lambda text: bool(json.loads(text))),
)


def _found(context: PlotContext, named: Named) -> tuple[StyledRun, Volume]:
    location, name, step = named
    owner = next((each for each in context.listed if each.run.location == location), None)
    if not owner or not (volume := chosen_volume(owner.run, name, step)):
        raise MonitorError(f"{location} has no map {name!r} any more. Save the view again.")
    return owner, volume


def slice_chart(
    context: PlotContext, first: Named, second: Named, fit: bool, axis: int, options: SliceOptions
) -> Chart:
    pair = _found(context, first), _found(context, second)
    one, other = ((owner.run.location, volume) for owner, volume in pair)
    note = " minus ".join(caption(owner.label, volume, owner.run.step_name) for owner, volume in pair)
    return section_chart(context.maps.difference(one, other, fit), axis, options, (note,))


def fsc_chart(context: PlotContext, first: Named, second: Named, fit: bool) -> Chart:
    other, volume = _found(context, second)
    return map_fsc_chart(context.maps, *_found(context, first), other.run, volume, fit)
