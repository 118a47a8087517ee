"""Charts whose x is the run's progress: metrics, groups of runs, stacks and fans."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from expmonitor.analysis.groups import combine
from expmonitor.analysis.progress import THROUGHPUT, axis, throughput
from expmonitor.analysis.smoothing import smoothed
from expmonitor.analysis.trace import Trace
from expmonitor.charts.chart import DASHES, GREY, Chart, Key, Line, PlotOptions, StyledRun, colour_of
from expmonitor.charts.scene import PlotContext
from expmonitor.charts.vocabulary import AXIS_LABELS, describe, split_subset
from expmonitor.model import Run, Series

_BAND_WORDS = {"sd": "± SD", "se": "± SE", "minmax": "and range"}
_PART_WORDS = {"rd": "reading", "tr": "training", "R": "direction", "I": "in-plane", "S": "shift", "Total": "total"}
_FAN_LEVELS = (0.0, 0.05, 0.25)  # with their mirror images


class Curve(NamedTuple):
    trace: Trace
    raw: Trace | None
    restarts: tuple[float, ...]


# A series that has not changed is the same object, so one run's update does not smooth the others again.
_curves: WeakKeyDictionary[Series, dict[str, tuple[object, Curve | None]]] = WeakKeyDictionary()


def metric_names(run: Run) -> list[str]:
    """Each curve's exported name, but a distribution's only once."""
    names = [part for name, s in run.series.items() for part in ([name] if s.quantiles else dict(s.parts()))]
    return names + [THROUGHPUT] * (has_throughput(run) and THROUGHPUT not in names)


def has_throughput(run: Run) -> bool:
    clock = run.clock
    return bool(clock and clock.time is not None and len(clock) > 1 and clock.time[-1] > clock.time[0])


def matching(names: Sequence[str], pattern: str) -> list[str]:
    """A name as it is comes first, since name[0] is also a pattern."""
    if pattern in names:
        return [pattern]
    return [
        name for name in names if fnmatchcase(name, pattern) or name.startswith((f"{pattern}[", f"{pattern}/class"))
    ]


def parts_of(run: Run, name: str) -> list[str]:
    if name in run.series:
        return [part for part, _ in run.series[name].parts()]
    return [name] if name in run.metrics or (name == THROUGHPUT and has_throughput(run)) else []


def curve(run: Run, name: str, view: PlotOptions) -> Curve | None:
    """None if the run lacks this x."""
    series = run.metrics[name][0] if name in run.metrics else run.clock
    assert series is not None
    x_source = run.metrics[view.x][0] if view.x in run.metrics else run.clock if view.x == "active" else None
    state = view.x, view.smoothing, view.exponential, view.all_points, run.start, id(x_source)
    known = _curves.setdefault(series, {})
    if name not in known or known[name][0] != state:
        known[name] = state, _make_curve(run, name, view)
    return known[name][1]


def _make_curve(run: Run, name: str, view: PlotOptions) -> Curve | None:
    if name in run.metrics:
        series, raw = run.metrics[name]
        if view.all_points and series.all_points:
            series = series.all_points
            raw = dict(series.parts())[name]
        values = smoothed(raw, view.smoothing, view.exponential)
    else:
        rate = throughput(run)
        averaged = throughput(run, view.smoothing) if view.smoothing > 1 else rate
        assert rate is not None and averaged is not None
        series, raw, values = rate, rate.values, averaged.values
    if (x := axis(run, series, view.x)) is None:
        return None
    restarts = tuple(x[list(series.restarts)].tolist())
    # A point outside the span of the metric on x has no place; nor has a rate over no time.
    placed = np.isfinite(x) & (np.isfinite(values) if name not in run.metrics else True)
    if not placed.all():
        x, raw, values = x[placed], raw[placed], values[placed]
    faint = Trace(x, raw) if view.smoothing > 1 and (name in run.metrics or np.isfinite(raw).all()) else None
    return Curve(Trace(x, values), faint, restarts)


def run_lines(shown: Sequence[StyledRun], name: str, view: PlotOptions, lacking: list[str]) -> Iterator[Line]:
    for run, label, colour in shown:
        for part in parts_of(run, name):
            if found := curve(run, part, view):
                yield Line(label, part, colour, found.trace, raw=found.raw, restarts=found.restarts)
            elif label not in lacking:
                lacking.append(label)


def metric_lines(scene: PlotContext, name: str, lacking: list[str]) -> Iterator[Line]:
    """A line for each run, or for each group. `lacking` gains the runs that have the metric but not the x."""
    view = scene.view
    if not view.group_by:
        yield from run_lines(scene.compared, name, view, lacking)
        return
    labels = {each.run: each.label for each in scene.compared}
    for group in scene.groups.values():
        members: dict[str, list[Any]] = {}
        for line in run_lines([StyledRun(run, labels[run], "") for run in group.runs], name, view, lacking):
            members.setdefault(line.metric, []).append((line.trace.x, line.trace.y))
        for part, curves in members.items():
            x, centre, low, high, n = combine(curves, view.centre, view.band)
            yield Line(
                group.label, part, group.colour, Trace(x, centre), band=(Trace(x, low), Trace(x, high)), counts=n
            )


def _frame(scene: PlotContext, title: str, y_label: str, lacking: Sequence[str] = ()) -> Chart:
    view = scene.view
    x_label = AXIS_LABELS.get(view.x, view.x)
    who = lacking[0] + " has" if len(lacking) == 1 else f"{len(lacking)} runs have"
    notes = (f"{who} no {x_label.removesuffix(' (h)').lower()} axis",) if lacking else ()
    return Chart(
        title, x_label, y_label, notes=notes, log_y=view.log_y, progress=True, ignore_outliers=view.ignore_outliers
    )


def _heading(scene: PlotContext, names: Sequence[str]) -> tuple[str, str]:
    if list(names) == [THROUGHPUT]:
        counts_samples = {run.clock.samples is not None for run, *_ in scene.compared if run.clock}
        what = "images" if counts_samples == {True} else "images or steps" if True in counts_samples else "steps"
        return "Throughput", f"{what} / s"
    stems = list(dict.fromkeys(split_subset(name)[1] for name in names))
    title, y_label = describe(stems[0]) if len(stems) == 1 else (", ".join(names), "")
    if len(names) == 1 and names[0] != stems[0]:
        title = names[0] if title == stems[0] else f"{title}, {split_subset(names[0])[0]}"
    return title, y_label


def metrics_chart(scene: PlotContext, *names: str) -> Chart:
    if len(names) == 1 and any((s := each.run.series.get(names[0])) and s.quantiles for each in scene.compared):
        return fan_chart(scene, names[0])
    lacking: list[str] = []
    by_name = {name: lines for name in names if (lines := list(metric_lines(scene, name, lacking)))}
    lines = [line for own in by_name.values() for line in own]
    chart = _frame(scene, *_heading(scene, names), lacking)
    chart = replace(chart, y_limits=(0.0, None)) if names == (THROUGHPUT,) else chart
    notes = list(chart.notes)
    if len(names) == 1 and names[0].replace("_", " ").lower() != chart.title.replace("_", " ").lower():
        notes.append(names[0])  # filters and exports need the file's own name
    if scene.view.group_by:
        notes.append(f"{scene.view.centre} {_BAND_WORDS[scene.view.band]}")
    metrics, owners = list(dict.fromkeys(line.metric for line in lines)), {line.label: line for line in lines}
    if len(lines) == 1 and len(lines[0].trace.y) == 1:  # a lone point is easier read than located
        notes.insert(0, f"{lines[0].trace.y[0]:.5g}")
    if len(metrics) == 1 and is_result(scene, metrics[0]):
        return _results_as_bars(replace(chart, notes=tuple(notes)), lines)
    if len(owners) == 1 and len(metrics) > 3:
        lines, legend = _coloured_by_metric(by_name)
        notes += owners
    else:  # colour tells runs apart, and line style metrics
        lines = [replace(line, style=metrics.index(line.metric) % len(DASHES)) for line in lines]
        legend = [Key(word, GREY, at % len(DASHES)) for at, word in enumerate(_words(metrics)) if len(metrics) > 1]
        legend += [Key(_with_count(label, lines), line.colour) for label, line in owners.items()]
    return replace(chart, lines=tuple(lines), legend=tuple(legend), notes=tuple(notes))


def _words(metrics: Sequence[str]) -> list[str]:
    """Only the subset, where that is all that differs."""
    subsets, stems = zip(*map(split_subset, metrics), strict=True) if metrics else ((), ())
    words = [subset or "train" for subset in subsets]
    return words if len(set(stems)) == 1 and len(set(words)) == len(words) else list(metrics)


def _coloured_by_metric(by_name: dict[str, list[Line]]) -> tuple[list[Line], list[Key]]:
    """For one run with more curves than there are line styles. Train and test of a vector share its parts' colours."""
    words = _words(list(by_name))
    paired = words != list(by_name) or len(by_name) == 1
    colours: dict[str, str] = {}
    lines = []
    for at, (name, own) in enumerate(by_name.items()):
        for line in own:
            part = (line.metric.removeprefix(name).lstrip("/") or name) if paired else line.metric
            colour = colours.setdefault(part, colour_of(len(colours)))
            lines.append(replace(line, colour=colour, style=at % len(DASHES) * paired))
    styles = [Key(word, GREY, at % len(DASHES)) for at, word in enumerate(words) if paired and len(words) > 1]
    return lines, styles + [Key(*pair) for pair in colours.items()]


