"""What the paramiko transport does itself, and OpenSSH leaves to ssh: the config, host keys and the choice of keys."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
from support import eventually
from support.sshd import Sshd, make_key
from support.two_factor import CODE, PASSWORD, typed
from support.writers import write_cryo

import expmonitor
from expmonitor.model.location import parse_location
from expmonitor.remote.failures import LinkError, Remedy
from expmonitor.remote.ssh import tunnel
from expmonitor.remote.ssh.config_files import HostSettings
from expmonitor.remote.ssh.sftp import SftpConnection
from expmonitor.remote.ssh.shell import NoAnswer, Shell
from expmonitor.remote.ssh.transports import SshClient

RELAY = """
import os, socket, sys, threading
link = socket.create_connection((sys.argv[1], int(sys.argv[2])))
send = lambda: [link.sendall(data) for data in iter(lambda: os.read(0, 65536), b"")]
threading.Thread(target=send, daemon=True).start()
for data in iter(lambda: link.recv(65536), b""):
    os.write(1, data)
"""


@pytest.fixture
def no_ssh(tmp_path, monkeypatch):
    """Gives a context in which the PATH has no programs."""

    @contextmanager
    def hidden():
        with monkeypatch.context() as patch:
            patch.setenv("PATH", str(tmp_path / "nothing"))
            yield

    return hidden


@pytest.fixture
def log_in(closing):
    """Logs in with paramiko, giving these answers. `log_in.prompts` has the prompts."""

    def connect(server, *answers, host="cluster"):
        def ask(host, prompt):
            connect.prompts.append(prompt)
            return answers[len(connect.prompts) - 1]

        connect.prompts = []
        connection = closing(SftpConnection(SshClient(str(server.config), "paramiko")))
        connection.open(parse_location(f"{host}:"), ask)
        assert connection.sftp.real_path(["/"]) == ["/"]
        return connection

    return connect


def keygen(*words):
    subprocess.run(["ssh-keygen", "-q", *words], check=True, capture_output=True)


def public(key):
    return key.with_name(f"{key.name}.pub").read_text()


def test_the_main_job_with_no_ssh_on_the_path(sshd, runs, closing, tmp_path):
    gates = [closing(Sshd(tmp_path / name)) for name in ("gate", "gate2")]
    entries = gates[0].entry("gate") + gates[1].entry("gate2") + sshd.entry("cluster", "ProxyJump gate,gate2")
    (tmp_path / "included").write_text(entries)
    sshd.config.write_text(f"Include {tmp_path}/incl*\n")
    command = [sys.executable, "-m", "expmonitor", "list", "--json", f"cluster:{write_cryo(runs)}"]
    listed = subprocess.run(command, env=os.environ | {"PATH": str(runs)}, capture_output=True, text=True)
    assert (listed.returncode, listed.stderr) == (0, "") and '"step": 20' in listed.stdout
    assert [server.logins for server in (*gates, sshd)] == [1, 1, 1]


def test_the_choice_of_transport(sshd, runs, cli, monkeypatch):
    """Only paramiko refuses this setting, which shows the transport that was taken."""
    sshd.config.write_text(sshd.entry("cluster", "RevokedHostKeys /dev/null"))
    place = f"cluster:{write_cryo(runs)}"
    assert cli("sync", place).status == 0
    assert "cannot honour RevokedHostKeys" in cli("sync", place, "--transport", "paramiko").err
    with pytest.raises(expmonitor.MonitorError, match="cannot honour RevokedHostKeys"):
        expmonitor.open(place, transport="paramiko")
    monkeypatch.setenv("EXPMONITOR_TRANSPORT", "paramiko")
    assert "cannot honour" in cli("sync", place).err and sshd.logins == 1
    assert cli("sync", place, "--transport", "openssh").status == 0
    monkeypatch.setenv("EXPMONITOR_TRANSPORT", "putty")
    assert "'putty' is unknown" in cli("sync", place).err


def test_openssh_does_not_import_paramiko(sshd, runs):
    script = "import sys, expmonitor; expmonitor.open(sys.argv[1]).close(); assert 'paramiko' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, f"cluster:{write_cryo(runs)}"], check=True)


CONFIG = """
# Host commented
Host a* !ab
  Include {folder}/inner*
  Port=2201 # a comment
