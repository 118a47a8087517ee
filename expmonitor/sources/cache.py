"""The local copy of remote runs. It may be the last one, so only the user ever deletes from it.

    v1/HOST/RUN/manifest.json   the remote listing, and the remote size and mtime of each copy
                files/          the copies, under their own names
                attempts/N/     a manifest and files, as they were before a restart overwrote them
                versions/       maps that the job has since overwritten

A file enters by rename and its manifest follows, so after a crash the manifest is at worst out of date,
which only means that the file is fetched again.
"""

from __future__ import annotations

import errno
import hashlib
import json
import os
import posixpath
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from expmonitor.errors import MonitorError
from expmonitor.files import Entry, HistoryFingerprint, RunFiles, version_of
from expmonitor.location import Location

LAYOUT = 1
LOCK_SECONDS = 30


class CachedFile(NamedTuple):
    """The remote file that a copy was taken from."""

    size: int
    mtime: float
    skipped: int = 0
    appended: bool = False
    unsettled: float | None = None  # when it was fetched, until a later look has confirmed it
    fingerprint: HistoryFingerprint | None = None

    def is_of(self, entry: Entry) -> bool:
        return (self.size, self.mtime) == (entry.size, entry.mtime)


@dataclass
class Manifest:
    """What the cache knows of one run."""

    reader: str = ""
    file: str | None = None  # for a run that is one file of its folder
    entries: dict[str, Entry] = field(default_factory=dict)
    files: dict[str, CachedFile] = field(default_factory=dict)
    activity: dict[str, Any] = field(default_factory=dict)
    real: str = ""  # the run's path with links resolved


def _stored(manifest: Manifest) -> dict[str, Any]:
    return {
        "reader": manifest.reader,
        "file": manifest.file,
        "entries": {name: [entry.size, entry.mtime, entry.kind] for name, entry in manifest.entries.items()},
        "held": {
            name: [file.size, file.mtime, file.skipped, file.appended, file.unsettled, file.fingerprint]
            for name, file in manifest.files.items()
        },
        "activity": manifest.activity,
        "real": manifest.real,
    }


def _manifest_from(stored: dict[str, Any]) -> Manifest:
    entries = {name: Entry(size, mtime, kind) for name, (size, mtime, kind) in stored["entries"].items()}
    files = {
        name: CachedFile(size, mtime, skipped, appended, unsettled, fingerprint and HistoryFingerprint(*fingerprint))
        for name, (size, mtime, skipped, appended, unsettled, fingerprint) in stored["held"].items()
    }
    return Manifest(stored["reader"], stored["file"], entries, files, stored["activity"], stored.get("real", ""))


def _slug(text: str, whole: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:40]
    return f"{readable}-{hashlib.sha256(os.fsencode(whole)).hexdigest()[:12]}"


def disk_problem(error: OSError, folder: Path) -> MonitorError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return MonitorError(f"{folder}: the disk is full. Free some space, or choose another --cache-dir.")
    return MonitorError(f"{folder}: cannot write the cache ({error.strerror}). Choose another --cache-dir.")


