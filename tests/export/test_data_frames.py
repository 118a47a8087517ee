import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.sparse_runs import run_of

from expmonitor.charts.chart import PALETTE, PlotOptions, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.export.data_frames import curve_table, metric_figure, run_table
from expmonitor.model.data import Series
from expmonitor.model.errors import MonitorError


def curve(name, *values):
    return Series(name, np.array(values, float), np.arange(len(values)))


def context_of(*runs, **options):
    styled = tuple(StyledRun(run, run.name, PALETTE[at]) for at, run in enumerate(runs))
    return PlotContext(styled, options=PlotOptions(**options), listed=styled)


def sweep(**options):
    return context_of(
        run_of(curve("val_loss", 4, 1, 2), curve("acc", 0.5), name="a", lr=0.1, seed=0, net="vgg"),
        run_of(curve("val/loss", 6, 5, 4), name="b", lr=0.1, seed=1, net="vgg"),
        run_of(curve("val_loss", 3, 1), name="c", lr=0.5, seed=0, net="vgg"),
        **options,
    )


def test_a_run_table_has_every_parameter_and_one_column_for_all_spellings_of_a_metric():
    table = run_table(sweep())
    assert list(table)[:6] == ["name", "location", "state", "lr", "seed", "net"] and len(table.columns) == 8
    assert table["location"].tolist() == [Path("/", name).absolute().as_posix() for name in "abc"]
    assert table["lr"].tolist() == [0.1, 0.1, 0.5]
    assert table.iloc[:, 6].tolist() == [2, 4, 1]
    assert table["acc"].dtype == float and table["acc"].isna().tolist() == [False, True, True]


def test_a_column_whose_name_is_taken_gets_a_prefix():
    run = run_of(curve("lr", 0.5, 0.25), curve("state", 7))
    row = run_table(context_of(replace(run, params={"lr": 0.5, "name": "x", "params.lr": 3}))).iloc[0]
    assert (row["name"], row["params.name"], row["metrics.state"]) == ("a", "x", 7)
    assert (row["lr"], row["params.lr"], row["params.params.lr"]) == (0.25, 3, 0.5)


@pytest.mark.parametrize("by", ["auto", "lr"])
def test_a_group_table_has_means_and_spreads_with_the_best_group_first(by):
    runs = [run_of(curve("loss", 9, last), name=f"r{last}", lr=lr, seed=last) for lr, last in ((1, 2), (1, 4), (2, 1))]
    table = run_table(context_of(*runs), [by])
    assert table[["name", "n", "lr", "loss"]].to_numpy().tolist() == [["lr=2", 1, 2, 1], ["lr=1", 2, 1, 3]]
    assert table["loss SD"][1] == pytest.approx(math.sqrt(2)) and math.isnan(table["seed"][1])


def test_a_curve_table_has_a_row_for_each_point_with_the_parameters_that_differ():
    table = curve_table(sweep(), ["val_loss"])
    assert list(table) == ["run", "metric", "x", "value", "lr", "seed"]
    assert table["value"].tolist() == [4, 1, 2, 6, 5, 4, 3, 1]
    assert table.loc[4].tolist() == ["b", "val/loss", 1, 5, 0.1, 1]
    assert set(curve_table(sweep(), [])["metric"]) == {"val_loss", "val/loss", "acc"}
    assert set(curve_table(sweep(), ["a*"])["metric"]) == {"acc"}


def test_a_grouped_curve_table_has_the_band():
    table = curve_table(sweep(group_by=("lr",), band="minmax"), ["val_loss"])
    assert table.loc[1, ["run", "value", "low", "high", "n", "lr"]].tolist() == ["lr=0.1", 3, 1, 5, 2, 0.1]


def test_no_runs_give_empty_tables():
    assert run_table(context_of()).empty and run_table(context_of(), ["auto"]).empty
    assert list(curve_table(context_of(), [])) == ["run", "metric", "x", "value"]


def test_a_figure_has_a_line_for_each_run_and_can_be_saved(tmp_path):
    figure = metric_figure(sweep(), ["val_loss"], (12.7, 7.62))
    assert figure.get_size_inches().tolist() == pytest.approx([5, 3])
    assert {(4, 1, 2), (6, 5, 4), (3, 1)} <= {tuple(line.get_ydata()) for line in figure.axes[0].lines}
    figure.savefig(tmp_path / "figure.pdf")
    assert metric_figure(sweep(), []).axes


@pytest.mark.parametrize("function", [curve_table, metric_figure])
def test_an_unknown_name_raises_an_error_that_lists_the_known_ones(function):
    with pytest.raises(MonitorError, match=r"'f1'.*val_loss, acc"):
        function(sweep(), ["f1"])
    with pytest.raises(MonitorError, match=r"epoch.*'f1'.*val_loss, acc"):
        function(sweep(x="f1"), ["acc"])
    with pytest.raises(MonitorError, match=r"'depth'.*lr, seed"):
        function(sweep(group_by=("depth",)), ["acc"])
    with pytest.raises(MonitorError, match=r"'depth'.*lr, seed"):
        run_table(sweep(), ["depth"])
