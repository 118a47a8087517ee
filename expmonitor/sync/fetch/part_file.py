"""The temporary file that holds a download until it is complete."""

from contextlib import suppress
from pathlib import Path

from expmonitor.model.files import Entry
from expmonitor.model.system import when_closed
from expmonitor.sync.cache.cached_run import CachedRun
from expmonitor.sync.cache.layout import digest, disk_problem

RESUMABLE = 1 << 20  # An interrupted download of fewer bytes is not kept.


class PartFile:
    """A download in progress. Its `path` is None before the first write, and after a move or a discard."""

    def __init__(self, copy: CachedRun, name: str) -> None:
        self._copy, self._name = copy, name
        self.path: Path | None = None
        self.size = 0
        self._resume_path: Path | None = None  # set if the download starts at the file's beginning

    def write(self, *chunks: bytes) -> None:
        try:
            self.path = self.path or self._copy.temporary_path()
            with self.path.open("ab") as file:
                file.writelines(chunks)
        except OSError as error:
            raise disk_problem(error, self._copy.cache.root) from None
        self.size += sum(map(len, chunks))

    def resume(self, entry: Entry) -> int:
        """Continue an interrupted download of this version of the file, and return how many bytes it has."""
        if entry.size <= RESUMABLE:
            return 0
        prefix = f"resume-{digest(self._name)}-"
        self._resume_path = self._copy.folder / f"{prefix}{entry.size}-{entry.mtime:.0f}"
        for left in self._copy.folder.glob(f"{prefix}*"):
            with suppress(FileNotFoundError):  # Another process has taken it.
                if left == self._resume_path:
                    self.path = left.rename(self._copy.temporary_path())
                    self.size = self.path.stat().st_size
                else:
                    left.unlink()
        return self.size

    def begin_with(self, source: Path, length: int) -> None:
        """Fill the empty part with the first bytes of a local file."""
        self.write()
        with source.open("rb") as file:
            while self.size < length and (chunk := file.read(min(1 << 20, length - self.size))):
                self.write(chunk)

    def suspend(self) -> None:
        """Keep the partial download for a later download of the same version, if it is large enough."""
        if self.path and self._resume_path and self.size >= RESUMABLE:
            with suppress(OSError):  # The next download then starts from the beginning.
                self.path.replace(self._resume_path)
        self.discard()

    def move_to(self, target: Path) -> None:
        assert self.path
        try:
            when_closed(self.path.replace, target)
        except FileNotFoundError:  # Its folder does not exist yet.
            target.parent.mkdir(parents=True, exist_ok=True)
            when_closed(self.path.replace, target)
        self.path, self.size = None, 0

    def discard(self) -> None:
        if self.path:
            self.path.unlink(missing_ok=True)
        self.path, self.size = None, 0
