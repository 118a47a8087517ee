"""The table of a job's micrographs, charts of its columns, and each micrograph's drift or CTF fit."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.micrograph_limits import Range, Screening, arrival_times, hourly_rate, limits_key, screen
from expmonitor.charts.chart import GREY, PALETTE, Chart, Guide, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.lineage import relatives
from expmonitor.charts.cryoem.one_run import by_frequency, histogram_line, plain_chart, run_line, subject
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.spec import ChartKind, StoredArgument
from expmonitor.model.cryoem import Drift, Measure, Micrographs
from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.run import Run

_MOST_DOTTED = 200  # up to this many points, each is marked with a dot
_TREND_POINTS, _TREND_WIDTH = 100, 10  # at most this many medians, each of at least this many micrographs
_REJECTED_COLOUR = "#d62728"
_ANGSTROMS_PER_MICRON = 1e4
_MOST_MICRONS = 100  # a larger defocus in a filter is in Å, as in a STAR file
_CONDITION = re.compile(r"([a-z_]+)([<>]=?|=)(-?\d*\.?\d+)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}


class ColumnSource(NamedTuple):
    """A job that contributes columns to a micrograph table."""

    run: Run
    micrographs: Micrographs
    rows: Array  # the job's own row for each row of the table, or -1


@dataclass(frozen=True, eq=False)
class MicrographTable:
    """One job's micrographs, with what the jobs before and after it have measured of them."""

    names: tuple[str, ...] = ()
    measures: tuple[Measure, ...] = ()
    sources: tuple[ColumnSource, ...] = ()  # the job itself first
    screening: Screening = field(default_factory=lambda: screen((), np.zeros(0), {}))  # with defocus in Å

    @cached_property
    def _lower_names(self) -> list[str]:
        return [name.lower() for name in self.names]

    @cached_property
    def name_ranks(self) -> Array:
        return np.argsort(sorted(range(len(self.names)), key=self.names.__getitem__))

    def prepared(self) -> MicrographTable:
        """Compute the keys for sorting and searching now, off the window's thread, and return the table."""
        _ = self._lower_names, self.name_ranks
        return self

    def measure(self, name: str) -> Measure:
        """Return the measure with this name, or the first one if the name is empty."""
        for each in self.measures:
            if name in ("", each.name):
                return each
        raise MonitorError(f"These micrographs have no {name.replace('_', ' ') or 'measurements'}.")

    def rows(self, search: str = "", by: str = "", descending: bool = False) -> Array:
        """Return the rows that match `search`, sorted by "name" or a measure, with unknown values last."""
        kept = np.ones(len(self.names), bool)
        for word in re.sub(r"\s*([<>]=?|=)\s*", r"\1", search.lower()).split():
            kept &= self._passes(word)
        rows = np.flatnonzero(kept)
        keys = {"name": self.name_ranks} | {each.name: each.values for each in self.measures}
        key = keys[by][rows] if by in keys else rows
        return rows[np.argsort(-key if descending else key, kind="stable")]

    def limits(self, name: str) -> Range:
        """Return a measure's limits in the unit in which it is shown."""
        low, high = self.screening.limits.get(name, (None, None))
        return low and low / _shown_unit(name), high and high / _shown_unit(name)

    def with_limit(self, name: str, guide: int, value: float) -> dict[str, Range]:
        """Return a measure's limits, as they are stored, after one of its histogram's guides is moved to `value`."""
        ends = [end for end in self.screening.limits[name] if end is not None]
        ends[guide] = round(value, self.measure(name).decimals) * _shown_unit(name)
        return {name: (min(ends) if len(ends) > 1 else None, max(ends))}

    @property
    def tally(self) -> str:
        """The numbers of accepted and rejected micrographs, in all and lately, and the pace of the collection."""
        limits, _, rejected, recent = self.screening
        times, parts = arrival_times(self.sources[0].run), list[str]()
        if limits:
            parts += f"{(~rejected).sum():,} accepted", f"{rejected.sum():,} rejected"
        if limits and len(recent) < len(rejected) and np.isfinite(times[recent]).all():
            parts[-1] += f" ({rejected[recent].sum()} of the last {len(recent)})"
        if rate := hourly_rate(times):
            parts.append(f"{rate:,.0f} an hour")
        return " · ".join(parts)

    def write_accepted(self, path: Path) -> int:
        """Write the accepted micrographs in the job's own format, and return how many were written."""
        own = self.sources[0]
        if own.micrographs.write_subset is None:
            raise MonitorError(f"{own.run.name} is in a format whose micrographs cannot be saved.")
        if self.screening.rejected.all():
            raise MonitorError("No micrograph is accepted. Widen the limits.")
        records = [
            [each.micrographs.records[each.rows[at]] for each in self.sources if each.rows[at] >= 0]
            for at in range(len(self.names))
        ]
        return own.micrographs.write_subset(records, ~self.screening.rejected, path)

    def _passes(self, word: str) -> Array:
        if word in ("accepted", "rejected"):
            return np.asarray(self.screening.rejected == (word == "rejected"))
        if condition := _CONDITION.fullmatch(word):
            for each in self.measures:
                if each.name.startswith(condition[1]):
                    limit = float(condition[3])
                    if each.unit == "µm" and limit > _MOST_MICRONS:
                        limit /= _ANGSTROMS_PER_MICRON
                    return np.asarray(_COMPARISONS[condition[2]](each.values, limit))
        return np.array([word in name for name in self._lower_names], bool)


