"""FSC curves and the Guinier plot."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from expmonitor.analysis import spectra
from expmonitor.charts.chart import Chart, Guide, Line, StyledRun, colour_of
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps import MapStore
from expmonitor.charts.single import by_frequency, offer_topic, own_line, plain_chart, profiles_of, subject
from expmonitor.charts.spec import Arguments, ChartKind, Offer, Page
from expmonitor.errors import MonitorError
from expmonitor.model.data import Array, Volume
from expmonitor.model.run import Run

FSC_THRESHOLDS = (0.143, 0.5)


_MOST_FSC_CURVES = 6


def offer_halves(context: PlotContext) -> list[Arguments]:
    return [{}] if context.selected and _separate_halves(context.selected.run, context.all_runs) else []


def _fsc_chart(
    title: str, lines: list[Line], judged: Line, cutoff: float | None, unit: str, notes: tuple[str, ...]
) -> Chart:
    guides = []
    for threshold in FSC_THRESHOLDS:
        length = spectra.resolution(judged.trace.x, judged.trace.y, threshold)
        text = f"{threshold}: {length:.1f} {unit}" if length else f"{threshold}"
        # Past the cut-off the maps agree because of their shared constraints, not because of the data.
        if length and cutoff and 1 / length > cutoff:
            text += f", but data end at {1 / cutoff:.0f} {unit}"
        elif (judged.trace.y[1:] >= threshold).all():
            text += ", at Nyquist"
        guides.append(Guide("y", threshold, text))
    low = min(0.0, *(line.trace.y_span[0] for line in lines if line.trace.y_span), 0.0) - 0.03
    return by_frequency(
        title, "correlation", lines, cutoff, unit, guides=tuple(guides), notes=notes, y_limits=(low, 1.03)
    )


def saved_fsc_chart(context: PlotContext) -> Chart:
    """As the job wrote it: by iteration, or post-processing's four curves."""
    owner, profiles = subject(context), profiles_of(context, "fsc")
    if profiles[0].step is None:
        lines = [own_line(owner, each.label, each.x, each.y, colour=colour_of(i)) for i, each in enumerate(profiles)]
        return _fsc_chart("FSC of the halves", lines, lines[0], profiles[0].cutoff, "Å", ())
    rows = np.unique(np.linspace(len(profiles) - 1, 0, _MOST_FSC_CURVES).round().astype(int))
    lines = [
        own_line(
            owner, f"it {profiles[row].step:g}", profiles[row].x, profiles[row].y, colour=f"{owner.colour}{alpha:02x}"
        )
        for row, alpha in zip(rows, [*np.linspace(45, 150, len(rows) - 1).astype(int), 255], strict=True)
    ]
    return _fsc_chart("Gold-standard FSC by iteration", lines, lines[-1], profiles[-1].cutoff, "Å", ())


def guinier_chart(context: PlotContext) -> Chart:
    owner, profiles = subject(context), profiles_of(context, "guinier")
    lines = [own_line(owner, each.label, each.x, each.y, colour=colour_of(i)) for i, each in enumerate(profiles)]
    return plain_chart("Guinier plot", "Frequency² (1/Å²)", "log amplitude", lines)


def _separate_halves(run: Run, others: Sequence[Run]) -> list[tuple[Run, Volume]]:
    """This run's newest map and its other half, where another run made that. Empty if there is no such pair."""
    for own in reversed(run.volumes):
        if own.other_half and own.other_half.run != run.id and not own.difference:
            other = next((each for each in others if each.id == own.other_half.run), None)
            if other and (theirs := other.volume(own.other_half.name)):
                return [(run, own), (other, theirs)]
    return []


def map_fsc_chart(maps: MapStore, owner: StyledRun, first: Volume, other: Run, second: Volume, fit: bool) -> Chart:
    keys = (owner.run.location, first), (other.location, second)

    def measure() -> tuple[Array, Array, str, str]:
        a, b = maps.pair(*keys, fit=fit)
        return *spectra.fsc(a.finite, b.finite, a.voxel), b.note, a.unit

    frequency, correlation, note, unit = maps.cached(("fsc", *keys, fit), measure)
    line = own_line(owner, "FSC", frequency, correlation)
    notes, title = [], "FSC of the halves"
    if fit:
        notes.append(f"fitted first: {note}")
    if first.other_half != (other.id, second.name) and second.other_half != (owner.run.id, first.name):
        notes.append("not independent halves: agreement, not resolution")
        title = "FSC of the two maps"
    return _fsc_chart(title, [line], line, first.cutoff, unit, tuple(notes))


def halves_fsc_chart(context: PlotContext) -> Chart:
    owner = subject(context)
    if not (halves := _separate_halves(owner.run, context.all_runs)):
        raise MonitorError(f"The other half of {owner.label} is not open. Add the folder that holds both.")
    # In a fixed order, so that selecting the other half does not fit them again.
    (run, first), (other, second) = sorted(halves, key=lambda half: half[0].location)
    return map_fsc_chart(context.maps, owner._replace(run=run), first, other, second, fit=True)


KINDS = (
    ChartKind(
        "halves_fsc",
        "FSC of the halves",
        halves_fsc_chart,
        offers=(Offer(Page.DIAGNOSTICS, 10, offer_halves),),
        slow=True,
        waiting="Fitting one half onto the other…",
    ),
    ChartKind("fsc", "FSC", saved_fsc_chart, offers=tuple(Offer(page, 30, offer_topic("fsc")) for page in Page)),
    ChartKind(
        "guinier", "Guinier plot", guinier_chart, offers=tuple(Offer(page, 31, offer_topic("guinier")) for page in Page)
    ),
)
