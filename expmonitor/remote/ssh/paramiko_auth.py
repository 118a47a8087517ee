"""Authenticates to one host with paramiko: by the agent, key files, keyboard-interactive prompts and passwords.

No answer is used twice, and nothing more is tried once a password, a code or a push has been refused.
"""

import os
import re
import threading
from base64 import b64decode
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.pkey import UnknownKeyType

from expmonitor.remote.failures import DENIED, LinkError, Remedy
from expmonitor.remote.ssh.config_files import HostSettings
from expmonitor.remote.ssh.login import Progress, Stage
from expmonitor.remote.ssh.prompts import printable

_SWITCHES = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}
_MAX_STAGES = 8
_environment_lock = threading.Lock()


class Authentication:
    """Takes one connection through all the stages of authentication that its server requires."""

    def __init__(
        self,
        transport: paramiko.Transport,
        settings: HostSettings,
        progress: Progress,
        ask: Callable[[str], str],
        loaded: dict[Path, paramiko.PKey],
    ) -> None:
        self._transport, self._settings, self._progress, self._ask = transport, settings, progress, ask
        self._user = settings["user"]
        self._loaded = loaded  # the keys that this login has read, which its jump hosts share
        self._was_challenged = False  # the server has prompted or sent instructions in this stage
        self._skipped: list[str] = []  # why keys could not be used

    def run(self) -> None:
        """Authenticate, or raise `LinkError` if the server refuses."""
        settings, self._progress.stage = self._settings, Stage.AUTHENTICATING
        wanted = settings.get("preferredauthentications", ",".join(_SWITCHES)).split(",")
        wanted = [method for method in wanted if method in _SWITCHES and settings.is_on(_SWITCHES[method], "yes")]
        if settings.is_on("batchmode"):
            wanted = [method for method in wanted if method == "publickey"]
        try:
            offered = self._attempt(lambda: self._transport.auth_none(self._user), keep_offer=True)
            with closing(self._keys()) as self._untried_keys:
                for _ in range(_MAX_STAGES):
                    if self._transport.is_authenticated():
                        return
                    offered = self._pass_stage(wanted, wanted if offered is None else offered)
        except paramiko.SSHException as error:
            if self._progress.method != "publickey":
                raise
            self._skipped.append(
                f"If your agent has many keys, set IdentityFile and IdentitiesOnly. (paramiko: {error})"
            )
        raise self._denied()

    def _denied(self) -> LinkError:
        details = printable(" ".join([self._progress.instructions[-200:], *self._skipped])).strip()
        return self._settings.error(f"{DENIED} {details}".strip(), Remedy.LOGIN)

    def _attempt(self, request: Callable[[], list[str]], keep_offer: bool = False) -> list[str] | None:
        """Make one request. Return the methods that the server still requires, or None if it refused."""
        try:
            return request()
        except paramiko.AuthenticationException as error:
            if not self._transport.is_active():
                raise
            return getattr(error, "allowed_types", None) if keep_offer else None
        finally:
            if banner := self._transport.get_banner():
                self._progress.unshown.append(banner.decode(errors="replace"))

    def _pass_stage(self, wanted: list[str], offered: list[str]) -> list[str]:
        """Pass one stage by the first method that works, and return the methods that are offered for the next."""
        for method in (method for method in wanted if method in offered):
            self._progress.method, self._was_challenged = method, False
            for request in self._requests(method):
                if (remaining := self._attempt(request)) is not None:
                    return remaining
            if self._was_challenged:
                raise self._denied()
        self._skipped.append(f"(The server accepts: {', '.join(offered)}.)")
        raise self._denied()

    def _requests(self, method: str) -> Iterator[Callable[[], list[str]]]:
        transport, user = self._transport, self._user
        if method == "publickey":
            for key in self._untried_keys:
                yield partial(transport.auth_publickey, user, key)
        elif method == "keyboard-interactive":
            yield partial(transport.auth_interactive, user, self._respond)
        else:
            password, self._was_challenged = self._ask(f"{user}@{self._settings.alias}'s password: "), True
            yield partial(transport.auth_password, user, password, fallback=False)  # else it is sent again as a code

    def _respond(self, title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
        self._was_challenged = True
        self._progress.unshown.extend(filter(None, (title, instructions)))
        return [self._ask(f"({self._user}@{self._settings.alias}) {prompt}") for prompt, _ in prompts]

    def _keys(self) -> Generator[paramiko.PKey, None, None]:
        """Yield each key once: the agent's, then plain files, and last the files that need a passphrase."""
        files = {path: _decoded(path) for path in self._settings.paths("identityfile") if path.is_file()}
        with closing(self._agent()) as agent:
            held = [(key, (key.inner_key or key).asbytes()) for key in agent.get_keys()]
            named = [key for key, blob in held if any(blob in contents for contents in files.values())]
            others = [key for key, _ in held if key not in named and not self._settings.is_on("identitiesonly")]
            for key in named + others:
                key.inner_key = None  # otherwise paramiko drops the key's certificate
                yield key
        unheld = [path for path, contents in files.items() if not any(blob in contents for _, blob in held)]
        locked = [path for path in unheld if re.search(b"ENCRYPTED|\\x06bcrypt", files[path])]
        for path in sorted(unheld, key=locked.__contains__):
            if loaded := self._loaded.get(path) or self._load(path, path in locked):
                self._loaded[path] = loaded
                yield from self._with_certificates(loaded, path)

    def _agent(self) -> paramiko.Agent:
        """Connect to the agent that IdentityAgent names, or else to the system's, which on Windows may be Pageant."""
        if not self._settings.is_on("identityagent", "yes"):
            return _NoAgent()
        # paramiko takes the agent's address only from the environment.
        with _environment_lock, suppress(OSError, paramiko.SSHException):
            before = os.environ.get("SSH_AUTH_SOCK", "")
            try:
                if self._settings.get("identityagent", "SSH_AUTH_SOCK") != "SSH_AUTH_SOCK":
                    os.environ["SSH_AUTH_SOCK"] = str(self._settings.paths("identityagent")[0])
                return paramiko.Agent()
            finally:
                if os.environ.get("SSH_AUTH_SOCK", "") != before:
                    os.environ["SSH_AUTH_SOCK"] = before
        return _NoAgent()

    def _load(self, path: Path, is_locked: bool) -> paramiko.PKey | None:
        """Read a private key, asking up to three times for its passphrase. An empty answer skips the key."""
        prompt = f"Enter passphrase for key '{path}' (or nothing to skip it): "
        for attempt in range(3 if is_locked else 1):
            if is_locked and self._settings.is_on("batchmode"):
                break
            hint = "That passphrase did not unlock the key.\n" if attempt else ""
            passphrase = self._ask(hint + prompt) if is_locked else ""
            if is_locked and not passphrase:
                return None
            with suppress(OSError, ValueError, TypeError, UnsupportedAlgorithm, paramiko.SSHException, UnknownKeyType):
                return paramiko.PKey.from_path(path, passphrase.encode() or None)
        self._skipped.append(f"paramiko could not {'unlock' if is_locked else 'read'} the key {path}.")
        return None

    def _with_certificates(self, key: paramiko.PKey, path: Path) -> Iterator[paramiko.PKey]:
        """Yield the key with each certificate that is for it, and then without one."""
        key.public_blob = None
        for certificate in self._settings.paths("certificatefile") or [Path(f"{path}-cert.pub")]:
            if key.asbytes()[-32:] in _decoded(certificate):
                key.load_certificate(str(certificate))
                yield key
        key.public_blob = None
        yield key


class _NoAgent(paramiko.Agent):
    """An agent that holds no keys."""

    def __init__(self) -> None:
        paramiko.agent.AgentSSH.__init__(self)


def _decoded(path: Path) -> bytes:
    """Return a key file and its .pub file, both raw and decoded. The public key in them needs no passphrase."""
    contents = b""
    for each in (path, Path(f"{path}.pub")):
        with suppress(OSError, ValueError, IndexError):
            text = each.read_bytes()
            contents += text
            contents += b64decode(text.split(b"-----")[2] if text.startswith(b"-----") else text.split()[1])
    return contents