def is_result(scene: PlotContext, name: str) -> bool:
    """One number a run, at no particular step."""
    steps = [each.run.series[name].step for each in scene.compared if name in each.run.series]
    return bool(steps) and all(len(step) == 1 and step[0] == 0 for step in steps)


def _results_as_bars(chart: Chart, lines: list[Line]) -> Chart:
    bars = []
    for at, line in enumerate(lines):
        x = np.array([float(at)])
        band = line.band and (Trace(x, line.band[0].y), Trace(x, line.band[1].y))
        bars.append(replace(line, trace=Trace(x, line.trace.y[:1]), raw=None, band=band, shape="bars", width=0.7))
    return replace(
        chart,
        x_label="",
        lines=tuple(bars),
        legend=tuple(Key(_with_count(line.label, [line]), line.colour, filled=True) for line in lines),
        progress=False,
        x_names=tuple((float(at), line.label) for at, line in enumerate(lines)),
        x_is_named=True,
        x_limits=(-0.7, len(bars) - 0.3),
    )


def _with_count(label: str, lines: Sequence[Line]) -> str:
    counts = next((line.counts for line in lines if line.label == label and line.counts is not None), None)
    if counts is None or not len(counts):
        return label
    return f"{label} (n={counts.max()}" + (f"→{counts[-1]})" if counts[-1] < counts.max() else ")")


