import time
from dataclasses import replace

import numpy as np
import pytest
from support.timed import START, write_timed

from expmonitor import MonitorError
from expmonitor.analysis.curves.decimation import Trace
from expmonitor.charts import catalogue
from expmonitor.charts.chart import Chart, Line, PlotOptions
from expmonitor.charts.context import OwnOptions
from expmonitor.charts.curves.axes import x_choices
from expmonitor.charts.curves.span_units import read_span, span_text
from expmonitor.charts.drawing.marks import mark_notes, nan_spans
from expmonitor.charts.drawing.scales import x_range, x_ticks
from expmonitor.charts.drawing.time_axis import CLOCK, clock_ticks
from expmonitor.charts.maps.store import MapStore
from expmonitor.workspace.workspace import Workspace, load_workspace

LOSS, KEY = catalogue.metrics("loss"), "metrics\tloss"


@pytest.fixture
def context(runs, follow):
    def made(own=None, **options):
        found = follow(runs)()
        workspace = Workspace(options=PlotOptions(**options), own_options={KEY: own} if own else {})
        shown = workspace.assign_styles(found, [run.name for run in found])
        return workspace.context(shown, shown, MapStore())

    return made


@pytest.fixture
def central_europe():
    if not hasattr(time, "tzset"):
        pytest.skip("a process cannot change its time zone on Windows")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


def chart_of(x, y, **line):
    return Chart("", lines=(Line("run", "loss", "#000000", Trace(np.array(x), np.array(y)), **line),), progress=True)


def test_a_stretch_of_nan_is_one_span_and_its_run_is_named(runs, context):
    write_timed(runs / "good")
    write_timed(runs / "bad", nan=[10, *range(40, 61)])
    chart = catalogue.build(LOSS, context())
    (found,) = nan_spans(chart, (-0.5, 100.5), 101)
    assert found.spans == [(9.5, 10.5), (39.5, 60.5)]
    assert "shaded: 22 NaN or infinite in bad" in chart.remarks


@pytest.mark.parametrize("seed", range(10))
def test_spans_cover_every_nan_and_no_number(seed):
    random = np.random.default_rng(seed)
    x = np.arange(200.0)[:: random.choice([1, -1])]
    y = random.choice([1, np.nan, np.inf], 200)
    (found,) = nan_spans(chart_of(x, y), (-0.55, 199.45), 2000)
    assert [any(left <= at <= right for left, right in found.spans) for at in x] == (~np.isfinite(y)).tolist()


def test_a_restart_is_explained():
    assert mark_notes(chart_of([0, 1], [0, 1], restarts=(1,))) == ["dotted rule: restart"]


@pytest.mark.parametrize(
    ("seconds", "unit", "last"), [(1, "s", 100), (60, "min", 100), (360, "h", 10), (8640, "days", 10)]
)
def test_time_reads_in_a_unit_that_suits_and_stays_hours(runs, context, seconds, unit, last):
    write_timed(runs / "a", seconds)
    chart, hours = catalogue.build(LOSS, context(x="time")), seconds / 36
    assert chart.x_label == f"Time ({unit})" and chart.x_span == pytest.approx((0, hours))
    assert x_ticks(chart, *x_range(chart), 6)[-1] == (pytest.approx(hours), str(last))


def test_clock_time_needs_real_stamps(runs, context, central_europe):
    write_timed(runs / "relative", start=0)
    assert "time" in x_choices(context()) and "clock-time" not in x_choices(context())
    write_timed(runs / "real", 60)
    chart = catalogue.build(LOSS, context(x="clock-time"))
    assert chart.x_label == "Clock time (from 2023-11-14, CET)" and "relative has no clock time axis" in chart.notes
    assert [text for _, text in x_ticks(chart, *x_range(chart), 6)] == ["23:30", "15 Nov", "00:30"]
    assert CLOCK.text(START) == "2023-11-14 23:13:20" and CLOCK.value("2023-11-14 23:13:20") == START


def test_clock_ticks_skip_the_hour_that_summer_time_skips(central_europe):
    one = CLOCK.value("2024-03-31 01:00")
    assert clock_ticks(one, one + 7200, 3) == [(one, "01:00"), (one + 3600, "03:00"), (one + 7200, "04:00")]


def test_log_x_has_decades_and_says_what_it_hides(runs, context):
    write_timed(runs / "a")
    chart = catalogue.build(LOSS, context(OwnOptions(log_x=True)))
    # This loss climbs from 0 to 100.
    assert chart.remarks == ("own log x", "log x hides 1 point at x ≤ 0", "dashed rule: diverged") and chart.own_x
    assert x_range(chart) == pytest.approx((10**-0.03, 10**2.03))
    assert x_range(replace(chart, x_limits=(-5, 50))) == pytest.approx((10**-0.03, 50))
    assert x_ticks(chart, *x_range(chart), 3) == [(1, "1"), (10, "10"), (100, "100")]


def test_a_span_keeps_its_share_of_the_run_on_another_x(runs, context):
    write_timed(runs / "a", 60)
    assert catalogue.options_of(LOSS, context(OwnOptions("time"), span=30)).span == pytest.approx(0.5)
    assert catalogue.options_of(LOSS, context(OwnOptions(span=30), x="time")).span == pytest.approx(0.5)
    assert catalogue.build(LOSS, context(OwnOptions(span=0), smoothing=9)).lines[0].raw is None


@pytest.mark.parametrize(
    ("span", "x", "text"),
    [(50, "step", "50 steps"), (1, "epoch", "1 epoch"), (0.5, "time", "30 min"), (90, "clock-time", "90 s")],
)
def test_a_span_is_read_as_it_is_written(span, x, text):
    assert span_text(span, x) == text and read_span(text, x) == pytest.approx(span)


@pytest.mark.parametrize(("text", "x"), [("-1", "step"), ("nan", "step"), ("5 min", "step"), ("5", "time")])
def test_a_bad_span_is_refused(text, x):
    with pytest.raises(MonitorError, match="such as"):
        read_span(text, x)


def test_export_honours_a_charts_own_x(runs, cli, tmp_path):
    write_timed(runs / "a", 36)
    own, path = {KEY: OwnOptions("time", log_x=True)}, tmp_path / "view.json"
    Workspace([str(runs)], figure=[KEY, "metrics\taccuracy"], own_options=own).save(path)
    assert load_workspace(path).own_options == own
    rows = cli("export", "--workspace", path, "-o", "-").out.splitlines()
    assert "a,loss,0.5,50" in rows and rows[-1].startswith("a,accuracy,100,")


def test_a_diverged_run_does_not_flatten_the_others():
    def line(values, diverged=None):
        return Line("run", "loss", "#000000", Trace(np.arange(3.0), np.array(values, float)), diverged=diverged)

    healthy, exploded = line([3, 2, 1]), line([3, 2, 900], 1)
    chart = Chart("loss", lines=(healthy, exploded))
    assert (chart.y_span(), chart.remarks) == ((1, 3), ("y range omits diverged runs",))
    assert Chart("loss", lines=(exploded,)).y_span() == (2, 900)
    assert Chart("loss", lines=(healthy, line([3, 2, 9], 1))).y_span() == (1, 9)