Host never
  Include {folder}/never
Match originalhost ab,zz !user nobody
  HostName "%h.example.invalid"
  ProxyCommand relay %h "%p"
  ProxyJump ignored
Match host *.example.invalid exec "test %n = ab"
  User matched
  IdentityFile "~/my keys/%r"
Match exec "exit 1"
  Port 1
Match final host inner.invalid
  HostKeyAlias second-pass
Host *
  user = fallback
  IDENTITYFILE ~/last
  ProxyJump gate
"""


@pytest.mark.parametrize("alias", ["aa", "ab", "other"])
def test_our_reading_of_a_config_agrees_with_sshs(sshd, tmp_path, monkeypatch, alias):
    sshd.config.write_text(CONFIG.format(folder=tmp_path))
    (tmp_path / "inner1").write_text("HostName inner.invalid\nHost nothing\nPort 7\n")
    (tmp_path / "never").write_text("Host *\nPort 9\n")
    theirs = HostSettings(str(sshd.config), alias)
    monkeypatch.setattr(shutil, "which", lambda name: None)
    ours = HostSettings(str(sshd.config), alias)
    for key in ("hostname", "port", "user", "proxyjump", "proxycommand", "hostkeyalias"):
        assert ours.get(key) == theirs.get(key), key
    assert list(dict.fromkeys(ours.paths("identityfile"))) == theirs.paths("identityfile")
    # The final pass matches Host patterns against the HostName, which gives ab its port.
    assert (ours["port"], ours["user"]) == {"aa": ("2201", "fallback"), "ab": ("2201", "matched")}.get(
        alias, ("22", "fallback")
    )


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("KnownHostsCommand /bin/true", "KnownHostsCommand"),
        ("CanonicalizeHostname yes", "CanonicalizeHostname"),
        ("Match localnetwork 127.0.0.0/8", "Match localnetwork"),
        ("Ciphers chacha20-poly1305@openssh.com", "Ciphers"),
        ("HostKeyAlgorithms -*", "HostKeyAlgorithms"),
    ],
)
def test_a_setting_that_is_unsafe_to_ignore_is_refused_by_name(sshd, log_in, no_ssh, line, named):
    sshd.config.write_text(sshd.entry("cluster", line))
    with no_ssh(), pytest.raises(LinkError, match=f"cannot honour {named}") as refusal:
        log_in(sshd)
    assert (refusal.value.remedy, sshd.logins) == (Remedy.STOP, 0)


def test_a_proxy_command_carries_the_login_or_gives_its_reason(sshd, log_in, tmp_path):
    (tmp_path / "relay.py").write_text(RELAY)
    relay = shlex.join([sys.executable, str(tmp_path / "relay.py")])
    sshd.config.write_text(sshd.entry("cluster", f"ProxyCommand {relay} %h %p"))
    log_in(sshd)
    sshd.config.write_text(sshd.entry("cluster", "ProxyCommand echo the VPN is down >&2"))
    with pytest.raises(LinkError, match="the VPN is down"):
        log_in(sshd)


@pytest.mark.parametrize(
    ("lines", "options", "refusal"),
    [
        ("# a comment\ndamaged\n|1|x ssh-ed25519 !\n@cert-authority * {other}other,test*st {key}", (), ""),
        ("testhost {other}testhost {key}", (), ""),
        ("[127.0.0.1]:{port} {key}", ("by address",), ""),
        ("127.0.0.1 {key}", ("by address",), ""),
        ("[127.0.0.1]:{port} {other}127.0.0.1 {key}", ("by address",), "has changed"),
        ("test* {other}", ("StrictHostKeyChecking no",), "has changed"),
        ("testhost {key}@revoked * {key}", (), "revoked"),
        ("*,!testhost {key}", ("StrictHostKeyChecking yes",), "StrictHostKeyChecking"),
        ("", ("StrictHostKeyChecking accept-new",), ""),
    ],
)
def test_known_hosts(sshd, log_in, tmp_path, lines, options, refusal):
    keys = {"key": public(sshd.host_key), "other": public(make_key(tmp_path / "other"))}
    (sshd.folder / "known_hosts").write_text(lines.format(port=sshd.port, **keys))
    by_address = sshd.entry("cluster").replace("HostKeyAlias testhost", "")
    sshd.config.write_text(by_address if "by address" in options else sshd.entry("cluster", *options))
    if refusal:
        with pytest.raises(LinkError, match=refusal):
            log_in(sshd)
    else:
        log_in(sshd)
    assert (log_in.prompts, sshd.logins) == ([], 0 if refusal else 1)


def test_an_accepted_key_is_shown_and_saved_as_ssh_would(sshd, log_in):
    known = sshd.folder / "known_hosts"
    known.write_text("# no line end")
    sshd.config.write_text(sshd.entry("cluster", "HashKnownHosts yes"))
    with pytest.raises(LinkError, match="not accepted"):
        log_in(sshd, "no")
    assert known.read_text() == "# no line end"
    log_in(sshd, "yes")
    assert subprocess.check_output(["ssh-keygen", "-lf", sshd.host_key], text=True).split()[1] in log_in.prompts[0]
    assert "testhost" not in known.read_text()
    keygen("-F", "testhost", "-f", known)
    known.write_text(f"testhost {public(sshd.host_key)}")
    keygen("-H", "-f", known)
    log_in(sshd)


def test_the_server_is_asked_for_the_kind_of_key_that_is_known(tmp_path, closing, log_in):
    keygen("-t", "rsa", "-b", "2048", "-N", "", "-f", rsa := tmp_path / "rsa")
    server = closing(Sshd(tmp_path / "two", f"HostKey {rsa}"))
    (server.folder / "known_hosts").write_text(f"testhost {public(rsa)}")
    log_in(server)


@pytest.mark.parametrize(
    ("signing", "lines", "refusal"),
    [
        ("-n testhost", "@cert-authority test* {authority}", ""),
        ("-n elsewhere", "@cert-authority * {authority}", "not known"),
        ("-n testhost -V -2d:-1d", "@cert-authority * {authority}", "not known"),
        ("-n testhost", "@cert-authority * {other}", "not known"),
        ("-n testhost", "@cert-authority * {authority}@revoked * {authority}", "revoked"),
    ],
)
def test_a_host_certificate(tmp_path, closing, log_in, signing, lines, refusal):
    authority, key = make_key(tmp_path / "authority"), make_key(tmp_path / "signed")
    keygen("-s", authority, "-h", "-I", "host", *signing.split(), key)
    server = closing(Sshd(tmp_path / "certified", f"HostKey {key}", f"HostCertificate {key}-cert.pub"))
    (server.folder / "known_hosts").write_text(lines.format(authority=public(authority), other=public(server.key)))
    server.config.write_text(server.entry("cluster", "StrictHostKeyChecking yes"))
    if refusal:
        with pytest.raises(LinkError, match=refusal):
            log_in(server)
    else:
        log_in(server)


@pytest.fixture
def agent(tmp_path_factory):
    """Gives a function that adds a key to a new agent, and returns the agent's socket."""
    path = tmp_path_factory.mktemp("a") / "s"

    def add(key):
        subprocess.run(["ssh-add", "-q", key], env=os.environ | {"SSH_AUTH_SOCK": str(path)}, check=True)
        return path

    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as process:
        eventually(path.exists)
        yield add
        process.kill()


