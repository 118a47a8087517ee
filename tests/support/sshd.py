"""OpenSSH's own server on loopback, with keys and a client config of its own."""

import getpass
import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from support import descendants, eventually, free_port, listening, program


def make_key(path, passphrase=""):
    if sys.platform == "win32":
        pytest.skip("the tests' sshd does not run on Windows")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path


class Sshd:
    def __init__(self, folder, *options, sftp="internal-sftp"):
        self.folder, self.port, self.process = folder, free_port(), None
        folder.mkdir(parents=True, exist_ok=True)
        self.key, self.host_key = make_key(folder / "key"), make_key(folder / "host_key")
        self.config, self.log = folder / "ssh_config", folder / "log"
        public = (folder / "host_key.pub").read_text()
        (folder / "known_hosts").write_text(f"testhost {public}")
        lines = [
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {folder}/key.pub",
            "PidFile none",
            "StrictModes no",
            "UsePAM no",
            "PasswordAuthentication no",
            "KbdInteractiveAuthentication no",
            "MaxStartups 100",
            *([f"Subsystem sftp {sftp}"] if sftp else []),
            *options,
            # Unless an option has set them: commands run none of the user's own login scripts, and reach no cluster.
            f'SetEnv "HOME={folder}" SLURM_CONF={os.devnull}',
        ]
        (folder / "sshd_config").write_text("\n".join(lines) + "\n")
        self.config.write_text(self.entry("cluster"))
        self.start()

    def entry(self, alias, *options, port=None):
        """A block for an ssh config. The first value of an option counts, so `options` override."""
        lines = [
            *options,
            "HostName 127.0.0.1",
            f"Port {port or self.port}",
            f"User {getpass.getuser()}",
            *([] if any("IdentityFile" in option for option in options) else [f"IdentityFile {self.key}"]),
            "IdentitiesOnly yes",
            "IdentityAgent none",
            "HostKeyAlias testhost",
            f"UserKnownHostsFile {self.folder}/known_hosts",
            "GlobalKnownHostsFile /dev/null",
            "KexAlgorithms curve25519-sha256",
        ]
        return f"Host {alias}\n" + "".join(f"  {line}\n" for line in lines)

    def start(self):
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        self.process = subprocess.Popen([program("sshd"), "-D", "-f", self.folder / "sshd_config", "-E", self.log])
        eventually(lambda: listening(self.port))

    def stop(self):
        """With its open connections."""
        if self.process.poll() is None:
            for pid in [*descendants(self.process.pid), self.process.pid]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()

    @property
    def logins(self):
        return self.log.read_text().count("Accepted publickey")

    @property
    def refusals(self):
        return self.log.read_text().count("by authenticating user")
