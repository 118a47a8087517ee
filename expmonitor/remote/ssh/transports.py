"""Chooses the SSH client that makes a login."""

import os
import shutil
import sys
from typing import NamedTuple

from expmonitor.model.location import Location
from expmonitor.remote.failures import LinkError, Remedy
from expmonitor.remote.ssh.login import Login
from expmonitor.remote.ssh.openssh import OpenSshLogin

TRANSPORTS = ("auto", "openssh", "paramiko")


class SshClient(NamedTuple):
    """The user's choice of ssh config file and transport. None stands for the default."""

    config: str | None = None
    transport: str | None = None

    def new_login(self, location: Location) -> Login:
        """Return a login that is not yet open. The choice never depends on how an earlier login went."""
        name, transport = location.machine, self.transport or os.environ.get("EXPMONITOR_TRANSPORT") or "auto"
        if transport not in TRANSPORTS:
            raise LinkError(
                f"{name}: the transport {transport!r} is unknown. Use {', '.join(TRANSPORTS)}.", Remedy.STOP
            )
        obstacle = "" if shutil.which("ssh") else "no ssh program was found"
        if sys.platform == "win32":
            obstacle = "the openssh transport does not work on Windows, whose ssh cannot share a connection"
        if transport != "paramiko" and not obstacle:
            return OpenSshLogin(location, self.config)
        if transport == "openssh":
            raise LinkError(f"{name}: {obstacle}. Use --transport paramiko.", Remedy.STOP)
        from expmonitor.remote.ssh.paramiko_login import ParamikoLogin  # paramiko is slow to import

        return ParamikoLogin(location, self.config)