@pytest.mark.parametrize("kind", ["ed25519", "rsa"])
@pytest.mark.parametrize("is_in_agent", [False, True])
def test_a_user_certificate(tmp_path, closing, log_in, agent, kind, is_in_agent):
    authority, key = make_key(tmp_path / "authority"), tmp_path / "signed"
    keygen("-t", kind, "-N", "", "-f", key)
    keygen("-s", authority, "-I", "user", "-n", getpass.getuser(), key)
    server = closing(Sshd(tmp_path / "trusting", f"TrustedUserCAKeys {authority}.pub"))
    options = [f"IdentityFile {key}"]
    if is_in_agent:
        options = [f"IdentityAgent {agent(key)}", "IdentitiesOnly no", "IdentityFile none"]
    server.config.write_text(server.entry("cluster", *options))
    log_in(server)


def test_a_key_in_the_agent_needs_no_passphrase(sshd, log_in, agent, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(agent(sshd.key)))
    keygen("-p", "-P", "", "-N", "open sesame", "-f", sshd.key)
    log_in(sshd, "wrong", "open sesame")  # under IdentityAgent none
    assert len(log_in.prompts) == 2
    sshd.config.write_text(sshd.entry("cluster", "IdentityAgent SSH_AUTH_SOCK"))
    log_in(sshd)


