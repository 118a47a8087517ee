"""Charts of tilt series against angle or dose, and slices of tomograms."""

from typing import Any

import numpy as np

from expmonitor.charts.chart import PALETTE, Chart, Picture
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.one_run import plain_chart, run_line, subject
from expmonitor.charts.maps.loaded_map import contrast
from expmonitor.charts.spec import Arguments, ChartKind, Offer, Page, StoredArgument
from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.tomography import Tomogram, Tomography

_FENCE = 10  # A value this many interquartile ranges beyond the quartiles does not stretch the axis.


def measure_titles(tomography: Tomography) -> dict[str, str]:
    """Return the title of each measure that can be charted, by name, with the job's main ones first."""
    titles = {name: each.title for series in tomography.series for name, each in series.measures.items()}
    return {name: titles[name] for name in (*tomography.main_measures, *titles) if name in titles and name != "angle"}


def _offer_main_measures(context: PlotContext) -> list[Arguments]:
    if not (tomography := context.selected_run and context.selected_run.tomography):
        return []
    known = list(measure_titles(tomography))
    return [{"measure": name} for name in [name for name in known if name in tomography.main_measures] or known[:1]]


def _robust_scale(values: Array, unit: str) -> dict[str, Any]:
    """Return a chart's y limits and a note on the extreme values beyond them, or nothing if there are none."""
    values = values[np.isfinite(values)]
    low, high = np.quantile(values, 0.25, method="lower"), np.quantile(values, 0.75, method="lower")
    is_usual = (values >= low - _FENCE * (high - low)) & (values <= high + _FENCE * (high - low))
    if low == high or is_usual.all():
        return {}
    usual, extreme = values[is_usual], values[~is_usual]
    margin, furthest = np.ptp(usual) / 20, extreme[np.argmax(np.abs(extreme - low))]
    note = f"{counted(len(extreme), 'tilt')} off the scale, reaching {furthest:,.4g} {unit}".strip()
    return {"y_limits": (float(usual.min() - margin), float(usual.max() + margin)), "notes": (note,)}


def tilts_chart(context: PlotContext, measure: str = "", x: str = "angle", series: str = "") -> Chart:
    """Return a chart of one measure against tilt angle or dose, for the named series or else for all."""
    owner = subject(context)
    if (tomography := owner.run.tomography) is None:
        raise MonitorError(f"{owner.run.name} has no tilt series. Select a tomography job.")
    measure = measure or next(iter(measure_titles(tomography)), "")
    chosen = [each for each in tomography.series if series in ("", each.name)]
    shown = [each for each in chosen if each.measures.keys() >= {x, measure}]
    if not shown:
        problem = next((each.problem for each in chosen if each.problem), "")
        raise MonitorError(f"{series or owner.run.name} has no such values to chart against {x}. {problem}".strip())
    lines, is_few = [], len(shown) <= len(PALETTE)
    for at, each in enumerate(shown):
        order = np.argsort(each.measures[x].values, kind="stable")  # rows are in order of time or of angle
        points = each.measures[x].values[order], each.measures[measure].values[order]
        colour, shape = PALETTE[at % len(PALETTE)], "dotted_line" if is_few else "line"
        lines.append(run_line(owner, each.name, *points, colour=colour, shape=shape))
    across, up = shown[0].measures[x], shown[0].measures[measure]
    scale = _robust_scale(np.concatenate([each.measures[measure].values for each in shown]), up.unit)
    title = f"{up.title}: {shown[0].name if len(shown) == 1 else f'{len(shown):,} tilt series'}"
    if is_few:
        return plain_chart(title, across.label, up.label, lines, **scale)
    return Chart(title, across.label, up.label, tuple(lines), **scale)  # too many for a legend


def slice_chart(tomogram: Tomogram, axis: int, position: float) -> Chart | None:
    """Return the plane that cuts an axis at a fraction of the box, or None if it has yet to be read from its host."""
    if tomogram.version is not None:
        preview = tomogram.read_plane(axis, position)
    elif tomogram.preview:
        preview = tomogram.preview.load()
    else:
        return None
    layout, at = preview.layout, preview.layout.index(axis, position)
    if (plane := preview.planes.get((axis, at))) is None:
        return None
    width, height = np.delete(np.multiply(layout.shape, layout.voxel_size or 1.0), axis).tolist()
    levels, unit = contrast(plane.values, signed=False), "Å" if layout.voxel_size else "voxels"
    title = f"{tomogram.name}: {'xyz'[axis]} {at + 1} of {layout.shape[axis]}"
    return Chart(title, picture=Picture(plane.values, (0, width, 0, height), levels, unit=unit))


_STORED = tuple(map(StoredArgument, ("measure", "x", "series")))
KIND = ChartKind("tilts", "Tilt series", tilts_chart, _STORED, (Offer(Page.OVERVIEW, 30, _offer_main_measures),))
