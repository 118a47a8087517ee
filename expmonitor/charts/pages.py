"""Chooses the charts of each page and of the default figure. An error affects only its own run's charts."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from expmonitor.analysis.curves.metrics import derived_metrics
from expmonitor.analysis.parameters import natural
from expmonitor.charts.catalogue import KINDS, fault, metrics, parse_key
from expmonitor.charts.chart import NO_LIMITS
from expmonitor.charts.compare import benchmarks
from expmonitor.charts.compare.results import default_objective
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem import project
from expmonitor.charts.curves.metric_names import Family
from expmonitor.charts.curves.progress import is_result
from expmonitor.charts.maps.local_resolution import measured_by
from expmonitor.charts.maps.slices import SliceOptions, main_volume
from expmonitor.charts.spec import ChartKind, ChartSpec, Offer, Page
from expmonitor.model.errors import unexpected
from expmonitor.model.meaning import LOSS_RANK, PARTIAL_LOSS_RANK, SeriesRole
from expmonitor.model.run import Run
from expmonitor.model.states import State

_Chooser = Callable[[PlotContext], list[ChartSpec]]

_OVERVIEW_CHARTS = 6
_OVERVIEW_CHARTS_OVER_A_MAP = 4
# The gradient norm, tokens per second and MFU, which are watched beside the loss when a language model is trained.
_TRAINING_HEALTH = [
    re.compile(rf"(?i)(?<![a-z])({words})(?![a-z])")
    for words in (r"g(rad(ient)?s?)?[\W_]?(l?2[\W_])?norm", r"tok(en)?s?[\W_]?(per[\W_]?)?s(ec(ond)?)?|[tw]ps", "mfu")
]


def overview_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the Overview's charts: the main result and the losses, then speed and the selected run's own."""
    extras = _offered(Page.OVERVIEW, context)
    # The class shares are the main result of a classification, so they come first.
    first = [spec for spec in extras if spec.kind == "stack"] if _typed_run(context) else []
    if not context.scope:  # otherwise these charts cover the scope, and the summary has them
        first += _guarded(benchmarks.result_specs, context)
    return _as_stored(first + _guarded(partial(_headlines, extras), context) + extras, context)


