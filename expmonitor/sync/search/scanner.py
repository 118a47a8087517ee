"""Finds the runs under a host's locations. An idle scan takes one round trip, and lists only changed folders.

A poll checks a limited number of folders for new runs, so that its cost does not grow with the size of the tree.
"""

import heapq
import posixpath
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from expmonitor.model.files import HEAD_BYTES, Entry
from expmonitor.model.location import Location, join
from expmonitor.readers.registry import Discovery
from expmonitor.remote.file_system import FileSystem
from expmonitor.sync.fetch.transfer import SETTLE_SECONDS
from expmonitor.sync.search.claims import Claim, ClaimCache
from expmonitor.sync.search.header_sampling import DECISIVE_BYTES, HOLE, HeaderSampler, RejectedPathCache
from expmonitor.sync.search.name_patterns import name_pattern, suffix
from expmonitor.sync.search.subfolders import (
    MANY_TO_SEARCH,
    SEARCHED_FIRST,
    SimilarFolders,
    Subfolder,
    enter,
    new_subfolders,
    split_off_older,
    split_off_similar,
)
from expmonitor.sync.search.tree import (
    ABSENT,
    Listing,
    Node,
    Root,
    SkipReason,
    error_reason,
    find_roots,
    list_folders,
    record_root_error,
    skip_notes,
)

# Folders checked per poll.
FIRST_TIER = 100  # the likeliest folders, checked at every poll
SECOND_TIER = 250  # in rotation, of the next 3 * SECOND_TIER likeliest
RECENT = 50  # of those that changed in the last _RECENT_POLLS polls
LAST_TIER = 50  # in rotation, of all the rest
_RECENT_POLLS = 120
_FEW_DATA_FOLDERS = 4  # more sibling data folders than this are treated as one data set


class PollSchedule:
    """Ranks the folders of a search by how likely a new run is to appear in them."""

    def __init__(self, tops: Iterable[Node], with_runs: Collection[Node]) -> None:
        """Rank the folders under `tops`. `with_runs` are those with a run in or below them."""
        self._with_runs = with_runs
        self._candidates: dict[Node, int] = {}  # the number of equally likely folders; fewer ranks higher
        self._data_folders: list[Node] = []  # checked only if they have changed recently
        self._is_data: dict[Node, bool] = {}
        for top in tops:
            self._rank(top, 1)
        self._ranked = sorted(
            self._candidates, key=lambda node: (node not in with_runs, self._candidates[node], -node.mtime)
        )
        self._active = [node for node in (*self._ranked, *self._data_folders) if node.last_changed_poll or node.retry]

    def _holds_data(self, node: Node) -> bool:
        if node not in self._is_data:
            below = node.children.values()
            only_data = all(map(self._holds_data, below)) if below else node.looks_like_data
            self._is_data[node] = node not in self._with_runs and (node.is_sample or only_data)
        return self._is_data[node]

    def _rank(self, node: Node, candidates: int) -> None:
        self._candidates[node] = candidates
        data = set(filter(self._holds_data, node.children.values()))
        patterns = {name: name_pattern(name) for name in node.children}
        counts = Counter(patterns.values())
        for name, child in node.children.items():
            if child in data and (len(data) > _FEW_DATA_FOLDERS or child.is_sample):
                self._data_folders += child.walk()
            else:
                self._rank(child, candidates * len(counts) * counts[patterns[name]])

    def due(self, poll: int, excluded: Collection[str]) -> list[Node]:
        """Return the folders to check in this poll, other than the excluded paths, and mark them as checked."""
        ranked = [node for node in self._ranked if node.folder.path not in excluded]
        active = [node for node in self._active if node.folder.path not in excluded]
        recent = (node for node in active if node.retry or poll - node.last_changed_poll < _RECENT_POLLS)
        end = FIRST_TIER + 3 * SECOND_TIER
        due = [
            *ranked[:FIRST_TIER],
            *heapq.nsmallest(SECOND_TIER, ranked[FIRST_TIER:end], key=lambda node: node.last_checked_poll),
            *heapq.nsmallest(LAST_TIER, ranked[end:], key=lambda node: node.last_checked_poll),
            *heapq.nlargest(RECENT, recent, key=lambda node: node.last_changed_poll),
        ]
        for node in due:
            node.last_checked_poll = poll
        return due


