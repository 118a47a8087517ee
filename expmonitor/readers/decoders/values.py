"""Plain values out of untrusted files, within limits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.errors import MAX_NESTING, Damaged
from expmonitor.files import size_text

MAX_DOCUMENT = 256 << 20  # a file that is parsed whole, after decompression
MAX_PARAMS = 100_000


def too_large(size: float, limit: int, what: str = "it") -> Damaged:
    return Damaged(f"{what} is {size_text(size)} or more, over the limit of {limit >> 20:,} MiB. Use a smaller file")


def whole_file(path: Path, limit: int = MAX_DOCUMENT) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise too_large(size, limit)
    return path.read_bytes()


def flatten(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Parameters as plain values, with nested keys joined by '/'."""
    budget = MAX_PARAMS  # shared references can make a small file expand without bound

    def plain(value: Any, depth: int) -> Any:
        nonlocal budget
        if (budget := budget - 1) < 0:
            raise Damaged(f"it expands to more than {MAX_PARAMS:,} parameters, the limit. Trim it")
        if depth > MAX_NESTING:
            raise RecursionError
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist() if value.size <= 16 else f"array {'×'.join(map(str, value.shape))}"
        if isinstance(value, Mapping):
            return {str(key): plain(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [plain(item, depth + 1) for item in value]
        return value if value is None or isinstance(value, bool | int | float | str) else str(value)

    def pairs(tree: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in tree.items():
            if isinstance(value, dict) and value:
                yield from pairs(value, f"{prefix}{key}/")
            else:
                yield prefix + key, value

    return dict(pairs(plain(values, 0), ""))


def number(value: Any) -> float | None:
    """`value` if it is a finite number."""
    if isinstance(value, np.generic):
        value = value.item()
    return float(value) if type(value) in (int, float) and -1e308 < value < 1e308 else None


def literal(text: str) -> Any:
    """The number that `text` spells, or else the text."""
    for kind in (int, float):
        try:
            return text if "_" in text else kind(text)
        except ValueError:
            continue
    return text
