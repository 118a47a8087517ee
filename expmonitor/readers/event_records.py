"""The framing and protobuf of TensorBoard event files, without TensorFlow."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import value as crc32c

from expmonitor.model import Array

HEADER, FOOTER = 12, 4
LEVELS = (0, 0.0668, 0.1587, 0.3085, 0.5, 0.6915, 0.8413, 0.9332, 1)  # the median, and ±½, 1 and 1½ sigma
_FLOATS = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}


def unaligned(data: bytes, dtype: str | np.dtype[Any]) -> Array:
    """A value of `dtype` at every byte offset."""
    return np.ndarray(max(0, len(data) - np.dtype(dtype).itemsize + 1), dtype, data, strides=(1,))


def checksums(pieces: list[bytes]) -> Array:
    crc = np.fromiter(map(crc32c, pieces), np.uint32, len(pieces))
    return ((crc >> 15) | (crc << 17)) + np.uint32(0xA282EAD8)


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct key with its positions, in order."""
    if len(keys):
        order = np.argsort(keys.astype(np.uint16) if keys.max() < 1 << 16 else keys, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[rows[0]]), rows


class Framed(NamedTuple):
    starts: Array  # of each good record's data
    lengths: Array
    damaged: list[tuple[int, int]]
    end: int  # all before this has been dealt with


def frame(data: bytes) -> Framed:
    """Finds records by their checksummed lengths, all at once, which also finds the way past damage."""
    words = unaligned(data, "<u4")
    if len(data) < HEADER:
        return Framed(np.empty(0, int), np.empty(0, int), [], 0)
    heads = np.flatnonzero(words[4:-4] == 0)
    heads = heads[words[heads] != 0]
    lengths = words[heads].astype(np.int64)
    distinct, which = np.unique(lengths, return_inverse=True)
    valid = checksums(distinct.astype("<u8").view("V8").tolist())[which] == words[heads + 8]
    heads, lengths = heads[valid], lengths[valid]
    ends = heads + HEADER + lengths + FOOTER
    whole = ends <= len(data)
    good = np.zeros(len(heads), bool)
    for length, rows in groups(np.where(whole, lengths, 0)):
        if length:
            pieces = unaligned(data, f"V{length}")[heads[rows] + HEADER].tolist()
            good[rows] = checksums(pieces) == words[ends[rows] - FOOTER]
    if (
        good[:-1].all()
        and (heads[1:] == ends[:-1]).all()
        and len(heads)
        and heads[0] == 0
        and (good[-1] or not whole[-1])
    ):
        return Framed(heads[good] + HEADER, lengths[good], [], int(ends[-1] if good[-1] else heads[-1]))
    kept, damaged, position = [], [], 0
    last_good = heads[good][-1] if good.any() else -1
    for row, (head, end) in enumerate(zip(heads.tolist(), ends.tolist(), strict=True)):
        if head < position:  # inside a good record
            continue
        if good[row]:
            damaged += [(position, head)] if head > position else []
            kept.append(row)
            position = end
        elif head > last_good:
            if not whole[row]:
                break
            damaged.append((position, end))
            position = end
    return Framed(heads[kept] + HEADER, lengths[kept], damaged, position)


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = shift = 0
    while data[position] & 0x80 and shift < 63:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | data[position] << shift, position + 1


Span = tuple[int, int]


def _fields(data: bytes, span: Span) -> dict[int, list[Any]]:
    """A message's fields by number: an int for a varint, else where its bytes lie."""
    found: dict[int, list[Any]] = {}
    position, end = span
    while position < end:
        key, position = _varint(data, position)
        if key & 7 == 0:
            value, position = _varint(data, position)
            found.setdefault(key >> 3, []).append(value)
            continue
        length, position = _varint(data, position) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], position)
        found.setdefault(key >> 3, []).append((position, position + length))
        position += length
    if position != end:
        raise ValueError("a field overruns its message")
    return found