def diagnostic_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the charts of the Diagnostics tab."""
    return _as_stored(_offered(Page.DIAGNOSTICS, context), context)


def metric_specs(context: PlotContext) -> list[ChartSpec]:
    """Return one chart for every metric, with the most informative first."""

    def choose(context: PlotContext) -> list[ChartSpec]:
        untyped = (each.run for each in context.compared if each.run.headlines is None)
        derived = (each.name for run in untyped for each in derived_metrics(run))
        meanings = context.meanings
        return [metrics(name) for name in meanings.in_order(meanings.distinct([*context.metrics, *derived]))]

    return _as_stored(_guarded(choose, context), context)


def _as_stored(specs: list[ChartSpec], context: PlotContext) -> list[ChartSpec]:
    """Remove duplicates. A chart that the user pinned or configured keeps its metric names, and so its key."""

    def identity(spec: ChartSpec) -> object:
        return frozenset(map(context.meanings.shared_name, spec.arguments["names"])) if spec.kind == "metrics" else spec

    limited = [key for key, limits in context.limits.items() if limits != (NO_LIMITS, NO_LIMITS)]
    kept = [
        spec for spec in map(parse_key, [*limited, *context.own_options, *context.pinned]) if spec.kind == "metrics"
    ]
    if not kept:
        return list(dict.fromkeys(specs))
    stored = {identity(spec): spec for spec in kept}
    return list(dict.fromkeys(stored.get(identity(spec), spec) for spec in specs))


def _guarded(choose: _Chooser, context: PlotContext) -> list[ChartSpec]:
    """Call `choose`. If it fails, choose again without the runs that cause that, and add an error card."""
    try:
        return choose(context)
    except Exception as error:
        message = unexpected(error)
    # The other runs keep their charts.
    failing = [each for each in context.compared if _fails(choose, replace(context, ticked=(each,), selected=each))]
    found: list[ChartSpec] = []
    if rest := tuple(each for each in context.compared if each not in failing):
        selected = context.selected if context.selected in rest else None
        with suppress(Exception):  # the fault card reports it
            found = choose(replace(context, ticked=rest, selected=selected))
    whose = ", ".join(each.label for each in failing[:3]) or "these runs"
    return [*found, fault(f"Some charts of {whose} are left out. {message}")]


def _fails(choose: _Chooser, context: PlotContext) -> bool:
    try:
        choose(context)
    except Exception:
        return True
    return False


def _specs_of(kind: ChartKind, offer: Offer, context: PlotContext) -> list[ChartSpec]:
    return [ChartSpec(kind.name, **arguments) for arguments in offer.choose(context)]


def _offered(page: Page, context: PlotContext) -> list[ChartSpec]:
    placed = []
    for kind in KINDS.values():
        for offer in kind.offers:
            if offer.page == page:
                specs = _guarded(partial(_specs_of, kind, offer), context)
                placed += [((offer.position, turn), spec) for turn, spec in enumerate(specs)]
    return list(dict.fromkeys(spec for _, spec in sorted(placed, key=lambda pair: pair[0])))


def _candidates(extras: list[ChartSpec], context: PlotContext) -> list[str]:
    """Return the metrics that could have a chart of their own in the Overview."""
    runs = [each.run for each in context.compared]
    left_out = {name for run in runs for name, series in run.series.items() if series.quantiles}
    left_out |= {name for run in runs for name in run.series if run.meaning(name).role == SeriesRole.SYSTEM}
    left_out |= {name for spec in extras for name in spec.arguments.get("names", ())}
    # A single value gets no chart, unless it is compared or there is nothing else to draw.
    results = {name for name in context.metrics if is_result(context, name)}
    if extras or results < set(context.metrics):
        name_in = context.meanings.name_in
        left_out |= {name for name in results if sum(name_in(run, name) in run.series for run in runs) == 1}
    return [name for name in context.metrics if name not in left_out]


def _typed_run(context: PlotContext) -> Run | None:
    """Return the run whose job type decides the Overview, or None if a run with curves has no job type."""
    if any(each.run.headlines is None and each.run.series for each in context.compared):
        return None
    runs = [each.run for each in (context.selected, *context.compared) if each and each in context.compared]
    return runs[0] if runs and runs[0].headlines is not None else None


def _headlines(extras: list[ChartSpec], context: PlotContext) -> list[ChartSpec]:
    candidates = _candidates(extras, context)
    if (typed := _typed_run(context)) is None:
        return _most_informative(candidates, extras, context)
    if not typed.headlines:
        return _most_informative([name for name in candidates if name in typed.series], extras, context)
    charts = [names for names in typed.headlines if names[0] in candidates]
    return [metrics(*names[:1] if is_result(context, names[0]) else names) for names in charts]


def _put_loss_second(families: list[Family], own: set[str]) -> None:
    """Move the first loss to just after the main result, however many other results the run logs."""
    losses = [each for each in families[1:] if each.meaning.rank in (LOSS_RANK, PARTIAL_LOSS_RANK)]
    first = families[0].meaning if losses else None
    if first and first.rank > 1 and first.role != SeriesRole.LOSS and own & set(losses[0].names):
        families.remove(losses[0])
        families.insert(1, losses[0])


def _most_informative(candidates: list[str], extras: list[ChartSpec], context: PlotContext) -> list[ChartSpec]:
    run = context.selected_run
    own = set(context.meanings.distinct(run.series if run else ()))
    runs, shared_name = [each.run for each in context.compared], context.meanings.shared_name
    main = own & {shared_name(context.objective)} or set(default_objective(runs, shared_name))

    def order(family: Family) -> tuple[object, ...]:
        meaning, names = family
        stem = meaning.measure[0]
        return own.isdisjoint(names), main.isdisjoint(names), meaning.rank, -len(names), len(stem), natural(stem)

    families = context.meanings.families(context.meanings.distinct(candidates))
    families = sorted((each for each in families if each.meaning.role != SeriesRole.COUNTER), key=order)
    matches = ([each for each in families if pattern.search(each.names[0])] for pattern in _TRAINING_HEALTH)
    health = [min(found, key=lambda each: len(each.names[0])) for found in matches if found]
    if len(headline := [each for each in families if each.meaning.is_headline or main & set(each.names)]) > 1:
        families = headline
    _put_loss_second(families, own)
    has_map = run is not None and any(not volume.stack for volume in run.volumes)
    most = _OVERVIEW_CHARTS_OVER_A_MAP if has_map else _OVERVIEW_CHARTS
    return [metrics(*family.names) for family in [*families[: max(2, most - len(extras))], *health]]


def result_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the result's charts for the context's scope, or else for its compared runs. No file is read.

    The list is empty if the runs are neither jobs of a project nor benchmarks.
    """
    return [*project.result_specs(context), *benchmarks.result_specs(context)]


def job_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the default figure of a selected job without curves: its micrographs, its map, or else its summary."""
    if not (run := context.selected_run) or not run.kind:
        return []
    if run.micrographs and run.micrographs.measures:
        return [ChartSpec("micrograph_histogram", measure=each.name) for each in run.micrographs.measures]
    if volume := measured_by(run) or main_volume(run):
        if volume.stack:
            return [ChartSpec("gallery")]
        return SliceOptions().specs(run.location, volume)
    return [ChartSpec("job_graph", project=str(run.project))] if run.project and run.summary else []


def figure_specs(context: PlotContext) -> list[ChartSpec]:
    """Return the charts of the default figure if the compared runs are all benchmarks, or jobs of several types."""
    runs = [each.run for each in context.compared]
    if all(run.project for run in runs) and len({run.kind for run in runs}) > 1:
        specs = project.result_specs(context)
        best = [spec for spec in specs if spec.kind in ("best_map", "best_fsc")]
        # Before there is a best map, the jobs' curves are drawn, unless a job that did not succeed would lead them.
        has_failed = context.selected and context.selected.run.state in (State.FAILED, State.ABORTED)
        return best or (specs[:1] if has_failed else [])
    return benchmarks.result_specs(context) if all(run.scaling or not run.series for run in runs) else []
