"""The table of a job's micrographs, charts of its columns, and each micrograph's drift or CTF fit."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expmonitor.analysis.parameters import natural
from expmonitor.charts.chart import GREY, PALETTE, Chart, Guide, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.diagnostics import by_frequency, plain_chart, run_line, subject
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.spec import ChartKind, StoredArgument
from expmonitor.model.cryoem import Drift, Measure, Micrographs
from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.run import Run

_FEW = 200  # up to this many points, each is marked with a dot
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

    def _passes(self, word: str) -> Array:
        if condition := _CONDITION.fullmatch(word):
            for each in self.measures:
                if each.name.startswith(condition[1]):
                    limit = float(condition[3])
                    if each.unit == "µm" and limit > _MOST_MICRONS:
                        limit /= _ANGSTROMS_PER_MICRON
                    return np.asarray(_COMPARISONS[condition[2]](each.values, limit))
        return np.array([word in name for name in self._lower_names], bool)


def relatives(run: Run, runs: Iterable[Run]) -> Iterator[Run]:
    """Yield the run's ancestors and then its descendants, the nearest and newest first."""
    others = sorted((each for each in runs if each.inputs or each.micrographs), key=lambda each: natural(each.location))
    seen = {run.id}
    for upward in (True, False):
        level = [run]
        while level:
            ids, inputs = {each.id for each in level}, {id for each in level for id in each.inputs}
            level = [
                each
                for each in reversed(others)
                if each.id not in seen and (each.id in inputs if upward else not ids.isdisjoint(each.inputs))
            ]
            seen |= {each.id for each in level}
            yield from level


def job_with_micrographs(run: Run, runs: Iterable[Run]) -> Run:
    """Return the run, or for a job that has only files of its micrographs, such as an extraction, the job it read."""
    if run.micrographs is None and run.micrograph_files:
        return next((each for each in relatives(run, runs) if each.micrographs), run)
    return run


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
    return MicrographTable(own.names, tuple(map(_in_shown_unit, measures.values())), tuple(sources))


def _unknown(measure: Measure) -> tuple[str, ...]:
    count = int((~np.isfinite(measure.values)).sum())
    return (f"no value for {counted(count, 'micrograph')}",) if count else ()


def order_chart(context: PlotContext, measure: str = "") -> Chart:
    """Return a chart of one measure against the micrographs' order."""
    shown = micrograph_table(context).measure(measure)
    count = len(shown.values)
    shape = "dotted_line" if count <= _FEW else "line"
    line = run_line(subject(context), shown.name, np.arange(1.0, count + 1), shown.values, shape=shape)
    x_label = "Micrograph, in the job's order"
    return plain_chart(f"{shown.title} by order", x_label, shown.label, [line], x_is_whole=True, notes=_unknown(shown))


def histogram_chart(context: PlotContext, measure: str = "") -> Chart:
    """Return the histogram of one measure."""
    shown = micrograph_table(context).measure(measure)
    values, title = shown.values[np.isfinite(shown.values)], f"{shown.title}: histogram"
    if not len(values):
        return Chart(title, notes=_unknown(shown))
    bins: int | Array = int(np.clip(np.sqrt(len(values)), 8, 60))
    if (values == values.round()).all() and np.ptp(values) < 1e6:  # or some bars would span more whole numbers
        width = np.ceil((np.ptp(values) + 1) / bins)
        bins = np.arange(values.min() - 0.5, values.max() + width, width)
    counts, edges = np.histogram(values, bins)
    centres, width = (edges[1:] + edges[:-1]) / 2, float(edges[1] - edges[0])
    bars = run_line(subject(context), "micrographs", centres, counts.astype(float), shape="bars", width=width)
    notes = (f"median {np.median(values):,.{shown.decimals}f} {shown.unit}".strip(), *_unknown(shown))
    return plain_chart(title, shown.label, "Micrographs", [bars], notes=notes)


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
