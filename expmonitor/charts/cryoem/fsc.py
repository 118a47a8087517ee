"""FSC curves and the Guinier plot."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from expmonitor.analysis.maps import masking, spectra
from expmonitor.analysis.task import report_progress
from expmonitor.charts.chart import DASHES, GREY, Chart, Guide, LegendEntry, Line, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.one_run import by_frequency, offer_topic, plain_chart, profiles_of, run_line, subject
from expmonitor.charts.curves.missing import with_missing
from expmonitor.charts.drawing.colours import part_colour
from expmonitor.charts.drawing.scales import length_text
from expmonitor.charts.maps.half_maps import HalfMaps, find_halves, halves_of
from expmonitor.charts.maps.masks import FscMask, fsc_mask
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.spec import Arguments, ChartKind, Offer, Page
from expmonitor.model.data import Array, Volume
from expmonitor.model.errors import MonitorError
from expmonitor.model.profile import Profile
from expmonitor.model.run import Run

HALVES_FSC = "halves_fsc"
FSC_THRESHOLDS = (0.143, 0.5)
FSC_RESOLUTION = "resolution_0.143"  # Only a job that has measured a half-map FSC has this metric.

_MOST_FSC_CURVES = 6
_FILTERED_NOTE = "not the job's own FSC or resolution: use the unfiltered halves"


def fsc_curves(run: Run) -> list[Profile]:
    """Return the FSC curves that the job saved."""
    return [profile for profile in run.profiles if profile.topic == "fsc"]


def _reported(run: Run) -> list[Profile]:
    """Return the curves behind the job's resolution: the first of a single result, or the newest iteration's."""
    curves = fsc_curves(run)
    if all(each.step is None for each in curves):
        return curves[:1]
    return [each for each in curves if each.step == curves[-1].step]


def _resolution(curve: Profile, threshold: float) -> float | None:
    """Return the resolution by the job's own rule if it has one, and otherwise at the first crossing."""
    reported = curve.resolutions or {}
    return reported[threshold] if threshold in reported else spectra.resolution(curve.x, curve.y, threshold)


def resolution_caveat(run: Run) -> str:
    """Return a sentence that qualifies the job's resolution, or "" if none is needed."""
    if not (curves := _reported(run)):
        is_estimate = run.series and FSC_RESOLUTION not in run.series
        return "It is the job's estimate, not from a half-map FSC." if is_estimate else ""
    if any((each.y[1:] >= FSC_THRESHOLDS[0]).all() for each in curves):
        return f"It is at Nyquist: the FSC never falls below {FSC_THRESHOLDS[0]}."
    for each in curves:
        first = spectra.resolution(each.x, each.y, FSC_THRESHOLDS[0])
        rises_again = first and (each.y[each.x > 1.000001 / first] >= FSC_THRESHOLDS[0]).any()
        if first and rises_again and (_resolution(each, FSC_THRESHOLDS[0]) or first) < first:
            return f"The FSC dips below {FSC_THRESHOLDS[0]} after {length_text(first)} Å, and rises again."
    return ""


def _name(run: Run, profile: Profile) -> str:
    if profile.step is None or len(_reported(run)) > 1:
        return profile.label
    return f"iteration {profile.step:g}"


def _ticked_with_curves(context: PlotContext) -> list[StyledRun]:
    return [each for each in context.compared if fsc_curves(each.run)]


def offer_halves(context: PlotContext) -> list[Arguments]:
    """Offer the computed FSC if the selected run has half maps."""
    return [{}] if context.selected and find_halves(context.selected.run, context.all_runs) else []


def offer_own_curves(context: PlotContext) -> list[Arguments]:
    """Offer the selected job's own curves while the chart `fsc` is comparing several jobs."""
    return offer_topic("fsc")(context) if len(_ticked_with_curves(context)) > 1 else []