@pytest.mark.parametrize("password", [PASSWORD, "wrong"])
def test_a_password_is_never_sent_as_the_code(transport, two_factor, runs, session, password):
    two_factor.password, two_factor.stages = PASSWORD, [typed("Code: ", CODE)]
    with two_factor.config.open("a") as config:
        config.write(" PreferredAuthentications password,keyboard-interactive\n")
    answers = iter([password, CODE])
    failures = session(f"secure:{write_cryo(runs)}").update_asking(lambda host, prompt: next(answers))
    assert (len(failures), two_factor.answers) == ((0, [PASSWORD, CODE]) if password == PASSWORD else (1, ["wrong"]))


def test_scripts_share_the_login_and_are_timed(sshd, log_in):
    connection = log_in(sshd)
    shell = Shell(connection.shell_command())
    assert shell.run("echo $((6 * 7)); echo oh >&2", 20) == ("42\n", "oh\n")
    with pytest.raises(NoAnswer, match="did not answer"):
        shell.run("while echo >&2; do sleep 0.1; done", 0.3)
    assert len(shell.run("head -c 3000000 /dev/zero", 20)[0]) == 3_000_000 and sshd.logins == 1
    connection.close()
    assert connection.shell_command() is None


def test_a_tunnel_on_a_loopback_port_serves_no_other_process(sshd, closing, monkeypatch):
    monkeypatch.setattr(tunnel, "_HAS_UNIX_SOCKETS", False)
    opened = closing(tunnel.Tunnel(SshClient(str(sshd.config), "paramiko").new_login(parse_location("cluster:"))))
    opened.open(f"127.0.0.1:{sshd.port}", None)
    address = "127.0.0.1", int(opened.address.partition(":")[2])
    script = f"import socket; print(socket.create_connection({address}).recv(4))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "b''\n"
    with socket.create_connection(address) as ours:
        assert ours.recv(4) == b"SSH-"


def test_a_key_is_unlocked_once_for_a_host_and_its_jump_host(sshd, log_in):
    keygen("-p", "-P", "", "-N", "open sesame", "-f", sshd.key)
    sshd.config.write_text(sshd.entry("gate") + sshd.entry("cluster", "ProxyJump gate"))
    for logins in (2, 4):  # the next login asks again
        log_in(sshd, "open sesame")
        assert (len(log_in.prompts), sshd.logins) == (1, logins)


def test_a_wrong_passphrase_is_reported_in_the_next_prompt(sshd, log_in):
    keygen("-p", "-P", "", "-N", "open sesame", "-f", sshd.key)
    log_in(sshd, "wrong", "open sesame")
    assert ["did not unlock" in prompt for prompt in log_in.prompts] == [False, True]


def test_a_changed_key_can_be_removed_without_ssh_keygen(sshd, log_in, tmp_path):
    known, old = sshd.folder / "known_hosts", public(make_key(tmp_path / "old"))
    known.write_text(f"# a comment\n\nelsewhere {old}testhost {old}")
    keygen("-H", "-f", known)
    with pytest.raises(LinkError, match="has changed") as refusal:
        log_in(sshd)
    lines = known.read_text().splitlines(keepends=True)
    assert f"delete line {len(lines)} of {known}." in str(refusal.value) and "ssh-keygen" not in str(refusal.value)
    known.write_text("".join(lines[:-1]))
    log_in(sshd, "yes")


def test_a_jump_host_that_cannot_reach_the_host_is_named(sshd, log_in, closing, tmp_path):
    gate = closing(Sshd(tmp_path / "gate"))
    sshd.config.write_text(gate.entry("gate") + sshd.entry("cluster", "ProxyJump gate"))
    sshd.stop()
    with pytest.raises(LinkError, match=f"^gate: this jump host could not connect to 127.0.0.1:{sshd.port}") as failure:
        log_in(sshd)
    assert failure.value.remedy == Remedy.RETRY and "ChannelException" not in str(failure.value)
