"""The shared samples against their right answers, which are raw: each test derives what the product should give."""

import json
import math
import posixpath

import numpy as np
import pytest
from support import SHARED, sample

from expmonitor import ExpMonitor
from expmonitor.analysis.maps.spectra import resolution
from expmonitor.analysis.parameters import labels
from expmonitor.charts import catalogue, pages
from expmonitor.charts.compare import results
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.spec import ChartSpec
from expmonitor.workspace.workspace import Workspace


def cases(*formats):
    found = [f"{name}/{path.stem}" for name in formats for path in sorted((SHARED / "expected" / name).glob("*.json"))]
    return pytest.mark.parametrize("case", found)


def expected(case):
    sample(case)
    return json.loads((SHARED / "expected" / f"{case}.json").read_text())


def same(found, wanted, tolerance=1e-9):
    return np.allclose(found, np.array(wanted, float), rtol=tolerance, atol=0, equal_nan=True)


def check(steps, values, wanted, check_steps=True):
    finite = values[np.isfinite(values)]
    assert len(values) == wanted["count"], wanted["name"]
    assert same(values[[0, -1]], [wanted["first"][1], wanted["last"][1]]), wanted["name"]
    assert not len(finite) or same([finite.min(), finite.max()], [wanted["min"], wanted["max"]]), wanted["name"]
    assert not check_steps or same(steps[[0, -1]], [wanted["first"][0], wanted["last"][0]]), wanted["name"]


def check_logged(run, wanted, name=None, check_steps=True):
    series = run.metrics[name or wanted["name"]][0]
    series = series.all_points or series
    check(series.step, dict(series.parts())[name or wanted["name"]], wanted, check_steps)


def check_params(run, wanted):
    for key, value in wanted.items():
        if not isinstance(value, dict):
            assert run.params[key] == value or str(run.params[key]) == str(value), key


@cases("cryo")
@pytest.mark.parametrize("host", ["", "cluster"])
def test_cryo(case, host, sshd):
    for folder, wanted in expected(case)["runs"].items():
        with ExpMonitor(folder, str(sample(case)), ruserhost=host) as monitor:
            monitor.fetch_update()
        run, calls = monitor.run, wanted.get("calls")
        assert run.state in wanted["state"] and not run.problems
        check_params(run, wanted.get("params", {}))
        for series in wanted.get("series", ()):
            check_logged(run, series)
        if calls:
            assert (list(monitor.M.shape), monitor.get_name()) == (calls["M.shape"], calls["name"])
            assert same(monitor.M[:, 20, 27], calls["M[:, 20, 27]"]) and same(
                monitor.dM[:, 20, 27], calls["dM[:, 20, 27]"]
            )
            assert monitor.get_dataset_size() == calls["dataset_size"]
            assert same(monitor.get_likestats()[1][-1], calls["last_full_like_quantiles"])
            assert same(monitor.get_statistic("sigma", dset="test"), calls["test_sigma"])
            assert same(monitor.get_statistic("logp", dset="train", smooth_window=20), calls["train_logp_window_20"])
            assert same(monitor.get_throughput(), calls["throughput"], 1e-6)
            assert same(monitor.get_isperf()[-1], calls["train_is_speedup_Total"])
            assert same(monitor.get_like_timing()[1]["total"], calls["train_like_timing_total"])


@cases("mrc")
def test_mrc(case, read):
    for name, wanted in expected(case)["files"].items():
        density = read(sample(case) / name).volume("map").load()
        data, order = density.data, np.argsort(wanted["mapc_mapr_maps"][::-1])
        assert list(data.shape) == np.take(wanted["shape_sections_rows_columns"], order).tolist()
        assert data[tuple(np.take(wanted["argmax_section_row_column"], order))] == data.max()
        assert same([data.min(), data.max(), data.mean(dtype=float)], [wanted[k] for k in ("min", "max", "mean")], 1e-5)
        assert same(density.voxel_size or (0, 0, 0), wanted["voxel_size_xyz"], 1e-6)


