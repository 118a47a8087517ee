"""What the charts of one run's maps and profiles share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from expmonitor.analysis.trace import Trace
from expmonitor.charts.chart import Chart, Guide, LegendEntry, Line, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps import NotFetched
from expmonitor.charts.spec import Arguments
from expmonitor.errors import MonitorError
from expmonitor.model.data import Array
from expmonitor.model.profile import ParticleFile, Profile

_POSE_TOPICS = ("directions", "in_plane", "shifts")


class ParticlesNotFetched(NotFetched):
    """The newest particle file is still on its host."""

    def __init__(self, location: str, particles: ParticleFile) -> None:
        super().__init__(location, particles.file)
        self.size, self.is_large = particles.size, particles.is_large


def offer_topic(topic: str) -> Callable[[PlotContext], list[Arguments]]:
    """One chart, if the selected run has profiles of that topic or a particle file that gives them."""

    def choose(context: PlotContext) -> list[Arguments]:
        run = context.selected_run
        if run and (any(each.topic == topic for each in run.profiles) or (run.poses and topic in _POSE_TOPICS)):
            return [{}]
        return []

    return choose


def subject(context: PlotContext) -> StyledRun:
    if context.selected is None:
        raise MonitorError("This chart shows one run. Select one.")
    return context.selected


def own_line(owner: StyledRun, name: str, x: Array, y: Array, **traits: Any) -> Line:
    return Line(owner.label, name, traits.pop("colour", owner.colour), Trace(x, y), **traits)


def plain_chart(title: str, x_label: str, y_label: str, lines: Iterable[Line], **traits: Any) -> Chart:
    lines = tuple(lines)
    legend = tuple(LegendEntry(line.metric, line.colour, line.style, line.shape == "bars") for line in lines)
    return Chart(title, x_label, y_label, lines, legend if len(lines) > 1 else (), **traits)


def by_frequency(
    title: str, y_label: str, lines: Iterable[Line], cutoff: float | None, unit: str = "Å", **traits: Any
) -> Chart:
    guides = traits.pop("guides", ())
    if cutoff:
        guides = (Guide("x", cutoff, "cut-off"), *guides)
    return plain_chart(title, f"Resolution ({unit})", y_label, lines, reciprocal_x=True, guides=guides, **traits)


def profiles_of(context: PlotContext, topic: str) -> list[Profile]:
    run = subject(context).run
    own = [profile for profile in run.profiles if profile.topic == topic]
    if not own and topic in _POSE_TOPICS and (poses := run.poses):
        if poses.version is None:
            if isinstance(poses, ParticleFile):
                raise ParticlesNotFetched(run.location, poses)
            raise NotFetched(run.location, poses.file)
        own = [each for each in context.maps.cached(("poses", poses), poses.load) if each.topic == topic]
    if not own:
        raise MonitorError(f"{run.name} has no {topic.replace('_', '-')} data.")
    return own
