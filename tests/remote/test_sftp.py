"""The SFTP client against real servers: its packets, short reads, and shell commands on the same login."""

import errno
import os
import subprocess
import sys

import paramiko
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import age, eventually, program, short_sftp
from support.remote_maps import is_of, noise, write_laid_out
from support.sshd import Sshd
from support.writers import write_cryo

from expmonitor.model.files import HEAD_BYTES, Entry
from expmonitor.model.location import parse_location
from expmonitor.model.previews import PreviewRequest
from expmonitor.remote.ssh.sftp import Sftp, SftpConnection
from expmonitor.remote.ssh.sftp_packets import Fields
from expmonitor.remote.ssh.transports import SshClient
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.fetch.transfer import Transfer

WORD = st.integers(0, 2**32 - 1)


@given(
    st.none() | st.integers(0, 2**63),
    st.none() | WORD,
    st.none() | WORD,
    st.none() | st.tuples(WORD, WORD),
    st.dictionaries(st.binary(max_size=5), st.binary(max_size=5), max_size=2),
)
def test_attributes_are_read_as_paramiko_writes_them(size, owner, mode, times, extensions):
    theirs, message = paramiko.SFTPAttributes(), paramiko.Message()
    theirs.st_size, theirs.st_uid, theirs.st_gid, theirs.st_mode, theirs.attr = size, owner, owner, mode, extensions
    theirs.st_atime, theirs.st_mtime = times or (None, None)
    theirs._pack(message)
    fields = Fields(message.asbytes() + b"next")
    assert fields.attributes() == (size or 0, mode or 0, *(times or (0, 0))) and fields.take(4) == b"next"
    with pytest.raises(OSError, match="cut short"):
        Fields(message.asbytes()[:-1]).attributes()


def test_a_real_server_is_understood(sshd, closing, runs):
    with (path := runs / os.fsdecode(b"caf\xe9")).open("wb") as file:
        file.seek(5 << 30)
        file.write(b"far")
    os.utime(path, (1, 3_000_000_000))
    connection = closing(SftpConnection(SshClient(str(sshd.config))))
    connection.open(parse_location("cluster:"), None)
    sftp, entry = connection.sftp, Entry((5 << 30) + 3, 3_000_000_000)
    found, absent = sftp.stat([str(path), f"{runs}/none"])
    assert (found, absent.errno) == (entry, errno.ENOENT) and sftp.listing([str(runs)]) == [{path.name: entry}]
    assert sftp.read_ranges([(str(path), 5 << 30, 9), (str(path), 6 << 30, 9)]) == [b"far", b""]
    assert sftp.real_path([f"{runs}/../runs"]) == [os.path.realpath(runs)]


def test_more_files_than_begin_together_all_reach_their_own_run(sshd, follow, runs):
    for index in range(30):
        write_cryo(runs / f"run{index}", count=index + 1)
    age(runs, 60)
    assert len(follow(f"cluster:{runs}")()) == 30
    for copy in Cache().copies([]):
        held = {name: copy.path(name).read_bytes() for name in copy.manifest.files}
        assert held == {path.name: path.read_bytes() for path in (runs / copy.location.path).iterdir()}


@pytest.fixture
def short_server(tmp_path, monkeypatch, closing):
    server = closing(
        Sshd(tmp_path / "sshd", sftp=f"{sys.executable} {short_sftp.__file__} {program('sftp-server')} 700")
    )
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
    return server


def open_sftp(server, closing):
    connection = closing(SftpConnection(SshClient(str(server.config))))
    connection.open(parse_location("cluster:"), None)
    return connection.sftp


def test_heads_and_ranges_are_complete(short_server, runs, closing):
    (path := runs / "data").write_bytes(data := os.urandom(50_000))
    sftp = open_sftp(short_server, closing)
    assert sftp.head([str(path)]) == [data[:HEAD_BYTES]]
    wanted = [(100, 5000), (48_000, 5000), (60_000, 10)]
    assert sftp.read_ranges([(str(path), *each) for each in wanted]) == [data[100:5100], data[48_000:], b""]


