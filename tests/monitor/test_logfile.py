import logging
import os

from support.writers import write_cryo

from expmonitor.monitor import log_file
from expmonitor.readers.cryo.reader import CryoReader


def test_a_fault_is_logged_with_its_traceback_which_the_user_does_not_see(runs, cli, monkeypatch):
    monkeypatch.delenv("EXPMONITOR_DEBUG")
    monkeypatch.setattr(CryoReader, "read_runs", lambda *arguments: 1 / 0)
    said = cli("list", write_cryo(runs), "--verbose").err
    assert os.fspath(log_file.log_path()) in said.splitlines()[0]
    assert "ZeroDivisionError" in said and "Traceback" not in said
    assert "Traceback" in log_file.log_path().read_text()


def test_only_verbose_tells_each_step(sshd, runs, cli):
    assert "of model.mrc" in cli("sync", f"cluster:{write_cryo(runs)}", "--verbose").err
    assert cli("sync", f"cluster:{write_cryo(runs, 30)}").err == ""


def test_the_log_is_small_and_holds_no_secret():
    with log_file.logging_to_file(verbose=False):
        for _ in range(10_000):
            logging.getLogger("expmonitor.test").error(
                "mongodb://me:hunter2@db/lab?tlsCertificateKeyFilePassword=hunter3 me:hunter4@host:a me@host:b"
            )
    logs = list(log_file.log_path().parent.iterdir())
    assert len(logs) == 3 and all(path.stat().st_size < 300_000 for path in logs)
    assert not any("hunter" in path.read_text() for path in logs) and "me@host:b" in logs[0].read_text()


def test_a_log_that_cannot_be_written_stops_nothing(runs, cli, monkeypatch):
    for variable in ("XDG_STATE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.setenv(variable, str(write_cryo(runs) / "stat"))
    listed = cli("list", runs, "--verbose")
    assert listed.status == 0 and "cannot be written" in listed.err