MAX_UNDECIDED_FILES = 300  # short, unclaimed files checked per poll; the rest wait for a deep scan
LARGE = 1000  # entries that make a folder costly to list
_ENTRIES_PER_POLL = 4000  # the average listing cost allowed for a large folder that keeps changing
# A folder looks like data if this many files share a suffix, share a name pattern, or were skipped with one suffix.
_SAME_SUFFIX, _SAME_PATTERN, _SAME_SKIPPED = 100, 10, 4

_Files = list[tuple[Node, str]]


@dataclass(frozen=True)
class _Summary:
    """Values derived from the listings, cached until one changes so that an idle poll need not walk the tree."""

    tops: list[Node | None]
    by_path: dict[str, list[Node]]
    claims: list[Claim]
    with_runs: set[Node]  # folders with a run in or below them
    notes: tuple[str, ...]
    inner_folders: dict[str, list[Node]]  # for each run's folder, the subfolders where its next file may appear


class DirectoryScanner:
    """Keeps the folder listings under one host's locations up to date. Only the host's thread may use it."""

    def __init__(self, known_head: Callable[[str], bytes | None], cache_folder: Path | None) -> None:
        self.roots: dict[Location, Root] = {}
        self._discovery = Discovery()
        self._rejected = RejectedPathCache(cache_folder)
        self._sampler = HeaderSampler(self._discovery, known_head, self._rejected)
        self._claim_cache = ClaimCache(self._discovery)
        self._cached_summary: _Summary | None = None
        self._schedule: PollSchedule | None = None  # slow to build, so it is kept when only files change
        self._ranked_by: tuple[list[Node | None], set[Node]] = [], set()
        self._poll = 0
        self._unfinished: dict[Node, None] = {}  # folders whose listing or headers are still to be read
        self._postponed: dict[Node, None] = {}  # folders of which the last scan has covered only the newest contents

    def scan(self, file_system: FileSystem, watched: dict[str, set[str]], excluded: set[str], deep: bool) -> bool:
        """Check for changes and new runs, and return whether any listing changed.

        `watched` gives the files to check in each folder, and `excluded` the folders that are not due. A `deep` scan
        lists every folder again.
        """
        self._poll += 1
        before = self._summary()
        failed, self._discovery.faults = self._discovery.faults, {}
        for node in (node for path in failed for node in before.by_path.get(path, ())):
            node.retry = True
            self._changed(node, names=True)  # so that the readers are asked again
        extra = [node for nodes in before.by_path.values() for node in nodes] if deep else []
        self._schedule = self._schedule or PollSchedule(filter(None, before.tops), before.with_runs)
        extra += self._schedule.due(self._poll, excluded | watched.keys())
        chosen = [node for path in (*watched, *failed) for node in before.by_path.get(path, ())] + extra
        chosen += [node for path in watched for node in before.inner_folders.get(path, ())]
        # Resume the folders that a lost connection left unfinished.
        chosen += [node for node in self._unfinished if node in before.by_path.get(node.folder.path, ())]
        stale, to_read = self._find_stale(file_system, list(dict.fromkeys(chosen)), watched, deep)
        listed = self._search(file_system, [*stale, *find_roots(file_system, self.roots.values())], to_read)
        changed = self._summary() is not before
        self._save_rejected(listed)
        return changed

    def claims(self) -> list[Claim]:
        """Return the runs found so far, except those that may have more files in what has been postponed."""
        partial = {above.folder.path: above.folder for node in self._postponed for above in node.with_ancestors()}
        claims = self._summary().claims
        return [claim for claim in claims if claim.folder not in partial or claim.file in partial[claim.folder].heads]

    @property
    def is_partial(self) -> bool:
        """Whether the last scan has left older folders or files to the next one."""
        return bool(self._postponed)

    def problems(self) -> list[str]:
        """Return a message for each path that could not be searched."""
        problems = [text for root in self.roots.values() for text in root.problems.values()]
        for location in list(self.roots)[:1]:
            problems += [f"{location.at(path)}: {text}" for path, text in self._discovery.faults.items()]
        return problems

    def notes(self) -> tuple[str, ...]:
        """Return notes on what the search skipped, and on plugins that failed to load."""
        return (*self._summary().notes, *self._discovery.plugin_failures())

    def unlisted(self, path: str) -> set[str]:
        """Return the subfolders of a run that are not listed because they hold bulk data."""
        nodes = (self._cached_summary or self._summary()).by_path.get(path, ())
        return {name for node in nodes for name, why in node.skipped_folders.items() if why is SkipReason.BULK}

    def is_unreadable(self, path: str) -> bool:
        """Return whether an error or sampling hides a folder's contents, so that they must not be reported as gone."""
        by_path, above = self._summary().by_path, path
        while above not in by_path and above != posixpath.dirname(above):
            above, name = posixpath.split(above)
            if any(name in node.unvisited for node in by_path.get(above or ".", ())):
                return True
        failed = [*self._discovery.faults, *(where for root in self.roots.values() for where in root.problems)]
        return any(f"{path}/".startswith(f"{where}/") or posixpath.dirname(where) == path for where in failed)

    def _summary(self) -> _Summary:
        tops = [root.node for root in self.roots.values()]
        if self._cached_summary is None or self._cached_summary.tops != tops:
            claims = self._claim_cache.claims(self.roots.values())
            by_path: dict[str, list[Node]] = {}
            for node in (node for top in tops if top for node in top.walk()):
                by_path.setdefault(node.folder.path, []).append(node)
            with_runs = {above for node in claims for above in node.with_ancestors()}
            if self._ranked_by != (tops, with_runs):
                self._schedule, self._ranked_by = None, (tops, with_runs)
            self._cached_summary = _Summary(
                tops,
                by_path,
                [claim for found in claims.values() for claim in found],
                with_runs,
                tuple(note for root in self.roots.values() for note in skip_notes(root)),
                {node.folder.path: self._claim_cache.inner_folders(node) for node in claims if node.children},
            )
        return self._cached_summary

    def _changed(self, node: Node, names: bool = False) -> None:
        node.touch()
        if names:
            node.names_version += 1
        self._cached_summary = None

    def _find_stale(
        self, file_system: FileSystem, chosen: list[Node], watched: dict[str, set[str]], deep: bool
    ) -> tuple[list[Node], _Files]:
        """Return the folders to list again and the headers to read again, using one batch of stat requests."""
        files = [(node, name) for node in chosen for name in watched.get(node.folder.path, ())]
        files = list(dict.fromkeys(files + _undecided(chosen)[:MAX_UNDECIDED_FILES]))
        paths = [node.folder.path for node in chosen] + [join(node.folder.path, name) for node, name in files]
        found = file_system.stat(paths)
        stale = {node: None for node, now in zip(chosen, found, strict=False) if self._is_stale(node, now, deep)}
        grown = []
        for (node, name), entry in zip(files, found[len(chosen) :], strict=True):
            if entry == node.folder.files.get(name):
                continue
            if _is_large(node) and name in node.folder.files and isinstance(entry, Entry) and entry.kind == "file":
                grown.append((node, name, entry))  # a row in a log is no reason to list the images beside it
            else:
                stale[node] = None
        to_read = self._record_growth([each for each in grown if each[0] not in stale])
        with_holes = [(node, name) for node, name in files if name in node.unclaimed and _has_hole(node, name)]
        return list(stale), list(dict.fromkeys([*to_read, *(each for each in with_holes[:4] if each[0] not in stale)]))

    def _record_growth(self, grown: list[tuple[Node, str, Entry]]) -> _Files:
        """Record new file sizes without a listing, and return the files whose header must be read again."""
        for node, name, entry in grown:
            node.folder.files[name] = entry
            self._changed(node)
        return [(node, name) for node, name, _ in grown if _is_undecided(node, name)]

    def _is_stale(self, node: Node, now: Entry | OSError, deep: bool) -> bool:
        forced = deep or node.retry or node in self._unfinished or isinstance(now, OSError)
        if self._poll < node.next_listing_poll and not forced:
            return False
        if isinstance(now, OSError) or now.mtime != node.mtime:
            if not node.last_changed_poll:  # the schedule does not yet count it as a folder that changes
                self._schedule = None
            node.next_listing_poll = self._poll + _entry_count(node) // _ENTRIES_PER_POLL if node.mtime else 0
            node.mtime = 0 if isinstance(now, OSError) else now.mtime
            node.mtime_seen_at, node.last_changed_poll = time.monotonic(), self._poll
            node.settled, self._unfinished[node] = False, None
            return True
        # An mtime has a resolution of one second. List a large folder once after that second, not at every poll.
        waits = _is_large(node) and time.monotonic() - node.mtime_seen_at < SETTLE_SECONDS
        return forced or not (node.settled or waits)

    def _search(self, file_system: FileSystem, level: list[Node], to_read: _Files) -> list[Node]:
        """List these folders and all new folders below them, and return every folder that was listed."""
        groups: list[SimilarFolders] = []
        self._postponed = {}
        while level or to_read:
            while level:
                self._unfinished |= dict.fromkeys(level)
                subfolders, new = split_off_similar(self._postpone_older(self._list(file_system, level, to_read)))
                groups += new
                entered = enter(subfolders) + [node for group in new for node in group.enter_batch()]
                level = self._needing_listing(entered)
            for node in self._sampler.read_headers(file_system, to_read):
                self._changed(node)
            to_read = []
            groups = [group for group in groups if group.waiting and self._batch_found_run(group)]
            level = self._needing_listing([node for group in groups for node in group.enter_batch()])
        listed = [node for node in self._unfinished if node not in self._postponed]
        self._unfinished, partial = dict(self._postponed), {node.root for node in self._postponed}
        for node in listed:
            node.root.searched = node.root not in partial
            self._classify_folder(node)
        return listed

    def _postpone_older(self, subfolders: list[Subfolder]) -> list[Subfolder]:
        """Return the subfolders to enter in this scan."""
        newest, older = split_off_older([each for each in subfolders if each.parent.root.newest_first])
        self._postponed |= dict.fromkeys(each.parent for each in older)
        return [each for each in subfolders if not each.parent.root.newest_first] + newest

    def _list(self, file_system: FileSystem, nodes: list[Node], to_read: _Files) -> list[Subfolder]:
        subfolders = []
        for node, entries in zip(nodes, list_folders(file_system, nodes), strict=True):
            files, before = node.folder.files, _structure(node)
            subfolders += self._record_listing(node, entries)
            if before != _structure(node):
                self._schedule = None
            if files != node.folder.files or before != _structure(node):
                self._changed(node, names=files.keys() != node.folder.files.keys())
            names = list(self._headers_to_read(node, files))
            if node.root.newest_first and len(names) > MANY_TO_SEARCH:
                mtimes = {name: node.folder.files[name].mtime for name in names}
                names, self._postponed[node] = heapq.nlargest(SEARCHED_FIRST, mtimes, mtimes.__getitem__), None
            to_read += [(node, name) for name in names]
        return subfolders

    def _batch_found_run(self, group: SimilarFolders) -> bool:
        """Return whether the group's last batch held a run. If not, mark that batch as the group's sample."""
        group.with_runs = len(self._summary().with_runs.intersection(group.batch))
        if group.with_runs:
            return True
        for node in group.batch:
            node.is_sample = True
        self._schedule = None
        return False

    def _needing_listing(self, new: list[Node]) -> list[Node]:
        """Return the new folders that no earlier search has rejected."""
        for node in new:
            self._cached_summary = self._schedule = None
            node.last_changed_poll = self._poll if node.root.searched else 0
            is_below_location = node.depth > len(node.root.patterns)
            if is_below_location and (counts := self._rejected.skipped_counts(node.real, node.mtime)):
                node.cached_file_count, node.skipped_maps = counts
                node.settled = node.looks_like_data = True
        return [node for node in new if node.cached_file_count is None]

    def _classify_folder(self, node: Node) -> None:
        """Record whether the folder looks like part of a data set."""
        is_data = (
            _largest_group(map(suffix, node.folder.files)) >= _SAME_SUFFIX
            or _largest_group(map(suffix, node.skipped_files)) >= _SAME_SKIPPED
            or _largest_group(map(name_pattern, node.folder.files)) >= _SAME_PATTERN
        )
        if is_data != node.looks_like_data or node.retry:
            node.looks_like_data, self._schedule = is_data, None

    def _save_rejected(self, listed: list[Node]) -> None:
        """Save which large folders hold no run, so that the next process need not list them."""
        for node in listed:
            if len(node.folder.files) < LARGE or node.depth <= len(node.root.patterns):
                continue
            in_doubt = not node.settled or node.retry or self._discovery.faults or _undecided([node])
            has_subfolders = node.children or node.unvisited or node.skipped_folders
            if in_doubt or has_subfolders or self._claim_cache.is_part_of_a_run(node):
                self._rejected.unreject_folder(node.real, node.mtime)
            else:
                self._rejected.reject_folder(node.real, node.mtime, len(node.skipped_files), node.skipped_maps)
        self._rejected.save()

    def _record_listing(self, node: Node, entries: Listing | OSError) -> list[Subfolder]:
        """Store a listing in its node, and return the new subfolders."""
        root, folder = node.root, node.folder
        node.unreadable = node.retry = False
        root.problems.pop(folder.path, None)
        if isinstance(entries, OSError):
            if entries.errno not in ABSENT:  # keep the last listing, and retry at the next scan
                root.problems[folder.path] = f"{root.location.at(folder.path)}: {error_reason(entries)}."
                node.retry = node.unreadable = True
                return []
            if node is root.node:
                record_root_error(root, entries)
            entries = {}
        # Trust the local clock for a large folder that has not been seen to change, to avoid a second listing.
        is_old = len(entries) >= LARGE and not node.last_changed_poll and time.time() - node.mtime > SETTLE_SECONDS
        node.settled = is_old or time.monotonic() - node.mtime_seen_at >= SETTLE_SECONDS
        before, node.cached_file_count = folder.files, None
        folder.files = {name: entry for name, (entry, _) in entries.items() if entry.kind == "file"}
        for name in before.keys() - folder.files.keys():
            root.problems.pop(join(folder.path, name), None)
        folder.heads = {name: head for name, head in folder.heads.items() if name in folder.files}
        node.unclaimed = [name for name in node.unclaimed if name in folder.files]
        node.skipped_files &= folder.files.keys()
        return new_subfolders(node, entries, self._discovery)

    def _headers_to_read(self, node: Node, before: dict[str, Entry]) -> Iterator[str]:
        folder, root = node.folder, node.root
        if self._discovery.is_inside_a_run(folder):
            return
        for name, entry in folder.files.items():
            if name in folder.heads or name in node.skipped_files:
                is_open = name in node.skipped_files or _is_undecided(node, name)
                if is_open and (entry != before.get(name) or _has_hole(node, name)):
                    yield name
            elif root.names_file(node.depth, name) or (
                node.depth >= len(root.patterns) and self._discovery.wants_head(name, folder)
            ):
                yield name


