import io
from dataclasses import replace

import mrcfile
import numpy as np
import pytest
from support.writers import blobs, dlbs_log, write_cryo, write_map, write_relion_iteration, write_training

from expmonitor import MonitorError
from expmonitor.analysis.parameters import labels
from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import PlotOptions
from expmonitor.charts.context import PlotContext
from expmonitor.charts.drawing.scales import linear_ticks, log_ticks, x_range, y_range
from expmonitor.charts.maps.loaded_map import Map
from expmonitor.charts.maps.slices import SliceOptions, section_chart
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.spec import ChartSpec
from expmonitor.export.files import export
from expmonitor.model.data import Density
from expmonitor.workspace.workspace import Workspace


@pytest.fixture
def context(runs, follow):
    def made(**options):
        found, workspace = follow(runs)(), Workspace(options=PlotOptions(**options))
        shown = workspace.assign_styles(found, labels(found))
        return workspace.context(shown, shown, MapStore())

    return made


def titles(specs, context):
    return [catalogue.build(spec, context).title for spec in specs(context)]


def log(folder, values):
    folder.mkdir(exist_ok=True)
    (folder / "metrics.csv").write_text(
        "step,loss\n" + "".join(f"{step},{value}\n" for step, value in enumerate(values))
    )


def test_the_overview_follows_the_content(runs, context):
    write_cryo(runs)
    assert titles(pages.overview_specs, context()) == ["Objective", "Error", "Throughput", "Likelihood timing"]
    objective, _, _, timing = (catalogue.build(spec, context()) for spec in pages.overview_specs(context()))
    assert [(line.metric, line.style) for line in objective.lines] == [("train_logp", 0), ("test_logp", 1)]
    assert [line.band[1].y[0] for line in timing.lines] == [0.5, 2.0]


def test_relions_overview(runs, context):
    for number in range(4):
        write_relion_iteration(runs, number)
    assert {"Resolution", "Likelihood", "Class shares"} < set(titles(pages.overview_specs, context()))
    assert catalogue.build(ChartSpec("fsc"), context()).guides[0].label == "0.143: 16.0 Å"


def test_the_shares_of_a_single_iteration_are_bars(runs, context):
    write_relion_iteration(runs, 1)
    chart = catalogue.build(ChartSpec("stack", title="", unit="", names=("rlnClassDistribution",)), context())
    assert [(line.label, line.shape, *line.trace.y) for line in chart.lines] == [
        ("class001", "bars", 0.75),
        ("class002", "bars", 0.25),
    ]


def test_diagnostics_have_their_values_and_make_a_figure(runs, context, tmp_path):
    write_cryo(runs)
    charts = {spec.kind: catalogue.build(spec, context()) for spec in reversed(pages.diagnostic_specs(context()))}
    assert [line.trace.y[2] for line in charts["noise"].lines] == [3, 5, 4]
    prior, envelope = charts["histogram"].lines[1].trace, charts["envelope"].lines[1].trace
    assert np.allclose(prior.y, 1.5 * np.exp(-1.5 * prior.x)) and np.allclose(envelope.y, np.exp(-100 * envelope.x**2))
    assert charts["spectrum"].guides[0].at == 0.1 and len(charts["in_plane"].lines[0].trace.x) == 12
    north, south = charts["directions"].picture.values[200, [-3, 2]]
    assert north > 10 * south
    export(list(charts.values()), tmp_path / "all.svg")
    assert all(chart.title in (tmp_path / "all.svg").read_text() for chart in (charts["noise"], charts["shifts"]))


def test_halves_are_fitted_and_say_so(runs, context):
    write_cryo(runs / "partition0", density=blobs(32))
    write_cryo(runs / "partition1", density=blobs(32)[:, :, ::-1])
    chart = catalogue.build(pages.diagnostic_specs(context())[0], context())
    assert chart.lines[0].trace.y[:8].min() > 0.99 and chart.notes[0].startswith("fitted first: mirrored")


def test_log_y_and_gaps_say_what_they_hide(runs, context):
    log(runs, [1, 0, -1, "nan", 100])
    chart = catalogue.build(catalogue.metrics("loss"), context(log_y=True))
    assert chart.remarks == ("shaded: 1 NaN or infinite", "log y hides 2 points ≤ 0")
    assert chart.y_span() == (0, 2)