class Cache:
    """The folder that holds all copies. It keeps no state, so any thread may use it."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        # Not the system's cache folder, which may be emptied.
        default = os.environ.get("EXPMONITOR_CACHE_DIR") or platformdirs.user_data_dir("expmonitor")
        self.root = Path(root or default).expanduser().absolute()
        self.runs = self.root / f"v{LAYOUT}"

    def create(self) -> None:
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        self.runs.mkdir(0o700, exist_ok=True)

    def host_folder(self, location: Location) -> Path:
        return self.runs / _slug(location.machine, location.machine)

    def copy_of(self, location: Location) -> CachedRun:
        name = _slug(posixpath.basename(location.path), location.path)
        return CachedRun(self, self.host_folder(location) / name, location)

    def copies(self, problems: list[str], on: Location | None = None) -> list[CachedRun]:
        """Every cached run, or those of one host."""
        found = []
        for path in self.host_folder(on).glob("*/manifest.json") if on else self.runs.glob("*/*/manifest.json"):
            try:
                found.append(CachedRun.stored(self, path.parent))
            except MonitorError as error:
                problems.append(str(error))
        return sorted(found, key=lambda copy: str(copy.location))


class CachedRun:
    """One run's place in the cache. Several programs may share the place, but only one thread this object."""

    def __init__(self, cache: Cache, folder: Path, location: Location) -> None:
        self.cache, self.folder, self.location = cache, folder, location
        self.manifest = Manifest()
        self.versions_folder = folder / "versions"
        self._manifest_path = os.path.join(folder, "manifest.json")
        self._text = ""

    @classmethod
    def stored(cls, cache: Cache, folder: Path) -> CachedRun:
        copy = cls(cache, folder, Location(""))
        copy.reload()
        return copy

    def reload(self) -> bool:
        """Reads the manifest; True if another program has changed it."""
        try:
            with open(self._manifest_path, encoding="ascii") as file:
                text = file.read()
            if text == self._text:
                return False
            saved = json.loads(text)
            if saved["version"] != LAYOUT:
                raise ValueError(f"it has version {saved['version']}")
            self.manifest = _manifest_from(saved)
            self.location = Location(*saved["location"])
        except (FileNotFoundError, NotADirectoryError):
            text, self.manifest = "", Manifest(self.manifest.reader, self.manifest.file)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise MonitorError(
                f"{self._manifest_path}: cannot be read ({error}). The files beside it are kept; "
                "sync the run again to rebuild it."
            ) from None
        changed, self._text = text != self._text, text
        return changed

    def _dump(self) -> str:
        place = self.location
        return json.dumps(
            {"version": LAYOUT, "location": [place.path, place.kind, place.host, place.port]} | _stored(self.manifest)
        )

    def _create(self) -> None:
        if not self.folder.is_dir():
            self.cache.create()
            self.folder.mkdir(0o700, parents=True, exist_ok=True)

    @contextmanager
    def editing(self) -> Iterator[Manifest]:
        """The newest manifest, under the run's lock; saved when the block ends."""
        from filelock import FileLock, Timeout

        try:
            self._create()
            with FileLock(self.folder / "lock", timeout=LOCK_SECONDS):
                with suppress(MonitorError):  # already reported when it was listed; this rebuilds it
                    self.reload()
                yield self.manifest
                if (text := self._dump()) != self._text:
                    part = self.new_part()
                    try:
                        part.write_text(text, encoding="ascii")
                        part.replace(self._manifest_path)
                    finally:
                        part.unlink(missing_ok=True)
                    self._text = text
        except Timeout:
            raise MonitorError(f"{self.folder}: another expmonitor holds it. Close or resume that one.") from None
        except OSError as error:
            self._text = "unsaved"
            raise disk_problem(error, self.cache.root) from None

    @property
    def checked(self) -> float | None:
        """When the host last answered for this run: the manifest's own mtime, which is cheap to set."""
        try:
            return os.stat(self._manifest_path).st_mtime
        except (FileNotFoundError, NotADirectoryError):
            return None

    def note_checked(self) -> None:
        with suppress(FileNotFoundError):
            os.utime(self._manifest_path)

    def path(self, name: str) -> Path:
        if any(part in ("", ".", "..") for part in name.split("/")):
            raise MonitorError(f"{self.location}: the file name {name!r} would leave the cache, so it is skipped.")
        return self.folder / "files" / name

    def files(self) -> RunFiles:
        held = self.manifest.files
        purged = {name: Entry(copy.size, copy.mtime) for name, copy in held.items()}
        skipped = {name: copy.skipped for name, copy in held.items()}
        return RunFiles(self.folder / "files", purged | self.manifest.entries, skipped)

    def new_part(self) -> Path:
        """A name for something that is not whole yet."""
        self._create()
        return self.folder / f"part-{os.getpid()}-{uuid.uuid4().hex}"

    def sweep(self) -> None:
        """Removes what killed programs left half done."""
        for part in self.folder.glob("part-*"):
            with suppress(FileNotFoundError):
                if time.time() - part.stat().st_mtime > 86400 or not _running(int(part.name.split("-")[1])):
                    if part.is_dir():
                        shutil.rmtree(part)
                    else:
                        part.unlink()

    def attempts(self) -> dict[int, CachedRun]:
        """By number, oldest first."""
        folders = sorted(self.folder.glob("attempts/[0-9]*"), key=lambda folder: int(folder.name))
        return {int(folder.name): CachedRun.stored(self.cache, folder) for folder in folders}

    def disown(self) -> None:
        """Its files have turned out to be part of another run, so it is no longer listed."""
        if self.manifest.reader:
            with self.editing() as manifest:
                manifest.reader = ""

    def keep_attempt(self, name: str) -> None:
        """Sets the run aside as it is, unless the last attempt has this `name` already. Needs the lock."""
        earlier = list(self.attempts().values())
        if earlier and earlier[-1].manifest.files.get(name, ())[:2] == self.manifest.files[name][:2]:
            return
        part = self.new_part()
        try:
            for each, held in self.manifest.files.items():
                target = part / "files" / each
                target.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileNotFoundError):
                    # A link is free, but would follow a file that is extended in place.
                    (shutil.copyfile if held.appended else os.link)(self.path(each), target)
            (part / "manifest.json").write_text(self._dump(), encoding="ascii")
            (self.folder / "attempts").mkdir(exist_ok=True)
            kept = self.folder / "attempts" / str(int(earlier[-1].folder.name) + 1 if earlier else 1)
            part.rename(kept)
        finally:
            shutil.rmtree(part, ignore_errors=True)
        with suppress(FileNotFoundError):
            (self.folder / "versions").rename(kept / "versions")

    def size(self, part: str = "") -> int:
        """A live run's temporary files can vanish while this counts."""
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(self.folder / part) for name in names)
        return sum({inode: size for size, _, inode in filter(None, map(version_of, paths))}.values())


def _running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return True
