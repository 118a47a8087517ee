"""Decode the protobuf messages of a .wandb file. The field numbers are those of wandb_internal.proto."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

from expmonitor.model.errors import MAX_NESTING
from expmonitor.readers.decoders.events.records import fields_of, read_varint
from expmonitor.readers.decoders.tables.series_builder import MAX_NAME
from expmonitor.readers.decoders.values.documents import parse_json

# The fields of a record that we read.
HISTORY = 2
SUMMARY = 3
OUTPUT = 4
CONFIG = 5
STATS = 7
METRIC = 12
RAW_OUTPUT = 13
RUN = 17
EXIT = 18
ENVIRONMENT = 26
LOGGED_LINE = 27

NO_PROGRAM = "<python with no main file>"  # what W&B records as the program of an interactive session
MALFORMED = (ValueError, IndexError, KeyError, TypeError, OverflowError, RecursionError, struct.error)
VALUE_JSON = b"\x82\x01"  # the tag of an item's field 16
NOT_NUMBER_ENDINGS = b'"]}el'  # the last bytes of non-numeric JSON

Key = tuple[str, ...]


class Message:
    """The fields of one protobuf message, by number. An absent field has protobuf's default value."""

    def __init__(self, data: bytes) -> None:
        self._data, self.fields = data, fields_of(data, (0, len(data)))

    def all(self, number: int) -> list[bytes]:
        return [self._data[start:end] for start, end in self.fields.get(number, ())]

    def last(self, number: int) -> bytes:
        return self.all(number)[-1] if number in self.fields else b""

    def part(self, number: int) -> Message:
        return Message(self.last(number))

    def texts(self, number: int) -> list[str]:
        return [each.decode(errors="replace") for each in self.all(number)]

    def text(self, number: int) -> str:
        return self.last(number).decode(errors="replace")

    def integer(self, number: int) -> int:
        value = self.fields.get(number, [0])[-1]
        return value - (1 << 64) if value >> 63 else value

    def items(self, number: int) -> Iterator[tuple[Key, Any]]:
        """Iterate over a repeated field of keys and values."""
        return map(_item, self.all(number))


def _key(item: Message) -> Key:
    key = tuple(item.texts(2) or [item.text(1)])
    if len(key) > MAX_NESTING:
        raise RecursionError
    return key


def _item(data: bytes) -> tuple[Key, Any]:
    item = Message(data)
    if text := item.text(16) or item.text(8):
        return _key(item), parse_json(text)
    # With wandb's typed encoding, a scalar has a field of its own.
    value: Any = None
    if 5 in item.fields:
        zigzag = item.fields[5][-1]
        value = (zigzag >> 1) ^ -(zigzag & 1)
    elif 6 in item.fields:
        (value,) = struct.unpack("<d", item.last(6))
    elif 7 in item.fields:
        value = item.text(7)
    return _key(item), value


@lru_cache(maxsize=50_000)
def key_alone(data: bytes) -> Key | None:
    """Return the key that these bytes encode, or None if they hold anything else."""
    try:
        item = Message(data)
        return _key(item) if item.fields.keys() <= {1, 2, 3} else None  # 3 is a flag that we ignore
    except MALFORMED:
        return None


def history_row(data: bytes) -> dict[str, Any]:
    """Return the values logged at one step as nested dicts, with a fast path for short numbers."""
    row: dict[str, Any] = {}
    at, end = 0, len(data)
    while at < end and data[at] == 0x0A:
        length, at = (data[at + 1], at + 2) if data[at + 1] < 0x80 else read_varint(data, at + 1)
        item, at = data[at : at + length], at + length
        start, _, rest = item.partition(VALUE_JSON)  # the rest is a byte of length, and then the JSON
        key = key_alone(start) if rest and length < 0x80 else None
        if key and rest[0] == len(rest) - 1 and rest[-1] not in NOT_NUMBER_ENDINGS:
            value: Any = float(rest[1:])
        else:
            key, value = _item(item)
        if len(key) == 1:
            row[key[0]] = value
        else:
            put(row, key, value)
    if at > end:
        raise ValueError("an item overruns its record")
    if "_step" not in row and 2 in (others := Message(data[at:])).fields:
        row["_step"] = others.part(2).integer(1)
    return row


def leaves(tree: Mapping[str, Any], prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yield the values of nested dicts with keys joined by '/'. A dict with a `_type`, such as an image, is a value."""
    if depth > MAX_NESTING or len(prefix) > MAX_NAME:
        raise RecursionError
    for key, value in tree.items():
        if type(value) is dict and "_type" not in value:
            yield from leaves(value, f"{prefix}{key}/", depth + 1)
        else:
            yield prefix + key, value


def put(tree: dict[str, Any], key: Key, value: Any) -> None:
    """Set a value in nested dicts, creating them as needed."""
    for part in key[:-1]:
        if not isinstance(tree.get(part), dict):
            tree[part] = {}
        tree = tree[part]
    tree[key[-1]] = value


def remove(tree: Any, key: Key) -> None:
    """Delete a value from nested dicts if it is present."""
    for part in key[:-1]:
        tree = tree.get(part) if isinstance(tree, dict) else None
    if isinstance(tree, dict):
        tree.pop(key[-1], None)