def job_with_micrographs(run: Run, runs: Iterable[Run]) -> Run:
    """Return the run, or for a job that has only files of its micrographs, such as an extraction, the job it read."""
    if run.micrographs is None and run.micrograph_files:
        return next((each for each in relatives(run, runs) if each.micrographs), run)
    return run


def _shown_unit(name: str) -> float:
    return _ANGSTROMS_PER_MICRON if name == "defocus" else 1.0


def _in_shown_unit(measure: Measure) -> Measure:
    """Return the measure as it is shown: defocus, which files give in Å, is in µm."""
    if measure.name != "defocus":
        return measure
    return measure._replace(unit="µm", values=measure.values / _ANGSTROMS_PER_MICRON, decimals=3)


def micrograph_table(context: PlotContext) -> MicrographTable:
    """Return the selected job's micrographs, with the measures of related jobs as further columns."""
    run = job_with_micrographs(subject(context).run, context.all_runs)
    if (own := run.micrographs) is None:
        raise MonitorError(f"{run.name} has no micrographs. Select a job of motion correction, CTF or picking.")
    measures = {each.name: each for each in own.measures}
    sources = [ColumnSource(run, own, np.arange(len(own.names)))]
    for other in relatives(run, context.all_runs):
        theirs = other.micrographs
        # Only one job of each kind is used, or the columns of two CTF estimates would look like one job's.
        if theirs is None or any(each.name in measures for each in theirs.measures):
            continue
        index = {name: at for at, name in enumerate(theirs.names)}
        rows = np.array([index.get(name, -1) for name in own.names], int)
        if (rows >= 0).any():
            sources.append(ColumnSource(other, theirs, rows))
            for each in theirs.measures:
                measures[each.name] = each._replace(values=np.where(rows >= 0, each.values[rows], np.nan))
    screening = screen(measures.values(), arrival_times(run), context.micrograph_limits.get(limits_key(run), {}))
    return MicrographTable(own.names, tuple(map(_in_shown_unit, measures.values())), tuple(sources), screening)


def _unknown(measure: Measure) -> tuple[str, ...]:
    count = int((~np.isfinite(measure.values)).sum())
    return (f"no value for {counted(count, 'micrograph')}",) if count else ()


