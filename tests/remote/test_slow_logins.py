"""Logins that take their time, or several steps, or pass through other hosts."""

import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import Future

import pytest
from PyQt5.QtWidgets import QDialog, QLabel, QLineEdit, QWidget
from support import eventually
from support.sshd import Sshd
from support.two_factor import CODE, PASSWORD, TwoFactor, push, typed
from support.writers import write_cryo

from expmonitor.gui.widgets.forms import ask_login
from expmonitor.monitor import host_driver
from expmonitor.monitor.host_driver import Link
from expmonitor.remote.failures import Remedy
from expmonitor.remote.ssh import config, login, openssh
from expmonitor.remote.ssh.prompts import LoginNotice, is_current, is_secret

pytestmark = pytest.mark.usefixtures("transport")
only_openssh = pytest.mark.parametrize("transport", ["openssh"], indirect=True)

# SLOW_LOGIN=18 tries the real limits. Otherwise the user's config has short ones, which must not apply.
SLOW = float(os.environ.get("SLOW_LOGIN", 2.2))
HASTY = "Host *\n ServerAliveInterval 1\n ServerAliveCountMax 1\n ConnectTimeout 1\n"
DEVICE = "Öffne https://login.example/device\nand enter WDJB-MJHT (yes/no)"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(host_driver, "FIRST_RETRY", 0.05)
    monkeypatch.setattr(login, "NOTICE_SECONDS", 0.2)


def add_to(config, text):
    config.write_text(config.read_text() + text)


def answering(*answers):
    def ask(host, prompt):
        ask.prompts.append(prompt)
        return answers[len(ask.prompts) - 1]

    ask.prompts = []
    return ask


def test_a_slow_push_is_waited_for_and_not_sent_again_unasked(two_factor, runs, watch, monkeypatch):
    monkeypatch.setattr(login, "STALL_SECONDS", SLOW - 0.5)
    two_factor.stages = [push(SLOW)]
    add_to(two_factor.config, HASTY)
    watcher = watch(f"secure:{write_cryo(runs)}")
    eventually(lambda: watcher.steps() == [20])
    two_factor.cut()
    eventually(lambda: watcher.links() == [Link.NEEDS_LOGIN])
    assert two_factor.begun == 1


@pytest.mark.parametrize("route", ["ProxyJump gate", "ProxyCommand ssh -F {config} -W %h:%p gate"])
def test_slow_typing_at_a_jump_host(sshd, runs, session, closing, tmp_path, monkeypatch, route):
    monkeypatch.setattr(login, "STALL_SECONDS", SLOW - 0.5)
    monkeypatch.setattr(config, "_DIRECT", "ConnectTimeout=2")
    gate = closing(Sshd(tmp_path / "gate"))
    subprocess.run(["ssh-keygen", "-q", "-p", "-P", "", "-N", "open sesame", "-f", gate.key], check=True)
    sshd.config.write_text(gate.entry("gate") + sshd.entry("inner", route.format(config=sshd.config)) + HASTY)
    assert session(f"inner:{write_cryo(runs)}").update_asking(lambda *_: time.sleep(SLOW) or "open sesame") == []


def test_two_stages(two_factor, runs, session):
    two_factor.stages = [typed("Password: ", PASSWORD), typed("Code: ", CODE)]
    assert session(f"secure:{write_cryo(runs)}").update_asking(answering(PASSWORD, CODE)) == []
    assert (two_factor.attempts, len(two_factor.transports)) == ([True, True], 1)


@pytest.mark.parametrize("answers", [["wrong"], [PASSWORD, "wrong"], [PASSWORD, CODE]])
def test_a_refusal_at_any_stage_starts_no_other_try(two_factor, runs, session, answers):
    two_factor.stages = [typed("Password: ", PASSWORD), typed("Code: ", CODE), push(0, False, "")]
    (failure,) = session(f"secure:{runs}").update_asking(answering(*answers))
    assert "denied" in str(failure) and failure.remedy == Remedy.LOGIN
    assert two_factor.answers == answers
    if sys.platform == "linux":
        time.sleep(0.2)
        assert two_factor.begun == len(two_factor.attempts) == two_factor.attempts.count(True) + 1


@pytest.mark.parametrize("ending", ["we give up", "the server does"])
@pytest.mark.parametrize("host", ["secure", "behind"])
def test_an_unanswered_push_waits_for_a_click(two_factor, runs, watch, monkeypatch, ending, host):
    two_factor.stages = [push(3, False)]
    add_to(two_factor.config, "Host behind\n HostName 127.0.0.1\n ProxyJump secure\n")
    monkeypatch.setattr(login, "NOTICE_SECONDS", 1)
    monkeypatch.setattr(login, "APPROVAL_SECONDS", 0.4 if ending == "we give up" else 30)
    watcher = watch(f"{host}:{runs}")
    eventually(lambda: two_factor.begun)
    if ending == "the server does":
        two_factor.cut()
    eventually(lambda: watcher.links() == [Link.NEEDS_LOGIN])
    assert "approved" in watcher.hosts[0].messages[0] and len(two_factor.transports) == 1


def test_a_host_that_never_greets_fails_soon_and_may_be_retried(sshd, proxy, runs, session, monkeypatch):
    monkeypatch.setattr(login, "STALL_SECONDS", 0.5)
    proxy.flowing.clear()
    (failure,) = session(f"cluster:{runs}").update()
    assert "does not answer" in str(failure) and failure.remedy == Remedy.RETRY


