"""The fast path for history and summary records that hold only numbers, which decodes many of them at once.

Any record that might read differently here is left to the caller, who parses it by itself.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import msgspec
import numpy as np

from expmonitor.model.data import Array
from expmonitor.readers.decoders.events.records import groups
from expmonitor.readers.decoders.tables.series_builder import MAX_NAME
from expmonitor.readers.wandb import messages
from expmonitor.readers.wandb.history import OWN_KEYS
from expmonitor.readers.wandb.messages import MALFORMED, NOT_NUMBER_ENDINGS, VALUE_JSON, Key, Message, key_alone

MIN_RECORDS = 16  # Fewer records are quicker to parse one by one.
_NUMBER_TAG, _ITEM_TAG = 0x08, 0x0A
_HISTORY_TAG, _SUMMARY_TAG = messages.HISTORY << 3 | 2, messages.SUMMARY << 3 | 2
_BOOKKEEPING = {16, 19, 200}  # a record's control, uuid and _info fields
_VARINT_BYTES = 5


class Batch:
    """The result of the fast path for consecutive records."""

    def __init__(self, records: list[bytes]) -> None:
        self.is_row = np.zeros(len(records), bool)  # history records whose values are in `columns`
        self.is_superseded = np.zeros(len(records), bool)  # summary records that later ones overwrite in full
        self.columns: dict[str, tuple[Array, Array]] = {}  # by name, the indices among those rows and the values
        if len(records) >= MIN_RECORDS:
            self._decode(records)

    def _decode(self, records: list[bytes]) -> None:
        data = b"".join([*records, bytes(4 * _VARINT_BYTES)])  # padded for reads past a malformed record
        octets = np.frombuffer(data, np.uint8)
        tags, starts, ends = _bodies(data, np.cumsum([0, *map(len, records)]))
        owners, starts, ends = _items(octets, tags, starts, ends)
        pairs = np.flatnonzero(octets == VALUE_JSON[0])
        pairs = np.append(pairs[octets[pairs + 1] == VALUE_JSON[1]], len(data) - 3)
        lengths_at = pairs[pairs.searchsorted(starts)] + 2  # An item is a key, VALUE_JSON, a length and the JSON.
        is_number = octets[lengths_at] == ends - lengths_at - 1
        is_number &= (lengths_at + 1 < ends) & ~np.isin(octets[ends - 1], list(NOT_NUMBER_ENDINGS))
        tags[owners[~is_number]] = 0
        owners, starts, lengths_at, ends = (each[tags[owners] != 0] for each in (owners, starts, lengths_at, ends))
        if not len(owners) or (values := _numbers(octets, lengths_at, ends)) is None:
            return
        encodings: dict[bytes, int] = defaultdict(count().__next__)
        encoded = _joined(octets, starts, lengths_at).tobytes().split(VALUE_JSON)[:-1]
        key_ids = np.fromiter(map(encodings.__getitem__, encoded), int, len(encoded))
        keys = list(map(key_alone, encodings))
        tags[owners[np.array([key is None for key in keys])[key_ids]]] = 0
        in_summary, in_history = tags[owners] == _SUMMARY_TAG, tags[owners] == _HISTORY_TAG
        self._find_superseded(owners[in_summary], key_ids[in_summary])
        self._find_rows(owners[in_history], key_ids[in_history], values[in_history], list(_names(keys)))

    def _find_superseded(self, owners: Array, key_ids: Array) -> None:
        """Mark all records except those with a key's first value, which fixes the keys' order, or its last."""
        self.is_superseded[owners] = True
        for _, items in groups(key_ids):
            self.is_superseded[owners[items[[0, -1]]]] = False

    def _find_rows(self, owners: Array, key_ids: Array, values: Array, names: list[str]) -> None:
        """Fill the columns from the records that have a step, and a distinct name for each value."""
        name_ids = np.unique(np.array(names, object), return_inverse=True)[1][key_ids]
        by_name = {names[key_ids[items[0]]]: items for _, items in groups(name_ids)}
        self.is_row[owners[by_name.get("_step", [])]] = True
        self.is_row[owners[by_name.get("", [])]] = False
        for items in by_name.values():
            holders = owners[items]
            self.is_row[holders[1:][holders[1:] == holders[:-1]]] = False
        indices = np.cumsum(self.is_row) - 1
        for name, items in by_name.items():
            if len(kept := items[self.is_row[owners[items]]]):
                self.columns[name] = indices[owners[kept]], values[kept]


def _varints(octets: Array, starts: Array) -> tuple[Array, Array]:
    """Return the varints at `starts` and the positions after them. An overlong one gives -1."""
    values, ends, goes_on = np.zeros(len(starts), int), starts.copy(), np.ones(len(starts), bool)
    for shift in range(0, 7 * _VARINT_BYTES, 7):
        digits = octets[ends] * goes_on
        values |= (digits & 0x7F).astype(int) << shift
        ends += goes_on
        goes_on = digits >= 0x80
    return np.where(goes_on, -1, values), ends


def _is_bookkeeping(data: bytes) -> bool:
    try:
        return Message(data).fields.keys() <= _BOOKKEEPING
    except MALFORMED:
        return False


def _bodies(data: bytes, edges: Array) -> tuple[Array, Array, Array]:
    """Return the tag, start and end of each record's history or summary. Other records get the tag 0."""
    octets = np.frombuffer(data, np.uint8)
    firsts, limits = edges[:-1], edges[1:]
    numbers, after = _varints(octets, firsts + 1)
    is_numbered = (octets[firsts] == _NUMBER_TAG) & (numbers >= 0)
    tags_at = np.where(is_numbered, after, firsts)
    tags, (lengths, starts) = octets[tags_at], _varints(octets, tags_at + 1)
    ends = starts + lengths
    tags[~np.isin(tags, (_HISTORY_TAG, _SUMMARY_TAG)) | (lengths <= 0) | (ends > limits)] = 0
    longer = np.flatnonzero((tags != 0) & (ends < limits))
    rests = [data[start:end] for start, end in zip(ends[longer].tolist(), limits[longer].tolist(), strict=True)]
    harmless = set(filter(_is_bookkeeping, set(rests)))
    tags[longer[[rest not in harmless for rest in rests]]] = 0
    return tags, starts, ends


