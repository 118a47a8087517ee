import os
import subprocess
import sys

import pytest
from support import ROOT, eventually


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
    where = "from expmonitor.gui.theme import resource; print(resource('style.qss'))"
    assert subprocess.check_output([sys.executable, "-c", where], **places).startswith(str(site))
    with subprocess.Popen([site / "bin/expmonitor", "demo"], stderr=subprocess.PIPE, **places) as demo:
        eventually(lambda: list(scratch.glob("*/v1/*/*/versions/*.mrc")) or demo.poll() is not None)
        demo.terminate()
        assert demo.wait(15) == 0 and "Traceback" not in demo.stderr.read()
    assert not list(scratch.glob("expmonitor*"))
