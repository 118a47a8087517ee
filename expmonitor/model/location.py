"""Locations, which name a run or a folder of runs, and their parser."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from expmonitor.model.errors import MonitorError
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.system import is_windows_path, portable_path, system_path

_SCP = lazy_regex(r"((?:[^/:\s]+@)?(?:\[[^\]/]+\]|[^/:@\s]+)):(.*)", re.DOTALL)
_SSH_URL = lazy_regex(r"ssh://((?:[^/]*@)?(?:\[[^\]/]+\]|[^/:@]+))(?::([^/]*))?(/.*)?", re.DOTALL)
_SAFE_HOST = lazy_regex(r"(?:\w[\w.@+\\-]*@)?(?:\w[\w.+-]*|\[[\w:.%]+\])")
# user:password@host:path. A relative path such as runs/a@b:c reads the same, and is written ./runs/a@b:c.
_SCP_PASSWORD = lazy_regex(
    r"\s*(?:[^/:@\[]+:(?!/|~/|\./|\.\./).*|[^/:@]+@[^/:@]+\.[^/:@]+:[^/]*)"
    r"@(?:[^\W\d][\w.+-]*|\d+(?:\.\d+){3}|\d+[^\W\d][\w.-]*|\[[\w:.%]+\]):.*",
    re.DOTALL,
)
_HOST_PASSWORD = lazy_regex(r"(?:ssh://|(?!ssh://))[^/\[]*?:[^/]*@.*", re.DOTALL)
_SECRET = lazy_regex(r"(?i)password|passphrase|secret|token$")  # in the name of a MongoDB option or property
_NO_PASSWORD = "Write user@host without a password: you are asked for it when it is needed."
LOCAL_NAME = "this computer"


@dataclass(frozen=True)
class Location:
    """A folder, file, glob or database on some machine."""

    path: str  # absolute; on a host it may be relative to the home folder; on MongoDB, the database
    kind: Literal["local", "ssh", "mongodb"] = "local"
    host: str = ""
    port: int | None = None
    via: str = field(default="", compare=False)  # the SSH host through which a database is reached
    uri: str = field(default="", compare=False, repr=False)  # may hold a password: never shown or stored

    def __str__(self) -> str:
        if self.kind == "local":
            return self.path
        if self.kind == "mongodb":
            return f"mongodb://{self.host}/{self.path}"
        text = f"{self.host}:{self.path}"
        if self.port is None and not (len(self.host) == 1 and is_windows_path(text)):
            return text
        path = self.path if self.path.startswith("/") else f"/~/{self.path}"
        return f"ssh://{self.machine}{path.replace('%', '%25')}"

    @property
    def machine(self) -> str:
        """Return the name of the machine. Locations with the same name share a connection."""
        if self.kind == "mongodb":
            return str(self).partition("#")[0]
        return (self.host + (f":{self.port}" if self.port else "")) or LOCAL_NAME

    @property
    def saved(self) -> str:
        """Return the text to store in order to open this location again, without secrets."""
        if self.kind == "ssh" and has_password(str(self)):  # the path only resembles a password
            return str(replace(self, path=f"./{self.path}"))
        options = self.options + ([f"via={quote(self.via, safe='@:/')}"] if self.via else [])
        if not options:
            return str(self)
        address, mark, part = str(self).partition("#")
        return f"{address}?{'&'.join(options)}{mark}{part}"

    @property
    def options(self) -> list[str]:
        """Return a database's connection options as name=value, without secrets."""
        return list(filter(None, map(_to_keep, re.split("[&;]", urlsplit(self.uri).query))))

    def contains(self, place: Location) -> bool:
        """Return whether a search of this location could find the run at `place`."""
        return self.machine == place.machine and covers(self, place.path)

    def at(self, path: str) -> Location:
        """Return the location of another path on the same machine."""
        return replace(self, path=posixpath.normpath(path))


@dataclass(frozen=True)
class RunId:
    """The identity of a run. Its text is the run's location, as the user may type it."""

    place: Location
    part: str = ""  # one of the runs in an archive or a database
    attempt: int | None = None  # an earlier one, kept in the cache

    def __hash__(self) -> int:
        """Hash only the fields in which a host's runs differ, since each run is looked up dozens of times."""
        return hash((self.place.path, self.part))

    def __str__(self) -> str:
        text = str(self.place)
        if self.attempt is not None:
            text += f"#attempt-{self.attempt}"
        if self.part:
            text += f"#{self.part}"
        return text


def _to_keep(option: str) -> str:
    """Return a MongoDB option as it may be stored, or "" if it is empty or secret."""
    name, _, value = option.partition("=")
    if not value or _SECRET.search(unquote(name)):
        return ""
    if name.lower() == "authmechanismproperties":
        kept = [each for each in unquote(value).split(",") if not _SECRET.search(each.partition(":")[0])]
        return f"{name}={quote(','.join(kept), safe=':,/')}" if kept else ""
    if name.lower().endswith("file"):  # the next start may be in another folder
        return f"{name}={quote(os.path.abspath(unquote_plus(value)))}"
    return option


def run_id_in(location: Location) -> RunId | None:
    """Return the part or attempt named after a #. It applies only if no file or folder has the whole name."""
    if match := re.fullmatch(r"(.+)#attempt-(\d{1,9})(?:#(.+))?", location.path, re.DOTALL):
        return RunId(location.at(match[1]), match[3] or "", int(match[2]))
    base, _, part = location.path.rpartition("#")
    return RunId(location.at(base), part) if base and part else None


