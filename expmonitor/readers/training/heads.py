"""Classify tables and event files by their first bytes, to tell logs from data sets, configs and other runs."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from expmonitor.model.files import HEAD_BYTES, Folder
from expmonitor.model.meaning import METRIC_WORD, is_split_word
from expmonitor.model.runtime import lazy_regex
from expmonitor.readers.decoders.events.event_file import MALFORMED
from expmonitor.readers.decoders.events.records import Event, decode, frame
from expmonitor.readers.decoders.tables.column_roles import (
    AxisColumns,
    counts_repeats,
    is_result,
    is_result_or_rate,
    layout_of,
    may_count,
    name_key,
)
from expmonitor.readers.decoders.tables.headers import cells_of, find_header
from expmonitor.readers.decoders.tables.json_logs import columns_in, groups_in, json_object
from expmonitor.readers.decoders.tables.series_builder import numbers_in
from expmonitor.readers.decoders.values.documents import parse_start
from expmonitor.readers.training.layouts import is_events

# Zip (and so PyTorch, numpy and Excel), pickle, HDF5, numpy, PNG, gzip, Parquet, SQLite, PDF, old Excel.
_BINARY = lazy_regex(
    rb"PK\x03\x04|\x80[\x02-\x05]|\x89HDF|\x93NUMPY|\x89PNG|\x1f\x8b|PAR1\x15|SQLite format|%PDF|\xd0\xcf\x11\xe0"
)
_CONTROL = lazy_regex(rb"[\x01-\x06\x0e-\x1a\x1c-\x1f]")  # without NUL, which crashes leave, and terminals' codes
_TRAINING_COUNTER = lazy_regex(r"(trainer)?(global)?step|(training)?iteration|iters?|epochs?")
_EPISODE_RESULT = lazy_regex(r"(ep|episode|episodic|total|avg|average|mean)?(returns?|score)")
_DATASET_COLUMN = lazy_regex(r"(?i)label|target|class|is_?fraud|text|title|season|id|\w+_id")
_SETTING_WORD = lazy_regex(r"(?i)weight|coef|scale|lambda|thresh")
_COMPARISON_HEADER = lazy_regex(r"(?:run,state|group,n),.* (?:last|mean)(?:,|$)")
_SETTING_COLUMN = lazy_regex(
    r"\w*(batchsize|hiddensize|modelsize|dim|layers|heads|units|params|dropout)|hidden|(cv|k)?fold"
)
_SUMMARY_COLUMN = lazy_regex(r"(?i)(?<![a-z])(final|best)(?![a-z])")
_NO_LABEL = lazy_regex(r"(?i)nan|inf|n/?a|none|null|true|false|yes|no|[^a-z].*|")
_SHORT_LIST = 5

_MAX_RECORDS = 40
# A trainer's arguments that may differ at any start of one job, and those that may be changed to resume it.
_VARIES_BY_START = lazy_regex(r"resume_from_checkpoint|\w+_dir|local_rank")
_VARIES_ON_RESUME = lazy_regex(
    r"ignore_data_skip|run_name|max_steps|num_train_epochs|report_to|(logging|save|eval|dataloader|hub)_\w+"
)


def is_json(head: bytes) -> bool:
    """Return whether the head starts like a JSON object or array."""
    return re.match(rb"(\xef\xbb\xbf)?\s*[{\[]", head) is not None


def is_binary(head: bytes) -> bool:
    """Return whether the file is binary. Text in another encoding, or a log with crash garbage, is not."""
    start = head[:1024]
    is_garbage = len(_CONTROL.findall(start)) > max(3, len(start.replace(b"\0", b"")) // 25)
    return bool(_BINARY.match(head)) or (is_garbage and not is_log(head))


@lru_cache(maxsize=10_000)
def is_log(head: bytes) -> bool:
    """Return whether the head counts steps or names a loss. A wrong encoding is accepted here and reported later."""
    lines = _lines_of(head)
    try:
        if is_json(head):
            return _is_json_log(head, lines) or is_history(head)
        if re.match(rb'\W*#\s*\{.*"t_start".*\s+r,l,t\b', head):
            return True
        return _is_delimited_log(lines) and not compares_configurations(head)
    except (RecursionError, csv.Error):
        return False


def _lines_of(head: bytes) -> list[str]:
    lines = head.replace(b"\0", b"").decode("ascii", "ignore").splitlines()
    return lines[:-1] or lines if len(head) == HEAD_BYTES else lines


def compares_configurations(head: bytes) -> bool:
    """Return whether a delimited table has a row for each model, run or choice of settings, and not for each step."""
    lines = _lines_of(head)[:200]
    if (header := find_header(lines, alone=True)) is None:
        return False
    names, axes = header.names, AxisColumns.of(header.names)
    has_axis = any(axes) or layout_of(names).metric
    if has_axis and not (name_key(axes.step).endswith("s") and any(map(counts_repeats, names))):
        return False  # The usual log needs no look at its rows.
    rows = [row for line in lines[header.line + 1 :] if len(row := cells_of(line, header.delimiter)) == len(names)]
    columns = dict(zip(names, zip(*rows, strict=True), strict=False))
    if has_axis:
        return _has_row_for_each_run(columns, axes.step)
    if len(rows) < 2 or any(may_count(name) and len(set(cells)) > 1 for name, cells in columns.items()):
        return False
    if (results := list(filter(_is_measured, names))) and all(map(_SUMMARY_COLUMN.search, results)):
        return True
    labels = [cells for name, cells in columns.items() if _tells_rows_apart(name, cells)]
    if labels:
        labels += [cells for name, cells in columns.items() if not is_result(name) and _are_grid_values(cells)]
    return len(set(zip(*labels, strict=True))) > len(rows) / 2


def _has_row_for_each_run(columns: dict[str, tuple[str, ...]], step: str | None) -> bool:
    """Return whether no run has a second row, and a column such as `steps` is therefore each run's length."""
    repeats = [cells for name, cells in columns.items() if counts_repeats(name)]
    is_length = len(set(columns.get(step or "", ()))) > 1
    return is_length and any(len(set(cells)) == len(cells) > 2 for cells in repeats)


