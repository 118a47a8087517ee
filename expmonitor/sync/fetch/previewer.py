"""Chooses and reads parts of the remote maps in view, and checks that each map's parts come from one version."""

import hashlib
import math
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple, Protocol

from expmonitor.model.errors import IncompleteFile, MonitorError
from expmonitor.model.files import Entry, FetchPolicy
from expmonitor.model.location import RunId, join
from expmonitor.model.previews import Array, PreviewRequest
from expmonitor.remote.failures import LinkError
from expmonitor.remote.ssh.sftp import Sftp, Task
from expmonitor.sync.cache.integrity import spread_samples
from expmonitor.sync.cache.preview_store import MapVersion
from expmonitor.sync.fetch.queue import SMALL_MAP
from expmonitor.sync.fetch.ranges import Part, PartRead, read_ranges, stages
from expmonitor.sync.fetch.transfer import OLD_SECONDS, SETTLE_SECONDS
from expmonitor.sync.source import RunSource

_SAMPLE_BYTES = 1024  # The first sample is the header.
_SAMPLES = 12
_MAPS_AT_ONCE = 8  # maps, as in a gallery
_CHEAP_BYTES = 3 << 20  # the most in flight for the quick planes, which the user waits for
_OTHER_BYTES = 384 << 10  # the most in flight for other parts, which delay the next slice
_TRIES = 3  # attempts at a file that keeps changing, before waiting for the next poll


class MapChanged(IncompleteFile):
    """The file is no longer the version that was being read."""

    def __init__(self) -> None:
        super().__init__("it changed while it was being fetched")


class _VersionRequests:
    """Pipelined requests for samples of a file, and then for its size and time."""

    def __init__(self, sftp: Sftp, path: str, handle: bytes, size: int) -> None:
        ranges = spread_samples(0, max(size, 1), _SAMPLE_BYTES, _SAMPLES)
        self._samples = [sftp.read(handle, offset, length, size) for offset, length in ranges]
        self._stat = sftp.request_stat(path)

    def answer(self) -> tuple[Entry, float, list[bytes]]:
        """Return the file's entry, its access time and the samples."""
        samples, found = [reply.data() for reply in self._samples], self._stat.attributes()
        return Entry(found.size, found.mtime), found.atime, samples


def _digest(samples: list[bytes]) -> str:
    return hashlib.sha256(b"".join(samples)).hexdigest()[:24]


def identify(sftp: Sftp, path: str, policy: FetchPolicy) -> Task[tuple[MapVersion | None, float]]:
    """Return the file's current version, or None if it cannot be read by range, and its access time."""
    assert policy.layout
    stat, opened = sftp.request_stat(path), sftp.open(path)
    yield
    handle = opened.data()
    try:
        before = stat.attributes()
        head = b""
        if length := min(policy.layout_bytes, before.size):
            head = yield from read_ranges(sftp, handle, [(0, length)], _CHEAP_BYTES, lambda: None)
        requests = _VersionRequests(sftp, path, handle, before.size)
        yield
        entry, accessed, samples = requests.answer()
    finally:
        sftp.release(handle)
    if (before.size, before.mtime) != entry[:2]:
        raise MapChanged
    if (layout := policy.layout(head or samples[0])) is None:
        return None, accessed
    if entry.size < layout.end:
        raise IncompleteFile(f"it has {entry.size:,} of {layout.end:,} bytes")
    return MapVersion(entry, _digest(samples), layout), accessed


def read_parts(
    sftp: Sftp, path: str, version: MapVersion, reads: Sequence[PartRead], window: int
) -> Task[dict[Part, Array]]:
    """Read parts of a map. Raise MapChanged unless the file is still `version` after the last read."""
    opened = sftp.open(path)
    yield
    handle, ranges = opened.data(), [each for read in reads for each in read.ranges]
    checks = []

    def request_version() -> None:
        checks.append(_VersionRequests(sftp, path, handle, version.entry.size))

    try:
        data = yield from read_ranges(sftp, handle, ranges, window, request_version)
        entry, _, samples = checks[-1].answer()
    except IncompleteFile:
        raise MapChanged from None
    finally:
        sftp.release(handle)
    if (entry, _digest(samples)) != version[:2]:
        raise MapChanged
    values, at = {}, 0
    for read in reads:
        values[read.part] = read.values(data[at : at + read.size])
        at += read.size
    return values


class DirectRead(Protocol):
    """A read that reports its results and errors to its requester, and stores nothing in the cache."""

    is_cancelled: bool

    def from_host(self, sftp: Sftp) -> Task[None]: ...

    def report(self, result: object) -> None: ...


class _Work(NamedTuple):
    task: Task[None]
    parts: list[Part]