def offer_own_result(context: PlotContext) -> list[Arguments]:
    """Offer the job's own curves if they show the effect of a mask, and not earlier iterations."""
    run = context.selected_run
    return offer_own_curves(context) if run and all(each.step is None for each in fsc_curves(run)) else []


def _crossing(curve: Profile, threshold: float, unit: str) -> str:
    """Return the resolution as text with any caveat, or "" if the curve is never above the threshold."""
    if not (length := _resolution(curve, threshold)):
        return ""
    text = f"{length_text(length)} {unit}"
    # Past the cut-off the maps agree because of their shared constraints, not because of the data.
    if curve.cutoff and 1 / length > curve.cutoff:
        return f"{text}, but data end at {1 / curve.cutoff:.0f} {unit}"
    return f"{text}, at Nyquist" if (curve.y[1:] >= threshold).all() else text


def _titled(name: object, crossing: str) -> str:
    return f"{name}: {crossing}" if crossing else f"{name}"


def _fsc_chart(
    title: str, lines: list[Line], main: tuple[Line, Profile] | None, notes: Sequence[str] = (), unit: str = "Å"
) -> Chart:
    """Return an FSC chart. The `main` curve is drawn on top, and the threshold lines state its resolution."""
    top, curve = main or (None, None)
    guides = tuple(
        Guide("y", level, _titled(level, _crossing(curve, level, unit) if curve else "")) for level in FSC_THRESHOLDS
    )
    low = min(0.0, *(line.trace.y_span[0] for line in lines if line.trace.y_span), 0.0) - 0.03
    cutoff = curve.cutoff if curve else None
    chart = by_frequency(title, "correlation", lines, cutoff, unit, guides=guides, y_limits=(low, 1.03))
    return replace(chart, lines=tuple(sorted(lines, key=lambda line: line is top)), notes=tuple(notes))


def _jobs_title(title: str, runs: Sequence[Run]) -> str:
    """Add to a title that the jobs computed the curves, and whether those that they report are masked."""
    words = {True: "masked", False: "unmasked", None: "mask not stated"}
    states = sorted({words[each.is_masked] for run in runs for each in _reported(run)})
    return f"{title} ({' and '.join(states)}, by the {'jobs' if len(runs) > 1 else 'job'})"


def _compared_chart(title: str, owners: list[StyledRun], selected: Run | None) -> Chart:
    """Return the reported curves of these jobs, each over its own frequencies."""
    lines, legend = [], list[LegendEntry]()
    for owner in owners:
        for at, profile in enumerate(_reported(owner.run)):
            name = _name(owner.run, profile)
            colour = owner.colour if len(owners) > 1 else part_colour(at)
            style = sum(key.colour == colour for key in legend) % len(DASHES)  # a project has more jobs than colours
            line = run_line(owner, name, profile.x, profile.y, colour=colour, style=style)
            crossing = _crossing(profile, FSC_THRESHOLDS[0], "Å")
            label = f"{owner.label}, {name}" if len(_reported(owner.run)) > 1 else owner.label
            lines.append((owner.run is selected, line))
            legend.append(LegendEntry(_titled(label, crossing), line.colour, line.style))
    in_order = [line for _, line in sorted(lines, key=lambda pair: pair[0])]
    notes = [f"as reported, at {FSC_THRESHOLDS[0]}"]
    if 0 < len(masked := [each.label for each in owners if _reported(each.run)[0].is_masked]) < len(owners):
        notes.append(f"masked: {', '.join(masked)}")
    chart = _fsc_chart(_jobs_title(title, [each.run for each in owners]), in_order, None, notes)
    return replace(chart, legend=tuple(legend), legend_has_results=True)


