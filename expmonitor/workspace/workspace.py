"""Defines the workspace: the user's runs, groups and view, stored as a versioned JSON file without secrets."""

from __future__ import annotations

import dataclasses
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from copy import deepcopy
from functools import cached_property
from itertools import cycle
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from expmonitor.analysis.curves.groups import BANDS, CENTRES
from expmonitor.charts.chart import Limits, PlotOptions, StyledRun
from expmonitor.charts.compare.brushes import before_brushes
from expmonitor.charts.compare.filters import Query
from expmonitor.charts.context import OwnOptions, PlotContext, scope_of
from expmonitor.charts.curves.derived import Formulas
from expmonitor.charts.drawing.colours import FIRST_COLOURS, GREY, distinct_colours, is_automatic_colour
from expmonitor.charts.maps.store import MapStore
from expmonitor.export.figures.style import Exported
from expmonitor.export.files import save_text
from expmonitor.model.errors import MonitorError
from expmonitor.model.location import Corrections, has_password
from expmonitor.model.run import Run
from expmonitor.workspace.annotations import Annotations, RunAnnotations, follow_joins, follow_renames, follow_split
from expmonitor.workspace.folder_choices import FolderChoices
from expmonitor.workspace.following import Follower

VERSION = 1
MAX_BYTES = 32 << 20
_DISTINGUISHABLE_COLOURS = 24
# Keys of optional features, at any level of the file. They are written only when they hold something.
_OPTIONAL_KEYS = {
    *("starts", "pattern", "same_as", "expressions", "own_options", "rank_by", "at_best", "exported", "chosen_colours"),
    *("span", "renamed_from", "experiment", "merged", "split", "joined", "own_text", "folder_choices"),
    *("micrograph_limits", "fsc_masks"),
    *("metric", "points", "length", "began", "settings", "inode", "changed_at"),
}


def separable_parts(run: Run) -> list[str]:
    """Return the run's own location, and then those of the parts that could be split off from it."""
    return list(dict.fromkeys([run.location, *(part.location for part in run.parts if part.is_separable)]))


def is_interval(seconds: float) -> bool:
    """Return whether a number of seconds is a valid polling interval."""
    return 0.1 <= seconds <= 86400


