"""Serialises a reader's results as JSON text and plain arrays.

Unpacking only fills in values, and never calls anything that the text names, not even a constructor. A function, such
as the one that loads a map on demand, is stored by name and must belong to expmonitor's readers or model.
"""

import dataclasses
import inspect
import json
import sys
from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache, cached_property, partial
from pathlib import Path
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

import numpy as np

from expmonitor.model.data import Array, Table
from expmonitor.model.location import Location

_PACKAGES = ("expmonitor.readers.", "expmonitor.model.")
_PLAIN = frozenset({str, int, float, bool, type(None)})
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_NUMBER_KINDS = "biufc"
_LONG = 200  # A list or tuple of this length, such as a job's micrographs, is stored once and by column.


class CannotPack(Exception):
    """The value contains something that cannot be stored as plain data."""


def pack(value: object, place: Location) -> tuple[str, list[Array]]:
    """Return a value as JSON text and arrays. Locations may hold a password, so only their paths are stored."""
    packer = _Packer(place)
    return json.dumps(packer.packed(value), separators=(",", ":")), packer.arrays


def unpack(text: str, arrays: Sequence[Array], place: Location) -> Any:
    """Return the value that `pack` stored. Raise ValueError, LookupError or TypeError for any other text."""
    instances: list[object] = []
    decoders: dict[str, Callable[[Any], Any]] = _DECODERS | {
        "same": instances.__getitem__,
        "array": arrays.__getitem__,
        "place": lambda path: place if path == place.path else dataclasses.replace(place, path=path),
    }

    def unpacked(tagged: dict[str, Any]) -> Any:
        ((tag, contents),) = tagged.items()
        if tag in decoders:
            return decoders[tag](contents)
        instances.append(contents if tag == "long" else _decoder_for(tag)(contents))
        return instances[-1]

    return json.loads(text, object_hook=unpacked)


class _Packer:
    """Encodes each value that JSON has no type for as an object with one key, which names the type."""

    def __init__(self, place: Location) -> None:
        self.arrays: list[Array] = []
        self._place = place
        self._index_of: dict[object, int] = {}
        # By id, each instance's number in the order of unpacking. Holding the instance keeps its id from being reused.
        self._instances: dict[int, tuple[int, object]] = {}

    def packed(self, value: Any) -> Any:
        kind = type(value)
        if kind in _PLAIN:
            return value
        if known := self._instances.get(id(value)):
            return {"same": known[0]}
        if kind in (list, tuple) and len(value) >= _LONG:
            items = self._column(value)
            return self._numbered(value, {"long": items if kind is list else {"tuple": items}})
        if kind is list:
            return self._each(value)
        if kind in _COLLECTIONS.values():
            return {kind.__name__: self._each(value)}
        if kind in (dict, MappingProxyType):
            return {kind.__name__: [self._each(value), self._each(value.values())]}
        if kind is np.ndarray and value.dtype.kind in _NUMBER_KINDS:
            return {"array": self._index(value)}
        if isinstance(value, np.generic) and value.dtype.kind in _NUMBER_KINDS:
            return {"number": self.packed(np.array(value))}
        if kind is Location and dataclasses.replace(value, path=self._place.path) == self._place:
            return {"place": value.path}
        if isinstance(value, Path):
            return {"path": str(value)}
        if kind is bytes:
            return {"bytes": value.hex()}
        if kind is partial:
            return {"partial": self._each([value.func, value.args, value.keywords])}
        if kind is MethodType:
            return {"method": self._each([value.__func__, value.__self__])}
        if _is_function(value):
            return {"function": _name_of(value)}
        return self._numbered(value, {_name_of(kind): self._contents(value)})

    def _numbered(self, value: object, tagged: dict[str, Any]) -> dict[str, Any]:
        """Return a value's packed form, and give it the number by which later uses refer to it."""
        self._instances[id(value)] = len(self._instances), value
        return tagged

    def _column(self, values: Sequence[Any]) -> Any:
        """Return what unpacks to a list of the values. If they are alike, they are not encoded one by one."""
        kind, *other_kinds = set(map(type, values))
        if kind is float and not other_kinds:
            return {"floats": self.packed(np.array(values))}
        if other_kinds or kind in _PLAIN:
            return self._each(values)
        if len(set(map(id, values))) == 1:
            return {"repeated": [self.packed(values[0]), len(values)]}
        if kind is dict and values[0] and len(set(map(tuple, values))) == 1 and set(map(type, values[0])) == {str}:
            return {"dicts": [list(values[0]), *map(self._column, zip(*map(dict.values, values), strict=True))]}
        if getattr(kind, "_fields", None) and issubclass(kind, tuple):
            return {"rows": [_name_of(kind), *map(self._column, zip(*values, strict=True))]}
        return self._each(values)

    def _each(self, values: Any) -> list[Any]:
        return [each if type(each) in _PLAIN else self.packed(each) for each in values]

    def _contents(self, value: Any) -> Any:
        if isinstance(value, Enum):
            return value.name
        if isinstance(value, tuple):
            return self._each(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, Location):
            kind: Any = type(value)
            defaults = _defaults(kind)
            extra = vars(value).keys() - defaults.keys()
            if not all(isinstance(getattr(kind, name, None), cached_property) for name in extra):
                raise CannotPack(kind.__name__)
            own = {name: getattr(value, name) for name in defaults}
            own = {name: each for name, each in own.items() if each is not defaults[name]}
        elif isinstance(value, Table | Sequence):
            own = vars(value)
        else:
            raise CannotPack(type(value).__name__)
        return [list(own), self._each(own.values())]

    def _index(self, array: Array) -> int:
        """Return an array's index in `arrays`. Identical views, such as a table's steps, are stored once."""
        memory = array.__array_interface__["data"][0], array.shape, array.strides, array.dtype.str
        if memory not in self._index_of:
            self._index_of[memory] = len(self.arrays)
            self.arrays.append(array)
        return self._index_of[memory]


