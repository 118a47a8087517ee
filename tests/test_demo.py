"""The demo's files agree with each other, and its server gives only its own folder, read-only, to its own key."""

import mrcfile
import numpy as np
import paramiko
import pytest

from expmonitor.demo.relion import write_example_project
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


def test_every_micrograph_has_pictures_that_agree_with_its_row(tmp_path, read):
    project = write_example_project(tmp_path / "barrel", edge=36)
    motion, ctf, picking = (read(project / job) for job in ("MotionCorr/job002", "CtfFind/job003", "AutoPick/job004"))
    for at in (0, 241, 359):
        name = ctf.micrographs.names[at]
        files = picking.micrograph_files(name)
        x, y = files.parse_picks((project / "AutoPick/job004" / files.picks).read_bytes()).astype(int).T
        extracted = project / "Extract/job005" / read(project / "Extract/job005").micrograph_files(name).picks
        assert len(files.parse_picks(extracted.read_bytes())) == len(x)
        image = mrcfile.read(project / "AutoPick/job004" / files.image)
        assert len(x) == picking.micrographs.measure("picks").values[at]
        assert image[y, x + 3].mean() < image.mean() - 10  # The wall of each hollow particle is dark.
        drift = motion.micrographs.detail(at).load()
        assert np.hypot(np.diff(drift.x), np.diff(drift.y)).sum() == pytest.approx(
            motion.micrographs.measure("motion").values[at], abs=0.02
        )
        # The first zero of the CTF lies at 1 / sqrt(wavelength * defocus), and the image's edge at 1/5 Å.
        along_x = mrcfile.read(project / "CtfFind/job003" / ctf.micrograph_files(name).fit)[127, 128::-1]
        zero = 128 * 5 / np.sqrt(0.0197 * ctf.micrographs.measure("defocus").values[at])
        assert 10 + np.argmin(along_x[10 : int(1.2 * zero)]) == pytest.approx(zero, abs=1.5)
