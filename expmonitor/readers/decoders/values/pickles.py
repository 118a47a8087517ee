"""Load pickles of plain data and numpy arrays from Python 2 or 3, without running anything that they name.

numpy's own constructors trust their arguments enough to read arbitrary memory, so they are replaced here.
"""

from __future__ import annotations

import collections
import io
import math
import pickle
import pickletools
import re
import weakref
import zipfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import Array
from expmonitor.model.errors import MAX_NESTING, Damaged, IncompleteFile
from expmonitor.readers.decoders.values.plain import flatten, require_dict, too_large, whole_file

MAX_PICKLE = 512 << 20
MAX_UNPICKLED = 2 << 30
MAX_ARGUMENTS = 1 << 20  # real ones have some 5 kB
_OLD_FORMAT = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19."  # before torch 1.6: this pickle, two more, then the object
_DICTS = {"EvaluatedParams", "AttributeDict", "OrderedDict"}
_CONTAINERS = (list, tuple, dict, np.ndarray)
# Hashing a deeply nested tuple crashes the interpreter. So sets become lists, and dicts our own, which check keys.
_REPLACED_OPCODES = {
    pickle.EMPTY_DICT: pickle.NONE + pickle.BINPERSID,
    pickle.DICT: pickle.POP_MARK + pickle.NONE + pickle.BINPERSID,
    pickle.EMPTY_SET: pickle.EMPTY_LIST,
    pickle.ADDITEMS: pickle.APPENDS,
    pickle.FROZENSET: pickle.LIST,
    pickle.FRAME: b"",  # a size hint, which the replacements would make wrong
}


def load_pickle(path: Path) -> Any:
    """Return the contents of a pickle file as plain values and arrays."""
    return _load(whole_file(path, MAX_PICKLE), _Unpickler)


def _load(data: bytes, unpickler: type[_Unpickler]) -> Any:
    file = _CooperativeBuffer()
    file.writelines(_sanitised(data))
    file.seek(0)
    try:
        return _Converter().convert(unpickler(file, encoding="latin1").load(), 0)
    except (Damaged, RecursionError):
        raise
    except Exception as error:  # pickle's documentation promises no narrower set
        raise Damaged(f"it is not a valid pickle ({error}). Restore it, or wait for the next save") from None


@cache
def _harmless_opcodes(memo_high_byte: int) -> re.Pattern[bytes]:
    """Return a pattern for a run of opcodes that allocate no more memory than they occupy."""
    fixed: dict[int, bytes] = collections.defaultdict(bytes)
    for opcode in pickletools.opcodes:
        if (
            opcode.name not in ("STOP", "LONG_BINPUT", "PUT", "GLOBAL", "INST")
            and opcode.code.encode("latin1") not in _REPLACED_OPCODES
        ):
            fixed[opcode.arg.n if opcode.arg else 0] += re.escape(opcode.code.encode("latin1"))
    short = b"|".join(b"\\x%02x.{%d}" % (length, length) for length in range(256))
    choices = [b"[%s].{%d}" % (codes, size) for size, codes in fixed.items() if size >= 0]
    choices += [
        b"r...[\\x00-\\x%02x]" % memo_high_byte,
        b"[%s](?:%s)" % (fixed[pickletools.TAKEN_FROM_ARGUMENT1], short),
        b"[%s][^\n]*\n" % fixed[pickletools.UP_TO_NEWLINE],
        b"p\\d{1,7}\n|[ci][^\n]*\n[^\n]*\n",
    ]
    return re.compile(b"(?:%s){0,20000}+" % b"|".join(choices), re.DOTALL)


def _sanitised(data: bytes) -> Iterator[bytes | memoryview]:
    """Yield the pickle with unsafe opcodes replaced. Raise if it is truncated or declares sizes beyond its length."""
    harmless, position, given = _harmless_opcodes(len(data) >> 24), 0, 0
    widths = dict.fromkeys(b"TXB\x8b", 4) | dict.fromkeys(b"\x8d\x8e\x96", 8)
    while position < len(data):
        opcode = data[position : position + 1]
        if opcode == pickle.STOP:
            yield memoryview(data)[given:]
            return
        if opcode in _REPLACED_OPCODES and (opcode != pickle.DICT or data[position - 1] == pickle.MARK[0]):
            yield from (memoryview(data)[given:position], _REPLACED_OPCODES[opcode])
            position = given = position + (9 if opcode == pickle.FRAME else 1)
        elif width := widths.get(data[position]):
            position += 1 + width + int.from_bytes(data[position + 1 : position + 1 + width], "little")
        elif (end := harmless.match(data, position).end()) > position:  # type: ignore[union-attr]
            position = end
        elif len(data) - position > 260:
            raise Damaged(f"it is not a valid pickle (byte {position}). Restore it, or wait for the next save")
        else:
            break
    raise IncompleteFile("it ends early")


