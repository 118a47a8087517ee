"""Decode the record framing, checksums and protobuf messages of TensorBoard event files, without TensorFlow."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from expmonitor.model.data import Array

HEADER, FOOTER = 12, 4
LEVELS = (0, 0.0668, 0.1587, 0.3085, 0.5, 0.6915, 0.8413, 0.9332, 1)  # the median, and ±½, 1 and 1½ sigma
_LONG_GAP = 4096  # a shorter tail without a record may be a record that is still being written
_FLOATS = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}
_STRING = 7  # the type of a tensor of texts or image files
_MASK_OFFSET = np.uint32(0xA282EAD8)
_RESET = np.void(bytes(8) + bytes.fromhex("54641f64"))  # These bytes take a CRC register from zero to its start value.


def groups(keys: Array) -> Iterator[tuple[int, Array]]:
    """Yield each distinct key in ascending order, with the positions at which it occurs."""
    if len(keys):
        keys = keys.astype(np.min_scalar_type(keys.max()))  # narrow keys sort in linear time
        ordered = keys[order := np.argsort(keys, kind="stable")]
        starts = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist()]
        for key, start, end in zip(ordered[starts].tolist(), starts, [*starts[1:], len(keys)], strict=True):
            yield key, order[start:end]


class Framed(NamedTuple):
    """The positions of the good records and the damaged ranges in a buffer."""

    starts: Array  # the offset of each good record's data
    lengths: Array
    damaged: list[tuple[int, int]]
    end: int  # the number of bytes consumed


def _headers(data: bytes) -> tuple[Array, Array]:
    """Return the offset and the length field of every header that passes its checksum, in order."""
    is_zero = np.frombuffer(data, np.uint8) == 0
    pairs = is_zero[:-1] & is_zero[1:]
    # A length has eight bytes, of which the last four are zero. These are the candidates for its highest other byte.
    highest = np.flatnonzero((pairs[1:-2] & pairs[3:]) > is_zero[:-4])
    found = []
    for width in range(1, 5):
        highest = highest[slice(*highest.searchsorted([width - 1, len(data) - HEADER + width]))]
        heads = highest - (width - 1)
        fields = unaligned(data, f"V{HEADER}")[heads].view("<u4").reshape(-1, 3)
        crc: Any = np.uint32(google_crc32c.value(bytes(8)))
        for byte in range(width):
            crc = crc ^ _length_crcs(byte).take(fields.view(np.uint8)[:, byte])
        is_valid = (_masked(crc) == fields[:, 2]) & (fields[:, 0] < 256**width) & (fields[:, 1] == 0)
        found.append((heads[is_valid], fields[:, 0][is_valid]))
        if not len(highest := highest[~is_valid]):
            break
    heads, lengths = (np.concatenate(arrays, dtype=np.int64) for arrays in zip(*found, strict=True))
    order = np.argsort(heads, kind="stable") if len(found) > 1 else slice(None)
    return heads[order], lengths[order]


def _are_intact(data: bytes, heads: Array, footers: Array) -> bool:
    """Return whether all records pass their checksums, given that they follow one another from the first byte on.

    One CRC of the whole checks them all. Each header is replaced by bytes that start a new CRC, and each footer by the
    register that it claims. Feeding a register its own value clears it, so it ends as zero if every claim is true.
    """
    joined = bytearray(memoryview(data)[: footers[-1] + FOOTER])
    words = unaligned(joined, "<u4")
    rotated = words[footers] - _MASK_OFFSET
    words[footers] = ~((rotated << 15) | (rotated >> 17))
    unaligned(joined, f"V{HEADER}")[heads] = _RESET
    return google_crc32c.extend(0xFFFFFFFF, bytes(joined)) == 0xFFFFFFFF  # The library inverts the register.


def frame(data: bytes) -> Framed:
    """Find all records in a buffer at once by their checksummed lengths, skipping damaged ranges."""
    if len(data) < HEADER:
        return Framed(np.empty(0, int), np.empty(0, int), [], 0)
    heads, lengths = _headers(data)
    if len(data) >= _LONG_GAP and not len(heads):  # All of it is damaged, except where a record could still start.
        return Framed(heads, lengths, [(0, len(data) - HEADER)], len(data) - HEADER)
    footers = heads + lengths + HEADER
    ends = footers + FOOTER
    if len(heads) and heads[0] == 0 and (heads[1:] == ends[:-1]).all() and ends[0] <= len(data):
        count = len(heads) - int(ends[-1] > len(data))
        if _are_intact(data, heads[:count], footers[:count]):
            return Framed(heads[:count] + HEADER, lengths[:count], [], int(ends[count - 1]))
    whole, good = ends <= len(data), np.zeros(len(heads), bool)
    spans = zip((heads[whole] + HEADER).tolist(), footers[whole].tolist(), strict=True)
    crcs = np.array([google_crc32c.value(data[start:end]) for start, end in spans], np.uint32)
    good[whole] = _masked(crcs) == unaligned(data, "<u4")[footers[whole]]
    return _around_damage(heads, ends, good, whole)


def _around_damage(heads: Array, ends: Array, good: Array, whole: Array) -> Framed:
    kept, damaged, position = [], [], 0
    last_good = heads[good][-1] if good.any() else -1
    for row, (head, end) in enumerate(zip(heads.tolist(), ends.tolist(), strict=True)):
        if head < position:  # inside a good record
            continue
        if good[row]:
            if head > position:
                damaged.append((position, head))
            kept.append(row)
            position = end
        elif head > last_good:
            if not whole[row]:
                break
            damaged.append((position, end))
            position = end
    return Framed(heads[kept] + HEADER, (ends - heads - HEADER - FOOTER)[kept], damaged, position)


def read_varint(data: bytes, position: int) -> tuple[int, int]:
    """Return the protobuf varint at `position`, and the position after it."""
    value = shift = 0
    while data[position] & 0x80 and shift < 63:
        value |= (data[position] & 0x7F) << shift
        position, shift = position + 1, shift + 7
    return value | data[position] << shift, position + 1


Span = tuple[int, int]


def fields_of(data: bytes, span: Span) -> dict[int, list[Any]]:
    """Return a protobuf message's fields by number: an int for a varint, and otherwise the span of its bytes."""
    found: dict[int, list[Any]] = {}
    position, end = span
    while position < end:
        key, position = read_varint(data, position)
        if key & 7 == 0:
            value, position = read_varint(data, position)
            found.setdefault(key >> 3, []).append(value)
            continue
        length, position = read_varint(data, position) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], position)
        found.setdefault(key >> 3, []).append((position, position + length))
        position += length
    if position != end:
        raise ValueError("a field overruns its message")
    return found


