"""Sample the metrics and settings that a log prints, by which its run can be recognised."""

import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from expmonitor.model.meaning import METRIC_WORD
from expmonitor.model.states import Log
from expmonitor.model.system import read_at
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.readers.logs.printed import parse_bytes
from expmonitor.readers.logs.settings import mentioned_settings

_SAMPLE_BYTES = 64 << 10
_MAX_POINTS = 12
_MAX_METRICS = 4


class Points(NamedTuple):
    """The first points of one printed metric."""

    name: str
    steps: tuple[float, ...]
    values: tuple[float, ...]


class Printed(NamedTuple):
    """A sample of what a log prints."""

    has_curves: bool = False
    points: tuple[Points, ...] = ()  # only of losses and results, since other trainings share a schedule
    settings: Mapping[str, object] = {}


def comparable_settings(pairs: Iterable[tuple[str, object]]) -> dict[str, object]:
    """Return settings under the last part of their names, without the names that have several values."""
    found: dict[str, set[object]] = {}
    for key, value in pairs:
        if isinstance(value, str | int | float):
            try:
                plain: object = float(str(value))
            except ValueError:
                plain = str(value).lower()
            found.setdefault(re.split(r"[./]", key)[-1].lower().replace("-", "_"), set()).add(plain)
    return {key: values.pop() for key, values in found.items() if len(values) == 1}


@lru_cache(maxsize=4000)
def printed_in(log: Log, written: float, pattern: Pattern | None) -> Printed:
    """Sample the start, middle and end of a log. `written` tells the versions of the file apart."""
    try:
        with log.path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            starts = (0, size // 2, size - _SAMPLE_BYTES) if size > _SAMPLE_BYTES else (0,)
            samples = [read_at(file.fileno(), _SAMPLE_BYTES, start) for start in starts]
    except OSError:  # The error is reported when the log is read.
        return Printed()
    samples[1:] = [sample.partition(b"\n")[2] for sample in samples[1:]]
    parsed = (_curves_in(sample, each) for each in dict.fromkeys([pattern, None]) for sample in samples)
    curves = next((each for each in parsed if each.has_curves), Printed())
    settings = mentioned_settings(b"\n".join(samples[::2]).decode(errors="replace"))
    return curves._replace(settings=comparable_settings(settings))


@lru_cache(maxsize=256)  # The start of a growing log stays the same.
def _curves_in(sample: bytes, pattern: Pattern | None) -> Printed:
    series = parse_bytes(sample, pattern).series()
    points = [
        Points(name, tuple(each.step[:_MAX_POINTS].tolist()), tuple(each.values[:_MAX_POINTS].tolist()))
        for name, each in series.items()
        if METRIC_WORD.search(name)
    ]
    return Printed(any(len(each) > 1 for each in series.values()), tuple(points[:_MAX_METRICS]))
