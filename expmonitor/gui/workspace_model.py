"""Wraps the workspace for the window, and derives the plot context from it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from msgspec import structs
from PyQt5.QtCore import QObject, pyqtSignal

from expmonitor.charts.chart import NO_LIMITS, Limits, PlotOptions, Span, StyledRun
from expmonitor.charts.compare.grouping import Members
from expmonitor.charts.context import ALL_HOSTS, OwnOptions, PlotContext, scope_of
from expmonitor.charts.maps.store import MapStore
from expmonitor.export.figures.style import Exported
from expmonitor.gui.curves.derived_runs import DerivedRuns
from expmonitor.gui.runs.arrivals import Arrivals
from expmonitor.gui.widgets.builders import single_shot_timer
from expmonitor.model.errors import MonitorError
from expmonitor.model.location import Corrections
from expmonitor.model.run import Run
from expmonitor.workspace.annotations import Annotations, RunAnnotations, add_entry, current_location
from expmonitor.workspace.folder_choices import choices_for, folders_of
from expmonitor.workspace.following import Follower, first_fingerprint
from expmonitor.workspace.store import adopt_other_edits
from expmonitor.workspace.workspace import Workspace, separable_parts


class WorkspaceModel(QObject):
    """Holds the user's choices. Widgets call its setters, and draw from `context` when it emits `changed`.

    It belongs to the GUI thread. A worker may be given `context`, which is frozen, or a `snapshot()`.
    """

    changed = pyqtSignal()  # `context` is new
    edited = pyqtSignal()  # the workspace needs saving
    corrections_changed = pyqtSignal(object)  # the runs need assembling again, with these `Corrections`
    selection_changed = pyqtSignal()
    pointed_changed = pyqtSignal()
    zoom_changed = pyqtSignal()
    zoom_reset = pyqtSignal()
    theme_changed = pyqtSignal(str)
    enlarge_requested = pyqtSignal(object)  # a spec, or None to go back to the tabs
    show_run_requested = pyqtSignal(str)  # a location
    reveal_requested = pyqtSignal(str)  # a location to select, with the tab and the ticks left as they are
    tab_requested = pyqtSignal(str)  # a title, or nothing for the first tab

    def __init__(self, workspace: Workspace, derived: DerivedRuns, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._workspace, self._derived = workspace, derived
        self._runs: Sequence[Run] = ()
        self._labels: Sequence[str] = ()
        self._by_location: dict[str, Run] = {}
        self._follower = Follower()
        self._loading: Collection[str] = ()
        self._earlier: dict[str, list[str]] = {}  # the keys of text about earlier experiments, by current location
        self._chosen_for: set[str] = set()  # the locations of the runs whose folders' choices are in force
        self._earlier_corrections: list[Corrections] = []  # the newest comes last
        self.maps = MapStore()
        self.context = PlotContext(maps=self.maps)
        self.runs: list[StyledRun] = []  # including those that the filter hides
        self.filter_problem = ""
        self.pointed = ""  # the location of the run under the pointer, or the label of the group
        self.awaits_subject = False  # The locations on the command line may still decide what is selected.
        self.arrivals = Arrivals()
        self._update_timer = single_shot_timer(self, 0, self._update_context)
        derived.computed.connect(self._update_context)

    @property
    def idle(self) -> bool:
        """Return whether `context` reflects every edit."""
        return not self._update_timer.isActive()

    def snapshot(self) -> Workspace:
        return self._workspace.copy()

    def _update_context(self) -> None:
        self._workspace.assign_colours(self._runs)  # here, so that it follows every way of ticking a run
        self._compose()
        self.changed.emit()

    def _runs_in_view(self) -> Sequence[Run]:
        """Return the ticked runs, or all runs if none is ticked."""
        return [run for run in self._runs if self.annotations(run.location).ticked] or self._runs

    def _restore_choices(self) -> None:
        """Apply the objective and the x axis that are saved for the folders in view, or else the defaults."""
        workspace = self._workspace
        runs = self._runs_in_view() if workspace.folder_choices else ()
        if not runs or (locations := {run.location for run in runs}) == self._chosen_for:
            return
        if self._loading and any(each.ticked and key not in locations for key, each in workspace.runs.items()):
            return  # The runs that the current choices belong to may still arrive.
        self._chosen_for, chosen = locations, choices_for(runs, workspace.folder_choices)
        workspace.objectives, workspace.goal = list(chosen.objectives), chosen.goal
        if (x := chosen.x or PlotOptions().x) != self.options.x:
            self._apply_options(x=x, span=0.0)

    def _remember_choices(self, **fields: Any) -> None:
        """Save choices for the watched locations whose runs are in view."""
        runs, watched = self._runs_in_view(), self._workspace.locations
        folders = folders_of(runs, watched) or watched
        # A choice for a subfolder would otherwise take precedence over this newer one.
        inner = folders_of(runs, [*folders, *self._workspace.folder_choices])
        self._workspace.remember_choices(sorted({*folders, *inner}), **fields)

    def _compose(self) -> None:
        self._restore_choices()
        self._update_timer.stop()
        workspace, self._earlier = self._workspace, {}
        for key, entry in workspace.runs.items():
            if entry.has_text and "#" in key and key not in self._by_location:
                self._earlier.setdefault(current_location(key), []).append(key)
        as_logged = structs.replace(workspace, expressions={}).styled(self._runs, self._labels)
        self.runs = self._derived.newest(as_logged, workspace.expressions, workspace.same_as)
        try:
            listed, self.filter_problem = workspace.admitted(self.runs), ""
        except MonitorError as error:
            listed, self.filter_problem = self.runs, str(error)
        if self.scope_key and not (self._loading or scope_of(self.scope_key, self.runs).runs):
            workspace.window["scope"] = ALL_HOSTS  # The folder is no longer watched.
        self.context = context = workspace.with_subject(workspace.context(self.runs, listed, self.maps))
        shown = context.selected_run
        is_undecided = shown and shown.location != workspace.selected and not self.annotations(shown.location).ticked
        if is_undecided and (job := self.arrivals.first_job(context.scope.runs if context.scope else listed)):
            self.context = replace(context, selected=job)

    def _schedule_update(self) -> None:
        """Update the context on the next turn of the event loop, so that consecutive edits redraw once."""
        self._update_timer.start(0)
        self.edited.emit()

    # The runs

    def set_workspace(self, workspace: Workspace) -> None:
        self._workspace, self._chosen_for = workspace, set()
        self._earlier_corrections.clear()
        self.corrections_changed.emit(workspace.corrections)
        self.set_runs(self._runs, self._labels, loading=self._loading)

    def set_runs(
        self, runs: Sequence[Run], labels: Sequence[str], ticked: Iterable[str] = (), loading: Collection[str] = ()
    ) -> None:
        """Replace the runs, and give new ones a tick and a colour.

        `loading` names the machines whose runs are not all listed yet.
        """
        workspace, self._runs, self._labels, self._loading = self._workspace, runs, labels, loading
        self._by_location = {run.location: run for run in runs}
        before = dict(workspace.runs)
        moves = workspace.follow_runs(runs, self._follower, loading)
        vacated = moves.keys() - {run.location for run in runs if run.gone}
        known = (before.keys() - vacated) | set(moves.values())
        new = [run for run in runs if run.location not in known]
        if new or workspace.runs != before:
            self.edited.emit()
        self.arrivals.tick(workspace, runs, new, ticked)
        workspace.assign_colours(runs)
        self._compose()
        shown = self.context.selected_run
        if shown and shown.step is not None and not self.arrivals.came_with_project(shown):
            self.keep_selection()
        self.changed.emit()

    def keep_selection(self) -> None:
        """Select the run in view, so that a run that appears later does not replace it."""
        if self.context.selected and not self._workspace.selected:
            self._workspace.selected = self.context.selected.run.location

    def adopt_other_edits(self, sent: Workspace, saved: Annotations) -> None:
        """Adopt the other windows' edits that came back from saving `sent`. No other save may be under way."""
        if adopt_other_edits(self._workspace, sent, saved, (run.location for run in self._runs)):
            self._workspace.follow_runs(self._runs, self._follower, self._loading)
            self._update_timer.start(0)

    @property
    def locations(self) -> tuple[str, ...]:
        return tuple(self._workspace.locations)

    def set_locations(self, locations: Iterable[str]) -> None:
        self._workspace.locations = list(dict.fromkeys(locations))
        self._schedule_update()

    @property
    def selected(self) -> str:
        """Return the location that the user selected. While it is not listed, `context.selected` is another run."""
        return self._workspace.selected

    def select(self, location: str, keep_scope: bool = False) -> None:
        """Select a run. It takes the place of a selected summary, unless `keep_scope` is true."""
        workspace, self.awaits_subject = self._workspace, False
        if not (keep_scope and self.scope_key) and workspace.window.get("scope") != "":
            workspace.window["scope"] = ""
            self._schedule_update()
        if location != workspace.selected:
            workspace.selected = location
            self.selection_changed.emit()
            self._schedule_update()

    @property
    def scope_key(self) -> str:
        """Return the key of the branch of the run list whose summary is selected, or "" if a run is selected."""
        return self.preference("scope")

    def select_scope(self, key: str) -> None:
        """Select the summary of a branch of the run list, and show it in the first tab."""
        self.awaits_subject = False
        self._workspace.window |= {"scope": key, "tab": ""}
        self.enlarge_requested.emit(None)
        self.selection_changed.emit()
        self._schedule_update()

    def point_at(self, key: str) -> None:
        """Highlight a run or a group wherever it is drawn, or nothing for "". No chart is rebuilt."""
        if key != self.pointed:
            self.pointed = key
            self.pointed_changed.emit()

    def annotations(self, location: str) -> RunAnnotations:
        return self._workspace.annotations(location)

    def annotate(self, location: str, **fields: Any) -> None:
        """Set fields of a run's annotations, and fingerprint the run when it first gets text."""
        had_text = self.annotations(location).has_text
        self._workspace.annotate(location, **fields)
        if not had_text and self.annotations(location).has_text:
            self._workspace.annotate(location, fingerprint=first_fingerprint(self._by_location.get(location)))
        self._schedule_update()

    def earlier_annotations(self, run: Run) -> dict[str, RunAnnotations]:
        """Return, by key, the text about unlisted experiments whose place this run has taken."""
        locations = dict.fromkeys([run.location, str(replace(run.id, part=""))]) if self._earlier else ()
        keys = [key for location in locations for key in self._earlier.get(location, ())]
        return {key: self.annotations(key) for key in keys if self.annotations(key).has_text}

    def reassign_annotations(self, key: str, location: str) -> None:
        """Move the text about an earlier experiment to the run at `location`."""
        if entry := self._workspace.runs.pop(key, None):
            fingerprint = first_fingerprint(self._by_location.get(location))
            add_entry(self._workspace.runs, location, structs.replace(entry, fingerprint=fingerprint))
            self._schedule_update()

    def discard(self, key: str) -> None:
        """Delete an entry's name, note and tags."""
        self.annotate(key, name="", note="", tags=())

    def attempt_keys(self, place: str) -> list[str]:
        """Return the keys of all text about the earlier attempts of a folder or file, including those of its parts."""
        return [
            key for key, each in self._workspace.runs.items() if each.has_text and key.startswith(f"{place}#attempt-")
        ]

    def tick(self, locations: Iterable[str], ticked: bool) -> None:
        """Tick or untick runs. If the selected run is unticked, the runs that are still ticked stay in view."""
        was_ticked = self.annotations(self.selected).ticked
        for location in locations:
            self._workspace.annotate(location, ticked=ticked)
        if was_ticked:
            self._select_among_ticked()
        self._schedule_update()

    def _select_among_ticked(self) -> None:
        ticked = [each for each in self.context.listed if self.annotations(each.run.location).ticked]
        if self.selected and (shown := self._workspace.run_to_show(ticked)):
            self.select(shown.run.location, keep_scope=True)

    def tick_only(self, locations: Iterable[str]) -> None:
        self.tick([each.run.location for each in self.runs], False)
        self.tick(locations, True)
        self._select_among_ticked()

    def merge(self, locations: Sequence[str]) -> None:
        """Make one run of the runs at these locations."""
        now = self._workspace.corrections
        self._correct(replace(now, merged=(*now.merged, *pairwise(locations))))

    def split_off(self, run: Run, parts: Collection[str]) -> None:
        """Make a run of each of these parts of a run. Its other parts stay together."""
        now = self._workspace.corrections
        merged = [pair for pair in now.merged if not any(each in parts for each in pair)]
        others = [each for each in separable_parts(run) if each not in parts]
        self._correct(Corrections((*merged, *pairwise(others)), now.split.union(parts)))

    def keep_apart(self, run: Run) -> None:
        """Keep a run as it is, so that it is joined to no other."""
        now, parts = self._workspace.corrections, separable_parts(run)
        self._correct(Corrections((*now.merged, *pairwise(parts)), now.split.union(parts)))

    def assemble_automatically(self, runs: Iterable[Run]) -> None:
        """Drop the user's splits and merges of these runs."""
        now, parts = self._workspace.corrections, {each for run in runs for each in separable_parts(run)}
        self._correct(Corrections(tuple(filter(parts.isdisjoint, now.merged)), now.split - parts))

    def is_corrected(self, runs: Iterable[Run]) -> bool:
        """Return whether the user has split or merged any part of these runs."""
        now = self._workspace.corrections
        corrected = now.split.union(*now.merged)
        return bool(corrected) and not all(corrected.isdisjoint(separable_parts(run)) for run in runs)

    @property
    def can_undo_correction(self) -> bool:
        return bool(self._earlier_corrections)

    def undo_correction(self) -> None:
        if self._earlier_corrections:
            self._set_corrections(self._earlier_corrections.pop())

    def _correct(self, corrections: Corrections) -> None:
        self._earlier_corrections.append(self._workspace.corrections)
        self._set_corrections(corrections)

    def _set_corrections(self, corrections: Corrections) -> None:
        self.keep_selection()
        self._workspace.follow_runs(self._runs, self._follower, self._loading)  # records the parts of new runs
        self._workspace.set_corrections(corrections)
        self.corrections_changed.emit(self._workspace.corrections)
        self._schedule_update()

    def set_micrograph_limits(self, key: str, limits: Mapping[str, Limits]) -> None:
        """Replace the limits that the user has set on a project's micrographs, by measure."""
        self._workspace.micrograph_limits.pop(key, None)
        if limits:
            self._workspace.micrograph_limits[key] = dict(limits)
        self.corrections_changed.emit(self._workspace.corrections)
        self._schedule_update()

    @property
    def filter_text(self) -> str:
        return self._workspace.where

    def set_filter(self, text: str) -> None:
        self._workspace.where = text
        self._schedule_update()

    def set_pattern(self, pattern: str) -> None:
        self._workspace.pattern = pattern
        self.edited.emit()

    @property
    def expressions(self) -> dict[str, str]:
        return dict(self._workspace.expressions)

    def set_expressions(self, expressions: Mapping[str, str]) -> None:
        self._workspace.expressions = dict(expressions)
        self._schedule_update()

    # Groups and the comparison

    def groups(self) -> dict[str, Members]:
        """Return the groups, or none if the runs are not grouped or cannot be; the charts then say why."""
        try:
            return self.context.groups if self.context.options.group_by else {}
        except MonitorError:
            return {}

    def group_colours(self) -> dict[Run, str]:
        return {run: group.colour for group in self.groups().values() for run in group.runs}

    def style_groups(self, names: Mapping[str, str], colours: Mapping[str, str]) -> None:
        self._workspace.group_names |= names
        self._workspace.group_colours |= colours
        self._schedule_update()

    @property
    def objectives(self) -> tuple[str, ...]:
        return tuple(self._workspace.objectives)

    @property
    def goal(self) -> str:
        return self._workspace.goal

    def set_objectives(self, metrics: Iterable[str], goal: str) -> None:
        self._workspace.objectives, self._workspace.goal = list(dict.fromkeys(metrics)), goal
        self._remember_choices(objectives=self.objectives, goal=goal)
        self._schedule_update()

    @property
    def typed_names(self) -> list[str]:
        return self._workspace.typed_names()

    @property
    def rank_by(self) -> str:
        return self._workspace.rank_by

    @property
    def at_best(self) -> tuple[str, ...]:
        return tuple(self._workspace.at_best)

    def set_ranking(self, by: str, at_best: Iterable[str]) -> None:
        self._workspace.rank_by, self._workspace.at_best = by, list(at_best)
        self._schedule_update()

    # The charts, by their stored keys

    @property
    def options(self) -> PlotOptions:
        return self._workspace.options

    def set_options(self, **fields: Any) -> None:
        """Set options of all charts. A new x axis clears the zoom and the x limits, and is saved for the folder."""
        if "x" in fields:
            self._remember_choices(x=fields["x"])
        self._apply_options(**fields)
        self._schedule_update()

    def _apply_options(self, **fields: Any) -> None:
        workspace = self._workspace
        if fields.get("x", self.options.x) != self.options.x:
            kept = {key for key, own in workspace.own_options.items() if own.x}
            workspace.limits = {key: (x if key in kept else NO_LIMITS, y) for key, (x, y) in workspace.limits.items()}
            self.set_zoom(None)
        workspace.options = replace(self.options, **fields)

    @property
    def zoom(self) -> Span | None:
        return self._workspace.zoom

    def set_zoom(self, span: Span | None) -> None:
        self._workspace.zoom = span
        self.zoom_changed.emit()
        self.edited.emit()

    def reset_zoom(self) -> None:
        self.set_zoom(None)
        self.zoom_reset.emit()

    def limits(self, key: str) -> tuple[Limits, Limits]:
        return self._workspace.limits.get(key, (NO_LIMITS, NO_LIMITS))

    def set_limits(self, key: str, x: Limits, y: Limits) -> None:
        self._workspace.limits[key] = x, y
        self.reset_zoom()
        self._schedule_update()

    @property
    def pinned(self) -> tuple[str, ...]:
        return tuple(self._workspace.pinned)

    def toggle_pin(self, key: str) -> None:
        if key in self._workspace.pinned:
            self._workspace.pinned.remove(key)
        else:
            self._workspace.pinned.append(key)
        self._schedule_update()

    def set_fsc_mask(self, location: str, mask: str) -> None:
        self._workspace.fsc_masks[location] = mask
        self._schedule_update()

    def set_same_as(self, same_as: Mapping[str, str]) -> None:
        self._workspace.same_as = dict(same_as)
        self._schedule_update()

    def set_own_options(self, key: str, own: OwnOptions) -> None:
        workspace = self._workspace
        before = workspace.own_options.pop(key, OwnOptions())
        if own != OwnOptions():
            workspace.own_options[key] = own
        if (before.x or self.options.x) != (own.x or self.options.x) and key in workspace.limits:
            workspace.limits[key] = NO_LIMITS, workspace.limits[key][1]
        self._schedule_update()

    # Settings that are stored without redrawing anything

    def set_figure_size(self, size: tuple[float, float]) -> None:
        self._workspace.size = size
        self.edited.emit()

    @property
    def figure_size(self) -> tuple[float, float] | None:
        return self._workspace.size

    @property
    def exported(self) -> Exported:
        return self._workspace.exported or Exported()

    def set_exported(self, exported: Exported) -> None:
        self._workspace.exported = exported
        self.edited.emit()

    def set_interval(self, seconds: float) -> None:
        self._workspace.interval = seconds
        self.edited.emit()

    def preference(self, name: str, default: str = "") -> str:
        return self._workspace.window.get(name, default)

    def set_preference(self, name: str, value: str) -> None:
        self._workspace.window[name] = value
        self.edited.emit()

    def set_theme(self, name: str) -> None:
        self.set_preference("theme", name)
        self.theme_changed.emit(name)

    def record_layout(self, figure: Sequence[str], states: Mapping[str, str]) -> None:
        """Store the charts in view and the widgets' geometry just before a save, without requesting another."""
        self._workspace.figure = list(figure) or self._workspace.figure
        self._workspace.window |= states