def covers(location: Location, path: str) -> bool:
    """Return whether a search of `location` could find the run at `path` on the same machine."""
    if location.path == ".":
        return not path.startswith("/")
    wanted, parts = location.path.rstrip("/").split("/"), path.split("/")
    return len(parts) >= len(wanted) and all(
        part == pattern or fnmatchcase(part, pattern) for pattern, part in zip(wanted, parts, strict=False)
    )


def join(folder: str, name: str) -> str:
    """Join a name to a folder's POSIX path, without a leading "./"."""
    return name if folder == "." else posixpath.join(folder, name)


def has_password(text: str) -> bool:
    """Return whether a location holds an SSH password, in which case it must not be shown, logged or saved."""
    if text.startswith("mongodb://"):
        return any(host_has_password(unquote(via)) for via in re.findall(r"[?&]via=([^&]*)", text))
    if text.startswith("ssh://"):
        return host_has_password(text)
    return bool(_SCP_PASSWORD.fullmatch(text)) and not is_windows_path(text) and not os.path.exists(text)


def host_has_password(host: str) -> bool:
    """Return whether a host is written as user:password@host."""
    return bool(_HOST_PASSWORD.fullmatch(host))


def parse_location(text: str) -> Location:
    """Parse a local path, host:path, ssh:// or mongodb:// location. Raises `MonitorError` if it is invalid."""
    if has_password(text):
        raise MonitorError(
            f"That location seems to hold a password. {_NO_PASSWORD} If the @ is part of a path, write host:./path."
        )
    if is_windows_path(text):
        return local_location(text)
    if text.startswith("mongodb://"):
        return _mongodb(text)
    if text.startswith("ssh://"):
        match = _SSH_URL.fullmatch(text)
        if not match or not re.fullmatch(r"\d{0,5}", match[2] or "") or int(match[2] or 0) > 65535:
            raise MonitorError("An ssh:// location is written ssh://user@host:port/path.")
        path = re.sub(r"^/(?=~)", "", unquote(match[3] or ""))
        return remote_location(match[1], path, int(match[2]) if match[2] else None)
    if scheme := re.match(r"([\w+]+)://", text):
        raise MonitorError(f"{scheme[1]}:// is not supported. Give a folder, host:path, ssh:// or mongodb://.")
    if not text:
        raise MonitorError("The location is empty. Give a folder, or host:path.")
    match = _SCP.fullmatch(text)
    if match and not os.path.exists(text):
        return remote_location(match[1], match[2])
    return local_location(text)


def local_location(path: str | os.PathLike[str]) -> Location:
    """Return the location of a path on this computer."""
    return Location(portable_path(os.path.abspath(os.path.expanduser(system_path(os.fspath(path))))))


def remote_location(host: str, path: str, port: int | None = None) -> Location:
    """Return the location of a path on an SSH host, after validating the host's name."""
    if not _SAFE_HOST.fullmatch(host):
        if re.search(":.*@", host, re.DOTALL):
            raise MonitorError(f"That host name holds a password. {_NO_PASSWORD}")
        raise MonitorError(f"{host!r} is not a host name. Write user@host or an ssh alias, with no password.")
    path = re.sub(r"^~(/+|$)", "", path)
    return Location(re.sub("^//", "/", posixpath.normpath(path)), "ssh", host, port)


def _mongodb(uri: str) -> Location:
    usage = (
        "A MongoDB location is written mongodb://host[:port]/database, "
        "with any / : @ ? # in a password percent-encoded."
    )
    try:
        parts = urlsplit(uri)
    except ValueError:
        raise MonitorError(usage) from None
    host, database = parts.netloc.rpartition("@")[2], parts.path.strip("/")
    if not re.fullmatch(r"[\w.:,\[\]-]+", host) or not re.fullmatch(r"[^/@.\s]+", database):
        raise MonitorError(usage)
    options = parts.query.split("&")
    via = next((unquote(option[4:]) for option in options if option.startswith("via=")), "")
    query = "&".join(option for option in options if not option.startswith("via="))
    path = f"{database}#{parts.fragment}" if parts.fragment else database
    return Location(path, "mongodb", host, via=via, uri=parts._replace(query=query, fragment="").geturl())


def path_and_parents(path: str) -> Iterator[str]:
    """Yield a path and then each folder above it."""
    while path.strip("/."):
        yield path
        path = posixpath.dirname(path)


_LOGGER_FOLDERS = lazy_regex(
    r"(?i)(?:/(?:version_\d+|lightning_logs|(?:tb|csv|tensorboard)(?:_logs?)?|wandb|dvclive|vis_data"
    r"|(?:offline-)?run-\d{8}_\d{6}-\w+|(?:runs/)?[a-z]{3}\d\d_\d\d-\d\d-\d\d_[^/]+))+$"
)


def without_logger_folders(path: str) -> str:
    """Return a path without the folders at its end that a logger has named, such as `lightning_logs/version_0`."""
    found = _LOGGER_FOLDERS.search(path)
    return path[: found.start()] if found and path[: found.start()].strip("/.") else path


@dataclass(frozen=True)
class Corrections:
    """The user's corrections to how runs are assembled and judged. Parts are named by their locations."""

    merged: tuple[tuple[str, str], ...] = ()  # pairs of parts that are one run
    split: frozenset[str] = frozenset()  # parts that are not joined to any other, unless `merged` says so
    # The accepted range of each measure of micrographs, by the project's location and the measure's name.
    limits: dict[str, dict[str, tuple[float | None, float | None]]] = field(default_factory=dict, hash=False)