class _CooperativeBuffer(io.BytesIO):
    """A buffer that is read through Python code, which lets the window's thread run during a long load."""

    def peek(self, size: int) -> bytes:
        with self.getbuffer() as whole:
            return bytes(whole[self.tell() : self.tell() + size])


def _bytes(data: Any) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else bytes(memoryview(data))


class _Unpickler(pickle.Unpickler):
    """An unpickler that provides only objects made for this load, so that a file can alter nothing lasting."""

    def __init__(self, file: io.BytesIO, encoding: str) -> None:
        super().__init__(file, encoding=encoding)
        self._budget = MAX_UNPICKLED

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise too_large(MAX_UNPICKLED - self._budget, MAX_UNPICKLED, "its unpickled content")

    def _copy(self, kind: type, items: Any = ()) -> Any:
        self._spend(64 * len(items))
        return kind(items)

    def _array(self, data: Any, dtype: _Dtype, shape: tuple[int, ...], order: str) -> Array:
        if dtype.real.hasobject:
            self._spend(8 * len(data))
            return np.fromiter(data, object, len(data)).reshape(shape)
        self._spend(len(data))
        return np.frombuffer(_bytes(data), dtype.real).reshape(shape, order="F" if order == "F" else "C")

    def _encode(self, text: str, encoding: str) -> bytes:
        self._spend(len(text))
        return text.encode("latin1")

    def persistent_load(self, identifier: Any) -> _Dict:
        self._spend(256)
        return _Dict()

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        # The unpickler keeps what this returns. A cycle would hold the file and its arrays until a full collection.
        self = weakref.proxy(self)
        if name in _DICTS:
            return type(name, (_Dict,), {})
        if package == "numpy":
            builders = {
                "dtype": lambda code, *flags: _Dtype(code),
                "ndarray": lambda: None,  # only ever passed to _reconstruct
                "_reconstruct": lambda *placeholder: _PendingArray(self),
                "_frombuffer": lambda data, dtype, shape, order: self._array(data, dtype, shape, order),
                "scalar": lambda dtype, data: np.frombuffer(_bytes(data[:256]), dtype.real)[0],
            }
        elif package in ("builtins", "__builtin__"):
            builders = {
                "set": lambda items=(): self._copy(list, items),
                "frozenset": lambda items=(): self._copy(list, items),
                "bytes": lambda: b"",
                "complex": lambda real, imaginary: complex(real, imaginary),
                "dict": lambda: None,  # only ever passed to _reconstructor
            }
        elif package in ("copy_reg", "copyreg"):
            builders = {"_reconstructor": lambda kind, base, items: self._copy(_Dict, items)}
        else:
            builders = {"encode": lambda *text: self._encode(*text)} if module == "_codecs" else {}
        if name not in builders:
            raise Damaged(
                f"it asks to run {module[:80]}.{name[:80]}, which is refused: only numbers, text, lists, "
                "dicts and arrays are loaded. Check where the file came from"
            )
        return builders[name]


class _Object:
    """A placeholder for an object of any class, which only stores its arguments and state."""

    label = ""  # the name of its class
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        if self.state is None:
            self.state = _Dict()
        self.state[key] = value

    def content(self) -> Any:
        if self.state is not None:
            return self.state
        return self.arguments[0] if len(self.arguments) == 1 else list(self.arguments) or self.label


class _AttributeUnpickler(_Unpickler):
    """An unpickler that loads any other object as its attributes or arguments, and imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except Damaged:
            self._spend(1 << 20)  # a class is costly, and real files name a dozen
            return type("Object", (_Object,), {"label": f"{module}.{name}"[:200]})


class _Dict(dict[Any, Any]):
    """A dict that checks its keys. `defaults` holds the fallback values of the writer's dict subclass."""

    defaults: Any = None

    def __init__(self, items: Any = ()) -> None:
        for key, value in items.items() if isinstance(items, dict) else items:
            self[key] = value

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(key, tuple) and (len(key) > 16 or any(isinstance(part, tuple) for part in key)):
            raise Damaged("one of its keys is a nested or long tuple, which is refused. Check what wrote it")
        super().__setitem__(key, value)

    def __setstate__(self, state: Any) -> None:
        self.defaults = state.get("defaults") if isinstance(state, dict) else None


