"""Charts whose x is the run's progress: metrics, stacked parts, factors and distributions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.analysis.curves.metrics import DERIVED, derived_metrics, is_stepless, resolve_all
from expmonitor.charts.chart import DASHES, GREY, Chart, LegendEntry, Line, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.axes import empty_chart
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.curves.missing import with_absent, with_missing
from expmonitor.charts.curves.run_curve import group_notes, marked_once, metric_lines, run_lines
from expmonitor.charts.drawing.colours import part_colour
from expmonitor.charts.spec import Arguments, ChartKind, Offer, Page, StoredArgument
from expmonitor.charts.tables import listed
from expmonitor.model.meaning import SeriesRole

_FAN_LEVELS = (0.0, 0.05, 0.25)  # the lower quantile of each range


def _offer_derived(context: PlotContext) -> list[Arguments]:
    """Offer a chart for each computed or user-defined metric that the overview shows."""
    runs = (each.run for each in context.compared if each.run.headlines is None)
    names = {each.name: None for run in runs for each in derived_metrics(run) if each.in_overview(run)}
    defined = dict.fromkeys(name for each in context.compared for name in each.run.derived)
    names |= {name: None for name in defined if not is_result(context, name)}
    return [{"names": (name,)} for name in names]


def _offer_diagnostic_metrics(context: PlotContext) -> list[Arguments]:
    """Offer a chart for each diagnostic or speed metric of the selected run."""
    if not (run := context.selected_run):
        return []
    roles = SeriesRole.DIAGNOSTIC, SeriesRole.PACE
    names = (name for name in run.series if run.meaning(name).role in roles)
    return [{"names": (name,)} for name in names if name not in run.meaningless and not is_stepless(run, name)]


def _offer_distributions(context: PlotContext) -> list[Arguments]:
    """Offer a chart for each distribution of the selected run, if it is a reconstruction.

    The histograms that a training run logs are among its metrics instead.
    """
    if not ((run := context.selected_run) and (run.volumes or run.profiles)):
        return []
    names = (name for name, series in run.series.items() if series.quantiles)
    return [{"names": (name,)} for name in names if run.meaning(name).subset != "test"]


def _offer_stacks(context: PlotContext) -> list[Arguments]:
    """Offer a chart for each of the selected run's breakdowns into parts that add up."""
    breakdowns = context.selected.run.breakdowns if context.selected else ()
    return [{"title": each.title, "unit": each.unit, "names": each.names} for each in breakdowns if each.stacked]


def _offer_factors(context: PlotContext) -> list[Arguments]:
    """Offer a chart for each of the selected run's breakdowns into factors."""
    breakdowns = context.selected.run.breakdowns if context.selected else ()
    return [{"names": each.names} for each in breakdowns if not each.stacked]


def _heading(meanings: Meanings, names: Sequence[str]) -> tuple[str, str]:
    """Return the title and the y label for these metrics."""
    first, *rest = map(meanings.of, names)
    if any(each.measure[0] != first.measure[0] for each in rest):
        return ", ".join(names), ""
    if any(each.family != first.family for each in rest):
        return first.measure[0], ""
    if any((each.title, each.unit) != (first.title, first.unit) for each in rest):
        return first.family, ""
    if not rest and first.subset:
        return names[0] if first.title == first.family else f"{first.title}, {first.subset}", first.unit
    return first.title, first.unit


def metrics_chart(context: PlotContext, names: tuple[str, ...]) -> Chart:
    """Return the chart of these metrics for the compared runs or their groups."""
    if len(names) == 1 and any((s := each.run.series.get(names[0])) and s.quantiles for each in context.compared):
        return _distribution_chart(context, names[0])
    meanings, lacking = context.meanings, list[str]()
    names = tuple(meanings.each_once(names))
    meaningful = _where_meaningful(context, names[0])
    drawn, results = _without_stepless(meaningful, names[0])
    by_name = {name: lines for name in names if (lines := list(metric_lines(drawn, name, lacking, any_name=True)))}
    lines = [line for own in by_name.values() for line in own]
    own_names = {name: _own_names(context, name) for name in names}
    logged = [own for each in own_names.values() for own in each]
    chart = empty_chart(drawn, *_heading(meanings, names), (), logged)
    chart = replace(chart, notes=(*_break_notes(drawn, logged), *_notes(chart, context, names, lines)))
    chart = with_absent(chart, context, names, lacking, meaningful, results)
    if others := [name for name in logged if name not in names]:
        chart = chart.with_notes(f"also logged as {listed(others, 5)}")
    if len(names) == 1 and meanings.is_derived(names[0]):
        chart = replace(chart, y_limits=(DERIVED[names[0]].least, None))
    return _with_lines(chart, drawn, by_name, own_names)


