"""Writes the summary of a set of runs as one HTML page, which needs no other file, no script and no network."""

import time
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from expmonitor.analysis.parameters import AUTO, differing_settings, value_in_force
from expmonitor.charts.catalogue import KINDS
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.compare.ranking import RankingChoices, chosen_measures
from expmonitor.charts.context import PlotContext, Scope
from expmonitor.charts.cryoem.job_text import summary_text
from expmonitor.charts.cryoem.lineage import job_order
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.maps.slices import SliceOptions, main_volume
from expmonitor.charts.pages import overview_specs, result_specs
from expmonitor.charts.scope_summary import summarise
from expmonitor.charts.selection import build_for_export
from expmonitor.charts.spec import ChartSpec
from expmonitor.charts.tables import cell_text, listed
from expmonitor.export.figures.compose import preview
from expmonitor.export.figures.size import default_size
from expmonitor.export.figures.style import FigureStyle
from expmonitor.export.files import save_text
from expmonitor.model.errors import MonitorError, unexpected
from expmonitor.model.files import resource
from expmonitor.model.redaction import redact_text
from expmonitor.model.run import Run
from expmonitor.model.states import Job

_MOST_CURVES, _MOST_MAPS, _MOST_CHARTS = 16, 3, 6
_PIXELS_PER_CM = 80
_FigureSpec = tuple[str, Sequence[ChartSpec], PlotContext]  # a heading, the charts, and what they are built from


def _text(value: Any) -> Any:
    """Return a template's value as text without secrets or control characters. Jinja then escapes it."""
    return value if isinstance(value, Markup) else cell_text(redact_text(value) if isinstance(value, str) else value)


def _date(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment).astimezone():%Y-%m-%d %H:%M %Z}"


def _is_live(run: Run) -> bool:
    return bool(run.series) and not run.state.ended


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, MonitorError) else unexpected(error)