class _Dtype:
    """A placeholder for a numpy dtype, which accepts only numbers, text and objects."""

    def __init__(self, code: str) -> None:
        if not re.fullmatch(r"[biufcSUO]\d{1,3}", code):
            raise Damaged(f"it holds an array of type {code[:20]!r}; only numbers and text are loaded")
        self.real: np.dtype[Any] = np.dtype("O" if code[0] == "O" else code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.real = self.real.newbyteorder(state[1])


class _PendingArray:
    """A placeholder for a numpy array, which is built when its state arrives."""

    def __init__(self, unpickler: _Unpickler) -> None:
        self._unpickler = unpickler

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, data = state[-4:]
        self.array = self._unpickler._array(data, dtype, shape, "F" if fortran else "C")


class _Converter:
    """A converter that replaces placeholders by plain values, and limits how far shared references expand."""

    def __init__(self) -> None:
        self._size = 0
        self._done: dict[int, tuple[Any, Any, int]] = {}

    def convert(self, value: Any, depth: int) -> Any:
        if isinstance(value, _Object):
            return self.convert(value.content(), depth)
        if isinstance(value, type) and issubclass(value, _Object):  # a class or function that is only named
            return str(value.label)
        value = value.array if isinstance(value, _PendingArray) else value
        if not isinstance(value, _CONTAINERS):
            return value
        if depth > MAX_NESTING:
            raise RecursionError
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            self._size += 8 * math.prod(max(1, edge) for edge in value.shape)
        elif id(value) in self._done:
            _, value, size = self._done[id(value)]
            self._size += size
        else:
            before, original = self._size, value
            value = self._container(value.tolist() if isinstance(value, np.ndarray) else value, depth + 1)
            self._done[id(original)] = original, value, self._size - before
        if self._size > MAX_UNPICKLED:
            raise too_large(self._size, MAX_UNPICKLED, "its unpickled content")
        return value

    def _container(self, value: Any, depth: int) -> Any:
        self._size += 8 * len(value) + 8
        if isinstance(value, dict):
            items = (getattr(value, "defaults", None) or {}) | value
            return {key: self.convert(item, depth) for key, item in items.items()}
        if not any(issubclass(kind, (*_CONTAINERS, _PendingArray, _Object, type)) for kind in set(map(type, value))):
            return value
        items = [self.convert(item, depth) for item in value]
        return tuple(items) if isinstance(value, tuple) else items


def read_saved_arguments(path: Path) -> dict[str, Any]:
    """Return the flattened attributes of a settings object that `torch.save` wrote."""
    data = whole_file(path, MAX_ARGUMENTS)
    if data.startswith(_OLD_FORMAT):
        data = data.partition(b"uu.")[2]  # skip to the end of the third pickle, a nested dict
    elif b"PK".startswith(data[:2]):
        data = _pickle_in(data)
    else:
        raise Damaged("it is not a file that torch.save wrote. Restore or remove it")
    found = require_dict(_load(data, _AttributeUnpickler))
    return flatten({key: value for key, value in found.items() if not str(key).startswith("_")})


def _pickle_in(data: bytes) -> bytes:
    if b"PK\x05\x06" not in data:  # a zip's directory, which is written last
        raise IncompleteFile("it ends early")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            member = next((each for each in archive.infolist() if each.filename.endswith("/data.pkl")), None)
            # Other methods are unpacked without regard to the size asked for.
            if member is None or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise Damaged("it is not a zip that torch.save wrote. Restore or remove it")
            if member.file_size > MAX_ARGUMENTS:
                raise too_large(member.file_size, MAX_ARGUMENTS, "its unpacked content")
            with archive.open(member) as file:
                return file.read(MAX_ARGUMENTS)
    except (zipfile.BadZipFile, RuntimeError) as error:  # the second is for encrypted ones, and unknown versions
        raise Damaged(f"it is not a valid zip ({error}). Restore it, or wait for the next save") from None