@dataclass(eq=False)
class _View:
    """The request of one place in which a map is shown, and the reads that are under way for it."""

    source: RunSource
    file: str
    request: PreviewRequest
    next_request: tuple[str, PreviewRequest] | None = None  # the file and request that replace these next
    version: MapVersion | None = None  # set once the file has stopped changing
    work: dict[int, _Work] = field(default_factory=dict)  # by stage; the earliest runs, and the others wait
    is_compressed: bool = False
    not_before: float = 0.0
    failures: int = 0
    has_error: bool = False  # the error is listed among the run's problems

    def stop(self) -> None:
        for work in self.work.values():
            work.task.close()
        self.work = {}

    def clear_error(self) -> None:
        if self.has_error:
            self.source.fetch_errors.pop(self.file, None)
        self.failures, self.has_error = 0, False

    def missing(self, parts: list[Part]) -> list[Part]:
        stored = self.source.previews.held.get(self.file)
        if stored is None or stored.version != self.version:
            return parts
        return [part for part in parts if (best := stored.best(part)) is None or best.stride > part.stride]


class Previewer:
    """Schedules the preview reads of one host. Only that host's thread may use it."""

    def __init__(
        self, want_whole: Callable[[RunSource, str, bool], None], failed: Callable[[RunSource, str, Exception], None]
    ) -> None:
        """Take the callbacks that start or cancel a whole download, and that report a file's error."""
        self._want_whole, self._failed = want_whole, failed
        self._views: dict[RunId, dict[Hashable, _View]] = {}
        self._active: list[_View] = []  # the newest first
        self._listed: dict[tuple[RunId, str], Entry] = {}
        self._seen: dict[tuple[RunId, str], tuple[Entry, float]] = {}  # each map's entry, and since when
        self._direct: dict[DirectRead, Task[None] | None] = {}  # each with its task, once that has started
        self.news = 0  # counts the times that a preview grew, went or failed

    def __bool__(self) -> bool:
        return bool(self._active or self._direct)

    def add(self, read: DirectRead) -> None:
        """Run a read along with the previews, until it ends or is cancelled."""
        self._direct[read] = None

    def want(self, source: RunSource, place: Hashable, file: str, request: PreviewRequest) -> None:
        """Request a preview, in place of the last request from the same `place` for this run."""
        views = self._views.setdefault(source.id, {})
        if place in views and views[place].source is not source:
            self._deactivate(views.pop(place))
        view = views.setdefault(place, _View(source, file, request))
        view.next_request, view.failures = (file, request), 0
        self._active = [view, *(each for each in self._active if each is not view)]

    def _deactivate(self, view: _View) -> None:
        view.stop()
        self._active = [each for each in self._active if each is not view]

    def take_listing(self, source: RunSource, maps: Mapping[str, Entry]) -> None:
        """Drop the previews of files that have changed, and read again those that are in view."""
        changed = {file for file, entry in maps.items() if self._listed.get((source.id, file)) != entry}
        for file in changed:
            self._listed[source.id, file] = maps[file]
            self._age(source, file, maps[file])
            if (stored := source.previews.held.get(file)) and stored.version.entry[:2] != maps[file][:2]:
                self._drop(source, file)
        for view in self._views.get(source.id, {}).values():
            if view.source is source and view not in self._active and (view.file in changed or view.has_error):
                view.version, view.failures = None, 0
                self._active.append(view)

    def _age(self, source: RunSource, file: str, entry: Entry) -> float:
        """Return for how many seconds the file has been seen with this size and time."""
        known = self._seen.get((source.id, file))
        if known is None or known[0][:2] != entry[:2]:
            known = self._seen[source.id, file] = entry, time.monotonic()
        return time.monotonic() - known[1]

    def _drop(self, source: RunSource, file: str) -> None:
        source.previews.drop(file)
        self.news += 1

    def suspend(self) -> None:
        """Stop all reads, but keep the requests so that they resume after the next login."""
        for view in self._active:
            view.stop()
        for task in filter(None, self._direct.values()):
            task.close()
        self._direct = dict.fromkeys(self._direct)

    def cancel(self) -> None:
        """Stop all reads, and do not resume them."""
        self.suspend()
        for read in self._direct:
            read.report(MonitorError("The download was cancelled."))
        self._active, self._direct = [], {}

    def step(self, sftp: Sftp) -> bool:
        """Do one round of the most urgent reads. Return whether there were any."""
        for view in list(self._active):
            with self._catching_errors(view):
                self._plan(view, sftp)
        ready = [view for view in self._active if view.work]
        stage = min((min(view.work) for view in ready), default=0)
        for view in [view for view in ready if stage in view.work][:_MAPS_AT_ONCE]:
            with self._catching_errors(view):
                try:
                    next(view.work[stage].task)
                except StopIteration:
                    del view.work[stage]
        for read, task in list(self._direct.items()):
            task = self._direct[read] = task or read.from_host(sftp)
            if read.is_cancelled or next(task, True):  # A task yields None until it has ended.
                task.close()
                del self._direct[read]
        sftp.channels.flush()
        return bool(ready or self._direct)

    @contextmanager
    def _catching_errors(self, view: _View) -> Iterator[None]:
        try:
            yield
        except LinkError:
            raise
        except Exception as error:  # an error affects only its own file
            view.stop()
            view.version, view.failures = None, view.failures + 1
            if isinstance(error, IncompleteFile):
                self._drop(view.source, view.file)
            if not view.next_request and (view.failures >= _TRIES or not isinstance(error, MapChanged)):
                self._deactivate(view)
                self._failed(view.source, view.file, error)
                view.has_error = True
                self.news += 1

    def _plan(self, view: _View, sftp: Sftp) -> None:
        """Give the view its next task, or deactivate it if it is done."""
        if 0 in view.work:  # finish the quick planes, or a moving slider would never show one
            return
        if view.next_request:
            self._adopt_request(view, *view.next_request)
        elif view.work:
            return
        source, file = view.source, view.file
        policy = source.policies(source.listing).get(file)
        is_small_map = policy and policy.is_map and source.listing[file].size <= SMALL_MAP
        if policy is None:
            self._deactivate(view)
        elif view.is_compressed or not policy.layout or source.holds(file) or is_small_map:
            self._finish(view, whole=True)
        elif view.version is None:
            if time.monotonic() >= view.not_before:
                view.work[0] = _Work(self._identify(view, sftp, policy), [])
        else:
            self._plan_reads(view, sftp, view.version)

    def _adopt_request(self, view: _View, file: str, request: PreviewRequest) -> None:
        view.source.previews.refresh(file)
        if file != view.file:
            view.stop()
            view.clear_error()
            self._want_whole(view.source, view.file, False)
            view.version, view.is_compressed, view.not_before = None, False, 0.0
        if view.version is None and (stored := view.source.previews.held.get(file)):
            view.version = stored.version  # every read checks it
        view.file, view.request, view.next_request = file, request, None

    def _plan_reads(self, view: _View, sftp: Sftp, version: MapVersion) -> None:
        wanted = stages(version.layout, view.request)
        for stage in [stage for stage, work in view.work.items() if not set(work.parts) <= set(wanted[stage])]:
            view.work.pop(stage).task.close()
        for stage, parts in enumerate(wanted):
            if missing := view.missing(parts):
                if stage not in view.work:
                    missing = _first_batch(missing, version) if stage == 0 else missing[:1]
                    view.work[stage] = _Work(self._read(view, sftp, version, missing, stage), missing)
                return
        self._finish(view, view.request.whole)

    def _finish(self, view: _View, whole: bool) -> None:
        self._deactivate(view)
        view.clear_error()
        if whole:
            self._want_whole(view.source, view.file, True)

    def _identify(self, view: _View, sftp: Sftp, policy: FetchPolicy) -> Task[None]:
        source, file = view.source, view.file
        began = time.monotonic()
        version, accessed = yield from identify(sftp, join(source.folder, file), policy)
        if version is None:
            view.is_compressed = True
            return
        # Times are whole seconds, so a file may be written again unseen until the second of its time has passed.
        is_old = max(accessed, source.copy.newest_mtime) - version.entry.mtime >= OLD_SECONDS
        settled_at = time.monotonic() - self._age(source, file, version.entry) + SETTLE_SECONDS
        if is_old or began >= settled_at:
            view.version = version
        else:
            view.not_before, view.failures = settled_at, view.failures + 1
            if view.failures > _TRIES:
                raise MapChanged

    def _read(self, view: _View, sftp: Sftp, version: MapVersion, parts: list[Part], stage: int) -> Task[None]:
        source, file = view.source, view.file
        stored = source.previews.held.get(file)
        reads = []
        for part in parts:
            coarse = stored.best(part) if stored and stored.version == version else None
            reads.append(PartRead(version.layout, part, stored.sampled(coarse) if stored and coarse else None))
        window = (_OTHER_BYTES if stage else _CHEAP_BYTES) // min(len(self._active), _MAPS_AT_ONCE)
        values = yield from read_parts(sftp, join(source.folder, file), version, reads, window)
        in_view = {part for stage in stages(version.layout, view.request) for part in stage}
        source.previews.add(file, version, values, in_view)
        view.clear_error()
        self.news += 1


def _first_batch(parts: list[Part], version: MapVersion) -> list[Part]:
    """Return the parts to read together, so that a long stack appears a few images at a time."""
    voxels = accumulate(math.prod(part.shape(version.layout)) for part in parts)
    return [part for part, total in zip(parts, voxels, strict=True) if 4 * total <= _CHEAP_BYTES] or parts[:1]
