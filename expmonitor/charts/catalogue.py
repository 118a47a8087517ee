"""Every kind of chart, and which ones a run's content calls for. Adding one is a builder and a line here."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace

from expmonitor.analysis.progress import THROUGHPUT
from expmonitor.charts import diagnostics, progress, results, sections
from expmonitor.charts.chart import Chart, Spec
from expmonitor.charts.scene import PlotContext
from expmonitor.charts.vocabulary import families, is_bookkeeping, is_headline, natural, rank
from expmonitor.errors import MonitorError
from expmonitor.model import Run

BUILDERS: dict[str, Callable[..., Chart]] = {
    "metrics": progress.metrics_chart,
    "stack": progress.stack_chart,
    "speed_ups": progress.speed_up_chart,
    "versus": results.versus_chart,
    "section": sections.saved_section_chart,
    "histogram": diagnostics.histogram_chart,
    "amplitudes": diagnostics.amplitude_chart,
    "spectrum": diagnostics.spectrum_chart,
    "noise": diagnostics.noise_chart,
    "noise_image": diagnostics.noise_image_chart,
    "envelope": diagnostics.envelope_chart,
    "directions": diagnostics.directions_chart,
    "in_plane": diagnostics.in_plane_chart,
    "shifts": diagnostics.shifts_chart,
    "fsc": diagnostics.saved_fsc_chart,
    "halves_fsc": diagnostics.halves_fsc_chart,
    "guinier": diagnostics.guinier_chart,
}
POSES = {"directions": "View directions", "in_plane": "In-plane angles", "shifts": "Shifts"}
SLOW = {"section", "histogram", "amplitudes", "spectrum", "halves_fsc", *POSES}  # these read a large file
_DIAGNOSTIC = re.compile(r"step_size|rln(OverallAccuracy|ChangesOptimal|SigmaOffsets)\w*|iteration_time")


def build(spec: Spec, scene: PlotContext) -> Chart:
    if spec.kind not in BUILDERS:
        raise MonitorError(f"A chart of the kind {spec.kind!r} is not known. Update expmonitor.")
    chart = BUILDERS[spec.kind](scene, *spec.args)
    x, y = scene.limits.get(spec.key, ((None, None), (None, None)))
    x_limits = x if x != (None, None) else chart.x_limits
    return replace(chart, x_limits=x_limits, y_limits=y if y != (None, None) else chart.y_limits).prepared()


def metrics(*names: str) -> Spec:
    return Spec("metrics", names)


def metric_specs(scene: PlotContext) -> list[Spec]:
    """One for every series, the telling ones first."""
    derived = [THROUGHPUT] * any(progress.has_throughput(each.run) for each in scene.compared)
    return [metrics(name) for name in sorted({*scene.metrics, *derived}, key=lambda name: (rank(name), natural(name)))]


def _stacks(run: Run) -> list[Spec]:
    phases = [name for name in run.series if re.fullmatch(r"train_like_timing_(?!total)\w+", name)]
    found = [Spec("stack", ("Likelihood timing", "seconds", *phases))] if phases else []
    if {"rd", "tr"} <= run.series.keys():
        found.append(Spec("stack", ("Time reading and training", "seconds", "rd", "tr")))
    if (shares := run.series.get("rlnClassDistribution")) and len(shares.components) > 1:
        found.append(Spec("stack", ("Class shares", "share of particles", shares.name)))
    return found


def overview_specs(scene: PlotContext) -> list[Spec]:
    """Losses and accuracies first, train with validation; then the pace, and what the selected run adds."""
    extras, most = [], 6
    if any(progress.has_throughput(each.run) and "iteration_time" not in each.run.series for each in scene.compared):
        extras.append(metrics(THROUGHPUT))
    if run := scene.selected and scene.selected.run:
        most = 4 if any(not volume.stack for volume in run.volumes) else 6  # its slices need room too
        topics = {profile.topic for profile in run.profiles}
        extras += _stacks(run) + [Spec(topic) for topic in ("fsc", "guinier") if topic in topics]
    left_out = {name for each in scene.compared for name, series in each.run.series.items() if series.quantiles}
    left_out |= {name for spec in extras for name in spec.args}
    # A lone number is no chart, unless it is compared or there is nothing else.
    results = {name for name in scene.metrics if progress.is_result(scene, name)}
    alone = {name for name in results if sum(name in each.run.series for each in scene.compared) == 1}
    left_out |= alone if extras or results < set(scene.metrics) else set()
    related = families(name for name in scene.metrics if name not in left_out and not is_bookkeeping(name))
    own = scene.selected.run.series.keys() if scene.selected else set()
    stems = sorted(related, key=lambda s: (own.isdisjoint(related[s]), rank(s), -len(related[s]), len(s), natural(s)))
    stems = telling if len(telling := list(filter(is_headline, stems))) > 1 else stems
    return [metrics(*related[stem]) for stem in stems[: max(2, most - len(extras))]] + extras


def diagnostic_specs(scene: PlotContext) -> list[Spec]:
    if scene.selected is None:
        return []
    run = scene.selected.run
    topics = {profile.topic for profile in run.profiles} | set(POSES if run.particles else ())
    found = [Spec("halves_fsc")] * bool(run.volumes and diagnostics.other_half(run, scene.others))
    found += [Spec(topic) for topic in ("fsc", "guinier") if topic in topics]
    found += [metrics(name) for name in run.series if _DIAGNOSTIC.fullmatch(name)]
    if speed_ups := [name for name in run.series if name.startswith("train_is_speedup_")]:
        found.append(Spec("speed_ups", tuple(speed_ups)))
    fans = [name for name, series in run.series.items() if series.quantiles]
    found += [metrics(name) for name in fans if not name.startswith("test_")]
    main = sections.main_volume(run)
    for volume in [main, *(each for each in run.volumes if each.difference)]:
        if volume and not volume.stack:
            found += [Spec(kind, (volume.name,)) for kind in ("histogram", "spectrum", "amplitudes")]
    found += [Spec("noise")] * bool(run.planes.keys() & {"noise", "train_noise", "test_noise"})
    found += [Spec("noise_image")] * ("noise" in run.planes) + [Spec("envelope")] * ("envelope" in run.planes)
    flat = bool(main and main.stack)
    return found + [Spec(topic) for topic in POSES if topic in topics and not (flat and topic == "directions")]
