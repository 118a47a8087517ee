"""Tells a table of metrics from a data set or a config, by its first bytes."""

from __future__ import annotations

import csv
import re
from functools import lru_cache

from expmonitor.files import HEAD_BYTES
from expmonitor.readers.decoders.delimited import find_header
from expmonitor.readers.decoders.json_logs import json_object
from expmonitor.readers.decoders.series_builder import AxisColumns, numbers_in

_METRIC = re.compile(r"(?i)loss|(?<![a-z])(acc|accuracy|lr|reward|perplexity|ppl|auc|f1|mse|rmse|mae)(?![a-z])")


def is_json(head: bytes) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", head) is not None


@lru_cache(maxsize=10_000)
def is_log(head: bytes) -> bool:
    """A log counts steps or names a loss. Lenient about the encoding, so that a wrong one gets its message."""
    lines = head.replace(b"\0", b"").decode("ascii", "ignore").splitlines()
    if len(head) == HEAD_BYTES:
        lines = lines[:-1] or lines
    try:
        return _is_json_log(head, lines) if is_json(head) else _is_delimited_log(lines)
    except (RecursionError, csv.Error):
        return False


def _is_json_log(head: bytes, lines: list[str]) -> bool:
    records = [record for line in lines[:20] if (record := json_object(line)) is not None]
    names = [name for record in records for name, _ in numbers_in(record)]
    if head.startswith(b'{"env_info"'):
        return True
    if len(records) > 1:
        return _names_of_a_log(names)
    # One line is as likely a config, whose "epochs" is a setting.
    step = AxisColumns.of(name for name in names if not name.endswith("s")).step
    return bool(step and len(lines) == 1 and any("lr" not in name and _METRIC.search(name) for name in names))


def _is_delimited_log(lines: list[str]) -> bool:
    if (header := find_header(lines[:200], alone=True)) is None:
        return False
    is_prose = header.delimiter == " " or any(len(name.split()) > 5 for name in header.names)  # of a console log
    return not is_prose and _names_of_a_log(header.names)


def _names_of_a_log(names: list[str]) -> bool:
    """Data sets have a "step" too, or "steps" walked; they have labels and ids as well."""
    step = AxisColumns.of(names).step
    if step and any(map(_METRIC.search, names)):
        return True
    if any(re.fullmatch(r"(?i)label|target|class|is_?fraud|text|id|\w+_id", name) for name in names):
        return False
    return (step is not None and step.lower() != "steps") or any("loss" in name.lower() for name in names)