def _structure(node: Node) -> tuple[object, ...]:
    return set(node.children), len(node.unvisited), node.skipped_folders, node.unreadable, node.cached_file_count


def _entry_count(node: Node) -> int:
    return len(node.folder.files) + len(node.children) + len(node.unvisited)


def _is_large(node: Node) -> bool:
    return _entry_count(node) >= LARGE


def _largest_group(kinds: Iterable[str]) -> int:
    return max(Counter(kinds).values(), default=0)


def _is_undecided(node: Node, name: str) -> bool:
    """Return whether more bytes of a file could change which reader claims it."""
    return name in node.folder.heads and (name in node.unclaimed or len(node.folder.heads[name]) < DECISIVE_BYTES)


def _has_hole(node: Node, name: str) -> bool:
    """Return whether a file's first bytes hold zeros, which may be filled with no change to its size or time."""
    return HOLE in node.folder.heads.get(name, b"")


def _undecided(nodes: list[Node]) -> list[tuple[Node, str]]:
    """Return the unclaimed files that are still too short to rule out, newest first."""
    files = ((node, name) for node in nodes for name in node.unclaimed)
    short = [(node, name) for node, name in files if node.folder.files[name].size < HEAD_BYTES or _has_hole(node, name)]
    return sorted(short, key=lambda pair: -pair[0].folder.files[pair[1]].mtime)