def test_outliers_are_judged_for_each_run(runs, context):
    log(runs / "low", [1e9, *np.linspace(1, 2, 200)]), log(runs / "high", [50] * 3)
    assert catalogue.build(catalogue.metrics("loss"), context(ignore_outliers=True)).y_span() == (1, 50)


@pytest.mark.parametrize("values", [["nan"] * 2, [0, 0], [1e308, -1e308], [1e-320, 2e-320], [5, "inf"]])
@pytest.mark.parametrize("log_y", [False, True])
def test_any_values_give_a_range_and_a_figure(runs, context, tmp_path, values, log_y):
    log(runs, values)
    chart = catalogue.build(catalogue.metrics("loss"), context(log_y=log_y, smoothing=2))
    low, high = y_range(chart, x_range(chart))
    export([chart], tmp_path / "a.png", dpi=30)
    assert -np.inf < low < high < np.inf


def test_a_run_that_ends_early_shows_as_a_falling_n(runs, context):
    write_training(runs / "a", seed=1), write_training(runs / "b", 20, seed=2)
    chart = catalogue.build(catalogue.metrics("train_loss"), context(group_by=("lr",)))
    assert chart.legend[0].label == "lr=0.1 (n=2→1)"


def test_grouped_single_results_are_bars_with_their_spread(runs, context, tmp_path):
    for name, milliseconds in (("a", 40.0), ("b", 60.0)):
        (runs / f"{name}.log").write_text(dlbs_log(milliseconds=milliseconds))
    chart = catalogue.build(catalogue.metrics("results.time"), context(group_by=("model",), band="minmax"))
    export([chart], tmp_path / "a.pdf"), export([chart], tmp_path / "a.csv")
    assert chart.lines[0].shape == "bars" and (tmp_path / "a.csv").read_text().endswith(",50,40,60,2\n")


def test_slices_are_in_angstrom_and_differences_diverge_about_zero():
    data = np.zeros((4, 6, 8), "f4")
    data[1, 2, 3], data[0, 0, 0] = 8, np.nan
    loaded = Map(Density(data, (1, 2, 3)), signed=True)
    picture = section_chart(loaded, 1, SliceOptions((0.5, 0.4, 0.5))).picture
    assert (picture.values[1, 3], picture.extent, picture.colours) == (8, (0, 4, 0, 24), "diverging")
    assert (
        picture.levels[0] == -picture.levels[1]
        and section_chart(loaded, 2, SliceOptions(projection=True)).picture.values[1, 2] == 1
    )


def test_maps_in_memory_are_bounded(runs, follow):
    for index in range(6):
        write_map(runs / f"{index}.mrc", blobs(16))
    store, keys = MapStore(budget=80 << 20), [(run.location, run.volumes[0]) for run in follow(runs)()]
    first = store.load(*keys[0])
    assert store.load(*keys[0]) is first
    for key in keys:
        store.load(*key)
    assert store.size <= 80 << 20 and store.load(*keys[0]) is not first


def test_a_saved_map_is_valid(tmp_path, read):
    Map(Density(blobs()[:20], (1, 2, 3))).save(tmp_path / "a.mrc")
    density = read(tmp_path / "a.mrc").volumes[0].load()
    assert mrcfile.validate(tmp_path / "a.mrc", print_file=io.StringIO())
    assert np.array_equal(density.data, blobs()[:20]) and density.voxel_size == (1, 2, 3)


@pytest.mark.parametrize(
    ("low", "high"), [(0, 1), (-3e-9, 1e-9), (1e6, 1e6 + 0.5), (0, 3e38), (4.6e5, 4.7e5), (0.99999, 1.00001)]
)
def test_tick_labels_are_distinct_and_true(low, high):
    ticks = linear_ticks(low, high, 6)
    assert len({text for _, text in ticks}) == len(ticks) > 1
    assert all(float(text.replace("k", "e3")) == pytest.approx(at, abs=(high - low) / 1e3) for at, text in ticks)
    assert [text for _, text in log_ticks(-2.1, 1.1, 4)] == ["0.01", "0.1", "1", "10"]


