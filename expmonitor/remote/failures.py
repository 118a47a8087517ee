"""Connection errors: turns ssh's messages into plain ones, and says whether an automatic retry is safe."""

import re
from enum import Enum, auto

from expmonitor.model.errors import MonitorError


class Remedy(Enum):
    """What must happen before the connection is tried again."""

    RETRY = auto()  # a network failure; no login was refused, so an automatic retry is safe
    LOGIN = auto()  # the user must log in; an automatic retry could lock the account
    STOP = auto()  # the configuration or the server must be fixed first


class LinkError(MonitorError):
    """A failure of the connection, rather than of one file."""

    def __init__(self, message: str, remedy: Remedy = Remedy.RETRY) -> None:
        super().__init__(message)
        self.remedy = remedy


class NoSubsystem(LinkError):
    """The login worked, but the server offers no SFTP subsystem."""


NO_SERVER = "expmonitor: no sftp-server"
LOST = "the connection was lost. Check your network or VPN."
UNREACHABLE = "it does not answer. Check your network or VPN."
DENIED = "the login was denied. Check the user name and the key, password or code, then log in again."
CANCELLED = "the login was cancelled."
NEEDS_USER = "it asks for a login. Log in to go on."
UNKNOWN_HOST = "unknown host. Check the name, your ssh config, and your network or VPN."
REFUSED = "the connection was refused. Check the port, and that an SSH server runs there."
KEY_CHANGED = "its host key has changed, so the connection was stopped. Ask the site whether that is expected; if so,"

# ssh gives its reason only on standard error. The first match counts.
_REASONS = (
    (
        "REMOTE HOST IDENTIFICATION HAS CHANGED|REVOKED HOST KEY",
        f"{KEY_CHANGED} remove the old key with ssh-keygen -R.",
        Remedy.STOP,
    ),
    (
        "Host key verification failed",
        "its host key is not known and was not accepted. Connect once with ssh and check the key.",
        Remedy.LOGIN,
    ),
    ("Permission denied \\(|Permission denied, please|Too many authentication failures", DENIED, Remedy.LOGIN),
    (
        "jumphost loop|Bad configuration option|bad configuration|Can't open user config|Bad owner or permissions",
        "ssh cannot use its configuration. Fix the file that it names.",
        Remedy.STOP,
    ),
    (
        NO_SERVER,
        "SFTP is turned off, and no sftp-server program was found there. Ask the site to enable SFTP.",
        Remedy.STOP,
    ),
    ("Could not resolve hostname", UNKNOWN_HOST, Remedy.RETRY),
    ("Connection refused", REFUSED, Remedy.RETRY),
    ("timed out|No route to host|Network is unreachable|not responding", UNREACHABLE, Remedy.RETRY),
    ("Connection (closed|reset)|closed by remote host|Broken pipe|stdio forwarding failed", LOST, Remedy.RETRY),
)


def explain(host: str, output: str, reason: str, remedy: Remedy, authenticating: bool = False) -> LinkError:
    """Return the error that ssh's `output` describes, or one with `reason` and `remedy` if it names no known cause."""
    if "subsystem request failed" in output:
        return NoSubsystem(f"{host}: SFTP is turned off. Ask the site to enable it.", Remedy.STOP)
    lines = [line.strip(" @\r") for line in output.splitlines() if line.strip(" @\r")]
    quoted = lines[-1:]
    for pattern, known_reason, its_remedy in _REASONS:
        if matching := [line for line in lines if re.search(pattern, line)]:
            reason, remedy, quoted = known_reason, its_remedy, matching[-1:] if pattern != NO_SERVER else []
            break
    else:
        remedy = Remedy.RETRY if authenticating else remedy
    if authenticating and remedy == Remedy.RETRY:  # the server may have counted it as a failure
        reason, remedy = "the login was interrupted before it was approved. Log in to try again.", Remedy.LOGIN
    return LinkError(
        f"{host}: {reason}" + "".join(f" (ssh: {line.removeprefix('ssh: ')[:200]})" for line in quoted), remedy
    )