@dataclass
class Report:
    """The report on the context's scope. A chart or run that cannot be shown is named in `problems`."""

    context: PlotContext
    choices: RankingChoices = RankingChoices()
    notes: Mapping[str, tuple[str, Sequence[str]]] = field(default_factory=dict)  # note and tags, by location
    jobs: Sequence[Job] = ()
    unreached: Mapping[str, float | None] = field(default_factory=dict)  # when a cached run's host last answered
    host_problems: Sequence[str] = ()

    def __post_init__(self) -> None:
        scope = self.context.scope or Scope("All runs", self.context.listed)
        self._runs = tuple(each._replace(label=redact_text(each.label)) for each in scope.runs)
        self.context = replace(self.context, scope=Scope(scope.title, self._runs))
        self._summary = summarise(self.context, self.choices, self.jobs, unreached=self.unreached)
        self._averaged = self.context.options
        if any(len(item.runs) > 1 for item in self._summary.leaders):
            self._averaged = replace(self._averaged, group_by=self._averaged.group_by or (AUTO,))
        self.problems: list[str] = []
        self.missing: list[NotFetched] = []  # the files that its charts need, and that are not on this disk
        self._charts = [(title, self._built(specs, view)) for title, specs, view in self._figure_specs()]

    def _figure_specs(self) -> Iterator[_FigureSpec]:
        results = result_specs(self.context)
        for project in dict.fromkeys(spec.arguments.get("project") for spec in results):
            own = [spec for spec in results if spec.arguments.get("project") == project]
            paired = [spec for spec in own if not project or spec.kind in ("best_map", "best_fsc")]
            yield "Result", paired, self.context
            yield from (("Result", [spec], self.context) for spec in own if spec not in paired)
        in_result = {run for run, *_ in self._runs if results and (run.project or run.scaling) and not _is_live(run)}
        if others := [each for each in self._runs if each.run not in in_result]:
            yield from self._overview_specs(others)

    def _overview_specs(self, others: list[StyledRun]) -> Iterator[_FigureSpec]:
        """Yield the curves and maps of the ticked runs, or of the leaders if those are too many."""
        ticked = {each.run for each in self.context.ticked}
        drawn, title = [each for each in others if each.run in ticked] or others, "Curves"
        drawn.sort(key=lambda each: not each.run.series)
        options = self.context.options
        if len(drawn) > _MOST_CURVES:
            leading = [each for item in self._summary.leaders for each in item.runs]
            drawn, options = leading or drawn[:_MOST_CURVES], self._averaged
        if len(drawn) < len(others):
            title = f"Curves of {len(drawn)} of the {len(others)} runs"
        view = replace(self.context, ticked=tuple(drawn), selected=drawn[0], options=options, scope=None)
        yield title, [spec for spec in overview_specs(view) if not KINDS[spec.kind].large_file][:_MOST_CHARTS], view
        for each, volume in [(each, volume) for each in drawn if (volume := main_volume(each.run))][:_MOST_MAPS]:
            yield f"Map of {each.label}", SliceOptions().specs(each.run.location, volume), self.context

    def _built(self, specs: Sequence[ChartSpec], context: PlotContext) -> list[Chart]:
        charts = []
        for spec in specs:
            try:
                charts.append(build_for_export(spec, context))
            except NotFetched as missing:
                self.missing.append(missing)
                self.problems.append(f"{missing.location}: {missing} Write the report while its host is connected.")
            except MonitorError as error:
                self.problems.append(str(error))
        return charts

    def _figures(self, charts: Sequence[Chart]) -> list[dict[str, Any]]:
        """Return the charts as one picture, or each alone if that fails. Unlike SVG, a PNG cannot carry markup."""
        try:
            size = default_size(charts, FigureStyle())
            png = preview(charts, size, FigureStyle(), (int(size[0] * _PIXELS_PER_CM), int(size[1] * _PIXELS_PER_CM)))
        except Exception as error:
            if len(charts) > 1:
                return [figure for chart in charts for figure in self._figures([chart])]
            self.problems.append(f"{charts[0].title} could not be drawn. {_message(error)}")
            return []
        return [{"png": Markup(b64encode(png).decode()), "width": size[0], "titles": [each.title for each in charts]}]

    def _table(self, styled: list[StyledRun]) -> dict[str, Any]:
        """Return a row for each run: a project's jobs in their order, and other runs ranked."""
        view = replace(self.context, listed=tuple(styled), ticked=(), options=self._averaged)
        measures, project = chosen_measures(view, self.choices)[0], styled[0].run.project
        metric, kinds = "" if project else measures.objective, {each.run.kind for each in styled}
        keys = {kind: differing_settings([each.run for each in styled if each.run.kind == kind]) for kind in kinds}
        ordered = sorted(styled, key=lambda each: job_order(each.run)) if project else measures.ranked(styled)
        rows = [
            {"label": label, "run": run, "note": self.notes.get(run.location, ("", ()))}
            | {"result": measures.value(run, metric) if metric else summary_text(run)}
            | {"params": {key: value_in_force(run, key) for key in keys[run.kind] if key in run.params}}
            for run, label, _ in ordered
        ]
        return {"project": project, "metric": metric and f"{metric} ({measures.word(metric)})", "rows": rows}

    def _tables(self, styled: list[StyledRun]) -> list[dict[str, Any]]:
        """Return the runs' table, without any run that cannot be listed."""
        try:
            return [self._table(styled)] if styled else []
        except Exception as error:
            good = [each for each in styled if len(styled) > 1 and self._tables([each])]
            if len(styled) in (1, len(good)):
                self.problems.append(
                    f"{listed([each.label for each in styled])} could not be listed. {_message(error)}"
                )
            return self._tables(good) if len(good) < len(styled) else []

    def save(self, path: Path) -> None:
        """Draw the figures and write the page. Only the thread that may use matplotlib can call this."""
        families: dict[object, list[StyledRun]] = {}
        for each in self._runs:
            families.setdefault((each.run.project, bool(each.run.scaling)), []).append(each)
        template = Environment(
            autoescape=True, finalize=_text, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
        ).from_string(resource("report.html").read_text(encoding="utf-8"))
        faults = [each.run.located(fault) for each in self._runs for fault in each.run.faults]
        checked = min(filter(None, (self.unreached.get(each.run.location) for each in self._runs)), default=None)
        page = template.render(
            summary=self._summary,
            date=_date(time.time()),
            cached=checked and _date(checked),
            where=self.context.where,
            sections=[(title, self._figures(charts)) for title, charts in self._charts if charts],
            tables=[table for family in families.values() for table in self._tables(family)],
            problems=[*self.host_problems, *faults, *self.problems],
        )
        save_text(path, page)
