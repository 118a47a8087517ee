"""Whichever channel a file comes by, the copy has the file's bytes, and there is one login."""

import filecmp
import os
import pwd
import shutil
import subprocess
import time

import numpy as np
import pytest
from support import age, eventually
from support.proxy import Proxy
from support.sshd import Sshd
from support.writers import write_map

from expmonitor.monitor.host_driver import Link
from expmonitor.remote.ssh import login
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.fetch import download_channels, queue

ROWS = 130_000
TABLE = ("step,loss\n" + "".join(f"{step},{step % 997 / 997:.12f}\n" for step in range(ROWS))).encode()
GZIP = shutil.which("gzip")
HANG = "while echo >&2; do sleep 1; done"  # until its channel is closed


@pytest.fixture
def host(tmp_path, monkeypatch, closing):
    """Starts `cluster` behind a proxy. Its gzip passes the opening trial, and is then the given script."""

    def start(*options, gzip=f"exec {GZIP}", client=(), round_trip=0.0):
        (tools := tmp_path / "bin").mkdir()
        script = f"""
            [ "$1" = -d ] && exec {GZIP} -d
            mkdir "$0.tried" 2>/dev/null && exec {GZIP}
            : > "$0.used"
            {gzip}"""
        (tools / "gzip").write_text(f"#!/bin/sh\n{script}\n")
        (tools / "gzip").chmod(0o755)
        environment = f'SetEnv "PATH={tools}:/usr/bin:/bin" "HOME={tmp_path}" SLURM_CONF={os.devnull}'
        server = closing(Sshd(tmp_path / "sshd", "LogLevel VERBOSE", environment, *options))
        server.link = closing(Proxy(server.port, round_trip))
        server.config.write_text(server.entry("cluster", *client, port=server.link.port))
        server.channels = lambda: server.log.read_text().count("Starting session")
        server.gzipped = (tools / "gzip.used").exists
        monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
        return server

    return start


@pytest.fixture
def slow(monkeypatch):
    """Any link counts as slow, and any host as quick to start a shell, however busy this computer is."""
    monkeypatch.setattr(download_channels, "SLOW_LINK", 1e15)
    monkeypatch.setattr(download_channels, "_START_SECONDS", 30)
    monkeypatch.setattr(login, "NOTICE_SECONDS", 30)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(login, "STALL_SECONDS", 8)


def write_table(folder):
    folder.mkdir(exist_ok=True)
    (folder / "metrics.csv").write_bytes(TABLE)
    age(folder, 60)
    return folder


def path_of_copy(name):
    (path,) = Cache().runs.glob(f"*/*/files/{name}")
    return path


def copy_of(name):
    return path_of_copy(name).read_bytes()


def sync(follow, place):
    (run,) = follow(f"cluster:{place}", scheduler=False)()
    assert run.problems == ()
    return run


@pytest.mark.usefixtures("transport")
def test_text_on_a_slow_link_comes_compressed(host, follow, runs):
    server = host()
    server.link.rate = 1e6
    run = sync(follow, write_table(runs / "a"))
    assert copy_of("metrics.csv") == TABLE and server.link.bytes < len(TABLE) / 2 and server.logins == 1
    assert np.array_equal(run.series["loss"].step, np.arange(ROWS))  # though it was read while it came


def test_text_on_a_quick_link_does_not(host, follow, runs, monkeypatch):
    monkeypatch.setattr(download_channels, "SLOW_LINK", 1.0)
    server = host()
    sync(follow, write_table(runs / "a"))
    assert copy_of("metrics.csv") == TABLE and server.channels() == 1


def test_a_name_is_never_read_as_a_command_and_a_login_script_may_print_and_move(host, follow, runs, slow, tmp_path):
    moves = 'case "$SSH_ORIGINAL_COMMAND" in sh*) echo Welcome; cd /usr; exec sh -s;; esac'
    (login := tmp_path / "login").write_text(f"{moves}\nPATH=$PATH:/usr/lib/openssh:/usr/libexec/openssh sftp-server")
    server = host(f"ForceCommand sh {login}")
    folder = write_table(runs / "-it's $(echo a) `echo b`;\n\"é\\")
    sync(follow, os.path.relpath(folder, pwd.getpwuid(os.getuid()).pw_dir))
    assert copy_of("metrics.csv") == TABLE and server.link.bytes < len(TABLE) / 2


def test_rows_added_since_come_compressed_too(host, follow, runs, slow):
    server, path = host(), write_table(runs / "a") / "metrics.csv"
    path.write_bytes(TABLE[:1001])
    update = follow(f"cluster:{runs}", scheduler=False)
    update()
    with path.open("ab") as file:
        file.write(TABLE[1001:])
    update()
    assert copy_of("metrics.csv") == TABLE and server.link.bytes < len(TABLE) / 2


@pytest.mark.parametrize(
    "gzip",
    [
        "exit 1",
        f"{GZIP} | head -c 500; exit 1",
        "echo this is not gzip at all",
        f"tr 0-9 a-j | {GZIP}",  # as if the shell saw another file under that name
        f"head -c 9000000 /dev/zero | {GZIP}",
        f"head -c 70000 | {GZIP}",
    ],
    ids=["fails", "killed", "garbage", "other file", "too much", "too little"],
)
def test_a_faulty_gzip_costs_only_time(host, follow, runs, slow, gzip):
    server = host(gzip=gzip)
    sync(follow, write_table(runs / "a"))
    assert server.gzipped() and copy_of("metrics.csv") == TABLE and server.logins == 1