def test_instructions_come_with_the_prompt_even_under_quiet(two_factor, runs, session):
    two_factor.stages = [typed("PIN: ", CODE, DEVICE)]
    add_to(two_factor.config, " LogLevel QUIET\n")
    assert session(f"secure:{write_cryo(runs)}").update_asking(user := answering(CODE)) == []
    (prompt,) = user.prompts
    assert prompt.startswith(DEVICE) and prompt.endswith("PIN: ") and is_secret(prompt)


def test_instructions_with_no_prompt_are_shown_while_ssh_waits(two_factor, runs, cli):
    two_factor.stages = [push(1, instructions=DEVICE)]
    synced = cli("sync", f"secure:{write_cryo(runs)}")
    assert synced.status == 0 and synced.err.count(DEVICE) == 1


def test_such_a_wait_can_be_cancelled(two_factor, runs, session):
    two_factor.stages = [push(3, instructions=DEVICE)]
    (failure,) = session(f"secure:{runs}").update_asking(user := answering(None))
    assert "cancelled" in str(failure) and not is_current("secure", user.prompts[0])


@only_openssh
def test_its_dialog_has_nothing_to_type_and_closes_by_itself(qtbot):
    qtbot.addWidget(parent := QWidget())
    notice, answer = LoginNotice("secure", lambda: None), Future()
    notice.show(DEVICE, user := answering(""))
    ask_login(parent, "secure", eventually(lambda: user.prompts)[0], answer)
    form = parent.findChild(QDialog)
    qtbot.wait(250)
    assert form.isVisible() and not form.findChild(QLineEdit).isVisible()
    assert any(DEVICE in each.text() for each in form.findChildren(QLabel))
    notice.close()
    qtbot.waitUntil(answer.done)
    assert answer.result() == ""


def test_quiet_hides_no_reason(sshd, runs, session):
    sshd.config.write_text(sshd.entry("cluster", "LogLevel QUIET", "PubkeyAuthentication no"))
    (failure,) = session(f"cluster:{runs}").update()
    assert "denied" in str(failure) and "debug" not in str(failure) and failure.remedy == Remedy.LOGIN


@only_openssh
def test_a_noexec_temporary_folder(two_factor, runs, tmp_path, tmp_path_factory):
    folder, helper = tmp_path_factory.mktemp("n"), tmp_path / "helper"
    mount = f"mount -t tmpfs -o noexec none {folder}"
    if subprocess.run(f"unshare -rm {mount}", shell=True, capture_output=True).returncode:
        pytest.skip("no private mount can be made here")
    helper.write_text(f'#!/bin/sh\ncase "$1" in *password*) echo {PASSWORD};; *) echo {CODE};; esac\n')
    helper.chmod(0o700)
    sync = shlex.join([sys.executable, "-m", "expmonitor", "sync", f"secure:{write_cryo(runs)}"])
    environment = os.environ | {"TMPDIR": str(folder), "SSH_ASKPASS": str(helper), "SSH_ASKPASS_REQUIRE": "force"}
    subprocess.run(["unshare", "-rm", "sh", "-c", f"{mount} && {sync}"], env=environment, check=True)
    assert two_factor.answers == [PASSWORD, CODE]


@only_openssh
def test_no_password_is_sent_when_no_prompt_can_be_shown(two_factor, runs, session, tmp_path, monkeypatch):
    monkeypatch.setattr(openssh, "_ASKPASS", tmp_path / "absent")
    (failure,) = session(f"secure:{runs}").update()
    assert "executable" in str(failure) and two_factor.answers == []


def test_nor_when_we_are_killed_at_a_prompt(two_factor, runs, tmp_path):
    (helper := tmp_path / "helper").write_text("#!/bin/sh\nkill -9 $PPID\n")
    helper.chmod(0o700)
    environment = os.environ | {"SSH_ASKPASS": str(helper), "SSH_ASKPASS_REQUIRE": "force"}
    subprocess.run([sys.executable, "-m", "expmonitor", "sync", f"secure:{runs}"], env=environment)
    eventually(lambda: not two_factor.transports[0].is_active())
    assert two_factor.answers == []


@pytest.mark.parametrize("flags", ["", "-P limits"])
def test_a_server_limited_to_256_open_files(tmp_path, runs, closing, cli, flags):
    program = closing(TwoFactor(tmp_path)).sftp_server
    server = closing(Sshd(tmp_path / "few", f"ForceCommand ulimit -n 256; exec {program} {flags}"))
    for index in range(300):
        (runs / str(index)).mkdir()
        (runs / str(index) / "metrics.csv").write_text("step,loss\n1,2\n2,1\n")
    listed = cli("list", "--json", "--ssh-config", server.config, f"cluster:{runs}")
    assert (listed.status, [run["step"] for run in listed.json]) == (0, [2] * 300)


@only_openssh
@pytest.mark.parametrize("route", ["ProxyJump gate,gate2", "ProxyCommand ssh -F {config} -W %h:%p gate"])
def test_closing_never_ends_the_users_session_at_a_jump_host(sshd, runs, follow, tmp_path_factory, route):
    shared = sshd.entry("gate gate2", "ControlMaster auto", f"ControlPath {tmp_path_factory.mktemp('m')}/%n")
    sshd.config.write_text(shared + sshd.entry("inner", route.format(config=sshd.config)))
    update = follow(f"inner:{write_cryo(runs)}")
    update()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["ssh", "-F", sshd.config, "gate", "echo in; cat"], **pipes) as theirs:
        assert theirs.stdout.readline() == "in\n"
        update.session.close()
        logins = sshd.logins
        update()  # now through their master
        update.session.close()
        assert sshd.logins - logins == (2 if "gate2" in route else 1)
        assert theirs.communicate("still here")[0] == "still here"
