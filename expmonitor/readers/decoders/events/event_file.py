"""Parse a TensorBoard event file into the points of each tag.

Nearly all records differ from another only in time, step and value. One record of each layout is decoded in Python, and
numpy then extracts those three fields from all records that match it.
"""

import struct
import zlib
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from expmonitor.model.data import Array
from expmonitor.readers.decoders.events.records import HEADER, Event, Scalar, Span, decode, frame, groups, unaligned
from expmonitor.readers.decoders.history import GrowingArray, Steps

MAX_TAGS = 100_000
MAX_MEDIA_TAGS = 10_000
_LAYOUT_BYTES = 4096  # longer records are images and histograms
_PADDING = bytes(1024)
MALFORMED = (ValueError, IndexError, KeyError, TypeError, struct.error)

_Points = dict[str, list[tuple[Array, Array]]]  # for each tag, batches of record numbers in order, with their values


class Track:
    """The points of one tag in one file, in the order in which they were logged."""

    def __init__(self) -> None:
        self.step, self.time, self.values = Steps(), GrowingArray(), GrowingArray()

    def extend(self, step: Any, time: Any, values: Any) -> None:
        self.step.extend(step)
        self.time.extend(time)
        self.values.extend(values)


class Purge(NamedTuple):
    """A writer's request to drop the points that were logged earlier, from a step on."""

    step: int
    time: float  # 0 if the event has none
    lengths: dict[tuple[str, str], int]  # the length of each of the file's tracks when the purge was written


