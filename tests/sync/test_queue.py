"""The order of transfers, and how often they save a manifest."""

from support import age
from support.preprocessing import MotionCorr
from support.specimens import lay_down, table

from expmonitor.sync.cache import cached_run
from expmonitor.sync.fetch import queue
from expmonitor.sync.fetch.transfer import Transfer


def test_the_newest_runs_are_fetched_first(sshd, runs, cli, monkeypatch):
    for name, seconds in {"a": 2000, "b": 1000, "c": 3000}.items():
        age(lay_down(runs / name, table(3, seconds)), seconds)
    fetched, commit = [], Transfer.commit
    monkeypatch.setattr(Transfer, "commit", lambda self: fetched.append(self.copy.location.path[-1]) or commit(self))
    cli("sync", f"cluster:{runs}")
    assert "".join(fetched) == "bbaacc"


def test_a_run_of_many_files_saves_its_manifest_only_a_few_times(sshd, runs, cli, monkeypatch):
    names = [f"Movies/movie{number:03}" for number in range(200)]
    job = MotionCorr(runs, names)
    for name in names:
        job.do(name)
    age(runs, 1000)
    monkeypatch.setattr(queue, "_MAX_STARTS", 2)
    saved, encode = [], cached_run.manifest_text
    monkeypatch.setattr(cached_run, "manifest_text", lambda *a: saved.append(len(a[0].files)) or encode(*a))
    cli("sync", f"cluster:{job.folder}")
    assert saved[-1] == 202
    assert len(saved) < 20