def _with_lines(
    chart: Chart, context: PlotContext, by_name: dict[str, list[Line]], own_names: dict[str, list[str]]
) -> Chart:
    """Add the lines and the legend. A line is styled by the shared name, but keeps its run's own for export."""
    meanings, lines = context.meanings, [line for own in by_name.values() for line in own]
    shown = [name if line.metric in own_names[name] else line.metric for name, own in by_name.items() for line in own]
    owners = {line.label for line in lines}
    if len(set(shown)) == 1 and is_result(context, shown[0]):
        return _results_as_bars(chart, lines)
    if len(owners) == 1 and len(set(shown)) > 3:
        chart = chart.with_notes(*owners)
        lines, legend = _coloured_by_metric(meanings, by_name)
    else:
        lines, legend = _coloured_by_run(meanings, lines, shown)
    return replace(chart, lines=tuple(marked_once(lines)), legend=tuple(legend))


def _own_names(context: PlotContext, name: str) -> list[str]:
    """Return the name, followed by the runs' other spellings of it."""
    return list(dict.fromkeys([name, *(context.meanings.name_in(each.run, name) for each in context.compared)]))


def _where_meaningful(context: PlotContext, name: str) -> PlotContext:
    """Return the context without the runs in which the metric has no meaning, unless no other has it."""
    kept = tuple(each for each in context.compared if name not in each.run.meaningless)
    if len(kept) < len(context.compared) and any(name in each.run.series for each in kept):
        return replace(context, ticked=kept)
    return context


def _without_stepless(context: PlotContext, name: str) -> tuple[PlotContext, list[StyledRun]]:
    """Split off the runs that have only a final value, which has no x beside the other runs' curves."""
    results = [each for each in context.compared if is_stepless(each.run, context.meanings.name_in(each.run, name))]
    if not results or is_result(context, name):
        return context, []
    without_curve = set(results)
    return replace(context, ticked=tuple(each for each in context.compared if each not in without_curve)), results


def _break_notes(context: PlotContext, names: Sequence[str]) -> list[str]:
    broken = (name for name in names for each in context.compared if (s := each.run.series.get(name)) and s.breaks)
    return list(filter(None, dict.fromkeys(context.meanings.of(name).after_break for name in broken)))


def _notes(chart: Chart, context: PlotContext, names: Sequence[str], lines: Sequence[Line]) -> tuple[str, ...]:
    notes = list(chart.notes)
    if len(lines) == 1 and len(lines[0].trace.y) == 1:  # a single value is easier to read as text
        notes.insert(0, f"{lines[0].trace.y[0]:.5g}")
    if len(names) == 1 and names[0].replace("_", " ").lower() != chart.title.replace("_", " ").lower():
        notes.append(names[0])  # filters and exports need the file's own name
    return (*notes, *group_notes(context, lines))


def _words(meanings: Meanings, metrics: Sequence[str]) -> list[str]:
    """Return the metrics' legend labels, which are only their subsets if nothing else differs."""
    meant = [meanings.of(name) for name in metrics]
    words = [each.subset or "train" for each in meant]
    return words if len({each.measure[0] for each in meant}) == 1 and len(set(words)) == len(words) else list(metrics)


def _coloured_by_run(meanings: Meanings, lines: list[Line], shown: list[str]) -> tuple[list[Line], list[LegendEntry]]:
    """Colour the lines by run and dash them by metric. `shown` has each line's metric."""
    metrics, colours = list(dict.fromkeys(shown)), {line.label: line.colour for line in lines}
    legend = []
    if len(metrics) > 1:
        legend += [LegendEntry(word, GREY, at % len(DASHES)) for at, word in enumerate(_words(meanings, metrics))]
    firsts = {line.label: line for line in reversed(lines)}
    legend += [LegendEntry(_with_count(firsts[label]), colour, names_run=True) for label, colour in colours.items()]
    styles = (metrics.index(name) % len(DASHES) for name in shown)
    return [replace(line, style=style) for line, style in zip(lines, styles, strict=True)], legend