@cases("relion")
def test_relion(case, read):
    answers = expected(case)
    if wanted := answers.get("postprocess"):
        run = read(sample(case))
        check_params(run, wanted["general"])
        for profile, curve in zip(run.profiles, wanted["curves"], strict=False):
            check(profile.x, profile.y, curve)
        assert same(
            resolution(run.profiles[0].x, run.profiles[0].y, 0.143), wanted["general"]["rlnFinalResolution"], 1e-4
        )
    for folder, wanted in answers.get("runs", {}).items():
        run = read(sample(case) / folder)
        assert wanted["state"] in (run.state, "unknown") and not run.problems
        check_params(run, wanted.get("params", {}))
        final = wanted.get("final", {})
        points = {series["name"]: list(series["points"]) for series in wanted.get("series", ())}
        for name, value in final.get("values", {}).items():
            points.setdefault(name, []).append([run.step or 0, value])
        for name, pairs in points.items():
            correlated = "firstiter_cc" in run.params and name in ("rlnLogLikelihood", "rlnAveragePmax")
            unestimated = (999, 9999999, *[0] * ("/" in name and "Distribution" not in name))
            real = [
                [step, value]
                for step, value in pairs
                if (step > correlated * (wanted.get("iterations", [0])[:1] == [0]) or not run.step)
                and math.isfinite(float(value))
                and value not in unestimated
            ]
            series, values = run.metrics.get(name, (None, ()))
            assert (np.column_stack([series.step, values]).tolist() if series else []) == real, name
        for file, about in (final or wanted.get("latest", {})).get("maps", {}).items():
            maps = [volume.load().data for volume in run.volumes if volume.file == file]
            assert [(data.min(), data.max()) for data in maps] == (
                [(about["min"], about["max"])] if "max" in about else []
            )


@cases("tensorboard")
def test_tensorboard(case, follow):
    runs = follow(sample(case))()
    for folder, wanted in expected(case)["runs"].items():
        path = posixpath.normpath((sample(case) / folder).as_posix())
        (run,) = (run for run in runs if f"{path}/".startswith(f"{run.location}/"))
        subset = "" if path == run.location or folder.endswith("hparams") else f"{posixpath.basename(path)}/"
        for series in wanted["series"]:
            check_logged(run, series, subset + series["name"])
        for series in wanted.get("series_event_accumulator", ()) if "purge_step" in case else ():
            check(run.series[series["name"]].step, run.series[series["name"]].values, series)
        fans = [tag for tag, plugin in wanted["non_scalar_tags"].items() if plugin == "histograms"]
        assert all(run.series[subset + tag].quantiles for tag in fans) and not run.problems
        check_params(run, wanted.get("params", {}))


@cases("tables")
def test_tables(case, follow, read):
    assert not any(run.problems for run in follow(sample(case))())
    for file, wanted in expected(case)["runs"].items():
        run = read(sample(case) / file)
        unrolled = "mmdetection" in case  # its answers count epochs, and we count iterations through them
        for series in wanted["series"]:
            if not (unrolled and series["name"].endswith("/iter")) and series["name"] != wanted["step_key"]:
                if series["name"].startswith("config/"):
                    assert same(run.params[series["name"].removeprefix("config/")], series["last"][1])
                else:
                    check_logged(run, series, check_steps=not unrolled)
        assert wanted["state"] in (run.state, "unknown")


@cases("blocks")
def test_blocks(case, read):
    for folder, wanted in expected(case)["runs"].items():
        run = read(sample(case) / folder)
        assert (run.state == "finished") == (wanted["state"] == "finished") and not run.problems
        check_params(run, {key: value for key, value in wanted["params"].items() if not isinstance(value, bool | list)})
        for series in wanted.get("series", ()):
            check_logged(run, series)
        for file, about in wanted.get("weights", {}).items():
            shapes = [row["shape"] for row in run.tables["Checkpoints"].records() if row["file"] == file]
            assert (len(shapes), sum(map(math.prod, shapes))) == (about["arrays"], about["values"])


@cases("tensordb")
def test_tensordb(case, follow):
    runs = {run.name: run for run in follow(sample(case))()}
    for study, wanted in expected(case)["runs"].items():
        for series in wanted["series"]:
            if series["name"].partition("/")[2] not in ("epoch", "step"):
                check_logged(runs[study], series, check_steps=series["first"][0] is not None)


