"""Specs, which name a chart, and the records that describe each kind of chart."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from types import MappingProxyType
from typing import Any, NamedTuple

from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.context import PlotContext

Arguments = dict[str, Any]


class ChartSpec:
    """An immutable name for a chart: its kind, and the keyword arguments of that kind's builder."""

    def __init__(self, kind: str, /, **arguments: Hashable) -> None:
        self.kind = kind
        self.arguments: Mapping[str, Any] = MappingProxyType(arguments)

    def with_arguments(self, **arguments: Hashable) -> ChartSpec:
        """Return a copy with these arguments added or replaced."""
        return ChartSpec(self.kind, **{**self.arguments, **arguments})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChartSpec) and (self.kind, self.arguments) == (other.kind, other.arguments)

    def __hash__(self) -> int:
        return hash((self.kind, frozenset(self.arguments.items())))

    def __repr__(self) -> str:
        return f"ChartSpec({self.kind!r}, **{dict(self.arguments)})"


class StoredArgument(NamedTuple):
    """The functions that write one argument to a workspace and read it back."""

    name: str
    write: Callable[[Any], str] = str
    read: Callable[[str], Any] = str
    repeated: bool = False  # a tuple, which takes all the remaining fields


STORED_STEP = StoredArgument(  # None follows the newest
    "step", lambda step: "" if step is None else repr(step), lambda text: float(text) if text else None
)
STORED_FIT = StoredArgument("fit", json.dumps, lambda text: bool(json.loads(text)))


class Page(Enum):
    """A tab on which charts appear without being asked for."""

    OVERVIEW = auto()
    DIAGNOSTICS = auto()


class Offer(NamedTuple):
    """The rule that puts a kind's charts on a page. Charts of kinds with the same position alternate."""

    page: Page
    position: int
    choose: Callable[[PlotContext], list[Arguments]]  # returns each chart's arguments quickly, without reading files


@dataclass(frozen=True)
class ChartKind:
    """Everything that the window and the exports know about one kind of chart."""

    name: str  # workspaces store it, so it never changes
    title: str  # for its card while there is no chart
    build: Callable[..., Chart]  # from a PlotContext and the spec's arguments, on a worker thread
    stored: tuple[StoredArgument, ...] = ()  # in the order of the stored key; add new ones last
    offers: tuple[Offer, ...] = ()
    follows_selection: bool = True  # it shows the selected run, not the ticked ones
    slow: bool = False  # it reads a large file, so it is built on another worker than the quick charts
    large_file: bool = False  # its file is fetched only when the user says so
    waiting: str = "Working…"  # what its card says meanwhile, if it is slow


def summarised(context: PlotContext) -> tuple[StyledRun, ...]:
    """Return the runs that a chart of results covers: those of the scope, or else the compared ones."""
    return context.scope.runs if context.scope else context.compared
