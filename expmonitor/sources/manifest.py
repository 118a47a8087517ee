"""What the cache knows of one run, and how that is stored."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from expmonitor.files import Entry
from expmonitor.location import Location

VERSION = 1


class CachedFile(NamedTuple):
    """The remote file that a copy was taken from. Of an appended one, `size` is as far as the copy goes."""

    size: int
    mtime: float
    skipped: int = 0
    appended: bool = False
    unsettled: float | None = None  # when it was fetched, until a later look has confirmed it

    def is_of(self, entry: Entry) -> bool:
        return (self.size, self.mtime) == (entry.size, entry.mtime)

    @property
    def local_size(self) -> int:
        return self.size - self.skipped


@dataclass
class Manifest:
    """The remote listing of one run, and its copies. A copy that is not listed has been purged."""

    reader: str = ""
    file: str | None = None  # for a run that is one file of its folder
    entries: dict[str, Entry] = field(default_factory=dict)
    files: dict[str, CachedFile] = field(default_factory=dict)
    activity: dict[str, Any] = field(default_factory=dict)
    real: str = ""  # the run's path with links resolved
    gone: bool = False
    former: tuple[str, ...] = ()  # its paths before it was renamed
    before: Manifest | None = None  # as it was before a change that has not been judged yet

    def frozen(self) -> Manifest:
        return replace(self, entries=dict(self.entries), files=dict(self.files), before=None)

    def has_grown(self, name: str, entry: Entry) -> bool:
        """Whether a file that is appended to is now longer than its copy."""
        return name in self.files and self.files[name].appended and entry.size > self.files[name].size

    def purged(self) -> list[str]:
        return sorted(self.files.keys() - self.entries.keys())


def manifest_text(manifest: Manifest, place: Location) -> str:
    return json.dumps(
        {"version": VERSION, "location": [place.path, place.kind, place.host, place.port]} | _stored(manifest)
    )


def parse_manifest(text: str) -> tuple[Manifest, Location]:
    """Raises ValueError unless it is whole."""
    try:
        stored = json.loads(text)
        if stored["version"] != VERSION:
            raise ValueError(f"it has version {stored['version']}")
        path, kind, host, port = stored["location"]
        return _parsed(stored), Location(path, kind, host, port)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"it has the wrong form: {error}") from None


def _stored(manifest: Manifest) -> dict[str, Any]:
    return {
        "reader": manifest.reader,
        "file": manifest.file,
        "entries": {name: [entry.size, entry.mtime, entry.kind] for name, entry in manifest.entries.items()},
        "held": {
            name: [file.size, file.mtime, file.skipped, file.appended, file.unsettled]
            for name, file in manifest.files.items()
        },
        "activity": manifest.activity,
        "real": manifest.real,
        "gone": manifest.gone,
        "former": manifest.former,
        "before": manifest.before and _stored(manifest.before),
    }


def _parsed(stored: dict[str, Any]) -> Manifest:
    """The keys that are read with `get` are optional, and a row of "held" may have a sixth item, which is unused."""
    return Manifest(
        stored["reader"],
        stored["file"],
        {name: Entry(size, mtime, kind) for name, (size, mtime, kind) in stored["entries"].items()},
        {name: CachedFile(*row[:5]) for name, row in stored["held"].items()},
        stored["activity"],
        stored.get("real", ""),
        stored.get("gone", False),
        tuple(stored.get("former", ())),
        _parsed(stored["before"]) if stored.get("before") else None,
    )