def _coloured_by_metric(meanings: Meanings, by_name: dict[str, list[Line]]) -> tuple[list[Line], list[LegendEntry]]:
    """Colour one run's many curves by metric. A vector's training and test columns share colours."""
    words = _words(meanings, list(by_name))
    paired = words != list(by_name) or len(by_name) == 1
    colours: dict[str, str] = {}
    lines = []
    for at, (name, own) in enumerate(by_name.items()):
        for line in own:
            part = (line.metric.removeprefix(name).lstrip("/") or name) if paired else line.metric
            colour = colours.setdefault(part, part_colour(len(colours)))
            lines.append(replace(line, colour=colour, style=at % len(DASHES) if paired else 0))
    styles = [LegendEntry(word, GREY, at % len(DASHES)) for at, word in enumerate(words) if paired and len(words) > 1]
    return lines, styles + [LegendEntry(*pair) for pair in colours.items()]


def is_result(context: PlotContext, name: str) -> bool:
    """Return whether the metric is a single number in each run, logged at no particular step."""
    logged = (each.run.series.get(context.meanings.name_in(each.run, name)) for each in context.may_have(name))
    are_single = (len(series) == 1 and series.step[0] == 0 for series in logged if series is not None)
    return bool(next(are_single, False)) and all(are_single)


def _results_as_bars(chart: Chart, lines: list[Line]) -> Chart:
    bars = []
    for at, line in enumerate(lines):
        x = np.array([float(at)])
        band = line.band and (Trace(x, line.band[0].y), Trace(x, line.band[1].y))
        bars.append(replace(line, trace=Trace(x, line.trace.y[:1]), raw=None, band=band, shape="bars", width=0.7))
    legend = (LegendEntry(_with_count(line), line.colour, filled=True, names_run=True) for line in lines)
    return replace(
        chart,
        x_label="",
        lines=tuple(bars),
        legend=tuple(legend),
        progress=False,
        x_is_whole=False,
        x_names=tuple((float(at), line.label) for at, line in enumerate(lines)),
        x_is_named=True,
        x_limits=(-0.7, len(bars) - 0.3),
    )


def _with_count(line: Line) -> str:
    """Return the line's label, with the number of runs that it averages."""
    label, counts = line.label, line.counts
    if counts is None or not len(counts):
        return label
    return f"{label} (n={counts.max()}" + (f"→{counts[-1]})" if counts[-1] < counts.max() else ")")


def _one_run(context: PlotContext, name: str) -> list[StyledRun]:
    """Return a list of the selected run if it has the metric, or else of the first compared run that does."""
    return [each for each in (context.selected, *context.compared) if each and resolve_all(each.run, name)][:1]


def _parts_of_one_run(context: PlotContext, title: str, y_label: str, names: Sequence[str]) -> tuple[Chart, list[Line]]:
    """Return an empty chart that names the run, and the run's lines, each in its own colour."""
    owners = _one_run(context, names[0])
    lacking: list[str] = []
    parts = [line for name in names for line in run_lines(owners, name, context.options, lacking)]
    chart = empty_chart(replace(context, ticked=tuple(owners)), title, y_label, lacking, names)
    chart = chart.with_notes(*(each.label for each in owners))
    return chart, [replace(line, colour=part_colour(index)) for index, line in enumerate(parts)]


def _part_word(context: PlotContext, metric: str) -> str:
    """Return a part's legend label: the reader's word for it, or else the end of its name."""
    stated = next((each.run.meaning(metric).word for each in _one_run(context, metric)), "")
    return stated or metric.replace("/", "_").rpartition("_")[2]