def _items(octets: Array, tags: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Return the record, start and end of each item, in order, and clear the tags of records with a long item.

    Each pass of the loop takes the next item of every record.
    """
    owners, reached = np.flatnonzero(tags), starts.copy()
    found = [np.empty((2, 0), int)]
    while len(owners) >= MIN_RECORDS:
        at = reached[owners]
        lengths = octets[at + 1]
        following = at + 2 + lengths
        has_item = (octets[at] == _ITEM_TAG) & (lengths < 0x80) & (following <= ends[owners])
        owners = owners[has_item]
        reached[owners] = following[has_item]
        found.append(np.stack([owners, at[has_item] + 2]))
    # A history record repeats its step after the items.
    tags[(reached < ends) & ((tags == _SUMMARY_TAG) | (octets[reached] == _ITEM_TAG))] = 0
    owners, starts = np.concatenate(found, axis=1)
    order = starts.argsort()
    owners, starts = owners[order], starts[order]
    return owners, starts, starts + octets[starts - 1]


def _joined(octets: Array, starts: Array, ends: Array) -> Array:
    """Return a copy of the bytes in these ordered, disjoint spans."""
    edges = np.column_stack([starts, ends]).ravel()
    return octets[: edges[-1]][np.repeat(np.tile([False, True], len(starts)), np.diff(edges, prepend=0))]


def _numbers(octets: Array, lengths_at: Array, ends: Array) -> Array | None:
    """Parse the values as one JSON list. Return None unless each of them is one number."""
    characters, sizes = _joined(octets, lengths_at, ends), ends - lengths_at
    characters[np.cumsum(sizes) - sizes] = ord(",")
    text = b"[%b]" % characters[1:].tobytes()
    try:
        numbers = msgspec.json.decode(text, type=list[float])
    except msgspec.DecodeError:
        try:
            numbers = json.loads(text.decode(), parse_int=float)  # It is slower, but accepts NaN and Infinity.
        except MALFORMED:
            return None
        if set(map(type, numbers)) != {float}:
            return None
    if len(numbers) != len(ends):
        return None
    values = np.array(numbers)
    values[(values == 0) & (octets[lengths_at + 1] == ord("-"))] = -0.0
    return values


def _names(keys: list[Key | None]) -> Iterator[str]:
    """Yield each key's metric name, or "" if its value may be part of an object or collide with another."""
    known = set(keys)
    for key in keys:
        name = "/".join(key or ())
        if key and len(key) > 1:
            collides = any(key[:length] in known for length in range(1, len(key)))
            if collides or "_type" in key or key[0] in OWN_KEYS or len(name) > MAX_NAME:
                name = ""
        yield name
