"""Resolves a host's ssh settings for the paramiko transport: with `ssh -G`, or from the files where there is no ssh.

paramiko's own parser ignores Include, and takes Match criteria that it does not know as true.
"""

import getpass
import glob
import os
import re
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from expmonitor.remote.failures import LinkError, Remedy
from expmonitor.remote.ssh.config import dump_settings
from expmonitor.remote.ssh.shell import LocalProcess

_PROGRAM_DATA = os.environ.get("PROGRAMDATA", "C:/ProgramData")
_SYSTEM = Path(_PROGRAM_DATA, "ssh") if sys.platform == "win32" else Path("/etc/ssh")
_WORD = re.compile(r"""#.*|((?:"[^"]*"|'[^']*'|\\ |\S)+)""")
_SYNONYMS = {"challengeresponseauthentication": "kbdinteractiveauthentication"}
_DEFAULTS = {
    "port": "22",
    "identityfile": "~/.ssh/id_rsa\n~/.ssh/id_ecdsa\n~/.ssh/id_ed25519",
    "userknownhostsfile": "~/.ssh/known_hosts ~/.ssh/known_hosts2",
    "globalknownhostsfile": f"{_SYSTEM / 'ssh_known_hosts'} {_SYSTEM / 'ssh_known_hosts2'}",
}
# Ignoring one of these would trust other keys, or connect by another route or to another host, than the user intends.
_UNSUPPORTED = ("RevokedHostKeys", "KnownHostsCommand", "ProxyUseFdpass", "BindInterface", "RefuseConnection")


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a name matches one of ssh's wildcard patterns, and none of those that are negated with `!`."""
    expressions = {each: re.escape(each.lstrip("!")).replace(r"\*", ".*").replace(r"\?", ".") for each in patterns}
    matching = [pattern for pattern, expression in expressions.items() if re.fullmatch(expression, name)]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def split_words(text: str) -> list[str]:
    """Split a value at unquoted spaces, and drop a trailing comment. The backslashes of Windows paths are kept."""
    words = filter(None, _WORD.findall(text))
    return [re.sub(r""""([^"]*)"|'([^']*)'|\\( )""", r"\1\2\3", word) for word in words]


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield the lower-case keyword and the rest of each line of a config file, if it exists."""
    text = os.fsdecode(path.read_bytes().removeprefix(b"\xef\xbb\xbf")) if path.is_file() else ""
    for keyword, rest in re.findall(r"(?m)^[ \t]*(\w+)[ \t]*=?(.*)", text):
        yield keyword.lower(), rest.strip()


def _included(patterns: Iterable[str], folder: Path) -> list[Path]:
    return [Path(name) for each in patterns for name in sorted(glob.glob(str(folder / os.path.expanduser(each))))]


def host_aliases(config: str | None) -> list[str]:
    """Return the host names, other than patterns, in an ssh config and the files that it includes."""
    home = Path("~/.ssh").expanduser()
    files, names = [Path(config) if config else home / "config"], list[str]()
    for path in files:
        for keyword, rest in _lines(path):
            if keyword == "include":
                files.extend(file for file in _included(split_words(rest), home) if file not in files)
            elif keyword == "host":
                names.extend(word for word in split_words(rest) if not re.search(r"[*?!]", word))
    return list(dict.fromkeys(names))


class HostSettings(dict[str, str]):
    """The settings for one host, by lower-case keyword. A keyword with several values has a line for each."""

    def __init__(self, config: str | None, alias: str, user: str = "", port: str = "", jumps: str = "") -> None:
        """Resolve the settings. Raise `LinkError` if the config is unusable, or has one that is unsafe to ignore."""
        given = {key: value for key, value in (("user", user), ("port", port), ("proxyjump", jumps)) if value}
        super().__init__(given)
        self.config, self.alias = config, alias
        if shutil.which("ssh"):
            options = [word for key, value in given.items() for word in ("-o", f"{key}={value}")]
            settings, complaint = dump_settings([*(["-F", config] if config else []), "-T", *options, "--", alias])
            if not settings:
                raise self.error(f"ssh cannot use its configuration. Fix the file that it names. ({complaint[:300]})")
            self.update(settings)
        else:
            self._read_files()
        for keyword in _UNSUPPORTED:
            if self.is_on(keyword.lower()):
                raise self.unsupported(keyword)
        if not (self["port"].isdecimal() and 0 < int(self["port"]) < 65536):
            raise self.error(f"the port {self['port']} is not valid. Fix Port in your ssh config.")

    def error(self, reason: str, remedy: Remedy = Remedy.STOP) -> LinkError:
        """Return an error that names this host."""
        return LinkError(f"{self.alias}: {reason}", remedy)

    def unsupported(self, setting: str) -> LinkError:
        """Return the error that refuses a setting by name."""
        return self.error(
            f"the paramiko transport cannot honour {setting} in your ssh config. "
            "Change it for this host, or use --transport openssh."
        )

    def is_on(self, keyword: str, default: str = "no") -> bool:
        """Return whether a setting has a value other than one that turns it off."""
        return self.get(keyword, default).lower() not in ("no", "false", "off", "none")

    def allowed(self, keyword: str, supported: list[str], is_required: bool = True) -> list[str]:
        """Return the supported algorithms that a setting allows. If one is required and none is left, raise."""
        listed = self.get(keyword.lower(), "*")
        # paramiko knows this key exchange only by its older name.
        patterns = re.sub(r"curve25519-sha256\b(?!@)", "curve25519-sha256*", listed.lstrip("+-^")).split(",")
        allowed = [name for name in supported if listed[:1] in "+^" or matches(name, patterns) != (listed[0] == "-")]
        if is_required and not allowed:
            raise self.unsupported(keyword)
        return allowed

    def expand(self, text: str) -> str:
        """Replace ssh's % tokens."""
        tokens = {"%": "%", "h": self._hostname(), "n": self.alias, "p": self.get("port", "22"), "d": str(Path.home())}
        tokens |= {"r": self.get("user") or getpass.getuser(), "k": self.get("hostkeyalias", self.alias)}
        tokens |= {"u": getpass.getuser(), "l": socket.gethostname(), "L": socket.gethostname().partition(".")[0]}
        if hasattr(os, "getuid"):
            tokens["i"] = str(os.getuid())
        try:
            return re.sub("%(.)", lambda token: tokens[token[1]], text)
        except KeyError as error:
            raise self.unsupported(f"the token %{error.args[0]}") from None

    def paths(self, keyword: str) -> list[Path]:
        """Return the files that a setting names. `ssh -G` does not quote them, so a new one must look absolute."""
        text = self[keyword].replace("__PROGRAMDATA__", _PROGRAM_DATA) if self.is_on(keyword) else ""
        names = filter(None, re.split(r"\n| (?=[/~%$]|[A-Za-z]:[\\/])", text))
        return [Path(os.path.expanduser(os.path.expandvars(self.expand(name)))) for name in names]

    def _hostname(self) -> str:
        return self.get("hostname", "%h").replace("%h", self.alias).replace("%%", "%")

    def _read_files(self) -> None:
        home = Path("~/.ssh").expanduser()
        files = [(home / "config", home), (_SYSTEM / "ssh_config", _SYSTEM)]
        if self.config:
            files = [] if self.config == "none" else [(Path(self.config), home)]
            if files and not os.path.exists(self.config):
                raise self.error(f"the ssh config {self.config} does not exist.")
        self._is_final = self._wants_final = False
        for path, folder in files:
            self._read(path, folder)
        self["hostname"], self._is_final = self._hostname(), True
        for path, folder in files if self._wants_final else ():
            self._read(path, folder)
        self.update({"user": getpass.getuser(), **_DEFAULTS, **self})
        if self.is_on("canonicalizehostname"):
            raise self.unsupported("CanonicalizeHostname")

    def _read(self, path: Path, folder: Path, depth: int = 0) -> None:
        """Apply a config file, whose relative Include paths start from `folder`."""
        if depth > 16:
            raise self.error(f"{path} includes itself. Fix Include in your ssh config.")
        applies = True
        for keyword, rest in _lines(path):
            words = split_words(rest)
            if keyword == "host":
                applies = matches(self["hostname"] if self._is_final else self.alias, words)
            elif keyword == "match":
                applies = self._meets(words)
            elif applies and keyword == "include":
                for file in _included((os.path.expandvars(self.expand(word)) for word in words), folder):
                    self._read(file, folder, depth + 1)
            elif applies:
                self._set(_SYNONYMS.get(keyword, keyword), rest if keyword == "proxycommand" else " ".join(words))

    def _set(self, keyword: str, value: str) -> None:
        """Keep a setting's first value. Key files add up, and ProxyJump and ProxyCommand count as one setting."""
        if keyword in ("identityfile", "certificatefile") and keyword in self:
            self[keyword] += f"\n{value}"
        elif keyword not in ("proxyjump", "proxycommand") or not self.keys() & {"proxyjump", "proxycommand"}:
            self.setdefault(keyword, value)

    def _meets(self, criteria: list[str]) -> bool:
        """Return whether the host meets all the criteria of a Match line."""
        subjects = {"host": self._hostname().lower(), "originalhost": self.alias.lower(), "tagged": self.get("tag", "")}
        subjects |= {"user": self.get("user") or getpass.getuser(), "localuser": getpass.getuser()}
        words = iter(criteria)
        for word in words:
            name, _, argument = word.removeprefix("!").partition("=")
            if (name := name.lower()) in ("all", "final", "canonical"):
                self._wants_final |= name == "final"
                is_met = name == "all" or self._is_final
            elif name in subjects:
                patterns = argument or next(words, "")
                is_met = matches(subjects[name], (patterns.lower() if "host" in name else patterns).split(","))
            elif name == "exec":
                test = LocalProcess(self.expand(argument or next(words, "")), *3 * (subprocess.DEVNULL,))
                is_met = test.wait() == 0
            else:
                raise self.unsupported(f"Match {name}")
            if is_met == word.startswith("!"):
                return False
        return True