def _are_grid_values(cells: tuple[str, ...]) -> bool:
    """Return whether the cells repeat a few whole numbers that, unlike a counter's, are unevenly spaced."""
    values = sorted(map(int, set(cells))) if all(cell.isdigit() and len(cell) < 20 for cell in cells) else []
    return len(values) <= len(cells) / 2 and len({high - low for low, high in pairwise(values)}) > 1


def _tells_rows_apart(name: str, cells: tuple[str, ...]) -> bool:
    """Return whether a column varies and holds a setting or a name. Text that differs only in digits may be a value."""
    if len(set(cells)) < 2 or is_result(name):
        return False
    words = {cell for cell in map(str.strip, cells) if not (_NO_LABEL.fullmatch(cell) or is_split_word(cell))}
    kinds = words if layout_of([name]).keys else {re.sub(r"[\W\d]", "", word) for word in words}
    return len(kinds) > 1 or bool(_SETTING_COLUMN.fullmatch(name_key(name)))


def is_history(head: bytes) -> bool:
    """Return whether the head starts a JSON log: an array of records, or a list of values for each name."""
    text = head.decode("ascii", "ignore")
    if not METRIC_WORD.search(text):  # far quicker than parsing
        return False
    try:
        document = parse_start(text)
    except RecursionError:
        return False
    if isinstance(document, dict):
        nested = {f"{key}/{name}": each for key, own in groups_in(document).items() for name, each in own.items()}
        return _are_curves(document) or (_are_curves(nested) and any("loss" in name.lower() for name in nested))
    if not isinstance(document, list) or not all(isinstance(record, dict) for record in document):
        return False
    names = _names_in(document[:200])
    # A list of configs has "epochs" and "lr", and one of predictions a loss for each "id".
    counts = AxisColumns.of(name for name in names if name_key(name) not in ("epochs", "steps", "iters")).step
    if counts:
        return any(map(_is_measured, names))
    only_numbers = all(type(value) in (int, float) for record in document[:200] for value in record.values())
    return len(document) > 1 and only_numbers and any(map(_is_measured, names)) and _are_log_columns(names)


def _is_measured(name: str) -> bool:
    return is_result(name) and not _SETTING_WORD.search(name)


def _are_curves(document: dict[str, Any]) -> bool:
    """Return whether a document's lists are curves. The lists in a config are short and among other values."""
    columns = columns_in(document)
    numeric = {name: len(values) for name, values in columns.items() if values and _are_numbers(values)}
    longest = max((length for name, length in numeric.items() if _is_measured(name)), default=0)
    if not longest or any(map(_DATASET_COLUMN.fullmatch, columns)):
        return False
    return longest > _SHORT_LIST or (len(numeric) == len(document) and max(numeric.values()) == longest)


def _are_numbers(values: list[Any]) -> bool:
    return all(value is None or type(value) in (int, float) for value in values)


def _names_in(records: list[dict[str, Any]]) -> list[str]:
    """Return the records' numeric keys, and the metrics that long-form records name."""
    names = [name for record in records for name, _ in numbers_in(record)]
    return names + [str(record[column]) for record in records if (column := layout_of(record).metric)]


