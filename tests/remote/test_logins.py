import os
import pty
import subprocess
import sys
import tempfile
import time

import pytest
from support import eventually, free_port
from support.sshd import Sshd, make_key
from support.two_factor import CODE, PASSWORD
from support.writers import write_cryo

from expmonitor.model.location import parse_location
from expmonitor.monitor import host_driver
from expmonitor.monitor.host_driver import Link

pytestmark = pytest.mark.usefixtures("transport")


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(host_driver, "FIRST_RETRY", 0.05)


def will_retry(watcher):
    """Return whether the only host has a poll scheduled. Without one, its thread waits for the user."""
    (driver,) = watcher.drivers.values()
    return driver.call(lambda: driver._poll_at is not None).result(30)


class User:
    def __init__(self, *answers):
        self.answers, self.prompts = list(answers), []

    def __call__(self, host, prompt):
        self.prompts.append(prompt)
        return self.answers.pop(0)


def test_many_runs_and_polls_share_one_login(sshd, runs, watch):
    places = [f"cluster:{write_cryo(runs / f'run{index}')}" for index in range(5)]
    watcher = watch(*places)
    eventually(lambda: watcher.steps() == [20] * 5)
    write_cryo(runs / "run0", 30)
    eventually(lambda: watcher.steps()[0] == 30)
    assert sshd.logins == 1


def test_password_and_code_are_asked_once_in_the_servers_words_and_never_stored(two_factor, runs, watch, tmp_path):
    user = User(PASSWORD, CODE)
    watcher = watch(*(f"secure:{write_cryo(runs / name)}" for name in "ab"), ask=user)
    eventually(lambda: watcher.steps() == [20, 20])
    assert "Cluster password: " in user.prompts[0] and "One-time code <6 digits>: " in user.prompts[1]
    assert two_factor.attempts == [True]
    watcher.close()
    watcher.join(10)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())


@pytest.mark.parametrize(("answers", "sent", "words"), [(["wrong", CODE], 2, "denied"), ([None], 0, "cancelled")])
def test_a_refused_or_cancelled_login_waits_for_a_click(two_factor, runs, watch, answers, sent, words):
    watcher = watch(f"secure:{write_cryo(runs)}", ask=User(*answers, PASSWORD, CODE))
    eventually(lambda: watcher.links() == [Link.NEEDS_LOGIN])
    assert not will_retry(watcher)
    assert (len(two_factor.transports), len(two_factor.answers)) == (1, sent)
    assert words in watcher.hosts[0].messages[0]
    watcher.refresh()
    eventually(lambda: watcher.steps() == [20])


def test_a_lost_link_that_needs_a_prompt_is_not_retried(two_factor, runs, watch):
    watcher = watch(f"secure:{write_cryo(runs)}", ask=User(PASSWORD, CODE))
    eventually(lambda: watcher.steps() == [20])
    two_factor.cut()
    eventually(lambda: watcher.links() == [Link.NEEDS_LOGIN])
    assert not will_retry(watcher)
    assert len(two_factor.transports) == 1
    assert watcher.steps() == [20]


def test_a_lost_link_that_needs_none_comes_back_by_itself(sshd, runs, watch):
    watcher = watch(f"cluster:{write_cryo(runs)}")
    eventually(lambda: watcher.steps() == [20])
    sshd.stop()
    eventually(lambda: watcher.links() == [Link.ERROR])
    assert watcher.runs[0].run.state == "running"
    write_cryo(runs, 30)
    sshd.start()
    eventually(lambda: watcher.steps() == [30])


def test_retries_back_off(sshd, proxy, runs, watch):
    sshd.stop()
    began = time.monotonic()
    watch(f"cluster:{runs}")
    eventually(lambda: proxy.connections >= 6)
    assert time.monotonic() - began >= 0.05 * (1 + 2 + 4 + 8 + 16)


def test_a_host_that_was_only_browsed_is_not_retried(sshd, proxy, runs, watch):
    sshd.stop()
    watcher = watch()
    assert "lost" in str(watcher.browse(parse_location("cluster:")).exception(30))
    eventually(lambda: not will_retry(watcher))
    assert proxy.connections == 1


def test_a_wrong_key_is_tried_once(sshd, runs, watch, tmp_path):
    sshd.config.write_text(sshd.entry("cluster", f"IdentityFile {make_key(tmp_path / 'other')}"))
    watcher = watch(f"cluster:{runs}")
    eventually(lambda: watcher.links() == [Link.NEEDS_LOGIN])
    assert not will_retry(watcher)
    assert "denied" in watcher.hosts[0].messages[0]
    assert sshd.refusals == 1


def test_a_passphrase_is_asked_for(sshd, runs, session):
    subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", "open sesame", "-f", sshd.key], check=True)
    user, opened = User("open sesame"), session(f"cluster:{write_cryo(runs)}")
    assert opened.update_asking(user) == []
    assert "passphrase" in user.prompts[0] and opened.runs()[0].step == 20