def own_fsc_chart(context: PlotContext, title: str = "Half-map FSC") -> Chart:
    """Return the FSC curves that the selected job wrote: by iteration, or those of post-processing."""
    owner, profiles = subject(context), profiles_of(context, "fsc")
    if all(each.step is None for each in profiles):
        lines = [run_line(owner, each.label, each.x, each.y, colour=part_colour(i)) for i, each in enumerate(profiles)]
        return _fsc_chart(_jobs_title(title, [owner.run]), lines, (lines[0], profiles[0]))
    if len(_reported(owner.run)) > 1:
        return _compared_chart(title, [owner], None)
    rows = np.unique(np.linspace(len(profiles) - 1, 0, _MOST_FSC_CURVES).round().astype(int))
    alphas = [*np.linspace(45, 150, len(rows) - 1).astype(int), 255]
    lines = [
        run_line(owner, _name(owner.run, each), each.x, each.y, colour=f"{owner.colour}{alpha:02x}")
        for each, alpha in zip((profiles[row] for row in rows), alphas, strict=True)
    ]
    chart = _fsc_chart(_jobs_title(title, [owner.run]), lines, (lines[-1], profiles[-1]))
    return replace(chart, legend=chart.legend[::-1])  # a narrow legend drops its last entries


def saved_fsc_chart(context: PlotContext) -> Chart:
    """Return the reported curve of each ticked job, or all curves if there is only one job."""
    owners, selected = _ticked_with_curves(context), context.selected_run
    missing = {"{runs} {have} no FSC": [each.label for each in context.compared if not fsc_curves(each.run)]}
    if len(owners) == 1 and selected and selected is not owners[0].run and fsc_curves(selected):
        missing["select {runs} to see its FSC"] = [owners[0].label]
    if len(owners) > 1:
        chart = _compared_chart(f"FSC of {len(owners)} jobs", owners, selected)
    elif selected and fsc_curves(selected):
        chart = own_fsc_chart(context)
    elif owners:
        chart = replace(own_fsc_chart(replace(context, selected=owners[0])), notes=(owners[0].label,))
    else:
        raise MonitorError("None of these runs has saved an FSC. Choose a refinement or a post-processing.")
    return with_missing(chart, missing)


def guinier_chart(context: PlotContext) -> Chart:
    """Return the Guinier plot of a post-processing job."""
    owner, profiles = subject(context), profiles_of(context, "guinier")
    lines = []
    for at, each in enumerate(profiles):
        shown = each.x > 0  # the map's mean says nothing of its fall-off, and lies far from the rest
        is_level = each.assumed and len(set(each.y.tolist())) == 1
        colour, style = (GREY, 2) if is_level else (part_colour(at), int(each.assumed))
        lines.append(run_line(owner, each.label, each.x[shown], each.y[shown], colour=colour, style=style))
    notes = []
    if b_factor := owner.run.summary.get("b_factor"):
        origin = "fitted" if any(each.assumed for each in profiles) else "set by hand"
        notes.append(f"B-factor {b_factor:.1f} Å², {origin}".replace(" -", " −"))
    elif b_factor == 0:
        notes.append("not sharpened")
    return plain_chart("Guinier plot", "Frequency² (1/Å²)", "log amplitude", lines, notes=tuple(notes))


def map_fsc_chart(maps: MapStore, owner: StyledRun, first: Volume, other: Run, second: Volume, fit: bool) -> Chart:
    """Compute and chart the FSC of two maps, aligning them first if `fit` is set."""
    keys = (owner.run.location, first), (other.location, second)

    def measure() -> tuple[Array, Array, str, str]:
        report_progress(0)
        a, b = maps.pair(*keys, fit=fit)
        report_progress(0.5)
        return *spectra.fsc(a.finite, b.finite, a.voxel, a.axes), b.note, a.unit

    frequency, correlation, note, unit = maps.cached(("fsc", *keys, fit), measure)
    line = run_line(owner, "FSC", frequency, correlation)
    notes, title = [note] if note else [], "Half-map FSC"
    if not (first.is_half_of(other.location, second) or second.is_half_of(owner.run.location, first)):
        notes.append("not independent halves: agreement, not resolution")
        title = "FSC of the two maps"
    elif first.is_filtered or second.is_filtered:
        notes.append(_FILTERED_NOTE)
        title = "FSC of filtered halves"
    curve = Profile("fsc", "FSC", frequency, correlation, cutoff=first.cutoff)
    return _fsc_chart(f"{title} (unmasked, by expmonitor)", [line], (line, curve), notes, unit)