def order_chart(context: PlotContext, measure: str = "") -> Chart:
    """Return a chart of one measure against the micrographs' order, with its trend and the values that fail."""
    shown = (table := micrograph_table(context)).measure(measure)
    count, owner = len(shown.values), subject(context)
    shape = "dotted_line" if count <= _MOST_DOTTED else "line"
    x, known = np.arange(1.0, count + 1), np.flatnonzero(np.isfinite(shown.values))
    lines = [run_line(owner, shown.name, x, shown.values, shape=shape)]
    if (points := min(len(known) // _TREND_WIDTH, _TREND_POINTS)) > 1:
        trend = np.array([(x[rows].mean(), np.median(shown.values[rows])) for rows in np.array_split(known, points)])
        lines.append(run_line(owner, "trend", trend[:, 0], trend[:, 1], colour=GREY))
    if (failing := table.screening.failing.get(shown.name)) is not None and failing[known].any():
        values = np.where(failing, shown.values, np.nan)
        lines.append(run_line(owner, "rejected", x, values, shape=shape, colour=_REJECTED_COLOUR))
    x_label = "Micrograph, in the job's order"
    chart = plain_chart(f"{shown.title} by order", x_label, shown.label, lines, x_is_whole=True, notes=_unknown(shown))
    return replace(chart, legend=chart.legend[1:])  # The y axis names the first line.


def histogram_chart(context: PlotContext, measure: str = "") -> Chart:
    """Return the histogram of one measure, with its limits as guides."""
    shown = (table := micrograph_table(context)).measure(measure)
    values, title = shown.values[np.isfinite(shown.values)], f"{shown.title}: histogram"
    if not len(values):
        return Chart(title, notes=_unknown(shown))
    bins: int | Array = int(np.clip(np.sqrt(len(values)), 8, 60))
    if (values == values.round()).all() and np.ptp(values) < 1e6:  # or some bars would span more whole numbers
        width = np.ceil((np.ptp(values) + 1) / bins)
        bins = np.arange(values.min() - 0.5, values.max() + width, width)
    counts, edges = np.histogram(values, bins)
    bars = histogram_line(subject(context), "micrographs", counts, edges)
    notes = (f"median {np.median(values):,.{shown.decimals}f} {shown.unit}".strip(), *_unknown(shown))
    limits = [end for end in table.limits(shown.name) if end is not None]
    guides = tuple(Guide("x", end, f"{end:,.{shown.decimals}f}") for end in limits)
    low, high = min([edges[0], *limits]), max([edges[-1], *limits])
    span = (low - (high - low) / 20, high + (high - low) / 20) if limits else (None, None)  # with room to drag
    return plain_chart(title, shown.label, "Micrographs", [bars], notes=notes, guides=guides, x_limits=span)


def detail_chart(member: ColumnSource, row: int) -> Chart:
    """Return the drift path or the CTF fit of one row of the table."""
    run, micrographs, at = member.run, member.micrographs, int(member.rows[row])
    if at < 0 or micrographs.detail is None or (artifact := micrographs.detail(at)) is None:
        raise MonitorError(f"{run.name} has nothing on this micrograph.")
    if artifact.version is None:
        if fault := next((each for each in run.faults if each.file == artifact.file), None):
            raise MonitorError(str(fault))
        raise NotFetched(run.location, artifact.file)
    detail, owner = artifact.load(), StyledRun(run, run.name, PALETTE[0])
    title = f"{micrographs.detail_title}: {artifact.name.rpartition('/')[2]}"
    if isinstance(detail, Drift):
        lines = [
            run_line(owner, "path", detail.x, detail.y, shape="dotted_line"),
            run_line(owner, "first frame", detail.x[:1], detail.y[:1], shape="dotted_line", colour=PALETTE[3]),
        ]
        return plain_chart(title, f"x ({detail.unit})", f"y ({detail.unit})", lines)
    lines = [
        run_line(owner, "spectrum", detail.frequency, detail.spectrum, colour=GREY),
        run_line(owner, "fit", detail.frequency, detail.fit),
        run_line(owner, "correlation", detail.frequency, detail.correlation, colour=PALETTE[1]),
    ]
    limit = micrographs.measure("fit_resolution")
    reach = float(limit.values[at]) if limit else np.nan
    guides = (Guide("x", 1 / reach, f"{reach:.2f} Å"),) if reach > 0 else ()
    return by_frequency(title, "Amplitude", lines, None, guides=guides)


KINDS = (
    ChartKind("micrographs", "Micrographs by order", order_chart, (StoredArgument("measure"),)),
    ChartKind("micrograph_histogram", "Histogram of micrographs", histogram_chart, (StoredArgument("measure"),)),
)
