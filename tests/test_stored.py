"""What each version of a format stored must open for ever. Add specimens; never change one."""

import shutil

from support import ROOT

from expmonitor.sync.cache.store import Cache
from expmonitor.workspace.recent import last_seen, recent_locations
from expmonitor.workspace.workspace import load_workspace

FIRST = ROOT / "tests/stored/1"


def test_the_first_cache_and_workspace(cli):
    shutil.copytree(FIRST / "cache", Cache().root)
    exported = cli("export", "--offline", "--workspace", FIRST / "workspace.json", "-o", "-")
    assert exported == (0, "run,metric,x,value\nbaseline,loss,1,4\nbaseline,loss,2,3\n", "")
    assert load_workspace(FIRST / "workspace.json").runs["cluster:exp/net"].note == "a note"
    (attempt,) = Cache().copies([])[0].attempts().values()
    assert attempt.path("metrics.csv").read_text().endswith("3,7\n")


def test_the_first_recorded_run(read):
    run = read(FIRST / "run001")
    assert (run.state, run.last_step, run.params["lr"], run.series["validation/loss"].values) == ("finished", 2, 0.1, 2)


def test_the_first_recent_locations():
    assert recent_locations(Cache(ROOT / "tests/stored/recent-1")) == ["cluster:exp/net", "mongodb://db/runs?via=gate"]
    seen = last_seen(Cache(ROOT / "tests/stored/recent-1"))
    assert seen == {"cluster:exp/net": "running", "cluster:exp/old": "failed"}
