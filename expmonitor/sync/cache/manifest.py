"""The manifest, which records one run's remote listing and cached files, and its JSON form."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from expmonitor.model.files import Entry
from expmonitor.model.location import Location
from expmonitor.sync.cache.integrity import Hole

VERSION = 1
_ALIASES_VERSION = 2  # Only a manifest with aliases has this version, so that earlier releases still read the others.
_REQUIRED_KEYS = {"reader", "file", "entries", "held", "activity"}


class CachedFile(NamedTuple):
    """The version of a remote file that a copy holds. For an appended file, `size` is where the copy ends."""

    size: int
    mtime: int | float
    skipped: int = 0  # the bytes of a long log that were left on the host
    appended: bool = False
    unsettled: float | None = None  # when it was fetched, until a later comparison has confirmed it
    checksum: int | None = None  # the CRC-32C of the copy, if one was recorded
    holes: tuple[Hole, ...] = ()
    unverified: float | None = None  # When it last changed with only samples of its older bytes being compared.
    last_gap: int = 0  # From this offset on, the copy of a log equals the end of the remote file.
    length: int | None = None  # the size of a database's copy, if it differs from the remote file's
    wal: tuple[int, int | float] | None = None  # The size and time of the write-ahead log that is merged into the copy.

    def is_of(self, entry: Entry) -> bool:
        """Return whether the copy has the size and time of this entry."""
        return (self.size, self.mtime) == (entry.size, entry.mtime)

    @property
    def local_size(self) -> int:
        return self.size - self.skipped if self.length is None else self.length


# A `CachedFile` is stored in two places: its first fields as a row of "held", and the rest by name in "details".
_ROW_LENGTH = 5
_DETAILS = {name: CachedFile._field_defaults[name] for name in CachedFile._fields[_ROW_LENGTH:]}


class Manifest(msgspec.Struct):
    """The remote listing of one run, and its cached files. The fields' encoded names are the stored keys."""

    reader: str = ""
    file: str | None = None  # for a run that is one file of its folder
    entries: dict[str, Entry] = {}
    files: dict[str, CachedFile] = msgspec.field(default={}, name="held")
    activity: dict[str, Any] = {}
    real: str = ""  # the run's path with links resolved
    gone: bool = False
    former: tuple[str, ...] = ()  # its paths before it was renamed
    before: Manifest | None = None  # the manifest before a change that has not been resolved yet
    intact_at: dict[str, int] = {}  # each copy's change time when its checksum last matched
    tentative: tuple[tuple[str, ...], ...] = ()  # For each of the newest attempts, the parameters that alone caused it.
    varying: tuple[str, ...] = ()  # The job has changed these parameters while its curves went on.
    aliases: dict[str, str] = {}  # the paths of the files that are not cached under their own names

    def copy(self) -> Manifest:
        """Return an independent copy of the listing and the files, without any pending change."""
        return replace(self, entries=dict(self.entries), files=dict(self.files), before=None, intact_at={}, aliases={})

    def has_grown(self, name: str, entry: Entry) -> bool:
        """Return whether an appended file is now longer than its copy."""
        return name in self.files and self.files[name].appended and entry.size > self.files[name].size

    def purged(self) -> list[str]:
        """Return the cached files that the host no longer lists."""
        return sorted(self.files.keys() - self.entries.keys())


def manifest_text(manifest: Manifest, place: Location) -> str:
    """Return a manifest as JSON. The standard encoder is used since msgspec's rejects undecodable file names."""
    version = _ALIASES_VERSION if manifest.aliases else VERSION
    header = {"version": version, "location": [place.path, place.kind, place.host, place.port]}
    return json.dumps(header | _to_stored(manifest))


def parse_manifest(text: str) -> tuple[Manifest, Location]:
    """Return the manifest and the run's location from JSON text. Raise ValueError if the text is not valid."""
    try:
        stored = json.loads(text)
        if stored["version"] not in (VERSION, _ALIASES_VERSION):
            raise ValueError(f"it has version {stored['version']}")
        path, kind, host, port = stored["location"]
        return msgspec.convert(_with_details_merged(stored), Manifest), Location(path, kind, host, port)
    except (KeyError, TypeError, AttributeError, msgspec.ValidationError) as error:
        raise ValueError(f"it has the wrong form: {error}") from None


def _to_stored(manifest: Manifest) -> dict[str, Any]:
    details = {
        name: {key: value for key, value in zip(_DETAILS, file[_ROW_LENGTH:], strict=True) if value != _DETAILS[key]}
        for name, file in manifest.files.items()
    }
    fields = zip(manifest.__struct_encode_fields__, msgspec.structs.astuple(manifest), strict=True)
    return {key: value for key, value in fields if value or key != "aliases"} | {
        "held": {name: file[:_ROW_LENGTH] for name, file in manifest.files.items()},
        "details": {name: values for name, values in details.items() if values},
        "intact_at": {name: moment for name, moment in manifest.intact_at.items() if name in manifest.files},
        "before": manifest.before and _to_stored(manifest.before),
    }


def _with_details_merged(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a stored manifest in which each row of "held" has all the fields of a `CachedFile`."""
    if missing := _REQUIRED_KEYS - stored.keys():
        raise KeyError(min(missing))
    details, before = stored.get("details", {}), stored.get("before")
    rows = {
        name: [*row[:_ROW_LENGTH], *map(details.get(name, {}).get, _DETAILS, _DETAILS.values())]
        for name, row in stored["held"].items()
    }
    return stored | {"held": rows, "before": _with_details_merged(before) if before else None}
