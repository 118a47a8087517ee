"""Recognises a known run at a new path, so that it is neither fetched nor counted twice."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from expmonitor.model.files import Entry, FetchPolicy, Rewriting
from expmonitor.model.location import RunId, join
from expmonitor.sync.cache.integrity import read_samples
from expmonitor.sync.cache.manifest import CachedFile
from expmonitor.sync.search.claims import Claim
from expmonitor.sync.source import RunSource

_SAMPLE_BYTES = 1024
_MAX_SAMPLES = 4  # for each run
_MIN_IDENTIFYING_BYTES = 256  # A file that has grown identifies its run only if its copy is at least this long.

Sample = tuple[str, int, bytes]  # a remote path, an offset, and the bytes expected there
ReadPieces = Callable[[Sequence[tuple[str, int, int]]], list[bytes | OSError]]


class _Mark(NamedTuple):
    """Bytes that one of a known run's files would also have under a new path."""

    file: tuple[object, ...]  # the reader and the name, and the size and time unless the file may have grown
    offset: int
    data: bytes


def local_renames(new: Mapping[RunId, Claim], lost: Collection[RunSource]) -> dict[RunId, RunSource]:
    """Return the lost source that each new local run used to be, judging by the sizes and times of its files."""

    def matches(source: RunSource, claim: Claim) -> bool:
        pairs = [(old, claim.entries.get(_name_in(claim, source, name))) for name, old in source.files.entries.items()]
        whole = all(now and now.size >= old.size for old, now in pairs)
        return source.reader is claim.reader and whole and any(old.size and old == now for old, now in pairs)

    by_entry = defaultdict(set)
    for source in lost:
        for entry in source.files.entries.values():
            if entry.size:
                by_entry[entry].add(source)
    pairs = {
        (run, source) for run, claim in new.items() for entry in claim.entries.values() for source in by_entry[entry]
    }
    return _unique([(run, source) for run, source in pairs if matches(source, new[run])])


def remote_renames(
    new: Mapping[RunId, Claim], known: Collection[RunSource], claims: Mapping[RunId, Claim], read: ReadPieces
) -> dict[RunId, RunSource]:
    """Return the known source for each new run whose cached bytes are at the new path and not at the old one."""
    if not new:
        return {}
    candidates = {
        (run, source): samples
        for run, source in _possible_pairs(new, _without_surplus_twins(known, claims), read)
        if (samples := _expected_samples(source, new[run], must_identify=True))
    }
    at_old_path = {
        source: _expected_samples(source, claims[source.id]) for _, source in candidates if source.id in claims
    }
    all_samples = [sample for samples in (*candidates.values(), *at_old_path.values()) for sample in samples or ()]
    asked = list({(path, offset, len(ours)) for path, offset, ours in all_samples})
    found = dict(zip(asked, read(asked), strict=True))

    def agree(samples: list[Sample] | None) -> bool:
        return samples is not None and all(found[path, offset, len(ours)] == ours for path, offset, ours in samples)

    return _unique(
        [pair for pair, samples in candidates.items() if agree(samples) and not agree(at_old_path.get(pair[1]))]
    )


def _without_surplus_twins(known: Collection[RunSource], claims: Mapping[RunId, Claim]) -> Iterator[RunSource]:
    """Yield the sources, but only two of each set of identical lost ones. Two suffice to make a match ambiguous."""
    counts = Counter[object]()
    for source in known:
        files = source.copy.manifest.files
        if source.id not in claims and all(cached.checksum is not None for cached in files.values()):
            contents = source.reader, frozenset((name, *cached[:3], cached.checksum) for name, cached in files.items())
            counts[contents] += 1
            if counts[contents] > 2:
                continue
        yield source


def _possible_pairs(
    new: Mapping[RunId, Claim], known: Iterator[RunSource], read: ReadPieces
) -> set[tuple[RunId, RunSource]]:
    """Return the pairs that share a mark, so that no known run has to be compared with every new one."""
    marks = {source: _marks(source) for source in known}
    counts = Counter(mark for own, _ in marks.values() for mark in own)
    sources, ranges = defaultdict(list), defaultdict(set)
    for source, (own, all_required) in marks.items():
        for mark in [min(own, key=lambda mark: (counts[mark], -len(mark.file)))] if all_required else own:
            sources[mark].append(source)
            ranges[mark.file].add((mark.offset, len(mark.data)))
    probes = [
        (run, file, (join(claim.folder, name), offset, length))
        for run, claim in new.items()
        for name, entry in claim.entries.items()
        for grown in [(claim.reader, "" if name == claim.file else name)]
        for file in (grown, (*grown, entry.size, entry.mtime))
        for offset, length in ranges.get(file, ())
        if offset + length <= entry.size
    ]
    return {
        (run, source)
        for (run, file, (_, offset, _)), data in zip(probes, read([piece for *_, piece in probes]), strict=True)
        if isinstance(data, bytes)
        for source in sources.get(_Mark(file, offset, data), ())
    }


