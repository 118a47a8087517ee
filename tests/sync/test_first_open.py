"""A first open shows a large location's newest runs before it searches the rest, and wastes no work."""

import signal
import subprocess
import sys

import pytest
from support import age, eventually
from support.specimens import lay_down, table

from expmonitor.model.location import parse_location
from expmonitor.readers import registry
from expmonitor.sync.cache import cached_run
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.fetch.downloader import Downloader
from expmonitor.sync.hosts.ssh_host import SshHost
from expmonitor.sync.search import scanner, subfolders

CSV = b"step,loss\n1,0.5\n2,0.25\n"


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for module in (scanner, subfolders):
        monkeypatch.setattr(module, "MANY_TO_SEARCH", 6)
        monkeypatch.setattr(module, "SEARCHED_FIRST", 3)


@pytest.fixture
def watching(sshd, setup, closing):
    """Gives a host as a background watch has it, before its first poll."""

    def begin(folder):
        location = parse_location(f"cluster:{folder}")
        host = SshHost(location, setup())
        closing(host.connection)
        host.downloader.paced = True
        host.add(location)
        host.connect(None)
        return host

    return begin


def names(host, folder):
    return sorted(run.place.path.removeprefix(f"{folder}/") for run in host.sources)


def write_sweep(folder, count=8):
    """Write runs of which the last is the newest."""
    for number in range(count):
        age(lay_down(folder / f"run{number}", table(3, number)), 9000 - 100 * number)


def test_the_newest_folders_come_first_and_the_next_poll_finds_all(runs, watching):
    write_sweep(runs)
    host = watching(runs)
    host.poll()
    assert (names(host, runs), host.is_searching, host.searched) == (["run5", "run6", "run7"], True, False)
    host.poll()
    assert (len(host.sources), host.is_searching, host.searched) == (8, False, True)


def test_so_do_the_newest_files_of_one_folder(runs, watching):
    for number in range(8):
        (runs / f"lr{number}.csv").write_bytes(CSV)
        age(runs / f"lr{number}.csv", 9000 - 100 * number)
    host = watching(runs)
    host.poll()
    assert len(host.sources) <= 3 and host.is_searching
    host.poll()
    assert names(host, runs) == [f"lr{number}.csv" for number in range(8)]


def test_a_run_is_not_listed_before_all_its_subfolders_are_searched(runs, watching):
    for number in range(4):
        files = {"metrics.csv": CSV, "a/notes.txt": b"", "b/notes.txt": b""}
        age(lay_down(runs / f"run{number}", files), 9000 - 100 * number)
    host = watching(runs)
    host.poll()
    assert names(host, runs) == ["run3"]  # The third folder that was searched is only one of run2's two.


def test_cached_runs_are_never_taken_for_gone_by_a_partial_search(runs, watching, cli):
    write_sweep(runs)
    cli("sync", f"cluster:{runs}")
    host = watching(runs)
    assert len(host.poll()) == 8 and host.searched
    assert not any(source.gone for source in host.sources.values())


def test_a_watch_is_not_caught_up_until_it_has_every_run(sshd, runs, watch):
    write_sweep(runs)
    watcher = watch(f"cluster:{runs}", interval=600)
    eventually(lambda: watcher.hosts and watcher.hosts[0].caught_up)
    assert watcher.steps() == [watcher.steps()[0]] * 8 and watcher.steps()[0] and watcher.notices == []


def test_a_run_is_not_called_quiet_before_the_logs_have_been_searched(sshd, runs, watch, monkeypatch):
    monkeypatch.setattr("expmonitor.monitor.host_driver._NEWEST_SECONDS", 600)
    for number in range(8):
        age(lay_down(runs / f"run{number}", {"metrics.csv": CSV}), 9000 - 100 * number)
    watcher = watch(f"cluster:{runs}", interval=600)
    eventually(lambda: watcher.steps() == [2] * 3)
    assert [each.run.detail for each in watcher.statuses] == ["loading"] * 3
    driver = watcher.drivers["cluster"]
    driver.call(driver.poll_soon)
    eventually(lambda: [(each.run.state, each.run.detail) for each in watcher.statuses] == [("quiet", "")] * 8)


def test_an_interrupted_first_sync_does_not_pass_for_complete_offline(sshd, runs, cli, monkeypatch):
    write_sweep(runs, 3)
    with monkeypatch.context() as patch:
        patch.setattr(Downloader, "step", lambda self: signal.raise_signal(signal.SIGINT))
        assert cli("sync", f"cluster:{runs}").status == 130
    offline = cli("list", "--offline", f"cluster:{runs}")
    assert offline.status == 1 and "cluster: the cache lacks the data of 3 runs." in offline.err
    assert all(f"run{number}" in offline.out for number in range(3))
    assert cli("sync", f"cluster:{runs}").out == "3 runs, up to date\n"
    assert cli("list", "--offline", f"cluster:{runs}").status == 0


def test_the_newest_runs_are_parsed_first_and_each_only_once(sshd, runs, watch, monkeypatch):
    write_sweep(runs, 5)
    parsed, read = [], registry.read

    def recording(reader, files):
        parsed.extend([reader.id.place.path[-1]] if files.entries else [])
        return read(reader, files)

    monkeypatch.setattr(registry, "read", recording)
    watcher = watch(f"cluster:{runs}", interval=600, for_window=True)
    eventually(lambda: len(list((Cache().root / "parsed").glob("*"))) == 5 and watcher.saved.idle)
    assert "".join(parsed) == "43210"


def test_a_small_new_run_saves_its_manifest_once(sshd, runs, cli, monkeypatch):
    write_sweep(runs, 2)
    saved, encode = [], cached_run.manifest_text
    monkeypatch.setattr(cached_run, "manifest_text", lambda *a: saved.append(len(a[0].files)) or encode(*a))
    cli("sync", f"cluster:{runs}")
    assert saved == [2, 2]


LOGIN_FIRST = """
import sys
from expmonitor.cli import main
from expmonitor.remote.ssh import sftp

assert "numpy" not in sys.modules
from expmonitor.cli.arguments import parse
parse(sys.argv[1:])
assert "numpy" not in sys.modules
start = sftp.EarlyConnection.__init__
sftp.EarlyConnection.__init__ = lambda *arguments: print("early") or start(*arguments)
sys.exit(main())
"""


def sync_in_a_process(location):
    return subprocess.run([sys.executable, "-c", LOGIN_FIRST, "sync", location], capture_output=True, text=True)


@pytest.mark.usefixtures("transport")
def test_a_command_logs_in_once_while_it_is_imported(sshd, runs):
    write_sweep(runs, 2)
    ended = sync_in_a_process(f"cluster:{runs}")
    assert (ended.returncode, ended.stdout, sshd.logins) == (0, "early\n2 runs, up to date\n", 1)


def test_an_early_login_that_is_refused_is_reported_and_not_repeated(sshd, runs):
    (sshd.folder / "key.pub").write_text("")
    ended = sync_in_a_process(f"cluster:{runs}")
    assert (ended.returncode, sshd.refusals) == (1, 1)
    assert ended.stderr.count("cluster: the login was denied") == 1