def _sub(data: bytes, fields: dict[int, list[Any]], number: int) -> dict[int, list[Any]]:
    return _fields(data, fields[number][-1]) if number in fields else {}


def _bytes(data: bytes, fields: dict[int, list[Any]], number: int) -> bytes:
    return b"".join(data[start:end] for start, end in fields.get(number, ()))


class Scalar(NamedTuple):
    tag: str
    offset: int  # of its bytes in the record
    dtype: str


@dataclass
class Event:
    time: float = 0.0
    step: int = 0
    starts_session: bool = False
    scalars: list[Scalar] = field(default_factory=list)
    histograms: list[tuple[str, Array]] = field(default_factory=list)
    plugins: dict[str, str] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)


def decode(data: bytes) -> Event:
    fields = _fields(data, (0, len(data)))
    step = fields.get(2, [0])[-1]
    event = Event(
        struct.unpack("<d", _bytes(data, fields, 1) or bytes(8))[0],
        step - (1 << 64) if step >> 63 else step,
        _sub(data, fields, 7).get(1) == [1],
    )
    for span in _sub(data, fields, 5).get(1, ()):
        value = _fields(data, span)
        tag = (_bytes(data, value, 1) or _bytes(data, value, 7)).decode(errors="replace")
        plugin = _sub(data, _sub(data, value, 9), 1)
        if name := _bytes(data, plugin, 1).decode(errors="replace"):
            event.plugins[tag] = name
        if 2 in value:
            event.plugins[tag] = "scalars"
            event.scalars.append(Scalar(tag, value[2][-1][0], "<f4"))
        elif 5 in value:
            event.plugins[tag] = "histograms"
            histogram = _sub(data, value, 5)
            low, high, limits, counts = (np.frombuffer(_bytes(data, histogram, n), "<f8") for n in (1, 2, 6, 7))
            edges = np.clip(np.append(low.sum(), limits), low.sum(), high.sum())
            event.histograms.append((tag, _quantiles(edges[:-1], edges[1:], counts)))
        elif name == "hparams":
            event.params |= _hparams(data, _sub(data, _sub(data, plugin, 2), 3))
        elif 8 in value:
            _tensor(data, _sub(data, value, 8), tag, event)
    return event


def _tensor(data: bytes, tensor: dict[int, list[Any]], tag: str, event: Event) -> None:
    dtype = _FLOATS.get(tensor.get(1, [0])[-1])
    number = next((number for number in (4, 5, 6) if number in tensor), None)
    if dtype is None or number is None:
        return
    values = np.frombuffer(_bytes(data, tensor, number), dtype)
    shape = [_fields(data, span).get(1, [0])[-1] for span in _sub(data, tensor, 2).get(2, ())]
    if len(values) == 1 and set(shape) <= {1}:
        event.scalars.append(Scalar(tag, tensor[number][-1][0], dtype))
    elif len(shape) == 2 and shape[1] == 3:
        event.histograms.append((tag, _quantiles(*values.reshape(-1, 3).T.astype(float))))


def _quantiles(left: Array, right: Array, counts: Array) -> Array:
    filled = counts > 0
    if not filled.any() or not np.isfinite(counts).all():
        return np.full(len(LEVELS), np.nan)
    total = np.cumsum(counts[filled])
    ranks = np.column_stack([total - counts[filled], total]).ravel()
    return np.interp(np.multiply(LEVELS, total[-1]), ranks, np.column_stack([left, right])[filled].ravel())


def _hparams(data: bytes, session: dict[int, list[Any]]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for span in session.get(1, ()):
        entry = _fields(data, span)
        name, value = _bytes(data, entry, 1).decode(errors="replace"), _sub(data, entry, 2)
        if 2 in value:
            params[name] = struct.unpack("<d", _bytes(data, value, 2))[0]
        else:
            params[name] = bool(value[4][-1]) if 4 in value else _bytes(data, value, 3).decode(errors="replace")
    return params
