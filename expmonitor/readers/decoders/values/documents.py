"""Parse untrusted JSON and YAML. Sizes are checked first, since two bytes of text can take a hundred in memory."""

import json
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from expmonitor.model.errors import MAX_NESTING, Damaged, IncompleteFile
from expmonitor.readers.decoders.values.plain import MAX_DIGITS, flatten, literal, require_dict, too_large, whole_file

MAX_TEXT = 128 << 20
MAX_PARAMETER_FILE = 16 << 20
MAX_RECORDS = 500_000  # objects and lists
MAX_VALUES = 4_000_000
_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_STRUCTURE = re.compile(_STRING.pattern + r"|[\[\]{},]", re.DOTALL)

MAX_NODES = 300_000  # names and values
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?")
_INT, _FLOAT = "!plain-int", "!plain-float"
_PLAIN: dict[str, Callable[[str], Any]] = {_INT: int, _FLOAT: float, "tag:yaml.org,2002:str": str}


def too_many(limit: int, what: str, remedy: str = "Split it into smaller files") -> Damaged:
    """Return the error for a file that holds more than `limit` items."""
    return Damaged(f"it holds more than {limit:,} {what}, the limit. {remedy}")


def count_records(text: str) -> int:
    """Return an upper bound on the number of objects and lists in JSON text."""
    return text.count("{") + text.count("[")


def check_totals(records: int, values: int) -> None:
    """Raise `Damaged` if a document has too many records or values."""
    if records > MAX_RECORDS:
        raise too_many(MAX_RECORDS, "records")
    if values > MAX_VALUES:
        raise too_many(MAX_VALUES, "values")


def _check_size(text: str) -> None:
    if len(text) > MAX_TEXT:
        raise too_large(len(text), MAX_TEXT, "its JSON")
    if count_records(text) > MAX_RECORDS or text.count(",") > MAX_VALUES:
        # Those in strings do not count. Taking strings out costs memory too, so it stops at some point.
        text = _STRING.sub("", text, count=MAX_RECORDS)
        check_totals(count_records(text), text.count(","))


def parse_start(text: str) -> Any:
    """Parse the start of a JSON document by closing it at its last comma. Return None if it is invalid."""
    closers, end, ending = "", 0, ""
    for match in _STRUCTURE.finditer(text):
        if (mark := match[0]) in ("[", "{"):
            closers = ("]" if mark == "[" else "}") + closers
        elif mark in ("]", "}"):
            closers = closers[1:]
            end, ending = match.end(), closers
        elif mark == ",":
            end, ending = match.start(), closers
    try:
        return parse_json(text[:end] + ending)
    except ValueError:
        return None


def parse_json(text: str, **options: Any) -> Any:
    """Parse JSON as `json.loads` does, but raise `Damaged` beyond the size limits."""
    if len(text) > MAX_RECORDS:
        _check_size(text)
    try:
        return json.loads(text, **options)
    except json.JSONDecodeError:
        raise
    except ValueError:  # an integer has more digits than Python converts, so keep it as text
        return json.loads(text, parse_int=literal, **options)


def _check_yaml_size(text: str, loader: Any) -> None:
    """Check the size and depth before building, since libyaml overflows the stack on deep nesting."""
    import yaml

    nodes = depth = 0
    for event in yaml.parse(text, loader):
        if isinstance(event, yaml.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, yaml.NodeEvent):
            nodes += 1
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            if depth > MAX_NESTING + 1:
                raise RecursionError
            if nodes > MAX_NODES:
                raise too_many(MAX_NODES, "names and values", "Trim it")


@cache
def _loader() -> Any:
    import yaml

    safe: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # libyaml is ten times as quick

    class Loader(safe):
        """A safe loader that returns the saved data of tagged Python objects without building them."""

        pairs = 0

        def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
            """Recognise plain numbers directly, because PyYAML's general resolver is slow on large files."""
            is_plain = kind is yaml.ScalarNode and implicit[0] and len(value) <= MAX_DIGITS
            if is_plain and (match := _PLAIN_NUMBER.fullmatch(value)):
                return _FLOAT if match[1] else _INT
            return super().resolve(kind, value, implicit)

        def construct_object(self, node: Any, deep: bool = False) -> Any:
            if type(node) is yaml.ScalarNode and (convert := _PLAIN.get(node.tag)):
                return convert(node.value)
            return super().construct_object(node, deep)

        def flatten_mapping(self, node: Any) -> None:
            super().flatten_mapping(node)
            self.pairs += len(node.value)  # merge keys can double them at every level
            if self.pairs > 2 * MAX_NODES:  # a merged one is counted at both ends
                raise too_many(MAX_NODES, "names and values", "Trim it")

    def untagged(loader: Any, tag: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node)
        return loader.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value or tag

    def number(loader: Any, node: Any) -> Any:
        text = loader.construct_scalar(node)
        return literal(text) if len(text) > MAX_DIGITS else safe.yaml_constructors[node.tag](loader, node)

    Loader.add_multi_constructor("", untagged)
    for kind in ("int", "float"):
        Loader.add_constructor(f"tag:yaml.org,2002:{kind}", number)
    # YAML 1.1 reads 1e-3 as text.
    Loader.add_implicit_resolver("!number", re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$"), list("-+0123456789"))
    Loader.add_constructor("!number", lambda loader, node: literal(node.value))
    return Loader


def parse_yaml(text: str) -> Any:
    """Parse YAML into plain values. Raise `Damaged` if it is invalid, or RecursionError if it nests too deeply."""
    import yaml

    loader = _loader()
    try:
        _check_yaml_size(text, loader)
        return yaml.load(text, loader)
    except yaml.YAMLError as error:
        raise Damaged(f"it is not valid YAML ({' '.join(str(error).split())[:200]}). Correct it") from None


def read_json(path: Path, limit: int = MAX_TEXT, errors: str = "strict") -> Any:
    """Read a JSON file. Raise `IncompleteFile` if it is cut short, or `Damaged` if it is invalid."""
    text = whole_file(path, limit).decode("utf-8-sig", errors)
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        if not text.rstrip().endswith(("}", "]")) or error.pos >= len(text.rstrip()):
            raise IncompleteFile("it ends early") from None
        raise Damaged(f"it is not valid JSON ({error}). Correct or restore it") from None


def read_yaml(path: Path, limit: int = MAX_TEXT) -> Any:
    """Read a YAML file of at most `limit` bytes."""
    return parse_yaml(whole_file(path, limit).decode("utf-8-sig"))


def read_params(path: Path) -> dict[str, Any]:
    """Return the flattened parameters of a JSON or YAML file, chosen by its suffix."""
    return read_json_params(path) if path.suffix == ".json" else _flat(read_yaml(path, MAX_PARAMETER_FILE))


def read_json_params(path: Path) -> dict[str, Any]:
    """Return the flattened parameters of a JSON file of any name, such as an unverified download."""
    return _flat(read_json(path, MAX_PARAMETER_FILE))


def _flat(document: Any) -> dict[str, Any]:
    return {} if document is None else flatten(require_dict(document))