@pytest.mark.usefixtures("transport")
def test_a_gzip_that_hangs_does_not_cost_the_login(host, follow, runs, slow, impatient):
    server = host(gzip=HANG)
    sync(follow, write_table(runs / "a"))
    assert server.logins == 1 and server.gzipped() and copy_of("metrics.csv") == TABLE


def test_a_link_that_stalls_during_a_wait_for_gzip_is_still_noticed(host, watch, runs, slow, impatient, caplog):
    caplog.set_level("INFO", "expmonitor.remote.ssh.channels")
    server = host(gzip=HANG)
    watcher = watch(f"cluster:{write_table(runs / 'a')}")
    eventually(server.gzipped)
    time.sleep(1)  # a poll may come between asking for the piece and waiting for it
    server.link.flowing.clear()
    eventually(lambda: watcher.hosts and watcher.hosts[0].link == Link.ERROR)
    assert "the link stalled: nothing came for 8 s" in watcher.hosts[0].messages[0]
    assert "an extra channel fell silent" in caplog.text


@pytest.mark.parametrize("option", ["MaxSessions 1", "ForceCommand internal-sftp"])
@pytest.mark.usefixtures("transport")
def test_a_server_that_allows_no_shell_sends_text_as_it_is(host, follow, runs, slow, option):
    server = host(option)
    sync(follow, write_table(runs / "a"))
    assert copy_of("metrics.csv") == TABLE and server.link.bytes > len(TABLE) and server.logins == 1


@pytest.mark.usefixtures("transport")
def test_the_users_own_compression_is_not_doubled(host, follow, runs, slow):
    server = host(client=["Compression yes"])
    sync(follow, write_table(runs / "a"))
    assert copy_of("metrics.csv") == TABLE and server.link.bytes < len(TABLE) / 2 and server.channels() == 1


@pytest.mark.usefixtures("transport")
def test_a_login_script_that_may_have_sent_a_push_is_not_run_again(host, follow, runs, slow, monkeypatch):
    monkeypatch.setattr(login, "NOTICE_SECONDS", 0.2)
    server = host("ForceCommand sleep 0.6; PATH=$PATH:/usr/lib/openssh:/usr/libexec/openssh sftp-server")
    sync(follow, write_table(runs / "a"))
    assert copy_of("metrics.csv") == TABLE and server.channels() == 1


def test_the_users_master_carries_it_and_is_left_with_no_shell(host, follow, runs, slow, tmp_path_factory):
    theirs = tmp_path_factory.mktemp("m") / "master"
    server = host(client=[f"ControlPath {theirs}"])
    with subprocess.Popen(["ssh", "-F", server.config, "-MN", "cluster"]) as master:
        try:
            eventually(theirs.exists)
            sync(follow, write_table(runs / "a"))
            assert copy_of("metrics.csv") == TABLE and server.gzipped() and server.logins == 1
            eventually(lambda: server.log.read_text().count("Close session") == 1)
        finally:
            master.kill()


@pytest.fixture
def large_map(runs, monkeypatch, slow):
    monkeypatch.setattr(download_channels, "WORTH_TWO_CHANNELS", 1 << 20)
    write_map(runs / "map.mrc", np.random.default_rng(0).random((200,) * 3, np.float32))
    age(runs, 60)
    return runs / "map.mrc"


@pytest.fixture(
    params=["", "| stdbuf -o0 head -c 3000000", "| { stdbuf -o0 head -c 3000000; cat > /dev/null; }"],
    ids=["whole", "the second ends early", "the second falls silent"],
)
def long_link(request, host, impatient, tmp_path):
    """A host that copies what its second channel carries to `login.second`."""
    (login := tmp_path / "login").write_text(
        "PATH=$PATH:/usr/lib/openssh:/usr/libexec/openssh\n"
        f'mkdir "$0.first" 2>/dev/null && exec sftp-server\nsftp-server | tee "$0.second" {request.param}\n'
    )
    return host(f"ForceCommand sh {login}", round_trip=0.05)


def test_many_small_maps_on_a_long_link_come_by_two_channels(long_link, follow, runs, slow, monkeypatch, tmp_path):
    monkeypatch.setattr(queue, "_MAX_STARTS", 2)
    for number in range(100):
        (runs / f"run{number}").mkdir()
        write_map(runs / f"run{number}/map{number}.mrc", np.random.default_rng(number).random((40,) * 3, np.float32))
    age(runs, 60)
    found = follow(f"cluster:{runs}", scheduler=False)()
    assert [run.problems for run in found] == [()] * 100 and (long_link.logins, long_link.channels()) == (1, 2)
    assert all(copy_of(path.name) == path.read_bytes() for path in runs.glob("*/*.mrc"))
    assert (tmp_path / "login.second").stat().st_size > 2e6


def test_a_large_map_on_a_long_link_comes_by_two_channels(long_link, follow, large_map, tmp_path):
    server = long_link
    sync(follow, large_map)
    assert (server.logins, server.channels()) == (1, 2)
    assert filecmp.cmp(path_of_copy("map.mrc"), large_map, shallow=False)
    assert (tmp_path / "login.second").stat().st_size > 2e6 and not server.gzipped()


@pytest.mark.usefixtures("transport")
def test_or_by_one_if_the_server_allows_no_more(host, follow, large_map):
    server = host("MaxSessions 1", round_trip=0.02)
    sync(follow, large_map)
    assert filecmp.cmp(path_of_copy("map.mrc"), large_map, shallow=False) and server.logins == 1