class EventFile:
    """An incremental parser for one event file."""

    def __init__(self) -> None:
        self.problems: list[str] = []
        self.holes: list[int] = []
        self.params: dict[str, Any] = {}
        self.plugins: dict[str, str] = {}
        self.tracks: dict[tuple[str, str], Track] = {}  # by tag and plugin
        self.media: dict[tuple[str, str], Track] = {}  # by tag and plugin; a value is (offset, length, CRC-32)
        self.purges: list[Purge] = []
        self._zeros_end = -1  # makes zeros that span several chunks count as one hole
        self._layouts: dict[bytes, tuple[Scalar, ...]] = {}

    @property
    def chunk_size(self) -> int:
        """The number of bytes to feed at once. It grows with the tags, because each tag has a cost in every chunk."""
        return min(max(2 << 20, 5000 * len(self.tracks)), 64 << 20)

    def feed(self, data: bytes, offset: int) -> int:
        starts, lengths, damaged, end = frame(data)
        for start, stop in damaged:
            if data.startswith(_PADDING, start, stop) and not self.problems:
                self.problems.append(
                    f"it holds zeros in place of records from byte {offset + start:,}. They are skipped, and the rest "
                    "is read. If a crash left them, remove them"
                )
            self._report_damage(offset + start)
            if (zeros := data.find(bytes(HEADER), start, stop)) >= 0:
                if offset + zeros != self._zeros_end:
                    self.holes.append(offset + zeros)
                self._zeros_end = offset + stop
        if not end and len(data) >= HEADER and not offset and any(data[4:8]):
            self._report_damage(0)
        if len(starts):
            padded = data + bytes(32)  # so that a field can be read past the end of a short last record
            self._records(padded, starts, starts + lengths, offset)
        return end

    def _report_damage(self, offset: int) -> None:
        if not self.problems:
            self.problems.append(
                f"a damaged record at byte {offset:,} fails its checksum or is not an event. Such records are skipped, "
                "and the rest is read"
            )

    def _records(self, data: bytes, starts: Array, ends: Array, offset: int) -> None:
        octets = np.frombuffer(data, np.uint8)
        # A regular record has its time (key 0x09), perhaps its step, and then its summary (key 0x2A), the body.
        time = unaligned(data, "<f8")[starts + 1]
        step, bodies = _steps(octets, starts + 9)
        regular = (octets[starts] == 0x09) & (octets[bodies] == 0x2A) & (bodies < ends)
        sizes = np.where(regular & (ends - bodies <= _LAYOUT_BYTES), ends - bodies, 0)
        points: _Points = defaultdict(list)
        singles = [
            self._decode_by_layout(data, bodies, rows, size, points) if size else rows for size, rows in groups(sizes)
        ]
        sessions = []
        for row in np.sort(np.concatenate(singles)).tolist():
            record = data[starts[row] : ends[row]]
            try:
                event = decode(record)
            except MALFORMED:
                self._report_damage(offset + starts[row] - HEADER)
                continue
            self._note_plugins(event.plugins)
            time[row], step[row] = event.time, event.step
            self.params |= event.params
            for tag, at, dtype in event.scalars:
                points[tag].append((np.array([row]), np.frombuffer(record, dtype, 1, at)))
            for tag, quantiles in event.histograms:
                self._track(tag, "histograms").extend([event.step], [event.time], [quantiles])
            if event.images or event.strings:
                self._index_media(event, record, offset + int(starts[row]))
            if event.starts_session:
                sessions.append(row)
                tracks = self.tracks | self.media
                self.purges.append(
                    Purge(event.step, event.time, {key: len(track.step) for key, track in tracks.items()})
                )
        with np.errstate(invalid="ignore"):  # a signalling NaN warns when it is widened
            joined = {tag: _joined(batches) for tag, batches in points.items()}
            for tag, (rows, values) in sorted(joined.items(), key=lambda item: item[1][0][0]):
                key = tag, "scalars"
                self._track(*key).extend(step.take(rows), time.take(rows), values)
                for row, (_, _, counts) in zip(reversed(sessions), reversed(self.purges), strict=False):
                    counts[key] = counts.get(key, 0) + int(np.searchsorted(rows, row))

    def _index_media(self, event: Event, record: bytes, offset: int) -> None:
        """Record where an event's images and texts are in the file, so that they can be loaded later."""
        found: list[tuple[tuple[str, str], Span]] = [((tag, "images"), span) for tag, span in event.images]
        for tag, tensor, each in event.strings:
            plugin = event.plugins.get(tag) or self.plugins.get(tag)
            if plugin == "images":
                found += [((tag, plugin), span) for span in each[2:]]  # after the width and the height
            elif plugin == "text":
                found.append(((tag, plugin), tensor))
        for key, (start, end) in found:
            if key not in self.media and len(self.media) < MAX_MEDIA_TAGS:
                self.media[key] = Track()
            if track := self.media.get(key):
                place = offset + start, end - start, zlib.crc32(memoryview(record)[start:end])
                track.extend([event.step], [event.time], [place])
            elif not self.problems:
                self.problems.append(
                    f"it has images or texts under more than {MAX_MEDIA_TAGS:,} tags, the limit. Those of further "
                    "tags are left out, and the rest is read"
                )

    def _decode_by_layout(self, data: bytes, bodies: Array, rows: Array, size: int, points: _Points) -> Array:
        """Extract the scalars of records whose summaries have `size` bytes, and return the rows left undecoded."""
        left = [rows[:0]]
        while len(rows) > 4:
            start = int(bodies[rows[0]])
            model = self._layout(data[start : start + size])
            if not model:
                if len(left) > 8:  # histograms, each different: stop looking
                    break
                left.append(rows[:1])
                rows = rows[1:]
                continue
            places = [scalar[1:] for scalar in model]
            summaries = (
                unaligned(data, f"V{-(-size // 8) * 8}")[bodies.take(rows)].view(np.uint8).reshape(len(rows), -1)
            )
            # With their values blanked, the summaries of one tag are the same bytes.
            mask = (np.arange(summaries.shape[1]) < size) * np.uint8(0xFF)
            for at, dtype in places:
                mask[at : at + np.dtype(dtype).itemsize] = 0
            order, bounds = _group_equal_rows(summaries, mask)
            columns = [summaries[:, at : at + np.dtype(kind).itemsize].view(kind)[order, 0] for at, kind in places]
            grouped, others = rows.take(order), []
            blanked = summaries[order[bounds[:-1]], :size] & mask[:size]
            for body, (start, end) in zip(blanked, pairwise(bounds), strict=True):
                # Tags of equal length have their values at the same offsets, so one pass handles them all.
                layout = self._layout(body.tobytes())
                if [scalar[1:] for scalar in layout] != places:
                    others.append(grouped[start:end])
                    continue
                for scalar, values in zip(layout, columns, strict=True):
                    points[scalar.tag].append((grouped[start:end], values[start:end]))
            first, rows = rows[0], np.sort(np.concatenate([rows[:0], *others]))
            if first in rows[:1]:
                break
        return np.concatenate([*left, rows])

    def _layout(self, body: bytes) -> tuple[Scalar, ...]:
        """Return the positions of a summary's scalars, or nothing if the summary holds other data too."""
        if (layout := self._layouts.get(body)) is None:
            layout, plugins = _scalar_layout(body)
            self._note_plugins(plugins)
            if layout and len(self._layouts) < MAX_TAGS:
                self._layouts[body] = layout
        return layout

    def _note_plugins(self, plugins: dict[str, str]) -> None:
        for tag, plugin in plugins.items():
            self.plugins.setdefault(tag, plugin)

    def _track(self, tag: str, plugin: str) -> Track:
        if (tag, plugin) not in self.tracks:
            if len(self.tracks) >= MAX_TAGS:
                raise ValueError(f"it has more than {MAX_TAGS:,} tags, the limit")
            self.tracks[tag, plugin] = Track()
        return self.tracks[tag, plugin]


