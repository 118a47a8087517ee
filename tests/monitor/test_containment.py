"""A fault in one run or reader costs only that one, is shown, and clears when it passes."""

import errno
import pickle

import numpy as np
import pytest
from support import eventually
from support.permissions import unreadable
from support.writers import cryo_stat, write_cryo, write_training

from expmonitor.model import files
from expmonitor.readers.cryo.reader import CryoReader


def problems(watcher):
    of_runs = [problem for each in watcher.runs for problem in each.run.problems]
    return of_runs + [message for host in watcher.hosts for message in host.messages]


def explode(*arguments):
    raise ZeroDivisionError("boom")


@pytest.fixture
def pair(runs, watch):
    def start(prefix=""):
        write_training(runs / "net", 10), write_cryo(runs / "ring")
        watcher = watch(f"{prefix}{runs}")
        eventually(lambda: watcher.steps() == [9, 20])
        return watcher

    return start


@pytest.mark.parametrize("prefix", ["", "cluster:"])
@pytest.mark.parametrize("method", ["read_runs", "fetch_policies", "claim_folder", "wants_head"])
def test_a_reader_that_raises(sshd, runs, pair, monkeypatch, prefix, method):
    watcher = pair(prefix)
    with monkeypatch.context() as broken:
        broken.setattr(CryoReader, method, explode)
        write_training(runs / "net", 20), write_cryo(runs / "ring", 30)
        (runs / "ring/notes").touch()
        eventually(lambda: watcher.steps()[0] == 19 and "boom" in str(problems(watcher)))
        assert watcher.links() == ["live"] and watcher.runs[0].run.problems == ()
    eventually(lambda: watcher.steps() == [19, 30] and not problems(watcher))


def test_a_folder_that_is_unreadable_for_a_while(obedient, runs, pair):
    watcher = pair()
    with unreadable(runs / "ring"):
        eventually(lambda: "no permission" in str(problems(watcher)))
        write_training(runs / "net", 20)
        eventually(lambda: watcher.steps() == [19, 20])
    write_cryo(runs / "ring", 30)
    eventually(lambda: watcher.steps() == [19, 30] and not problems(watcher))


def test_a_stale_handle(runs, pair, monkeypatch):
    watcher, version_of = pair(), files.version_of

    def stale(path):
        if "ring" in str(path):
            raise OSError(errno.ESTALE, "Stale file handle")
        return version_of(path)

    with monkeypatch.context() as broken:
        broken.setattr(files, "version_of", stale)
        write_training(runs / "net", 20), write_cryo(runs / "ring", 30)
        eventually(lambda: watcher.steps() == [19, 20] and "Stale" in str(problems(watcher)))
    eventually(lambda: watcher.steps() == [19, 30] and not problems(watcher))


def test_a_last_iteration_that_is_nan(runs, pair):
    watcher, stat = pair(), cryo_stat(30)
    stat["iteration"][-1] = stat["train_iteration"][-1] = np.nan
    (runs / "ring/stat").write_bytes(pickle.dumps(stat))
    eventually(lambda: "not a number in 1 row" in str(problems(watcher)))
    assert watcher.runs[1].run.series["logp"].step.tolist() == list(range(1, 30))
    write_cryo(runs / "ring", 40)
    eventually(lambda: watcher.steps() == [9, 40] and not problems(watcher))


def test_a_command_lists_the_others_and_fails(runs, cli, monkeypatch):
    write_training(runs / "net", 10), write_cryo(runs / "ring")
    monkeypatch.setattr(CryoReader, "read_runs", explode)
    listed = cli("list", "--json", runs)
    assert (listed.status, [run["step"] for run in listed.json]) == (1, [9, None])
    assert "cannot be read as cryo" in listed.json[1]["problems"][0]
