"""The runs, groups and view that a user has set up, as a versioned JSON file that holds no secret."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from expmonitor.analysis.groups import BANDS, CENTRES
from expmonitor.charts.chart import PALETTE, Limits, PlotOptions, StyledRun
from expmonitor.charts.export import save_text
from expmonitor.charts.maps import MapStore
from expmonitor.charts.query import Query
from expmonitor.charts.scene import PlotContext
from expmonitor.errors import MonitorError
from expmonitor.model import Run

VERSION = 1
MAX_BYTES = 32 << 20


@dataclass
class RunAnnotations:
    """What the user has said about one run."""

    ticked: bool = True
    colour: str = ""
    name: str = ""
    note: str = ""
    tags: tuple[str, ...] = ()

    @property
    def written(self) -> bool:
        return bool(self.name or self.note or self.tags)


@dataclass
class Workspace:
    locations: list[str] = field(default_factory=list)
    runs: dict[str, RunAnnotations] = field(default_factory=dict)  # a run that is not here yet counts as ticked
    selected: str = ""
    where: str = ""
    view: PlotOptions = PlotOptions()
    group_names: dict[str, str] = field(default_factory=dict)
    group_colours: dict[str, str] = field(default_factory=dict)
    limits: dict[str, tuple[Limits, Limits]] = field(default_factory=dict)
    zoom: tuple[float, float] | None = None
    pinned: list[str] = field(default_factory=list)  # charts, by key
    figure: list[str] = field(default_factory=list)  # the charts that were in view
    size: tuple[float, float] | None = None  # of the last exported figure, in cm
    objectives: list[str] = field(default_factory=list)
    goal: str = ""
    interval: float | None = None
    window: dict[str, str] = field(default_factory=dict)

    def assign_styles(self, runs: Sequence[Run], labels: Sequence[str]) -> list[StyledRun]:
        """Labels and colours. A new run takes the least used colour, and keeps it."""
        used = Counter(self.runs[run.location].colour for run in runs if run.location in self.runs)
        shown = []
        for run, label in zip(runs, labels, strict=True):
            marks = self.runs.setdefault(run.location, RunAnnotations())
            if not marks.colour:
                marks.colour = min(PALETTE, key=used.__getitem__)
                used[marks.colour] += 1
            shown.append(StyledRun(run, marks.name or label, marks.colour))
        return shown

    def admitted(self, shown: Sequence[StyledRun]) -> list[StyledRun]:
        query = Query(self.where)
        return [each for each in shown if query.admits(each.run, each.label, self.runs[each.run.location].tags)]

    def scene(self, shown: Sequence[StyledRun], admitted: Sequence[StyledRun], maps: MapStore) -> PlotContext:
        ticked = tuple(each for each in admitted if self.runs[each.run.location].ticked)
        selected = next((each for each in admitted if each.run.location == self.selected), None)
        candidates = [*(each for each in ticked if each.run.series or each.run.volumes), *ticked, *admitted]
        others = tuple(each.run for each in shown)
        names, colours = dict(self.group_names), dict(self.group_colours)
        selected = selected or next(iter(candidates), None)
        return PlotContext(
            ticked, selected, self.view, tuple(admitted), others, dict(self.limits), names, colours, maps
        )

    def text(self) -> str:
        return json.dumps({"version": VERSION} | asdict(self), indent=1) + "\n"

    def save(self, path: Path) -> None:
        save_text(path, self.text())


def load_workspace(path: Path) -> Workspace:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES >> 20} MiB, the limit")
        saved = json.loads(path.read_text(encoding="utf-8-sig"))
        if not isinstance(saved, dict) or type(saved.get("version")) is not int:
            raise ValueError("it states no version")
        if saved["version"] > VERSION:
            raise MonitorError(f"{path}: a newer expmonitor saved this workspace. Update expmonitor to open it.")
        workspace = _typed(saved, Workspace, "the workspace")
        view = workspace.view
        if view.smoothing < 1 or view.centre not in CENTRES or view.band not in BANDS:
            raise ValueError("its smoothing, centre or band is not valid")
    except OSError as error:
        raise MonitorError(f"{path}: cannot be opened ({error.strerror}). Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise MonitorError(
            f"{path}: it is not a whole workspace ({error}). It is kept: mend it, or save a new one."
        ) from None
    return workspace


def _typed(value: Any, kind: Any, name: str) -> Any:
    """`value` as the annotation `kind` describes it, so that a hand-edited file fails here and not later."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _typed(value, parts[0], name)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        hints = get_type_hints(kind)
        return kind(**{f.name: _typed(value[f.name], hints[f.name], f.name) for f in fields(kind) if f.name in value})
    if origin is dict and isinstance(value, dict):
        return {key: _typed(item, parts[1], name) for key, item in value.items()}
    if origin in (list, tuple) and isinstance(value, list):
        kinds = parts if origin is tuple and parts[-1] is not ... else parts[:1] * len(value)
        if len(kinds) == len(value):
            return origin(_typed(item, each, name) for item, each in zip(value, kinds, strict=True))
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"{name} has the wrong form")