@lru_cache(maxsize=1024)  # the runs of a sweep have the same tags
def _scalar_layout(body: bytes) -> tuple[tuple[Scalar, ...], dict[str, str]]:
    """Return a summary's scalars (none if it also holds other data) and the plugin of each tag."""
    try:
        event = decode(body)
    except MALFORMED:
        return (), {}
    has_more = event.histograms or event.images or event.strings or event.params or event.time or event.step
    return () if has_more else tuple(event.scalars), event.plugins


def _group_equal_rows(octets: Array, mask: Array) -> tuple[Array, list[int]]:
    """Return a stable order that brings together the rows that are equal under a mask, and the groups' bounds in it."""
    words = np.bitwise_and(octets.view(np.uint64).T, mask.view(np.uint64)[:, None], order="C")
    varying = np.bitwise_or.reduce(words, axis=1) ^ np.bitwise_and.reduce(words, axis=1)
    if not varying.any():
        return np.arange(len(octets)), [0, len(octets)]
    word, part = np.nonzero(varying.view(np.uint16).reshape(-1, 4))
    keys = words.view(np.uint16).reshape(len(words), -1, 4)[word, :, part]  # keys of 16 bits sort in linear time
    keys = keys.take(order := np.lexsort(keys), axis=1)
    return order, [0, *(np.flatnonzero((keys[:, 1:] != keys[:, :-1]).any(axis=0)) + 1).tolist(), len(octets)]


def _joined(batches: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    """Return one tag's record numbers and values, in the order of the records."""
    if len(batches) == 1:
        return batches[0]
    rows = np.concatenate([rows for rows, _ in batches])
    order = np.argsort(rows, kind="stable")
    return rows[order], np.concatenate([values for _, values in batches], dtype=float)[order]


def _steps(octets: Array, positions: Array) -> tuple[Array, Array]:
    """Return the step at each position (0 where the field is omitted), and the position of the next field."""
    steps = np.zeros(len(positions), np.uint64)
    going = octets[positions] == 0x10
    positions = positions + going
    for shift in range(0, 70, 7):
        if not going.any():
            break
        octet = octets[positions] * going
        steps |= (octet & 0x7F).astype(np.uint64) << np.uint64(shift)
        positions += going
        going = octet > 0x7F
    return steps.view(np.int64), positions