class Workspace(msgspec.Struct, dict=True):
    """Holds everything that is saved. The field names are the stored keys, and must never change.

    In the window only `WorkspaceModel` edits it, on the GUI thread; other threads get a copy.
    """

    locations: list[str] = []
    runs: dict[str, RunAnnotations] = {}  # a run that is not here yet counts as ticked
    selected: str = ""
    where: str = ""
    options: PlotOptions = msgspec.field(default=PlotOptions(), name="view")
    group_names: dict[str, str] = {}
    group_colours: dict[str, str] = {}
    chosen_colours: list[str] = []  # palette colours that the user picked, which are no longer assigned automatically
    limits: dict[str, tuple[Limits, Limits]] = {}
    zoom: tuple[float, float] | None = None
    pinned: list[str] = []  # charts, by `catalogue.stored_key`
    figure: list[str] = []  # the charts that were in view
    size: tuple[float, float] | None = None  # of the last exported figure, in cm
    objectives: list[str] = []
    goal: str = ""
    interval: float | None = None
    window: dict[str, str] = {}
    pattern: str = ""  # the regular expression for printed metrics
    starts: dict[str, str] = {}  # merges that earlier releases stored, from the later part to the earlier one
    merged: list[tuple[str, str]] = []  # this and `split` are as in `Corrections`
    split: list[str] = []
    same_as: dict[str, str] = {}  # metric names that the user merged or split; see `Meanings`
    fsc_masks: dict[str, str] = {}  # as in `PlotContext`
    expressions: dict[str, str] = {}  # of the derived metrics, by name
    own_options: dict[str, OwnOptions] = {}  # by `catalogue.stored_key`
    rank_by: str = ""  # each run's "best", "last" or "last:N" value; empty leaves it to the metric
    at_best: list[str] = []  # metrics shown at the objective's best step
    exported: Exported | None = None  # the last exported figure, which takes precedence over `figure`
    folder_choices: dict[str, FolderChoices] = {}  # by location, with the most recently changed last
    micrograph_limits: dict[str, dict[str, Limits]] = {}  # as in `Corrections`

    # Attributes without an annotation are neither stored nor compared.
    problem = ""  # a message about what was left out when the file was opened
    _last_ticked = frozenset[str]()  # the runs that were ticked when colours were last assigned

    @cached_property
    def baseline(self) -> Annotations:
        """Return `runs` as of the last merge with other windows' edits. All copies share this dictionary."""
        return {}

    def copy(self) -> Workspace:
        """Return a copy that another thread may use."""
        copied = replace(deepcopy(replace(self, runs={})), runs=dict(self.runs))
        vars(copied).update(vars(self), baseline=self.baseline)
        return copied

    def set_baseline(self, runs: Annotations) -> None:
        self.baseline.clear()
        self.baseline.update(runs)

    @property
    def corrections(self) -> Corrections:
        """The user's splits, merges and limits, in the form that the loading of runs takes."""
        return Corrections((*self.starts.items(), *self.merged), frozenset(self.split), dict(self.micrograph_limits))

    def set_corrections(self, corrections: Corrections) -> None:
        self.starts = {later: start for later, start in self.starts.items() if (later, start) in corrections.merged}
        self.merged = [pair for pair in dict.fromkeys(corrections.merged) if pair not in self.starts.items()]
        self.split = sorted(corrections.split)

    def _follow_assembly(self, runs: Sequence[Run], loading: Collection[str]) -> dict[str, list[str]]:
        """Carry annotations through joins and splits, and return the other parts of each joined run."""
        parts = {run.location: others for run in runs if len(run.parts) > 1 and (others := separable_parts(run)[1:])}
        owners = {run.location: run.location for run in runs} | {part: key for key in parts for part in parts[key]}
        for run in runs:
            left = [
                part for part in self.annotations(run.location).joined if owners.get(part) not in (None, run.location)
            ]
            # While a host is loading, a part may be listed alone only because the evidence has not been read yet.
            if left and run.id.place.machine not in loading:
                follow_split(self.runs, run.location, left)
        follow_joins(self.runs, parts, self.starts)
        return parts

    def follow_runs(
        self, runs: Sequence[Run], follower: Follower | None = None, loading: Collection[str] = ()
    ) -> dict[str, str]:
        """Keep annotations with their experiments, and the selection with a renamed run.

        Return the new location of each renamed run or joined part by its old one. `loading` is as in `Follower.follow`.
        """
        renamed = {run.location: run.former_locations for run in runs if run.former_locations}
        parts = self._follow_assembly(runs, loading)
        formers = {key: tuple(each for each in renamed[key] if each not in parts.get(key, ())) for key in renamed}
        moves = follow_renames(self.runs, formers)
        if self.selected in moves:
            self.selected = moves[self.selected]
        elif all(run.location != self.selected for run in runs):
            self.selected = next((key for key, former in renamed.items() if self.selected in former), self.selected)
        found = (follower or Follower()).follow(self.runs, runs, loading)
        self.selected = found.get(self.selected, self.selected)
        return {part: key for key in parts for part in parts[key] if part in self.runs} | moves | found

    def remember_choices(self, folders: Iterable[str], **fields: Any) -> None:
        """Set fields of the choices that are saved for these locations."""
        for key in folders:
            self.folder_choices[key] = replace(self.folder_choices.pop(key, FolderChoices()), **fields)

    def annotations(self, location: str) -> RunAnnotations:
        """Return a run's annotations, or the defaults if it has none."""
        return self.runs.get(location) or RunAnnotations()

    def typed_names(self) -> list[str]:
        """Return the names that the user gave to runs and groups."""
        return [*(each.name for each in self.runs.values() if each.name), *self.group_names.values()]

    def annotate(self, location: str, **fields: Any) -> None:
        """Set fields of a run's annotations. A newly chosen colour is taken away from other runs."""
        before = self.annotations(location)
        if (colour := fields.get("colour")) and colour != before.colour and not self._is_chosen(colour):
            self.chosen_colours.append(colour)
            for key in [key for key, each in self.runs.items() if each.colour == colour]:
                self.assign_colour(key, "")
        self.runs[location] = replace(before, **fields)

    def _is_chosen(self, colour: str) -> bool:
        return bool(colour) and (colour in self.chosen_colours or not is_automatic_colour(colour))

    def assign_colour(self, location: str, colour: str) -> None:
        self.runs[location] = replace(self.annotations(location), colour=colour)

    def assign_colours(self, runs: Sequence[Run]) -> None:
        """Give each ticked run a colour of its own, and other new runs the palette's least used colours."""
        locations = [run.location for run in runs]
        self._assign_distinct_colours([key for key in locations if self.annotations(key).ticked])
        used = Counter(self.annotations(key).colour for key in locations)
        palette = self._assignable_colours(len(FIRST_COLOURS))
        for key in locations:
            if not self.annotations(key).colour:
                colour = min(palette, key=used.__getitem__)
                used[colour] += 1
                self.assign_colour(key, colour)

    def _assignable_colours(self, count: int) -> list[str]:
        colours = distinct_colours(count + len(self.chosen_colours))
        return [each for each in colours if each not in self.chosen_colours][:count]

    def _assign_distinct_colours(self, ticked: Sequence[str]) -> None:
        """Recolour a run only if a run that was ticked earlier has its colour, or it is a hard-to-see shade."""
        colours = self._assignable_colours(max(_DISTINGUISHABLE_COLOURS, 2 * len(ticked)))
        free, lacking = {*colours, GREY}.difference(self.chosen_colours), []
        for key in sorted(ticked, key=lambda key: key not in self._last_ticked):
            colour = self.annotations(key).colour
            if colour in free:
                free.remove(colour)
            elif not self._is_chosen(colour):
                lacking.append(key)
        for key, colour in zip(lacking, cycle([each for each in colours if each in free] or colours)):
            self.assign_colour(key, colour)
        self._last_ticked = frozenset(ticked)

    def assign_styles(self, runs: Sequence[Run], labels: Sequence[str]) -> list[StyledRun]:
        """Update the annotations and colours for these runs, and return the styled runs."""
        self.follow_runs(runs)
        self.assign_colours(runs)
        return self.styled(runs, labels)

    def styled(self, runs: Sequence[Run], labels: Sequence[str]) -> list[StyledRun]:
        """Return the runs with the user's names, colours and derived metrics, without editing anything."""
        styled, formulas = [], Formulas(self.expressions, runs, self.same_as)
        for run, label in zip(runs, labels, strict=True):
            own = self.annotations(run.location)
            styled.append(StyledRun(formulas.added_to(run), own.name or label, own.colour))
        return styled

    def admitted(self, runs: Sequence[StyledRun]) -> list[StyledRun]:
        """Return the runs that pass the filter."""
        query = Query(self.where)
        return [each for each in runs if query.admits(each.run, each.label, self.annotations(each.run.location).tags)]

    def run_to_show(self, runs: Sequence[StyledRun]) -> StyledRun | None:
        """Return the selected run if it is one of these, or else the first one, preferring ticked runs with data."""

        def order(each: StyledRun) -> tuple[bool, ...]:
            run, is_ticked = each.run, self.annotations(each.run.location).ticked
            return run.location == self.selected, is_ticked and bool(run.series or run.volumes), is_ticked

        return max(runs, key=order, default=None)

    def context(self, runs: Sequence[StyledRun], admitted: Sequence[StyledRun], maps: MapStore) -> PlotContext:
        """Return the frozen context from which charts are built."""
        ticked = tuple(each for each in admitted if self.annotations(each.run.location).ticked)
        return PlotContext(
            ticked=ticked,
            selected=self.run_to_show(admitted),
            options=self.options,
            listed=tuple(admitted),
            all_runs=tuple(each.run for each in runs),
            limits=dict(self.limits),
            micrograph_limits=dict(self.micrograph_limits),
            group_names=dict(self.group_names),
            group_colours=dict(self.group_colours),
            maps=maps,
            same_as=dict(self.same_as),
            fsc_masks=dict(self.fsc_masks),
            pinned=tuple(self.pinned),
            own_options=dict(self.own_options),
            objective=next(iter(self.objectives), ""),
            where=self.where,
            unbrushed=tuple(before_brushes(self.where, runs, lambda location: self.annotations(location).tags)),
        )

    def with_subject(self, context: PlotContext) -> PlotContext:
        """Return the context as the window shows it, for the summary or the run that the user selected there."""
        if key := self.window.get("scope"):
            scope = scope_of(key, context.listed)
            return dataclasses.replace(context, scope=scope, selected=self.run_to_show(scope.runs or context.listed))
        run = context.selected_run
        return dataclasses.replace(context, is_run_chosen=key == "" and bool(run and run.location == self.selected))

    def as_exported(self) -> Workspace:
        """Return the workspace with the charts of the last export in view, if there was one."""
        if not (self.exported and self.exported.charts):
            return self
        copied = self.copy()
        copied.figure, copied.selected = list(self.exported.charts), self.exported.selected or self.selected
        return copied

    def text(self) -> str:
        """Return the contents of the workspace file."""
        stored = msgspec.to_builtins(self, enc_hook=lambda numpy_scalar: numpy_scalar.item())
        runs = stored["runs"].values()
        for record in (stored, stored["view"], *runs, *(run["experiment"] or {} for run in runs)):
            for key in _OPTIONAL_KEYS.intersection(record):
                if not record[key]:
                    del record[key]
        # Unlike msgspec's own JSON, `json` keeps lone surrogates, which stand for undecodable bytes in file names.
        return json.dumps({"version": VERSION} | stored, indent=1) + "\n"

    def save(self, path: Path) -> None:
        """Write the workspace to a file, or raise MonitorError."""
        save_text(path, self.text())