def _marks(source: RunSource) -> tuple[list[_Mark], bool]:
    """Return a run's marks, and whether it must still have all of them. If not, it must have at least one."""
    manifest = source.copy.manifest
    policies = source.policies(manifest.entries)
    names = [name for name in manifest.files if name in policies]
    required = [name for name in names if policies[name].rewriting == Rewriting.UNUSUAL]
    marks = []
    for name in _telling_files(source, required) or names:
        cached, file = manifest.files[name], (source.reader, "" if name == source.file else name)
        end = cached.local_size if cached.length is None else 0
        if cached.appended and end and not (cached.skipped or cached.holes):
            end = 1 << (end.bit_length() - 1)  # Files of different lengths then share a few ranges to read.
        stamp = () if cached.appended else (cached.size, cached.mtime)
        marks.append(_Mark((*file, *stamp), *_bytes_before(source, name, end)))
    return marks, bool(required)


def _telling_files(source: RunSource, names: Collection[str]) -> list[str]:
    """Return the smallest of these files, which probably holds the parameters, and the largest, which hold results."""
    by_size = sorted(names, key=lambda name: (source.copy.manifest.files[name].local_size, name), reverse=True)
    return list(dict.fromkeys([*by_size[: _MAX_SAMPLES - 1], *by_size[-1:]]))


def _name_in(claim: Claim, source: RunSource, name: str) -> str:
    """Return the name that one of the source's files has in the claim. A single-file run may have a new name."""
    return claim.file if claim.file and name == source.file else name


def _expected_samples(source: RunSource, claim: Claim, must_identify: bool = False) -> list[Sample] | None:
    """Return the samples that would show a claim to be this source's run, or None if its listing rules that out."""
    manifest = source.copy.manifest
    if bool(claim.file) != bool(source.file):
        return None
    policies, comparable, identifies = source.policies(manifest.entries), [], False
    for name, cached in manifest.files.items():
        if (policy := policies.get(name)) is None:
            continue
        entry = claim.entries.get(_name_in(claim, source, name))
        if entry and (cached.is_of(entry) or manifest.has_grown(name, entry)):
            if cached.length is None:  # A merged or rebuilt database does not have the remote file's bytes.
                comparable.append(name)
            identifies |= cached.local_size >= (1 if cached.is_of(entry) else _MIN_IDENTIFYING_BYTES)
        elif not _may_be_superseded(policy, cached, entry):
            return None
    if must_identify and not identifies:
        return None
    return [
        (
            join(claim.folder, _name_in(claim, source, name)),
            *_bytes_before(source, name, manifest.files[name].local_size),
        )
        for name in _telling_files(source, comparable)
    ]


def _may_be_superseded(policy: FetchPolicy, cached: CachedFile, entry: Entry | None) -> bool:
    if policy.rewriting == Rewriting.CUMULATIVE:
        return entry is None or entry.size > cached.size
    return policy.rewriting == Rewriting.ROUTINE


def _bytes_before(source: RunSource, name: str, end: int) -> tuple[int, bytes]:
    """Return the remote offset and the bytes of a sample that ends at an offset in a cached file."""
    cached, ours = source.copy.manifest.files[name], b""
    start = min(max(cached.last_gap, end - _SAMPLE_BYTES), end)
    with suppress(OSError):  # A damaged copy is no evidence either way.
        [(_, ours)] = read_samples(source.copy.path(name), [(start, end - start)])
    return cached.skipped + start, ours


def _unique(pairs: list[tuple[RunId, RunSource]]) -> dict[RunId, RunSource]:
    """Return the pairs in which both the run and the source have only one match, since a guess could be wrong."""
    runs, sources = Counter(run for run, _ in pairs), Counter(source for _, source in pairs)
    return {run: source for run, source in pairs if runs[run] == sources[source] == 1}
