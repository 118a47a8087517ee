"""The folders of the cache, and the file operations that it uses.

    v1/HOST/RUN/manifest.json   the remote listing, and the remote size and mtime and the checksum of each copy
                manifest.spare  a second copy of the manifest
                files/          the copies, under their own names or aliases; see aliases.py
                displaced/      copies that were just replaced, until it is known whether a new attempt did it
                attempts/N/     a manifest and files, as they were before a rerun
                overwritten/    earlier versions of summaries and parameter files that the job keeps rewriting
                versions/       maps that the job has since overwritten
                previews/       parts of maps that have not been downloaded in full; see preview_store.py
                resume-*        the start of a download that was interrupted

A file is renamed into place before its manifest is saved, so after a crash the manifest is at worst out of date,
and the file is fetched again.
"""

import errno
import hashlib
import os
import posixpath
import re
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

import platformdirs

from expmonitor.model.errors import MonitorError
from expmonitor.model.location import Location
from expmonitor.sync.cache.manifest import VERSION

_MIN_LINKED_BYTES = 1 << 20


def digest(text: str) -> str:
    """Return a short hash of a text, for use in a file name. It is the same on every system."""
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:12]


def _slug(text: str, whole: str) -> str:
    return f"{re.sub(r'[^A-Za-z0-9_-]+', '_', text)[:40]}-{digest(whole)}"


class CacheLayout:
    """Maps locations to folders of the cache. It keeps no state, so any thread may use it."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        # The system's cache folder is avoided, because it may be emptied and this may be a run's last copy.
        default = os.environ.get("EXPMONITOR_CACHE_DIR") or platformdirs.user_data_dir("expmonitor")
        self.root = Path(root or default).expanduser().absolute()
        self.runs = self.root / f"v{VERSION}"

    def create(self) -> None:
        """Create the cache's folders, readable only by the user."""
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        self.runs.mkdir(0o700, exist_ok=True)

    def host_folder(self, location: Location) -> Path:
        return self.runs / _slug(location.machine, location.machine)

    def run_folder(self, location: Location) -> Path:
        return self.host_folder(location) / _slug(posixpath.basename(location.path), location.path)


def disk_problem(error: OSError, folder: Path) -> MonitorError:
    """Return the error to show for a failed write to the cache."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return MonitorError(f"{folder}: the disk is full. Free some space, or choose another --cache-dir.")
    return MonitorError(f"{folder}: cannot write the cache ({error.strerror}). Choose another --cache-dir.")


def files_below(folder: Path) -> list[str]:
    """Return the relative paths of all files in a folder, with forward slashes on every system."""
    return [Path(above, name).relative_to(folder).as_posix() for above, _, names in os.walk(folder) for name in names]


def link(source: Path, target: Path) -> None:
    """Create a hard link, or a copy where the file system has no links."""
    try:
        os.link(source, target)
    except OSError as error:
        # Some file systems, such as FAT, have no links. Linux, macOS and Windows each report that in their own way.
        if error.errno not in (errno.EPERM, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL):
            raise
        shutil.copyfile(source, target)


def duplicate(source: Path, target: Path, may_grow: bool) -> bool:
    """Copy a file, or link it if it is large and cannot grow in place. Return False if the source is missing."""
    if not source.exists():
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    if may_grow or source.stat().st_size < _MIN_LINKED_BYTES:
        shutil.copyfile(source, target)
    else:
        link(source, target)
    return True


def file_lock(path: Path, seconds: float) -> AbstractContextManager[object]:
    """Return a lock that other processes respect. Entering it raises TimeoutError after waiting for `seconds`."""
    from filelock import FileLock  # It is slow to import, and most commands take no lock.

    return FileLock(path, timeout=seconds)