def stack_chart(context: PlotContext, title: str, unit: str, names: tuple[str, ...]) -> Chart:
    """Return a stacked area chart of the parts of a whole, for one run."""
    chart, parts = _parts_of_one_run(context, title, unit, names)
    chart = replace(chart, log_y=False, y_limits=(0.0, None))
    count = min((len(line.trace.x) for line in parts), default=0)
    if count == 1:  # one step has no area
        return _results_as_bars(chart, [replace(line, label=_part_word(context, line.metric)) for line in parts])
    floor, lines = np.zeros(count), []
    for line in parts:
        x, y = line.trace.x[:count], line.trace.y[:count]
        top = floor + np.where(np.isfinite(y), y, 0)
        band = Trace(x, floor), Trace(x, top)
        lines.append(Line(line.label, line.metric, line.colour, Trace(x, y), band=band, shape="area", opacity=0.8))
        floor = top
    legend = tuple(LegendEntry(_part_word(context, line.metric), line.colour, filled=True) for line in lines)
    return replace(chart, lines=tuple(lines), legend=legend)


def factors_chart(context: PlotContext, names: tuple[str, ...]) -> Chart:
    """Return a chart of one run's breakdown into factors, on a log axis."""
    breakdowns = (each for owner in _one_run(context, names[0]) for each in owner.run.breakdowns)
    headings = ((each.title, each.unit) for each in breakdowns if names[0] in each.names)
    title, unit = next(headings, (", ".join(names), ""))
    chart, lines = _parts_of_one_run(context, title, unit, names)
    legend = tuple(LegendEntry(_part_word(context, line.metric), line.colour) for line in lines)
    return replace(chart, lines=tuple(lines), legend=legend, log_y=True)


def _distribution_chart(context: PlotContext, name: str) -> Chart:
    """Return a chart of one run's distribution at each step, as its median and nested quantile ranges."""
    owners = _one_run(context, name)
    lacking: list[str] = []
    lines, legend = [], []
    for run, _, colour in owners:
        levels, parts = np.array(run.series[name].quantiles), [each.name for each in resolve_all(run, name)]
        rows = [int(np.abs(levels - level).argmin()) for level in (*_FAN_LEVELS, 0.5)] if len(levels) else []
        for depth, row in enumerate(rows):
            low, high = (
                [*run_lines(owners, parts[at], context.options, lacking)] for at in (row, len(parts) - 1 - row)
            )
            if low and depth == len(_FAN_LEVELS):
                lines.append(replace(low[0], raw=None))
                legend.append(LegendEntry("median", colour))
            elif low:
                band = low[0].trace, high[0].trace
                lines.append(replace(low[0], raw=None, shape="area"))
                lines.append(replace(high[0], raw=None, shape="area", band=band))
                alpha = round(255 * (1 - 0.8 ** (depth + 1)))
                label = f"{levels[row]:.0%}–{1 - levels[row]:.0%}"
                legend.append(LegendEntry(label, f"{colour}{alpha:02x}", filled=True))
    chart = empty_chart(replace(context, ticked=tuple(owners)), *_heading(context.meanings, [name]), lacking, [name])
    chart = chart.with_notes(*(each.label for each in owners))
    others = [each for each in context.compared if each not in owners]
    missing = {
        "one run at a time: not {runs}": [each.label for each in others if name in each.run.series],
        "not logged by {runs}": [each.label for each in others if name not in each.run.series],
    }
    return with_missing(replace(chart, lines=tuple(lines), legend=tuple(legend[::-1])), missing)


_NAMES = StoredArgument("names", repeated=True)
_METRIC_OFFERS = (
    Offer(Page.OVERVIEW, 10, _offer_derived),
    Offer(Page.DIAGNOSTICS, 40, _offer_diagnostic_metrics),
    Offer(Page.DIAGNOSTICS, 60, _offer_distributions),
)
_STACK = StoredArgument("title"), StoredArgument("unit"), _NAMES
KINDS = (
    ChartKind("metrics", "Metrics", metrics_chart, (_NAMES,), _METRIC_OFFERS, follows_selection=False),
    ChartKind("stack", "Parts of a whole", stack_chart, _STACK, (Offer(Page.OVERVIEW, 20, _offer_stacks),)),
    ChartKind("speed_ups", "Factors", factors_chart, (_NAMES,), (Offer(Page.DIAGNOSTICS, 50, _offer_factors),)),
)
