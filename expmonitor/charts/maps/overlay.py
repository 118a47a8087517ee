"""Slices of two maps in one picture, in colours that add up to grey where the maps agree."""

from dataclasses import replace

import numpy as np

from expmonitor.charts.chart import Chart, LegendEntry, Span
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.slices import SliceOptions, section_chart

COLOURS = "#0080ff", "#ff7f00"  # of the first map and the second


def _solvent_and_peak(loaded: Map, projection: bool) -> Span:
    """Return the two values that are matched between the maps, so that the solvent has no tint."""
    (low, high), sample = loaded.levels_for(projection), loaded.sample
    median = float(np.median(sample[:: 1 + len(sample) // 50_000])) if len(sample) else low
    return (median if median < high else low), high


def overlay_chart(first: Map, second: Map, labels: tuple[str, str], axis: int, options: SliceOptions) -> Chart:
    """Return one slice or projection of two maps on one grid. The second is put on the first's grey scale."""
    chart = section_chart(first, axis, options, (second.note,) if second.note else ())
    picture = chart.picture
    assert picture
    (low, high), (start, end) = (_solvent_and_peak(each, options.projection) for each in (first, second))
    other = second.section(axis, None if options.projection else options.position[axis])
    planes = picture.values, low + (other - start) * ((high - low) / (end - start))
    rgba = np.full((*other.shape, 4), 255, np.uint8)
    shares = np.nan_to_num((np.stack(planes, -1) - picture.levels[0]) / np.ptp(picture.levels)).clip(0, 1)
    rgba[..., :3] = (shares @ [list(bytes.fromhex(each[1:])) for each in COLOURS]).round()
    legend = tuple(LegendEntry(*each, filled=True) for each in zip(labels, COLOURS, strict=True))
    return replace(chart, picture=replace(picture, rgba=rgba, has_colour_bar=False), legend=legend)
