from dataclasses import replace

import numpy as np
import pytest
from support.receivers import Announcer

from expmonitor.analysis.parameters import differing, labels
from expmonitor.charts.chart import PlotOptions, StyledRun
from expmonitor.charts.compare.grouping import grouped
from expmonitor.charts.compare.parameter_plot import parameter_plot_chart
from expmonitor.charts.context import PlotContext
from expmonitor.gui.runs.arrivals import Arrivals
from expmonitor.model.data import Series
from expmonitor.model.location import Location, RunId
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.readers.base import run_name
from expmonitor.workspace.workspace import Workspace


def run(path, loss=1.0, **params):
    id, series = RunId(Location(path)), {"loss": Series("loss", np.array([9.0, loss]), np.array([1.0, 2.0]))}
    return Run(id, run_name(id, False), "table", series=series, params=params)


@pytest.mark.parametrize(
    "below",
    ["lightning_logs/version_3", "csv/version_0", "wandb/run-20240101_120000-ab12cd", "runs/Jan01_12-00-00_node7"],
)
def test_a_run_is_named_after_the_folder_above_its_loggers(below):
    assert run(f"/p/resnet/{below}").name == "resnet"
    assert run(f"/p/resnet/seed1/{below}").name == "resnet/seed1"


def test_versions_in_one_folder_are_named_by_what_differs():
    paths = [f"/p/net/lightning_logs/version_{number}" for number in range(3)]
    runs = [run(path, lr=lr) for path, lr in zip(paths, (1, 2, 2), strict=True)]
    assert labels(runs) == ["net (lr=1)", "net (lr=2) (version 1)", "net (lr=2) (version 2)"]
    assert labels([run("/a/net/tb/version_0"), run("/b/net/tb/version_0")]) == ["a/net", "b/net"]
    assert differing([run(path, data=f"/p/net/{name}") for path, name in zip(paths, "ab", strict=False)]) == ["data"]


@pytest.mark.parametrize("folder", ["multirun/2024-01-01/12-00-00/{}/csv/version_0", "outputs/2024-01-01/12-00-0{}"])
def test_task_numbers_and_time_stamps_give_way_to_parameters_also_in_notifications(folder):
    runs = [run(f"/p/{folder.format(task)}", lr=task + 1, depth=4) for task in range(2)]
    assert labels(runs) == ["lr=1", "lr=2"]
    tracker = Announcer()
    tracker.new_for(runs)
    assert [each.title for each in tracker.new_for([runs[0], replace(runs[1], state=State.FAILED)])] == [
        "lr=2 has failed"
    ]


def test_a_failed_try_counts_only_while_its_retry_is_not_listed():
    failed = replace(run("/p/first", 8, lr=1, seed=1), retried_as="/p/again")
    runs = failed, run("/p/again", 1, lr=1, seed=1), run("/p/other", 2, lr=1, seed=2)
    styled = tuple(StyledRun(each, each.name, "#000000") for each in runs)
    assert [each.runs for each in grouped(styled, ["lr"]).values()] == [runs[1:]]
    assert [each.runs for each in grouped(styled[::2], ["lr"]).values()] == [runs[::2]]
    context = PlotContext(styled[::2], None, PlotOptions(group_by=("lr",)), styled)
    assert [each.runs for each in context.groups.values()] == [runs[2:]]
    assert [row["value"] for row in parameter_plot_chart(context, "lr", "loss").data.records()] == [1.5]


@pytest.mark.parametrize("count", [2, 30])
def test_a_later_run_of_a_ticked_sweep_is_ticked_even_if_its_log_comes_first(count):
    *sweep, later = (run(f"/p/{task}", lr=task) for task in range(count + 1))
    workspace, arrivals, log = Workspace(), Arrivals(), replace(later, format="log", series={}, params={})
    arrivals.tick(workspace, [*sweep, log], [log], [])
    arrivals.tick(workspace, [*sweep, later], [], [])
    assert workspace.annotations(later.location).ticked
    workspace.annotate(later.location, ticked=False)
    arrivals.tick(workspace, [*sweep, later], [], [])
    assert not workspace.annotations(later.location).ticked