def _submessage(data: bytes, fields: dict[int, list[Any]], number: int) -> dict[int, list[Any]]:
    return fields_of(data, fields[number][-1]) if number in fields else {}


def _bytes(data: bytes, fields: dict[int, list[Any]], number: int) -> bytes:
    return b"".join(data[start:end] for start, end in fields.get(number, ()))


class Scalar(NamedTuple):
    """The position and type of one scalar value in a record."""

    tag: str
    offset: int  # of its bytes in the record
    dtype: str


class Strings(NamedTuple):
    """The position of a string tensor in a record. The tag's plugin decides whether it holds images or text."""

    tag: str
    tensor: Span
    each: list[Span]


@dataclass
class Event:
    """The parts of one record that expmonitor uses."""

    time: float = 0.0
    step: int = 0
    starts_session: bool = False
    scalars: list[Scalar] = field(default_factory=list)
    histograms: list[tuple[str, Array]] = field(default_factory=list)
    images: list[tuple[str, Span]] = field(default_factory=list)
    strings: list[Strings] = field(default_factory=list)
    plugins: dict[str, str] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)


def decode(data: bytes) -> Event:
    """Decode one record. The field numbers are those of TensorBoard's event.proto and summary.proto."""
    fields = fields_of(data, (0, len(data)))
    step = fields.get(2, [0])[-1]
    event = Event(
        struct.unpack("<d", _bytes(data, fields, 1) or bytes(8))[0],
        step - (1 << 64) if step >> 63 else step,
        _submessage(data, fields, 7).get(1) == [1],
    )
    for span in _submessage(data, fields, 5).get(1, ()):
        value = fields_of(data, span)
        tag = (_bytes(data, value, 1) or _bytes(data, value, 7)).decode(errors="replace")
        plugin = _submessage(data, _submessage(data, value, 9), 1)
        if name := _bytes(data, plugin, 1).decode(errors="replace"):
            event.plugins[tag] = name
        if 2 in value:
            event.plugins[tag] = "scalars"
            event.scalars.append(Scalar(tag, value[2][-1][0], "<f4"))
        elif 5 in value:
            event.plugins[tag] = "histograms"
            histogram = _submessage(data, value, 5)
            low, high, limits, counts = (np.frombuffer(_bytes(data, histogram, n), "<f8") for n in (1, 2, 6, 7))
            edges = np.clip(np.append(low.sum(), limits), low.sum(), high.sum())
            event.histograms.append((tag, quantiles_of(edges[:-1], edges[1:], counts)))
        elif name == "hparams":
            event.params |= _hparams(data, _submessage(data, _submessage(data, plugin, 2), 3))
        elif 4 in value:
            event.images.append((tag, _span(_submessage(data, value, 4).get(4, [(0, 0)])[-1])))
        elif 8 in value:
            _tensor(data, value[8][-1], tag, event)
    return event


