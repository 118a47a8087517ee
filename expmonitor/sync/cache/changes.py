"""The operations of a change to a cached run: setting replaced files aside, and keeping them as an attempt.

The functions that write need the run's lock. attempts.py decides how a change ends.
"""

import itertools
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from expmonitor.model.files import Entry, replacing
from expmonitor.model.system import when_closed
from expmonitor.sync.cache.cached_run import MANIFESTS, CachedRun
from expmonitor.sync.cache.integrity import contains
from expmonitor.sync.cache.layout import duplicate, files_below, link
from expmonitor.sync.cache.manifest import manifest_text


def displace(copy: CachedRun, name: str) -> None:
    """Set aside a cached file that is about to be replaced."""
    copy.begin_change()
    if copy.manifest.before and name in copy.manifest.files:  # It may have come or grown since the change began.
        copy.manifest.before.files[name] = copy.manifest.files[name]
    (target := copy.path(name, copy.displaced_folder)).parent.mkdir(parents=True, exist_ok=True)
    link(copy.path(name), target)


def is_displaced(copy: CachedRun, name: str) -> bool:
    return os.path.exists(copy.path(name, copy.displaced_folder))


def displaced_files(copy: CachedRun) -> dict[str, Path]:
    names = {alias: name for name, alias in copy.manifest.aliases.items()}
    return {names.get(path, path): copy.displaced_folder / path for path in files_below(copy.displaced_folder)}


def release(copy: CachedRun, name: str) -> None:
    """Delete a displaced file, because its replacement contains all of it."""
    when_closed(copy.path(name, copy.displaced_folder).unlink)
    if copy.manifest.before and name in copy.manifest.files:
        copy.manifest.before.files[name] = copy.manifest.files[name]


def end_change(copy: CachedRun) -> None:
    """Finish the pending change, and delete the files that it displaced."""
    if copy.displaced_folder.exists():
        when_closed(shutil.rmtree, copy.displaced_folder)
    copy.manifest.before = None


def keep_overwritten(copy: CachedRun, name: str, path: Path, mtime: float) -> None:
    """Keep an earlier version of a file that the job rewrites as it goes on, in a folder named for its time."""
    stamp = time.strftime("%Y-%m-%dT%H%M%SZ", time.gmtime(mtime))
    targets = (copy.path(name, copy.folder / "overwritten" / f"{stamp}-{number}") for number in itertools.count(1))
    duplicate(path, next(target for target in targets if not target.exists()), may_grow=False)


def withdraw_attempt(copy: CachedRun) -> None:
    """Remove the newest earlier attempt, which has proved to be the current one. Its differing files are kept."""
    attempt = copy.attempts()[copy.attempt_numbers()[-1]]
    for name, cached in attempt.manifest.files.items():
        old, new = attempt.path(name), copy.path(name)
        if old.exists() and not (new.exists() and contains(new, old)):
            keep_overwritten(copy, name, old, cached.mtime)
    when_closed(shutil.rmtree, when_closed(attempt.folder.rename, copy.temporary_path()))


def complete_last_attempt(copy: CachedRun, name: str) -> None:
    """Give the newest earlier attempt a displaced log, if it has only a smaller part of the same remote file."""
    if not (numbers := copy.attempt_numbers()) or not copy.manifest.before:
        return
    attempt, ours = copy.attempts()[numbers[-1]], copy.manifest.before.files.get(name)
    kept = attempt.manifest.files.get(name)
    if ours and kept and kept[:2] == ours[:2] and kept.skipped > ours.skipped:
        with attempt.editing():
            with replacing(attempt.path(name), attempt.temporary_path(), fsync=False) as part:
                link(copy.path(name, copy.displaced_folder), part)
            attempt.record(name, ours)


def last_attempt_has(copy: CachedRun, name: str) -> bool:
    """Return whether the newest earlier attempt holds this file as it was before the change."""
    if not (numbers := copy.attempt_numbers()):
        return False
    kept = copy.path(name, copy.folder / "attempts" / str(numbers[-1]) / "files")
    ours = copy.path(name, copy.displaced_folder) if is_displaced(copy, name) else copy.path(name)
    return kept.exists() and (kept.samefile(ours) or contains(kept, ours))


def keep_attempt(copy: CachedRun) -> None:
    """Store the run, as it was before the change, as its newest earlier attempt."""
    before, displaced = (copy.manifest.before or copy.manifest).copy(), displaced_files(copy)
    before.files |= {name: copy.manifest.files[name] for name in copy.manifest.purged() if name not in displaced}
    before.aliases, part = copy.manifest.aliases, copy.temporary_path()
    try:
        part.mkdir()
        for name in list(before.files):
            if name not in displaced:  # It may have grown since the change began.
                before.files[name] = copy.manifest.files.get(name, before.files[name])
            source = displaced.get(name) or copy.path(name)
            may_grow = before.files[name].appended and name not in displaced
            if not duplicate(source, copy.path(name, part / "files"), may_grow):
                del before.files[name]
        before.entries |= {name: Entry(file.size, file.mtime) for name, file in before.files.items()}
        for name in MANIFESTS:
            (part / name).write_text(manifest_text(before, copy.location), encoding="ascii")
        (copy.folder / "attempts").mkdir(exist_ok=True)
        kept = copy.folder / "attempts" / str(max(copy.attempt_numbers(), default=0) + 1)
        when_closed(part.rename, kept)
    finally:
        shutil.rmtree(part, ignore_errors=True)
    with suppress(FileNotFoundError):
        when_closed(copy.versions_folder.rename, kept / "versions")
