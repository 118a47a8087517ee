"""The demo's server gives its own folder, read-only, to its own key, and nothing else."""

import paramiko
import pytest

from expmonitor.demo.server import Server


@pytest.fixture
def connect(tmp_path, closing):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/inside").write_bytes(b"served")
    (tmp_path / "outside").write_bytes(b"private")
    closing(Server(tmp_path / "home")).write_config(tmp_path / "config", "demo")
    port = int(paramiko.SSHConfig.from_path(tmp_path / "config").lookup("demo")["port"])

    def log_in(key=None):
        transport = closing(paramiko.Transport(("127.0.0.1", port)))
        transport.connect(username="demo", pkey=key or paramiko.PKey.from_path(tmp_path / "key"))
        return transport

    return log_in


def test_only_its_folder_is_served_and_nothing_can_be_changed(connect, tmp_path):
    sftp = connect().open_sftp_client()
    assert sftp.listdir("..") == ["inside"] and sftp.open("inside").read() == b"served"
    for path in ("../outside", str(tmp_path / "outside")):
        with pytest.raises(OSError):
            sftp.open(path)
    for change in (lambda path: sftp.open(path, "w"), sftp.remove, lambda path: sftp.truncate(path, 0)):
        with pytest.raises(OSError):
            change("inside")
    assert (tmp_path / "home/inside").read_bytes() == b"served"


def test_other_keys_and_commands_are_refused(connect):
    with pytest.raises(paramiko.AuthenticationException):
        connect(paramiko.ECDSAKey.generate())
    with pytest.raises(paramiko.SSHException):
        connect().open_session().exec_command("true")