def _span(value: Any) -> Span:
    """Return a field as a span, or raise TypeError if it is a number."""
    start, end = value
    return start, end


def _shape(data: bytes, tensor: dict[int, list[Any]]) -> list[int]:
    return [fields_of(data, span).get(1, [0])[-1] for span in _submessage(data, tensor, 2).get(2, ())]


def tensor_text(data: bytes) -> bytes:
    """Return a string tensor as lines of text, with tabs between the cells of a table."""
    tensor = fields_of(data, (0, len(data)))
    cells, shape = [data[start:end] for start, end in tensor.get(8, ())], _shape(data, tensor)
    width = max(1, shape[-1]) if len(shape) > 1 else 1
    return b"\n".join(b"\t".join(cells[at : at + width]) for at in range(0, len(cells), width))


def _tensor(data: bytes, span: Span, tag: str, event: Event) -> None:
    tensor = fields_of(data, span)
    if tensor.get(1) == [_STRING]:
        event.strings.append(Strings(tag, span, list(map(_span, tensor.get(8, ())))))
        return
    dtype = _FLOATS.get(tensor.get(1, [0])[-1])
    number = next((number for number in (4, 5, 6) if number in tensor), None)
    if dtype is None or number is None:
        return
    values = np.frombuffer(_bytes(data, tensor, number), dtype)
    shape = _shape(data, tensor)
    if len(values) == 1 and set(shape) <= {1}:
        event.scalars.append(Scalar(tag, tensor[number][-1][0], dtype))
    elif len(shape) == 2 and shape[1] == 3:
        event.histograms.append((tag, quantiles_of(*values.reshape(-1, 3).T.astype(float))))


def quantiles_of(left: Array, right: Array, counts: Array) -> Array:
    """Return a histogram's quantiles at `LEVELS`, given the edges and counts of its bins."""
    filled = counts > 0
    if not filled.any() or not np.isfinite(counts).all():
        return np.full(len(LEVELS), np.nan)
    total = np.cumsum(counts[filled])
    ranks = np.column_stack([total - counts[filled], total]).ravel()
    return np.interp(np.multiply(LEVELS, total[-1]), ranks, np.column_stack([left, right])[filled].ravel())


def _hparams(data: bytes, session: dict[int, list[Any]]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for span in session.get(1, ()):
        entry = fields_of(data, span)
        name, value = _bytes(data, entry, 1).decode(errors="replace"), _submessage(data, entry, 2)
        if 2 in value:
            params[name] = struct.unpack("<d", _bytes(data, value, 2))[0]
        else:
            params[name] = bool(value[4][-1]) if 4 in value else _bytes(data, value, 3).decode(errors="replace")
    return params


def unaligned(data: bytes | bytearray, dtype: str | np.dtype[Any]) -> Array:
    """Return a view of `data` with a value of `dtype` at every byte offset."""
    return np.ndarray(max(0, len(data) - np.dtype(dtype).itemsize + 1), dtype, data, strides=(1,))


@cache
def _length_crcs(byte: int) -> Array:
    """Return how each value of this byte of a length changes its CRC. A CRC is linear, so the changes combine."""
    crcs = np.array([google_crc32c.value(struct.pack("<Q", value << 8 * byte)) for value in range(256)], np.uint32)
    return crcs ^ crcs[0]


def _masked(crc: Any) -> Array:
    return ((crc >> 15) | (crc << 17)) + _MASK_OFFSET