def test_a_narrow_log_axis_has_numbers_in_a_figure(runs, context, tmp_path):
    log(runs, [610, 790])
    export([catalogue.build(catalogue.metrics("loss"), context(log_y=True))], tmp_path / "a.svg")
    assert ">650<" in (tmp_path / "a.svg").read_text()


def test_a_curve_follows_each_option_though_its_series_is_the_same(runs, context):
    log(runs, [0, 2, 10])
    plain = context()

    def values(**options):
        chosen = replace(plain, options=PlotOptions(**options))
        return catalogue.build(catalogue.metrics("loss"), chosen).lines[0].trace.y.tolist()

    assert [values(), values(smoothing=2), values(smoothing=3)] == [[0, 2, 10], [0, 1, 6], [0, 1, 4]]
    assert values(smoothing=3, exponential=True) != [0, 1, 4] and values() == [0, 2, 10]


@pytest.mark.parametrize(
    "key",
    [
        "fsc",
        "metrics\ttrain_loss\tval_loss",
        "stack\tLikelihood timing\tseconds\ta\tb",
        "speed_ups\ta\tb",
        "histogram\tmodel",
        "versus\tlr\tloss\t\tmean\tlast\t\t\tlines",
        "section\th:a\tmodel\t\t2\t"
        '{"position": [0.5, 0.5, 0.5], "projection": false, "levels": null, "colours": "grey"}',
        "section\t/a\tm\t10.0\t0\t"
        '{"position": [0.1, 0.5, 1.0], "projection": true, "levels": [0.0, 2.5], "colours": "magma"}',
    ],
)
def test_the_keys_of_version_1_come_back_as_they_were(key):
    spec = catalogue.parse_key(key)
    assert spec.kind == key.partition("\t")[0] and catalogue.stored_key(spec) == key


@pytest.mark.parametrize("key", ["hologram\tx", "metrics", "fsc\textra", "section\t/a\tm\t\t2\t{cut", "fault"])
def test_a_key_that_cannot_be_read_is_kept_and_says_so(key):
    spec = catalogue.parse_key(key)
    assert catalogue.stored_key(spec) == key
    with pytest.raises(MonitorError, match="chart of the kind"):
        catalogue.build(spec, PlotContext())


def test_a_run_for_which_charts_cannot_be_chosen_costs_only_its_own(runs, context):
    log(runs / "odd", [1, 2]), write_cryo(runs / "ring")
    sound = context()
    odd, ring = sound.ticked
    odd = odd._replace(run=replace(odd.run, meaning=lambda name: 1 / 0))
    broken = replace(sound, ticked=(odd, ring), selected=ring)
    (fault,) = (spec for spec in pages.overview_specs(broken) if spec.kind == "fault")
    with pytest.raises(MonitorError, match="charts of odd are left out.*ZeroDivisionError"):
        catalogue.build(fault, broken)
    others = [spec for spec in pages.overview_specs(broken) if spec != fault]
    assert titles(lambda _: others, broken) == ["Objective", "Error", "Throughput", "Likelihood timing"]
    assert fault not in pages.overview_specs(sound)


def test_a_plain_log_keeps_its_own_names_even_beside_a_reconstruction(runs, context):
    (runs / "plain").mkdir()
    (runs / "plain/metrics.csv").write_text("step,sigma,logp,zeta,acc\n1,3,-12,0,0.1\n2,2,-1.2,0,0.2\n")
    assert titles(pages.metric_specs, context()) == ["acc", "logp", "sigma", "zeta"]
    write_cryo(runs / "ring")
    both = context()
    charts = {name: catalogue.build(catalogue.metrics(name), both) for name in ("logp", "sigma", "test_logp")}
    assert [(chart.title, chart.y_label) for chart in charts.values()] == [
        ("logp", ""),
        ("sigma", ""),
        ("Objective, test", "−log posterior"),
    ]
    for spec in pages.overview_specs(both):
        chart = catalogue.build(spec, both)
        assert chart.title not in ("Objective", "Error") or {line.label for line in chart.lines} == {"ring"}
