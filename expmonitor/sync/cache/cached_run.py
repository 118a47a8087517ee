"""One run's copy in the cache: its manifest, its lock and its files."""

from __future__ import annotations

import errno
import os
import shutil
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from expmonitor.model.errors import MonitorError, Problem, ProblemKind
from expmonitor.model.files import Entry, RunFiles, replacing, size_text, version_of
from expmonitor.model.location import Location
from expmonitor.model.system import process_exists, when_closed
from expmonitor.sync.cache.aliases import ALIAS_MARK, PathChooser
from expmonitor.sync.cache.integrity import checksum_of, last_change
from expmonitor.sync.cache.layout import CacheLayout, disk_problem, duplicate, file_lock, files_below
from expmonitor.sync.cache.manifest import CachedFile, Manifest, manifest_text, parse_manifest

LOCK_SECONDS = 30
MANIFESTS = ("manifest.json", "manifest.spare")
_REPORTED_LAG = 1 << 20  # A copy that lacks fewer bytes than this is only waiting for its next download.
_RESUME_SECONDS = 7 * 86400


class CachedRun:
    """One run's folder in the cache. Several processes may share the folder, but only one thread this object."""

    def __init__(self, cache: CacheLayout, folder: Path, location: Location) -> None:
        self.cache, self.folder, self.location = cache, folder, location
        self.manifest = Manifest()
        self.versions_folder, self.displaced_folder = folder / "versions", folder / "displaced"
        self.damage = ""  # why the manifest could not be read, until it has been written again
        self._manifest_path = os.path.join(folder, MANIFESTS[0])
        self._text = ""
        self._newest: tuple[object, float] = None, 0.0
        # By file: the checksum and change time that were last checked, and whether the file was intact.
        self._checks: dict[str, tuple[tuple[int, int], bool]] = {}
        self._trusts_times = True
        self._chooser: PathChooser  # It is set whenever the manifest is read.
        self._unmoved: dict[str, str] = {}  # the aliases of files that are still under their own names

    @classmethod
    def stored(cls, cache: CacheLayout, folder: Path) -> CachedRun:
        """Return the cached run in a folder, with its manifest loaded."""
        copy = cls(cache, folder, Location(""))
        copy.reload()
        return copy

    def reload(self) -> bool:
        """Read the manifest, or its spare if it is damaged. Return whether another process has changed it."""
        if (has_changed := self._read_manifest()) and self._unmoved:
            with suppress(MonitorError), self.editing():  # A cache that cannot be written is read as it is.
                self.attempts()  # Their files are moved too.
        return has_changed

    def _read_manifest(self) -> bool:
        before, damage = self._text, ""
        for name in MANIFESTS:
            try:
                with open(os.path.join(self.folder, name), encoding="ascii") as file:
                    text = file.read()
                if text != self._text or not text:
                    (self.manifest, self.location), self._text = parse_manifest(text), text
                    self._check_names()
                break
            except (FileNotFoundError, NotADirectoryError):
                continue
            except (OSError, ValueError) as error:
                damage = damage or f"{self.folder / name}: cannot be read ({error})."
        else:
            if damage:
                raise MonitorError(f"{damage} Sync the run again to rebuild it, or open {self.folder}/files as it is.")
            if before:  # Otherwise it holds at most the listing that `begin` has given it.
                self._text, self.manifest = "", Manifest(self.manifest.reader, self.manifest.file)
        self.damage = damage and f"{damage} Its spare copy is used; sync the run again to repair it."
        return self._text != before

    def _check_names(self) -> None:
        """Reserve the paths that the manifest uses, and find the files that need an alias and have none."""
        manifest, folder = self.manifest, str(self.folder).removeprefix(str(self.cache.root))
        run_folder = folder.partition(f"{os.sep}attempts{os.sep}")[0]  # An attempt has the same limits as its run.
        self._chooser, self._unmoved = PathChooser(run_folder, manifest.aliases), {}
        for names in (manifest.files, manifest.before.files if manifest.before else {}, manifest.entries):
            self._unmoved |= self._chooser.aliases_for(names)

    def _move_to_aliases(self) -> None:
        """Move the files whose names are unsafe, as in a cache of an earlier release. The caller holds the lock.

        The aliases follow from the manifest, which is saved last, so the next reader completes an interrupted move.
        """
        checked = self.checked
        for folder in (self.folder / "files", self.displaced_folder, *self.folder.glob("overwritten/*")):
            for name, alias in self._unmoved.items():
                if not _may_escape(name) and os.path.isfile(folder / name) and not os.path.exists(folder / alias):
                    when_closed(os.renames, folder / name, folder / alias)
        self.manifest.aliases |= self._unmoved
        self._unmoved = {}
        self._save()
        if checked:
            os.utime(self._manifest_path, (checked, checked))

    def _choose_paths(self, names: Iterable[str]) -> None:
        """Give new files an alias if they need one. The caller holds the lock."""
        for name, alias in self._chooser.aliases_for(names).items():
            self.manifest.aliases[name] = alias
            with suppress(FileNotFoundError):  # The file is there only if its manifest was lost.
                self._adopt(name)

    def is_unchanged_on_disk(self) -> bool:
        """Return whether `reload` would find neither a change nor damage."""
        try:
            with open(self._manifest_path, encoding="ascii") as file:
                return not self.damage and self.exists and file.read() == self._text
        except (OSError, ValueError):  # `reload` reports the cause.
            return False

    @property
    def exists(self) -> bool:
        """Whether a manifest was there at the last `reload`."""
        return bool(self._text)

    @property
    def newest_mtime(self) -> float:
        """The latest mtime in the remote listing, which is cached because every download needs it."""
        if self._newest[0] is not (entries := self.manifest.entries):
            self._newest = entries, max((entry.mtime for entry in entries.values()), default=0.0)
        return self._newest[1]

    def begin(self, manifest: Manifest) -> bool:
        """Take a new run's manifest, which the next `editing` saves. Return False if the run has a folder already."""
        if os.path.exists(self.folder):
            return False
        self.manifest = manifest
        self._check_names()
        manifest.aliases, self._unmoved = self._unmoved, {}
        return True

    def _create(self) -> None:
        if not self.folder.is_dir():
            self.cache.create()
            self.folder.mkdir(0o700, parents=True, exist_ok=True)

    @contextmanager
    def editing(self) -> Iterator[Manifest]:
        """Lock the run, yield its current manifest, and save the manifest when the block ends."""
        try:
            self._create()
            with file_lock(self.folder / "lock", LOCK_SECONDS):
                with suppress(MonitorError):  # The damage was reported on listing, and saving repairs it.
                    self._read_manifest()
                if not self._text:
                    self._adopt_files()
                try:
                    if self._unmoved:
                        self._move_to_aliases()
                    yield self.manifest
                    self._choose_paths(self.manifest.entries)
                    self._save()
                except BaseException:
                    self._text = "unsaved"  # This makes the next reload discard the edits.
                    raise
        except TimeoutError:
            raise MonitorError(f"{self.folder}: another expmonitor has locked it. Close or resume that one.") from None
        except OSError as error:
            raise disk_problem(error, self.cache.root) from None

    def _save(self) -> None:
        text = manifest_text(self.manifest, self.location)
        if text == self._text and not self.damage:
            return
        for name in MANIFESTS if self.manifest.files else MANIFESTS[:1]:
            with replacing(self.folder / name, self.temporary_path(), fsync=False) as part:
                part.write_text(text, encoding="ascii")
        self._text, self.damage = text, ""

    def _adopt_files(self) -> None:
        """Enter files that no manifest lists, so that they stay part of the run and are compared with the host's."""
        for name in files_below(self.folder / "files"):
            if not ALIAS_MARK.search(name):  # The real name of an alias is known only once the host lists it.
                self._adopt(name)
        self._check_names()

    def _adopt(self, name: str) -> None:
        found = os.stat(self._path_text(name))
        self.manifest.files.setdefault(name, CachedFile(found.st_size, found.st_mtime))

    @property
    def checked(self) -> float | None:
        """When the host last answered for this run. It is stored as the manifest's mtime, which is cheap to set."""
        try:
            return os.stat(self._manifest_path).st_mtime
        except OSError:  # `reload` reports the cause.
            return None

    def note_checked(self) -> None:
        """Record that the host has just answered for this run."""
        try:
            os.utime(self._manifest_path)
        except FileNotFoundError:
            self.damage = self.damage or f"{self._manifest_path} is missing. Sync the run again to repair it."
        except OSError as error:
            raise disk_problem(error, self.cache.root) from None

    def path(self, name: str, folder: Path | None = None) -> Path:
        """Return the path of a file's copy in `files/` or `folder`. Raise MonitorError if it would leave the cache."""
        if _may_escape(relative := self.manifest.aliases.get(name, name)):
            raise MonitorError(f"{self.location}: the file name {name!r} would leave the cache, so it is skipped.")
        return (folder or self.folder / "files") / relative

    def _path_text(self, name: str) -> str:
        """Return the path of a file's copy for `os.stat`. This is much faster than `path`."""
        return f"{self.folder}/files/{self.manifest.aliases.get(name, name)}"

    def aliased_paths(self, names: Collection[str]) -> dict[str, Path]:
        """Return the paths of those of these files that are cached under an alias."""
        return {name: self.path(name) for name in self.manifest.aliases if name in names}

    def size_on_disk(self, name: str) -> int | None:
        try:
            return os.stat(self._path_text(name)).st_size
        except OSError:  # It is fetched again, which reports the cause if that fails too.
            return None

    def is_intact(self, name: str) -> bool:
        """Return whether a cached file is present and has the size and checksum that the manifest records.

        A file is read once for each change to it. It is not read while it keeps its recorded change time.
        """
        cached = self.manifest.files[name]
        try:
            found = os.stat(path := self._path_text(name))
            # A program that was killed may have appended more than the manifest records.
            if found.st_size < cached.local_size or (found.st_size > cached.local_size and not cached.appended):
                return False
            if cached.checksum is None:
                return True
            key = cached.checksum, last_change(path, found)
            if name not in self._checks or self._checks[name][0] != key:
                is_unchanged = self._trusts_times and self.manifest.intact_at.get(name) == key[1]
                self._checks[name] = key, is_unchanged or checksum_of(self.path(name), cached.local_size) == key[0]
        except OSError:  # It is fetched again, which reports the cause if that fails too.
            return False
        if is_intact := self._checks[name][1]:
            self.manifest.intact_at[name] = key[1]
        return is_intact

    def recheck(self) -> None:
        """Make `is_intact` read every file again, which finds damage that the disk itself has caused."""
        self._checks, self._trusts_times = {}, False

    def record(self, name: str, cached: CachedFile) -> None:
        """Enter a file that has just been written in the manifest. The caller holds the lock."""
        self.manifest.files[name] = cached
        if cached.checksum is not None:
            moment = self.manifest.intact_at[name] = last_change(path := self.path(name), path.stat())
            self._checks[name] = (cached.checksum, moment), True

    def _damaged_files(self) -> list[str]:
        """Return the files that are not intact, even after another program's change in progress has ended."""
        if all(map(self.is_intact, self.manifest.files)):
            return []
        with suppress(OSError, MonitorError), file_lock(self.folder / "lock", LOCK_SECONDS):
            self._read_manifest()
        return [name for name in self.manifest.files if not self.is_intact(name)]

    def files(self) -> RunFiles:
        """Return the run's files as a reader sees them, with any problems of the copy."""
        damaged, manifest = self._damaged_files(), self.manifest
        purged = {name: Entry(manifest.files[name].size, manifest.files[name].mtime) for name in manifest.purged()}
        return RunFiles(
            self.folder / "files",
            purged | manifest.entries,
            {name: cached.skipped for name, cached in manifest.files.items()},
            moved=self.aliased_paths(manifest.entries.keys() | purged),
            purged=tuple(purged),
            attempts=len(self.attempt_numbers()),
            problems=tuple(self._problems(damaged)),
            damaged=frozenset(damaged),
        )

    def _problems(self, damaged: Collection[str]) -> Iterator[Problem]:
        if self.damage:
            yield Problem("", ProblemKind.DAMAGED, self.damage)
        for name, cached in self.manifest.files.items():
            entry = self.manifest.entries.get(name)
            if name in damaged:
                is_short = (self.size_on_disk(name) or 0) < cached.local_size
                cause = "is cut short or missing" if is_short else "is damaged, since it fails its checksum"
                remedy = "Sync the run again" if entry else f"The host has purged it; restore {self.path(name)}"
                yield Problem(name, ProblemKind.DAMAGED, f"its copy in the cache {cause}, and is not read. {remedy}.")
            elif cached.appended and entry and entry.size - cached.size > _REPORTED_LAG and not cached.skipped:
                arrived = f"{size_text(cached.size)} of its {size_text(entry.size)}"
                yield Problem(name, ProblemKind.NOT_FETCHED, f"only {arrived} have arrived. Sync to fetch the rest.")

    def temporary_path(self) -> Path:
        """Return an unused path in the run's folder, which `sweep` deletes if this process is killed."""
        self._create()
        return self.folder / f"part-{os.getpid()}-{uuid.uuid4().hex[:12]}"

    def sweep(self) -> None:
        """Delete the temporary files of killed processes, and partial downloads that are too old to resume."""
        with suppress(OSError):  # The next poll reports a cache that cannot be written.
            for name in os.listdir(self.folder):
                if name.startswith(("part-", "resume-")) and _is_abandoned(path := self.folder / name):
                    if path.is_dir():
                        shutil.rmtree(path)
                    else:
                        path.unlink()

    def size(self, part: str = "") -> int:
        """Return the bytes used by the run or by one of its subfolders, counting hard-linked files once."""
        paths = (os.path.join(folder, name) for folder, _, names in os.walk(self.folder / part) for name in names)
        return sum({inode: size for size, _, inode in filter(None, map(version_of, paths))}.values())

    def unlist(self) -> None:
        """Stop listing this run, because its files have turned out to be part of another."""
        if self.manifest.reader:
            with self.editing() as manifest:
                manifest.reader = ""

    def take_over(self, part: CachedRun, prefix: str, listed: Collection[str]) -> None:
        """Copy in the files of `part`, a run in a subfolder, that are `listed` or that the host has purged."""
        purged = part.manifest.purged()
        with self.editing() as manifest:
            for name, cached in part.manifest.files.items():
                own = prefix + name
                if own in manifest.files or not (own in listed or name in purged):
                    continue
                self._choose_paths([own])
                if duplicate(part.path(name), self.path(own), may_grow=True):
                    manifest.files[own] = cached
                    if name not in purged:
                        manifest.entries = {**manifest.entries, own: part.manifest.entries[name]}

    def move_to(self, location: Location, file: str | None, real: str) -> CachedRun:
        """Follow a rename on the host, and return the copy in its new folder."""
        with self.editing() as manifest:
            if not manifest.files:
                raise MonitorError(f"{self.folder}: another expmonitor has moved or deleted it.")
            if manifest.file and file and file != manifest.file:
                self._rename_file(manifest.file, file)
            manifest.former = tuple(path for path in (*manifest.former, self.location.path) if path != location.path)
            manifest.gone, manifest.real, self.location = False, real, location
        return self.settled()

    def settled(self) -> CachedRun:
        """Move the copy to its location's folder and return it. This completes an interrupted rename."""
        if (folder := self.cache.run_folder(self.location)) == self.folder:
            return self
        home = CachedRun(self.cache, folder, self.location)
        try:
            when_closed(self.folder.rename, home.folder)
        except OSError as error:
            if error.errno != errno.ENOENT:  # ENOENT means that another process has just moved it.
                return self  # The copy also works from its old folder.
        home.reload()
        return home

    def _rename_file(self, old: str, new: str) -> None:
        manifest = self.manifest
        self._choose_paths([new])
        when_closed(self.path(old).replace, self.path(new))
        manifest.file, manifest.files[new] = new, manifest.files.pop(old)
        manifest.entries = {new if name == old else name: entry for name, entry in manifest.entries.items()}

    @property
    def is_changing(self) -> bool:
        """Whether a change has begun that attempts.py has not resolved yet."""
        return self.manifest.before is not None or os.path.exists(self.displaced_folder)

    def begin_change(self) -> None:
        """Remember the manifest as it is now, unless a change is already pending."""
        if self.manifest.before is None and self.manifest.files:
            self.manifest.before = self.manifest.copy()

    def forget(self, name: str) -> None:
        """Delete a cached file and its record. The caller holds the lock."""
        when_closed(self.path(name).unlink, missing_ok=True)
        del self.manifest.files[name]

    def attempt_numbers(self) -> list[int]:
        try:
            return sorted(int(name) for name in os.listdir(self.folder / "attempts") if name.isdecimal())
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

    def attempts(self) -> dict[int, CachedRun]:
        """Return the earlier attempts by number, oldest first."""
        return {n: CachedRun.stored(self.cache, self.folder / "attempts" / str(n)) for n in self.attempt_numbers()}


def _may_escape(relative: str) -> bool:
    """Return whether a relative path could lead out of its folder on this system."""
    drive, rest = os.path.splitdrive(relative)
    return bool(drive) or any(part in ("", ".", "..") for part in rest.replace(os.sep, "/").split("/"))


def _is_abandoned(path: Path) -> bool:
    age = time.time() - path.stat().st_mtime
    if path.name.startswith("resume-"):
        return age > _RESUME_SECONDS
    return not process_exists(int(path.name.split("-")[1])) or age > 86400