def _masked_chart(maps: MapStore, owner: StyledRun, halves: HalfMaps, mask: FscMask) -> Chart:
    """Compute and chart the half maps' FSC without the mask, with it, with random phases, and corrected."""

    def measure() -> tuple[masking.MaskedFsc, str, str]:
        a, b = halves.load(maps)
        return masking.masked_fsc(a.finite, b.finite, mask.values(a, b), a.voxel, a.axes), b.note, a.unit

    found, fit_note, unit = maps.cached(("masked_fsc", *halves, mask.version), measure)
    curves = {"corrected": found.corrected, "FSC": found.unmasked, "masked": found.masked}
    curves["phase-randomised"] = found.randomised
    lines = [
        run_line(owner, name, found.frequency, y, colour=part_colour(i)) for i, (name, y) in enumerate(curves.items())
    ]
    notes = {
        "the mask is too tight: use a wider, softer one": found.is_too_tight(FSC_THRESHOLDS[0]),
        f"not corrected: the unmasked FSC stays near or above {masking.RANDOMISE_BELOW}": not found.is_corrected,
        _FILTERED_NOTE: halves.is_filtered,
        f"mask: {mask.label}": True,
        fit_note: bool(fit_note),
    }
    title = f"{'FSC of filtered halves' if halves.is_filtered else 'Half-map FSC'} (masked, by expmonitor)"
    curve = Profile("fsc", "corrected", found.frequency, found.corrected, cutoff=halves.first[1].cutoff)
    chart = _fsc_chart(title, lines, (lines[0], curve), [note for note, applies in notes.items() if applies], unit)
    # Data files name the unmasked curve "FSC", with or without a mask.
    return replace(
        chart, legend=tuple(key._replace(label=key.label.replace("FSC", "unmasked")) for key in chart.legend)
    )


def halves_fsc_chart(context: PlotContext) -> Chart:
    """Compute and chart the FSC of the selected run's half maps, under the mask that the user chose, if any."""
    owner = subject(context)
    halves = halves_of(owner.run, context.all_runs, owner.label)
    if mask := context.fsc_masks.get(halves.first[0]):
        return _masked_chart(context.maps, owner, halves, fsc_mask(context, mask))
    context.maps.cached(("checked", *halves), lambda: bool(halves.load(context.maps)))
    runs = {run.location: run for run in (*context.all_runs, owner.run)}
    (run, first), (other, second) = ((runs[location], volume) for location, volume in halves[:2])
    return map_fsc_chart(context.maps, owner._replace(run=run), first, other, second, halves.fit)


_HALVES = (Offer(Page.DIAGNOSTICS, 10, offer_halves),)
_SAVED = tuple(Offer(page, 30, offer_topic("fsc")) for page in Page)
_OWN = Offer(Page.OVERVIEW, 30, offer_own_result), Offer(Page.DIAGNOSTICS, 30, offer_own_curves)
_GUINIER = tuple(Offer(page, 31, offer_topic("guinier")) for page in Page)
KINDS = (
    ChartKind(HALVES_FSC, "Half-map FSC", halves_fsc_chart, offers=_HALVES, slow=True, waiting="Comparing the halves…"),
    ChartKind("fsc", "FSC", saved_fsc_chart, offers=_SAVED, follows_selection=False),
    ChartKind("job_fsc", "FSC of this job", own_fsc_chart, offers=_OWN),
    ChartKind("guinier", "Guinier plot", guinier_chart, offers=_GUINIER),
)