def load_workspace(path: Path) -> Workspace:
    """Read and validate a workspace file, or raise MonitorError."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB, the limit")
        saved = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(saved, dict) or type(saved.get("version")) is not int:
            raise ValueError("it states no version")
        if saved["version"] > VERSION:
            raise MonitorError(f"{path}: a newer expmonitor saved this workspace. Update expmonitor to open it.")
        workspace = msgspec.convert(saved, Workspace)
        options = workspace.options
        if not 0 <= options.span < 1e300:
            raise ValueError("its smoothing span is not valid")
        if options.smoothing < 1 or options.centre not in CENTRES or options.band not in BANDS:
            raise ValueError("its smoothing, centre or band is not valid")
        if workspace.exported and not workspace.exported.style.is_valid:
            raise ValueError("its figure's font size or legend is not valid")
    except OSError as error:
        raise MonitorError(f"{path}: cannot be opened ({error.strerror}). Check the path.") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise MonitorError(
            f"{path}: not a valid workspace ({error}). The file is unchanged: correct it, or save a new one."
        ) from None
    if workspace.interval is not None and not is_interval(workspace.interval):
        workspace.interval = None
    if _drop_passwords(workspace):
        workspace.problem = (
            f"{path}: a location in it holds a password, and is left out. Add it again as user@host:path, and "
            "consider changing the password."
        )
    return workspace


def _drop_passwords(workspace: Workspace) -> bool:
    """Remove every location that holds a password, and return whether there was one.

    Earlier releases took user:password@host:path for a path, and saved it wherever a run is named.
    """
    dropped = list(filter(has_password, workspace.locations))
    workspace.locations = [text for text in workspace.locations if text not in dropped]
    watched = tuple(re.split(r"[*?\[]", text.replace(":./", ":"))[0].removesuffix(".") for text in workspace.locations)
    for key in filter(has_password, [*workspace.runs, workspace.selected]):
        # A run that was found under a watched folder, or written about, only looks as if it held one.
        if not (key.startswith(watched) or workspace.annotations(key).has_text):
            dropped.append(key)

    def is_clean(text: str) -> bool:
        return not any(each in text for each in dropped)

    workspace.runs = {key: each for key, each in workspace.runs.items() if is_clean(key)}
    workspace.limits = {key: each for key, each in workspace.limits.items() if is_clean(key)}
    workspace.pinned = list(filter(is_clean, workspace.pinned))
    workspace.figure = list(filter(is_clean, workspace.figure))
    if not is_clean(workspace.selected):
        workspace.selected = ""
    return bool(dropped)
