"""Reads the user's ssh configuration with `ssh -G`, and builds the options for each hop to a host.

ssh does not pass its options on to jump hosts, so those are started with an explicit ProxyCommand.
"""

import os
import re
import shlex
import socket
import subprocess
from collections.abc import Sequence

from expmonitor.remote.failures import LinkError, Remedy
from expmonitor.remote.ssh.shell import NO_WINDOW

_READ_SECONDS = 15.0  # `Match exec` and `CanonicalizeHostname` can wait on the network


def dump_settings(arguments: Sequence[str]) -> tuple[dict[str, str], str]:
    """Return ssh's settings by lower-case keyword, with a line for each value, or else none and ssh's complaint."""
    try:
        dumped = subprocess.run(
            ["ssh", "-G", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_READ_SECONDS,
            start_new_session=True,
            creationflags=NO_WINDOW,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return {}, str(error)
    settings: dict[str, str] = {}
    for key, _, value in (line.partition(" ") for line in os.fsdecode(dumped.stdout).splitlines()):
        settings[key] = f"{settings[key]}\n{value}" if key in settings else value
    return settings, os.fsdecode(dumped.stderr).strip()


def settings_for(arguments: Sequence[str]) -> dict[str, str]:
    """Return ssh's settings. If ssh fails, return none: the login then reports the cause."""
    return dump_settings(arguments)[0]


def find_master(settings: dict[str, str]) -> str | None:
    """Return the socket path of the user's own ControlMaster, if one is listening."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(settings["controlpath"])
        except (KeyError, OSError):
            return None
    return settings["controlpath"]


def escape_tokens(text: str) -> str:
    """Escape text for an option in which ssh expands % tokens."""
    return text.replace("%", "%%")


_MAX_JUMPS = 8
_HOP_OPTIONS = (
    "ControlPersist=no",
    "LogLevel=DEBUG1",  # the only level that tells how far a login has come
    "NumberOfPasswordPrompts=4",  # it counts stages as well as tries; we end ssh at the first refusal
    # Their product also bounds each wait during a login, so it is our own clock that notices a dead link.
    "ServerAliveInterval=15",
    "ServerAliveCountMax=24",
    "RemoteCommand=none",
    "RequestTTY=no",
    "PermitLocalCommand=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
)
_STAGE_LINES = "LogVerbose=*:userauth():*,*:userauth_kbdint():*,*:input_userauth_info_req():*"  # see SshLog
_DIRECT, _PROXIED = "ConnectTimeout=15", "ConnectTimeout=86400"  # the timeout keeps running while a jump host prompts
_JUMP = re.compile(r"(?:ssh://)?(?:(.*)@)?\[?(.*?)\]?(?::(\d+))?")
PLAIN_SSH = re.compile(r"(?:exec\s+)?(?:\S*[/\\])?ssh(?:\.exe)?(?=\s)")


def _option_args(*options: str) -> list[str]:
    return [word for option in options for word in ("-o", option)]


def route_options(settings: dict[str, str], config: Sequence[str], can_ask: bool, depth: int = 0) -> list[str]:
    """Return the ssh options for a host and its jump hosts. Put them first, since ssh uses an option's first value."""
    common = _option_args(*_HOP_OPTIONS)
    if "logverbose" in settings:  # since OpenSSH 8.5
        common += _option_args(_STAGE_LINES)
    if not can_ask:
        common += _option_args("BatchMode=yes")  # else ssh sends an empty password
    proxy = settings.get("proxycommand", "")
    if jumps := settings.get("proxyjump"):
        proxy = _jump_command(jumps, config, can_ask, depth + 1)
    elif program := PLAIN_SSH.match(proxy):
        ours = shlex.join([*common, *_option_args(_PROXIED, "ControlMaster=no")])
        proxy = f"{program[0]} {ours}{proxy[program.end() :]}"
    return common + (_option_args(_PROXIED, f"ProxyCommand={proxy}") if proxy else _option_args(_DIRECT))


def last_jump(jumps: str, depth: int) -> tuple[str, str, str, str]:
    """Split a ProxyJump value into its earlier hops and the user, host and port of the last. Absent parts are empty."""
    earlier, _, last = jumps.rpartition(",")
    parts = _JUMP.fullmatch(last)
    if not parts or depth > _MAX_JUMPS:
        raise LinkError(f"{last}: the jump hosts form a loop. Fix ProxyJump in your ssh config.", Remedy.STOP)
    user, host, port = parts.groups("")
    return earlier, user, host, port


def _jump_command(jumps: str, config: Sequence[str], can_ask: bool, depth: int) -> str:
    """Return the ProxyCommand equivalent of ProxyJump. It is never a master, which the user's sessions might share."""
    earlier, user, host, port = last_jump(jumps, depth)
    arguments = [*config, *(["-l", user] if user else []), *(["-p", port] if port else [])]
    settings = settings_for([*arguments, *(["-J", earlier] if earlier else []), "--", host])
    sharing = ["-o", "ControlMaster=no", "-S", escape_tokens(find_master(settings) or "none")]
    command = shlex.join(["ssh", *route_options(settings, config, can_ask, depth), *sharing, *arguments])
    return f"{escape_tokens(command)} -W '[%h]:%p' -- {escape_tokens(shlex.quote(host))}"