@cases("dlbs")
def test_dlbs(case, follow, read):
    answers = expected(case)
    for file, wanted in answers.get("runs", {}).items():
        run = read(sample(case) / file)
        assert run.state == wanted["state"]
        check_params(run, wanted["params"] | wanted["results"])
        for series in wanted["series"]:
            check_logged(run, series)
    for file, wanted in answers.get("files", {}).items():
        found = {
            run.params["exp.id"]: [run.params.get("results.time"), run.params.get("results.throughput")]
            for run in follow(sample(case) / file)()
            if run.state == "finished"
        }
        assert found == {key: pair for key, pair in wanted["benchmarks"].items() if pair[0]}


@pytest.mark.parametrize("case", ["dlbs/scaling_with_failures", "dlbs/resnet50_fp16_fp32"])
def test_dlbs_series(case, follow):
    runs = follow(sample(case))()
    for example in expected(case)["series_builder"]:
        args, wanted = example["args"], example["result"]
        ((key, _),) = wanted[0]["filters"].items()
        names = [each["filters"][key] for each in wanted]
        if args["baseline_series"] == 0:  # DLBS ignores it, which is its fault
            wanted = [{"data": {x: y / wanted[0]["data"][x] for x, y in each["data"].items()}} for each in wanted]
        base = "" if args["baseline_series"] is None else names[args["baseline_series"]]
        reduce = args["aggregation"].replace("avg", "mean")
        versus = results.ParameterPlot(
            args["xparam"], args["yparam"], key, reduce, "last", args["baseline_xvalue"] or "", base
        )
        table = versus.values(runs)[0]
        assert [table[name] for name in names] == [pytest.approx(each["data"]) for each in wanted]


@pytest.mark.parametrize("kind", ["strong", "weak"])
def test_dlbs_scaling(kind, follow):
    case = "dlbs/scaling_with_failures"
    rows = results.scaling(follow(sample(case))(), kind).rows
    ours = {(model, batch, gpus): figures for model, batch, gpus, *figures in rows}
    column, checked = -1, 0
    for words in map(str.split, expected(case)["bench_data_report_text"][kind]):
        column += words[0] in ("Batch", "Throughput", "Speedup", "Efficiency")
        for gpus, cell in zip((1, 2, 4), words[2:], strict=True) if words[0] in ("ResNet50", "VGG16") else ():
            figure = ours.get((*words[:2], gpus), [None] * 4)[column]
            assert cell == "-" if figure is None else f"{figure:.2f}" == f"{float(cell):.2f}"
            checked += 1
    assert checked > 60


def context_of(runs, selected=""):
    workspace = Workspace(selected=selected)
    shown = workspace.assign_styles(runs, labels(runs))
    return workspace.context(shown, shown, MapStore())


def test_the_sweep_makes_two_groups(cli):
    rows = cli("export", sample("cryo/sweep"), "--group-by", "auto", "--metric", "test_logp", "-o", "-").rows
    assert {(row["run"], row["n"]) for row in rows} == {("sagd_learnrate=0.25", "2"), ("sagd_learnrate=1", "2")}


def test_the_upside_down_halves_are_fitted(follow):
    chart = catalogue.build(ChartSpec("halves_fsc"), context_of(follow(sample("cryo/halves"))()))
    assert chart.lines[0].trace.y[1:9].min() > 0.95 and "fitted first" in chart.notes[0]


@pytest.mark.parametrize("folder", ["cryo", "relion", "mrc", "tensorboard", "tables", "blocks", "tensordb", "dlbs"])
def test_every_sample_reads_the_same_over_ssh_and_draws(folder, sshd, follow):
    local, remote = (follow(f"{prefix}{sample(folder)}")() for prefix in ("", "cluster:"))
    for here, there in zip(local, remote, strict=True):
        assert (here.name, here.state, here.problems) == (there.name, there.state, there.problems)
        assert str(here.params) == str(there.params)
        # RELION's time per iteration comes from file times, which SFTP gives in whole seconds.
        for name in here.series.keys() - {"iteration_time"}:
            assert np.array_equal(here.series[name].values, there.series[name].values, equal_nan=True)
        context = context_of([here])
        for spec in pages.overview_specs(context) + pages.diagnostic_specs(context):
            chart = catalogue.build(spec, context)
            assert chart.lines or chart.picture