def _one_run(scene: PlotContext, name: str) -> list[StyledRun]:
    """The selected run, or failing that the first compared one that has the series."""
    return [each for each in (scene.selected, *scene.compared) if each and parts_of(each.run, name)][:1]


def _parts_of_one_run(scene: PlotContext, title: str, y_label: str, names: Sequence[str]) -> tuple[Chart, list[Line]]:
    """An empty chart that names the run, and its lines with a colour each."""
    shown = _one_run(scene, names[0])
    lacking: list[str] = []
    parts = [line for name in names for line in run_lines(shown, name, scene.view, lacking)]
    chart = _frame(scene, title, y_label, lacking)
    chart = replace(chart, notes=(*chart.notes, *(each.label for each in shown)))
    return chart, [replace(line, colour=colour_of(index)) for index, line in enumerate(parts)]


def _part_word(metric: str) -> str:
    word = metric.replace("/", "_").rpartition("_")[2]
    return _PART_WORDS.get(word, word)


def stack_chart(scene: PlotContext, title: str, y_label: str, *names: str) -> Chart:
    """The parts of a whole, for one run."""
    chart, parts = _parts_of_one_run(scene, title, y_label, names)
    chart = replace(chart, log_y=False, y_limits=(0.0, None))
    count = min((len(line.trace.x) for line in parts), default=0)
    if count == 1:  # one step has no area
        return _results_as_bars(chart, [replace(line, label=_part_word(line.metric)) for line in parts])
    floor, lines = np.zeros(count), []
    for line in parts:
        x, y = line.trace.x[:count], line.trace.y[:count]
        top = floor + np.where(np.isfinite(y), y, 0)
        band = Trace(x, floor), Trace(x, top)
        lines.append(Line(line.label, line.metric, line.colour, Trace(x, y), band=band, shape="area", opacity=0.8))
        floor = top
    legend = tuple(Key(_part_word(line.metric), line.colour, filled=True) for line in lines)
    return replace(chart, lines=tuple(lines), legend=legend)


def speed_up_chart(scene: PlotContext, *names: str) -> Chart:
    """What importance sampling saves one run, by the part of the pose that it samples."""
    chart, lines = _parts_of_one_run(scene, "Importance-sampling speed-up", "factor", names)
    legend = tuple(Key(_part_word(line.metric), line.colour) for line in lines)
    return replace(chart, lines=tuple(lines), legend=legend, log_y=True)


def fan_chart(scene: PlotContext, name: str) -> Chart:
    """A distribution by step, for one run: its median and nested ranges."""
    shown = _one_run(scene, name)
    lacking: list[str] = []
    lines, legend = [], []
    for run, _, colour in shown:
        levels, parts = np.array(run.series[name].quantiles), parts_of(run, name)
        rows = [int(np.abs(levels - level).argmin()) for level in (*_FAN_LEVELS, 0.5)] if len(levels) else []
        for depth, row in enumerate(rows):
            low, high = ([*run_lines(shown, parts[at], scene.view, lacking)] for at in (row, len(parts) - 1 - row))
            if low and depth == len(_FAN_LEVELS):
                lines.append(replace(low[0], raw=None))
                legend.append(Key("median", colour))
            elif low:
                band = low[0].trace, high[0].trace
                lines += [replace(each[0], raw=None, shape="area") for each in (low, high)]
                lines[-1] = replace(lines[-1], band=band)
                alpha = round(255 * (1 - 0.8 ** (depth + 1)))
                legend.append(Key(f"{levels[row]:.0%}–{1 - levels[row]:.0%}", f"{colour}{alpha:02x}", filled=True))
    chart = _frame(scene, *_heading(scene, [name]), lacking)
    notes = (*chart.notes, *(each.label for each in shown))
    return replace(chart, lines=tuple(lines), legend=tuple(legend[::-1]), notes=notes)
