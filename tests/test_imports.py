"""A command loads only what it uses."""

import subprocess
import sys

import pytest

import expmonitor


def loaded_by(script, *args):
    command = [sys.executable, "-c", f"import sys\n{script}\nprint(*sys.modules)", *map(str, args)]
    return set(subprocess.check_output(command, text=True).splitlines()[-1].split())


@pytest.mark.parametrize("command", ["list", "sync"])
def test_list_and_sync_load_no_chart_or_window(command, tmp_path):
    (log := tmp_path / "metrics.csv").write_text("step,loss\n1,0.5\n")
    script = "from expmonitor.cli import main; assert main() == 0"
    loaded = loaded_by(script, command, log, "--no-scheduler", "--cache-dir", tmp_path / "cache")
    assert "expmonitor.monitor.set_monitor" in loaded
    assert loaded.isdisjoint({"expmonitor.charts.catalogue", "pandas", "expmonitor.gui", "numpy.random"})
    assert loaded.isdisjoint({"matplotlib", "scipy", "pyarrow", "paramiko", "gemmi"})


def test_starting_compiles_few_patterns_and_all_of_them_are_valid():
    script = """
import gc, re, numpy
compile, compiled = re.compile, []
re.compile = lambda *arguments, **options: compiled.append(arguments) or compile(*arguments, **options)
import expmonitor
expmonitor.open
lazy = [each for each in gc.get_objects() if type(each).__name__ == "_LazyRegex"]
assert len(lazy) > len(compiled), (len(lazy), len(compiled))
assert all(each.groups >= 0 for each in lazy)
"""
    loaded_by(script)


def test_opening_collects_seldom_and_leaves_the_interpreter_as_it_was(tmp_path, monkeypatch):
    for run in range(200):
        (tmp_path / f"run{run}").mkdir()
        (tmp_path / f"run{run}/metrics.csv").write_text("step,loss\n1,0.5\n")
    script = """
import gc, os, expmonitor
before, environment = gc.get_threshold(), dict(os.environ)
collections = gc.get_stats()[0]["collections"]
assert len(expmonitor.open(sys.argv[1], cache_dir=sys.argv[1] + "/cache").statuses) == 200
assert gc.get_stats()[0]["collections"] - collections < 20
assert gc.get_threshold() == before and gc.isenabled() and os.environ == environment
"""
    monkeypatch.delenv("OPENBLAS_THREAD_TIMEOUT", raising=False)
    loaded_by(script, tmp_path)


def test_a_job_that_records_loads_no_reader():
    assert "expmonitor.readers" not in loaded_by("import expmonitor; expmonitor.record")


def test_the_public_names_are_all_there():
    assert [getattr(expmonitor, name).__name__ for name in expmonitor.__all__] == expmonitor.__all__
    assert set(expmonitor.__all__) <= set(dir(expmonitor))
    assert not hasattr(expmonitor, "nothing")
