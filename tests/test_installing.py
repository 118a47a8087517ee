import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support import ROOT, eventually

from expmonitor.version import VERSION


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_outside_the_checkout(tmp_path, source):
    def pip(command, *words):
        options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
        subprocess.run([sys.executable, "-m", "pip", command, *options, *words], check=True)

    if source == "wheel":
        pip("wheel", "--wheel-dir", tmp_path, ROOT)
    elif not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    site, scratch = tmp_path / "site", tmp_path / "scratch"
    pip("install", "--target", site, next(tmp_path.glob("*.whl"), f"git+{ROOT.as_uri()}"))
    scratch.mkdir()
    places = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site), "TMPDIR": str(scratch)}, "text": True}
    where = "from expmonitor.model.files import resource; print(resource('style.qss'))"
    assert subprocess.check_output([sys.executable, "-c", where], **places).startswith(str(site))
    with subprocess.Popen([site / "bin/expmonitor", "demo"], stderr=subprocess.PIPE, **places) as demo:
        eventually(lambda: list(scratch.glob("*/cache/v1/*/*/versions/*.mrc")) or demo.poll() is not None)
        demo.terminate()
        assert demo.wait(15) == 0 and "Traceback" not in demo.stderr.read()
    assert not list(scratch.glob("expmonitor*"))


@pytest.mark.parametrize(
    ("system", "machine", "count"), [("linux", "x86_64", 2), ("darwin", "arm64", 2), ("linux", "aarch64", 0)]
)
def test_qt_is_required_only_where_it_has_wheels(system, machine, count):
    required = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    place = {"sys_platform": system, "platform_machine": machine}
    assert sum(each.name.startswith("PyQt5") and each.marker.evaluate(place) for each in required) == count


def test_without_qt_the_commands_work_and_the_window_says_where_to_get_it(runs, tmp_path):
    def run(*words):
        script = "import sys; sys.modules['PyQt5'] = None; from expmonitor.cli import main; sys.exit(main())"
        return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)

    (runs / "metrics.csv").write_text("step,loss\n1,2\n2,1\n")
    assert run("export", runs, "-o", tmp_path / "loss.png").returncode == 0 and (tmp_path / "loss.png").exists()
    window = run(runs)
    assert window.returncode == 1 and "python3-pyqt5" in window.stderr and "Traceback" not in window.stderr


def test_the_version(cli):
    assert cli("--version")[:2] == (0, f"expmonitor {VERSION}\n")