def _is_function(value: Any) -> bool:
    """Return whether a value is a function, possibly wrapped by a decorator such as `lru_cache`."""
    return callable(value) and isinstance(inspect.unwrap(value), FunctionType)


def _name_of(definition: Any) -> str:
    name = f"{definition.__module__}:{definition.__qualname__}"
    try:
        if _lookup(name) is definition:
            return name
    except LookupError:
        pass
    raise CannotPack(name)


@cache
def _lookup(name: str) -> Any:
    """Return the class or function of an allowed package that has this name, without importing anything."""
    module, _, within = name.partition(":")
    found: Any = sys.modules[module]
    for part in within.split("."):
        found = vars(found)[part]
    is_definition = isinstance(found, type) or _is_function(found)
    if not (module.startswith(_PACKAGES) and is_definition and found.__module__ == module):
        raise LookupError(name)
    return found


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {field.name: field.default for field in dataclasses.fields(kind)}


@cache
def _decoder_for(tag: str) -> Callable[[Any], Any]:
    kind = _lookup(tag)
    if issubclass(kind, Enum):
        return kind.__members__.__getitem__
    if issubclass(kind, tuple):
        return partial(tuple.__new__, kind)
    defaults = _defaults(kind) if hasattr(kind, "__dataclass_fields__") else {}

    def make(contents: list[Any]) -> object:
        names, values = contents
        made = object.__new__(kind)
        made.__dict__.update(defaults)
        made.__dict__.update(zip(names, values, strict=True))
        return made

    return make


_DECODERS: dict[str, Callable[[Any], Any]] = _COLLECTIONS | {
    "dict": lambda pair: dict(zip(*pair, strict=True)),
    "mappingproxy": lambda pair: MappingProxyType(dict(zip(*pair, strict=True))),
    "floats": lambda array: array.tolist(),
    "repeated": lambda pair: pair[:1] * pair[1],
    "dicts": lambda parts: [dict(zip(parts[0], row, strict=True)) for row in zip(*parts[1:], strict=True)],
    "rows": lambda parts: list(map(_decoder_for(parts[0]), zip(*parts[1:], strict=True))),
    "number": lambda array: array[()],
    "path": Path,
    "bytes": bytes.fromhex,
    "partial": lambda parts: partial(parts[0], *parts[1], **parts[2]),
    "method": lambda parts: MethodType(*parts),
    "function": _lookup,
}
