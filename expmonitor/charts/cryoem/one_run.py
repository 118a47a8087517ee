"""What the charts of a single run share: finding the run and its profiles, and building lines and charts."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts.chart import Chart, Guide, LegendEntry, Line, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps.loaded_map import NotFetched, SampleNotFetched
from expmonitor.charts.spec import Arguments
from expmonitor.model.data import Array, Artifact
from expmonitor.model.errors import MonitorError
from expmonitor.model.profile import PoseFile, Profile

_POSE_TOPICS = ("directions", "in_plane", "shifts")


class ParticlesNotFetched(NotFetched):
    """The newest particle file is needed, but has not been downloaded."""

    def __init__(self, location: str, particles: PoseFile) -> None:
        super().__init__(location, particles.file)
        self.size, self.is_large = particles.size, particles.is_large


def offer_topic(topic: str) -> Callable[[PlotContext], list[Arguments]]:
    """Return a function that offers one chart if the selected run has data on this topic."""

    def choose(context: PlotContext) -> list[Arguments]:
        run = context.selected_run
        has_topic = run and (any(each.topic == topic for each in run.profiles) or (run.poses and topic in _POSE_TOPICS))
        return [{}] if has_topic else []

    return choose


def subject(context: PlotContext) -> StyledRun:
    """Return the selected run, or raise `MonitorError` if there is none."""
    if context.selected is None:
        raise MonitorError("This chart shows one run. Select one.")
    return context.selected


def run_line(owner: StyledRun, name: str, x: Array, y: Array, **options: Any) -> Line:
    """Return a line that belongs to a run, by default in the run's colour."""
    return Line(owner.label, name, options.pop("colour", owner.colour), Trace(x, y), **options)


def histogram_line(owner: StyledRun, name: str, heights: Array, edges: Array) -> Line:
    """Return the bars of a histogram whose bins are equally wide."""
    centres, width = (edges[:-1] + edges[1:]) / 2, float(edges[1] - edges[0])
    return run_line(owner, name, centres, heights.astype(float), shape="bars", width=width)


def plain_chart(title: str, x_label: str, y_label: str, lines: Iterable[Line], **options: Any) -> Chart:
    """Return a chart of these lines, with a legend if there are several."""
    lines = tuple(lines)
    legend = tuple(LegendEntry(line.metric, line.colour, line.style, line.shape == "bars") for line in lines)
    return Chart(title, x_label, y_label, lines, legend if len(lines) > 1 else (), **options)


def by_frequency(
    title: str, y_label: str, lines: Iterable[Line], cutoff: float | None, unit: str = "Å", **options: Any
) -> Chart:
    """Return a chart over spatial frequency, whose x axis is labelled with resolutions."""
    guides = options.pop("guides", ())
    if cutoff:
        guides = (Guide("x", cutoff, "cut-off"), *guides)
    return plain_chart(title, f"Resolution ({unit})", y_label, lines, reciprocal_x=True, guides=guides, **options)


def _sampled_poses(location: str, poses: Artifact[tuple[Profile, ...]]) -> tuple[Profile, ...]:
    """Return the poses in a sample of a file that has not been downloaded, or raise `NotFetched` for what is needed."""
    if not isinstance(poses, PoseFile):
        raise NotFetched(location, poses.file)
    if not (poses.is_large and poses.from_preview):
        raise ParticlesNotFetched(location, poses)
    if not (poses.preview and (sample := poses.preview.load()).planes):
        raise SampleNotFetched(location, poses.file)
    return poses.from_preview(sample)


def profiles_of(context: PlotContext, topic: str) -> list[Profile]:
    """Return the selected run's profiles on a topic, reading its particle file if necessary."""
    run = subject(context).run
    own = [profile for profile in run.profiles if profile.topic == topic]
    if not own and topic in _POSE_TOPICS and (poses := run.poses):
        load = poses.load if poses.version is not None else partial(_sampled_poses, run.location, poses)
        own = [each for each in context.maps.cached(("poses", poses), load) if each.topic == topic]
    if not own:
        raise MonitorError(f"{run.name} has no {topic.replace('_', '-')} data.")
    return own