@pytest.mark.parametrize(("answer", "logins"), [("yes", 1), (None, 0)])
def test_an_unknown_host_is_trusted_only_on_a_yes(sshd, runs, session, answer, logins):
    (sshd.folder / "known_hosts").write_text("")
    user = User(answer)
    assert len(session(f"cluster:{write_cryo(runs)}").update_asking(user)) == 1 - logins
    assert "fingerprint" in user.prompts[0] and sshd.logins == logins


def test_a_changed_host_key_stops_the_host(sshd, proxy, runs, watch, tmp_path):
    make_key(tmp_path / "old")
    (sshd.folder / "known_hosts").write_text("testhost " + (tmp_path / "old.pub").read_text())
    watcher = watch(f"cluster:{runs}")
    eventually(lambda: watcher.links() == [Link.ERROR])
    assert not will_retry(watcher)
    assert "host key has changed" in watcher.hosts[0].messages[0]
    assert (proxy.connections, sshd.logins) == (1, 0)


def test_a_long_temporary_folder_does_no_harm(sshd, runs, read, tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    assert read(f"cluster:{write_cryo(runs)}").step == 20


def test_include_and_proxy_jump(sshd, runs, read, closing, tmp_path):
    gate = closing(Sshd(tmp_path / "gate"))
    (tmp_path / "included").write_text(gate.entry("gate") + sshd.entry("inner", "ProxyJump gate"))
    sshd.config.write_text(f"Include {tmp_path}/included\n")
    assert read(f"inner:{write_cryo(runs)}").step == 20
    assert (gate.logins, sshd.logins) == (1, 1)


@pytest.mark.parametrize("transport", ["openssh"], indirect=True)
def test_an_open_control_master_needs_no_login_and_outlives_us(sshd, runs, follow, tmp_path_factory):
    sshd.config.write_text(sshd.entry("cluster", f"ControlPath {tmp_path_factory.mktemp('m')}/s"))
    ssh = ["ssh", "-F", sshd.config]
    with subprocess.Popen([*ssh, "-MN", "cluster"]) as master:
        try:
            eventually(lambda: subprocess.run([*ssh, "-O", "check", "cluster"], capture_output=True).returncode == 0)
            update = follow(f"cluster:{write_cryo(runs)}")
            assert update()[0].step == 20
            update.session.close()
            assert sshd.logins == 1 and master.poll() is None
        finally:
            master.kill()


@pytest.mark.parametrize(
    ("options", "sftp"),
    [
        (['ForceCommand echo "Welcome!"; eval "$SSH_ORIGINAL_COMMAND"'], "/usr/lib/openssh/sftp-server"),
        ([], None),
        (['ForceCommand printf "No line end"; eval "$SSH_ORIGINAL_COMMAND"'], None),
    ],
)
def test_a_printing_login_script_or_no_subsystem_still_works(tmp_path, runs, closing, cli, options, sftp):
    server = closing(Sshd(tmp_path / "odd", *options, sftp=sftp))
    listed = cli("list", "--json", "--ssh-config", server.config, f"cluster:{write_cryo(runs)}")
    assert (listed.status, listed.json[0]["step"]) == (0, 20)


def test_a_host_that_allows_no_sftp_at_all_says_so(tmp_path, runs, closing, cli):
    server = closing(Sshd(tmp_path / "shut", "ForceCommand echo This account is for jobs only", sftp=None))
    failed = cli("sync", "--ssh-config", server.config, f"cluster:{runs}")
    assert failed.status == 1 and "This account is for jobs only" in failed.err


def test_each_failure_has_its_own_words(sshd, runs, cli, monkeypatch):
    # Too long a label fails in the resolver itself, so no name server is asked.
    unknown = sshd.entry("nowhere", f"HostName {'a' * 70}.invalid")
    sshd.config.write_text(sshd.entry("cluster") + sshd.entry("shut", port=free_port()) + unknown)
    for place, words in (("shut:x", "refused"), ("nowhere:x", "unknown host"), (f"cluster:{runs}/x", "No such folder")):
        failed = cli("sync", place)
        assert failed.status == 1 and words in failed.err and place.split(":")[0] in failed.err
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(runs))
        patch.setenv("EXPMONITOR_TRANSPORT", "openssh")
        assert "no ssh program" in cli("sync", "cluster:x").err


def test_no_permission_is_reported(tmp_path, runs, closing, cli):
    # The server itself refuses, since root could read any file.
    server = closing(Sshd(tmp_path / "strict", sftp="internal-sftp -P open"))
    failed = cli("sync", "--ssh-config", server.config, f"cluster:{write_cryo(runs)}")
    assert failed.status == 1 and "stat: no permission" in failed.err


def test_a_command_prompts_on_its_terminal(two_factor, runs):
    terminal, far = pty.openpty()
    command = [sys.executable, "-m", "expmonitor", "sync", f"secure:{write_cryo(runs)}"]
    with subprocess.Popen(command, stdin=far, stdout=far, stderr=far, start_new_session=True) as process:
        seen = b""
        for prompt, answer in ((b"password: ", PASSWORD), (b"digits>: ", CODE), (b"up to date", "")):
            while prompt not in seen:
                seen += os.read(terminal, 1024)
            os.write(terminal, answer.encode() + b"\n")
    assert process.returncode == 0 and PASSWORD.encode() not in seen