def test_the_head_of_a_small_file_takes_one_read(sshd, runs, closing, monkeypatch):
    (runs / "small").write_bytes(b"step,loss\n")
    reads, read_once = [], Sftp.read_once
    monkeypatch.setattr(Sftp, "read_once", lambda *args: reads.append(args) or read_once(*args))
    assert open_sftp(sshd, closing).head([str(runs / "small")]) == [b"step,loss\n"] and len(reads) == 1


def test_a_preview_has_the_maps_voxels(short_server, runs, follow):
    path = write_laid_out(runs / "a.mrc", density := noise((96, 100, 104)))
    update = follow(f"cluster:{path}", no_maps=True)
    update()
    (status,) = update.session.statuses
    update.session.preview(status, path.name, PreviewRequest(((2, 0.5),)))
    (run,) = update.session.runs()
    preview = run.volumes[0].preview.load()
    assert not run.faults and list(preview.planes) == [(2, 52)] and is_of(preview, density)


def test_a_log_that_grew_is_extended_and_not_fetched_again(short_server, runs, follow, monkeypatch):
    (runs / "metrics.csv").write_text("step,loss\n" + "".join(f"{step},1\n" for step in range(2000)))
    age(runs, 60)
    update = follow(f"cluster:{runs}")
    update()
    with (runs / "metrics.csv").open("a") as file:
        file.write("2000,0.5\n")
    monkeypatch.setattr(Transfer, "_replace", lambda *args: pytest.fail("the file was fetched again"))
    (run,) = update()
    assert run.series["loss"].values.tolist() == [1] * 2000 + [0.5]


@pytest.fixture
def connect(closing):
    def opened(server):
        connection = closing(SftpConnection(SshClient(str(server.config))))
        assert connection.shell_command() is None
        connection.open(parse_location("cluster:"), None)
        return connection

    return opened


def run(command):
    return subprocess.run(command, input="x=$((6 * 7))\necho $x\n", capture_output=True, text=True, timeout=20)


def test_a_script_runs_on_the_same_login_which_is_private_and_ends_with_us(sshd, connect, tmp_path_factory):
    theirs = tmp_path_factory.mktemp("m")
    sharing = "ControlMaster auto", f"ControlPath {theirs}/%C", "ControlPersist 60", "RemoteCommand tmux"
    sshd.config.write_text(sshd.entry("cluster", *sharing))
    connection = connect(sshd)
    command = connection.shell_command()
    assert run(command).stdout == "42\n" and not list(theirs.iterdir())
    connection.close()
    assert connection.shell_command() is None and run(command).returncode == 255
    assert sshd.logins == 1 and not os.path.exists(os.path.dirname(command[command.index("-S") + 1]))


@pytest.mark.parametrize("option", ["MaxSessions 1", "ForceCommand internal-sftp"])
def test_a_refused_script_fails_with_no_second_login(tmp_path, closing, connect, option):
    server = closing(Sshd(tmp_path / "strict", option))
    connection = connect(server)
    refused = run(connection.shell_command())
    assert refused.returncode and "42" not in refused.stdout and server.logins == 1
    assert connection.sftp.real_path(["/"]) == ["/"]


def test_a_script_runs_through_the_users_own_master(sshd, connect, tmp_path_factory):
    theirs = tmp_path_factory.mktemp("m")
    sshd.config.write_text(sshd.entry("cluster", f"ControlPath {theirs}/%%%r"))
    with subprocess.Popen(["ssh", "-F", sshd.config, "-MN", "cluster"]) as master:
        try:
            eventually(lambda: [path for path in theirs.iterdir() if "." not in path.name])
            connection = connect(sshd)
            assert run(connection.shell_command()).stdout == "42\n"
            connection.close()
            assert sshd.logins == 1 and master.poll() is None
        finally:
            master.kill()
