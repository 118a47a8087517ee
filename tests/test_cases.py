"""The shared folders of training runs that are easy to assemble or read wrongly, locally and over SSH."""

import json
import shutil

import numpy as np
import pytest
from support import SHARED, age

from expmonitor.charts import pages
from expmonitor.charts.compare import results
from expmonitor.charts.maps.store import MapStore
from expmonitor.workspace.workspace import Workspace

CASES = sorted(path.parent.name for path in SHARED.glob("cases/runs/*/expected.json"))
CRYOEM_CASES = ["ctf_loose", "job_copied_out", "relion_resmap", "relion_two_roots"]


def check_run(run, wanted):
    for name, points in wanted.get("metrics", {}).items():
        series, values = run.metrics[name]
        np.testing.assert_allclose(np.column_stack([series.step, values]), points, rtol=1e-6, err_msg=name)
    assert wanted.get("params", {}).items() <= run.params.items()
    assert run.state == wanted.get("state", run.state) and wanted.get("evidence", "").lower() in run.evidence.lower()
    assert set(wanted.get("maps", ())) <= {volume.name for volume in run.volumes}
    assert {name: len(run.tables[name]) for name in wanted.get("tables", ())} == wanted.get("tables", {})
    assert bool(run.problems) == wanted.get("problems", False)


@pytest.mark.parametrize("host", ["", "cluster:"])
@pytest.mark.parametrize("case", [case for case in CRYOEM_CASES if (SHARED / "cases/cryoem" / case).exists()])
def test_cryoem(case, host, runs, follow, sshd):
    source = SHARED / "cases/cryoem" / case
    wanted = json.loads((source / "expected.json").read_text())["runs"]
    age(folder := shutil.copytree(source, runs / "case", copy_function=shutil.copyfile), 20)
    found = follow(f"{host}{folder}")()
    assert len(found) == len(wanted)
    for path, own in wanted.items():
        (run,) = [run for run in found if run.name == path or f"{run.location}/".startswith(f"{host}{folder}/{path}/")]
        check_run(run, own)


@pytest.mark.parametrize("host", ["", "cluster:"])
@pytest.mark.parametrize("case", CASES)
def test_runs(case, host, runs, follow, sshd, cli):
    source = SHARED / "cases/runs" / case
    wanted, ignore = json.loads((source / "expected.json").read_text()), shutil.ignore_patterns("expected.json")
    age(folder := shutil.copytree(source, runs / "case", ignore=ignore, copy_function=shutil.copyfile), 20)
    for name, seconds in wanted.get("age_s", {}).items():
        age(folder / name, seconds)
    found = follow(f"{host}{folder}")()
    assert len(found) == len(wanted.get("runs", found))
    for path, own in wanted.get("runs", {}).items():
        (run,) = [run for run in found if f"{run.location}/".startswith(f"{host}{folder}/{path}/")]
        check_run(run, own)
    if "objective" in wanted:
        goals = results.goals(found, results.default_objective(found))
        assert [f"{name} {'max' if is_max else 'min'}" for name, is_max in goals.items()] == [wanted["objective"]]
    if "figure_includes" in wanted:
        shown = (workspace := Workspace()).assign_styles(found, [run.name for run in found])
        specs = pages.overview_specs(workspace.context(shown, shown, MapStore()))
        assert set(wanted["figure_includes"]) <= {name for spec in specs for name in spec.arguments.get("names", ())}
    if "groups" in wanted:
        groups = cli("compare", f"{host}{folder}", "--group-by", "auto", "--json").json
        means = {each["name"]: (each["n"], next(iter(each["metrics"].values()))["mean"]) for each in groups}
        assert list(means.items()) == [(name, (each["n"], each["mean"])) for name, each in wanted["groups"].items()]
