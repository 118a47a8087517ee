"""Read untrusted files and convert their contents to plain values, within limits."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.errors import MAX_NESTING, Damaged
from expmonitor.model.files import size_text

_LOG_END = 256 << 10
MAX_DOCUMENT = 256 << 20  # a file that is parsed whole, after decompression
MAX_PARAMS = 250_000
MAX_PARAMS_TEXT = 16 << 20
MAX_DIGITS = 308  # a longer integer fits no float, and Python refuses to print some
_TOO_LONG = 10**MAX_DIGITS


def too_large(size: float, limit: int, what: str = "it") -> Damaged:
    """Return the error for something of `size` bytes that exceeds `limit`."""
    return Damaged(f"{what} is {size_text(size)} or more, over the limit of {limit >> 20:,} MiB. Use a smaller file")


def first_bytes(path: Path, size: int) -> bytes:
    """Return the first `size` bytes of a file."""
    with path.open("rb") as file:
        return file.read(size)


def log_end(path: Path, size: int = _LOG_END) -> str:
    """Return the last `size` bytes of a log as text. The default holds a traceback or an iteration's progress bars."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - size))
        return file.read(size).decode(errors="replace")


def whole_file(path: Path, limit: int = MAX_DOCUMENT) -> bytes:
    """Return a file's bytes, or raise `Damaged` if it is larger than `limit`."""
    if (size := path.stat().st_size) > limit:
        raise too_large(size, limit)
    return path.read_bytes()


def require_dict(document: Any) -> dict[Any, Any]:
    """Return a file's parsed contents, or raise `Damaged` if they are not a dict."""
    if not isinstance(document, dict):
        raise Damaged("it does not hold a mapping of names to values. Check the file")
    return document


def _scalar(value: Any) -> Any:
    """Return a value that JSON can hold and Python can print. An overlong integer becomes its exact text."""
    if isinstance(value, int) and abs(value) >= _TOO_LONG:
        try:
            return str(value)
        except ValueError:
            return hex(value)
    return value if value is None or isinstance(value, bool | int | float | str) else str(value)


def flatten(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return parameters as plain values, with nested keys joined by '/'."""
    # Shared references, and a long key above many others, can make a small file expand without bound.
    budget, room = MAX_PARAMS, MAX_PARAMS_TEXT

    def charged(value: Any) -> Any:
        nonlocal room
        if isinstance(value, str):
            room -= len(value.encode(errors="replace"))
        elif isinstance(value, int):
            room -= value.bit_length() // 3
        if room < 0:
            raise Damaged(f"its parameters expand to more than {MAX_PARAMS_TEXT >> 20} MiB of text, the limit. Trim it")
        return value

    def plain(value: Any, depth: int) -> Any:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise Damaged(f"it expands to more than {MAX_PARAMS:,} parameters, the limit. Trim it")
        if depth > MAX_NESTING:
            raise RecursionError
        if type(value) is float:
            return value
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist() if value.size <= 16 else f"array {'×'.join(map(str, value.shape))}"
        if isinstance(value, Mapping):
            return {charged(str(_scalar(key))): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [plain(item, depth + 1) for item in value]
        return charged(_scalar(value))

    def pairs(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in tree.items():
            name = charged(prefix) + key if prefix else key
            if isinstance(value, dict) and value:
                yield from pairs(value, f"{name}/")
            else:
                yield name, value

    return dict(pairs(plain(values, 0), ""))


def number(value: Any) -> float | None:
    """Return `value` as a float if it is a finite number, and otherwise None."""
    if isinstance(value, np.generic):
        value = value.item()
    return float(value) if type(value) in (int, float) and -1e308 < value < 1e308 else None


def literal(text: str) -> Any:
    """Return the int or float that `text` spells. Other text, and an overlong integer, is returned unchanged."""
    if len(text) > MAX_DIGITS and text.strip().lstrip("+-").isdigit():
        return text
    for kind in (int, float):
        try:
            return text if "_" in text else kind(text)
        except ValueError:
            continue
    return text