def _is_json_log(head: bytes, lines: list[str]) -> bool:
    records = [record for line in lines[:20] if (record := json_object(line)) is not None]
    names = _names_in(records)
    if head.startswith(b'{"env_info"'):
        return True
    if len(records) > 1:
        return _are_log_columns(names)
    # One line is as likely a config, whose "epochs" is a setting.
    step = AxisColumns.of(name for name in names if not name.endswith("s")).step
    return bool(step and len(lines) == 1 and any("lr" not in name and is_result(name) for name in names))


def _is_delimited_log(lines: list[str]) -> bool:
    if (header := find_header(lines[:200], alone=True)) is None:
        return False
    if header.delimiter == " " or any(len(name.split()) > 5 for name in header.names):  # a console log's prose
        return False
    names = header.names
    if _COMPARISON_HEADER.match(",".join(names)):  # a table that `compare` wrote beside the runs is no run itself
        return False
    # An export has no named step column. Searches skip it, since it would duplicate its runs.
    if (column := layout_of(names).metric) and AxisColumns.of(names).step:
        at = names.index(column)
        rows = (cells_of(line, header.delimiter) for line in lines[header.line + 1 : header.line + 50])
        names = names + [row[at] for row in rows if len(row) > at and is_result_or_rate(row[at])]
    return _are_log_columns(names)


def _are_log_columns(names: list[str]) -> bool:
    """Return whether the columns are a log's. A data set may have a step too, but also has labels or ids."""
    roles, spelled = AxisColumns.of(names), set(map(name_key, names))
    if roles.step and any(map(is_result_or_rate, names)):
        return True
    if any(map(_DATASET_COLUMN.fullmatch, names)) or names[:1] == ["FID"]:  # In that place, it is a row's id.
        return False
    if any(map(may_count, names)) and any(map(is_result, names)):  # a counter of another name, such as "frame"
        return True
    if roles.step and any(map(_EPISODE_RESULT.fullmatch, spelled)) and (roles.episode or roles.step_is_metric):
        return True
    return any(map(_TRAINING_COUNTER.fullmatch, spelled)) or any("loss" in name.lower() for name in names)


def heads_in(folder: Folder) -> list[bytes]:
    """Return the heads of the folder's event files, oldest first."""
    return [head for name, head in sorted(folder.heads.items()) if is_events(name)]


def _events(head: bytes) -> Iterator[Event]:
    starts, lengths, *_ = frame(head)
    for start, length in zip(starts[:_MAX_RECORDS].tolist(), lengths.tolist(), strict=False):
        with suppress(*MALFORMED):  # reported when the file is read
            yield decode(head[start : start + length])


@lru_cache(maxsize=10_000)
def tags_in(head: bytes) -> frozenset[str]:
    """Return the tags in the first complete records of an event file."""
    return frozenset(tag for event in _events(head) for tag in (*event.plugins, *(each.tag for each in event.scalars)))


class TrainerStart(NamedTuple):
    """The arguments, model config and first step with which a Hugging Face trainer was started."""

    arguments: dict[str, Any]
    model: dict[str, Any]
    first_step: int | None

    def continues(self, earlier: TrainerStart) -> bool:
        """Return whether this start resumes or repeats the earlier job, and is not another job in its folder."""
        keys = self.arguments.keys() | earlier.arguments.keys()
        changed = [key for key in keys if self.arguments.get(key) != earlier.arguments.get(key)]
        if self.first_step is None or self.first_step > (earlier.first_step or 0):
            return all(_VARIES_BY_START.fullmatch(key) or _VARIES_ON_RESUME.fullmatch(key) for key in changed)
        return self.model == earlier.model and all(map(_VARIES_BY_START.fullmatch, changed))


@lru_cache(maxsize=1000)
def trainer_start(head: bytes) -> TrainerStart | None:
    """Return the arguments and model config with which a trainer begins each event file, if present."""
    arguments = _json_text(head, b"args/text_summary")
    if "output_dir" not in arguments:
        return None
    first_step = next((event.step for event in _events(head) if event.scalars), None)
    return TrainerStart(arguments, _json_text(head, b"model_config/text_summary"), first_step)


def _json_text(head: bytes, tag: bytes) -> dict[str, Any]:
    if found := re.search(rb'(?s)\{\s*"\w+":.*', head.partition(tag)[2]):
        with suppress(ValueError, RecursionError):  # the head ends before it does
            return dict(json.JSONDecoder().raw_decode(found[0].decode(errors="replace"))[0])
    return {}
