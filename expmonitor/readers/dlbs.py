"""Read the Deep Learning Benchmarking Suite's logs (one for each benchmark) and its tar, JSON and CSV archives."""

import csv
import gzip
import io
import json
import posixpath
import re
import tarfile
import zlib
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from expmonitor.model.data import ScalingPoint, Series
from expmonitor.model.errors import Damaged, IncompleteFile, problem_with
from expmonitor.model.files import HEAD_BYTES, Entry, FetchPolicy, Folder
from expmonitor.model.meaning import Meaning, stated_meaning
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import State, Verdict
from expmonitor.readers.base import Reader, Reading
from expmonitor.readers.decoders.tables.cells import MISSING, NumberParser
from expmonitor.readers.decoders.tail import LineParser
from expmonitor.readers.decoders.values.documents import MAX_TEXT, check_totals, count_records, parse_json, too_many
from expmonitor.readers.decoders.values.plain import MAX_DOCUMENT, flatten, literal, number, too_large, whole_file

_KEY = lazy_regex(r"[ \t]*__(.{1,200}?)__[ \t]*=(.+)")
_ERRORS = ("error", "exception", "out of memory", "killed", "segmentation", "abort")
_ERROR = lazy_regex("|".join(_ERRORS), re.IGNORECASE)

MAX_BENCHMARKS = 20_000
MAX_MEMBERS = 50_000  # of a tar file
MAX_LINES = 2_000_000  # in all of its logs
MAX_LINE = 16 << 20
MAX_CSV_LINES = 200_000
_CHUNK_BYTES = 1 << 20
_HEADER_COLUMNS = lazy_regex(
    rb'(?im)(?:^|[,;\t])[ "]*(?:exp\.model|results\.(?:time|throughput))\w*[ "]*(?:[,;\t]|\r?$)'
)

_ARCHIVE = lazy_regex(r".+\.(json|json\.gz|tgz|tar\.gz|csv|csv\.gz)", re.IGNORECASE)
_SIGNATURE = lazy_regex(
    rb"(?m)^[ \t]*__(?:exp|results)\.[\w.]+__[ \t]*=|Running subprocess \(\[.*--exp_"
    rb'|\A\W*data"\s*:\s*\[\s*\{(?s:.*?)"\w+\.\w+"\s*:'
)
_INCIDENTAL = lazy_regex(r"(?!exp\.).*|exp\.(id|log_file|status.*|model_title|gpus|docker_args|.*_pid)")
_MAIN_SETTINGS = ("exp.dtype", "exp.framework", "exp.phase", "exp.device_title")
# The scale itself, what DLBS computes from it or from a benchmark's id, and what has no bearing on speed.
_NO_CONDITION = lazy_regex(
    r"exp\.(num_\w*(gpus|replicas|nodes|batches)|\w+_batch|proj|rerun|sys_info|ignore_past_errors|node_nic)"
    r"|\w+\.(\w*(args|env|launcher|path|file|rank|rendezvous|port|addr|cache|queue_size|batch_size)"
    r"|solver|scheduler|run_id|model_dir|log_dir|num_decoders|num_prefetchers)"
)
_LOG_POLICY = FetchPolicy(appended=True, is_log=True)
_FAMILIES: dict[str, dict[str, Any]] = {
    "results.throughput": {"title": "Throughput", "unit": "items per second", "rank": 0},
    "results.time": {"title": "Batch time", "unit": "ms", "rank": 1},
    "results.time_data": {"title": "Time of each batch", "unit": "ms", "rank": 2},
}


class Benchmark(LineParser):
    """A parser for one benchmark's log, whose values are lines such as `__results.time__=12.5`."""

    errors = "replace"

    def __init__(self) -> None:
        super().__init__()
        self.values: dict[str, Any] = {}
        self.last_error = ""
        self.total_records = self.total_values = 0  # upper bounds on the totals, which have the same limits as one line

    def is_complete(self, line: str) -> bool:
        match = _KEY.match(line)
        return not match or _store_value(match, {})

    def lines(self, text: str) -> None:
        lowered = text.lower()
        has_errors = any(word in lowered for word in _ERRORS)  # far quicker than the pattern
        if not has_errors and "__" not in text:
            return
        for line in text.split("\n"):
            if match := _KEY.match(line):
                self.total_records += count_records(line)
                self.total_values += line.count(",") + 1
                check_totals(self.total_records, self.total_values)
                if not _store_value(match, self.values):
                    self.report(f"the value of {match[1]} is not JSON, and is skipped")
            elif has_errors and _ERROR.search(line) and not line.startswith("Running subprocess"):
                self.last_error = line.strip()[:300]


def _store_value(match: re.Match[str], values: dict[str, Any]) -> bool:
    try:
        values[match[1].strip()] = parse_json(match[2]) if match[2].strip() else None
    except ValueError:
        return False
    return True


def _content(path: Path) -> bytes:
    """Return a file's bytes, decompressed in chunks so that memory never exceeds the limit."""
    data = whole_file(path)
    if not data.startswith(b"\x1f\x8b"):
        return data
    with gzip.open(io.BytesIO(data)) as file, io.BytesIO() as content:
        while piece := file.read(_CHUNK_BYTES):
            content.write(piece)
            if content.tell() > MAX_DOCUMENT:
                raise too_large(content.tell(), MAX_DOCUMENT, "its decompressed content")
        return content.getvalue()


def read_archive(path: Path) -> list[tuple[str, Benchmark]]:
    """Return each benchmark in a tar file of logs, or in DLBS's JSON or CSV summary, with its name."""
    try:
        data = _content(path)
        if data[257:262] == b"ustar":
            return list(_tar_benchmarks(data))
        if len(data) > MAX_TEXT:
            raise too_large(len(data), MAX_TEXT, "its text")
        text = data.decode("utf-8-sig")
        del data
        records = parse_json(text).get("data") if re.match(r"\s*\{", text) else _csv_records(text)
    except (EOFError, tarfile.TarError, json.JSONDecodeError, csv.Error) as error:
        raise IncompleteFile(f"it is incomplete ({error})") from None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise Damaged('its "data" is not a list of benchmarks. Write it again with DLBS\'s logparser')
    if len(records) > MAX_BENCHMARKS:
        raise too_many(MAX_BENCHMARKS, "benchmarks")
    found = []
    for index, record in enumerate(records):
        benchmark = Benchmark()
        benchmark.values = record
        found.append((str(record.get("exp.log_file") or record.get("exp.id") or index + 1), benchmark))
    return found


def _tar_benchmarks(data: bytes) -> Iterator[tuple[str, Benchmark]]:
    with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
        members = list(islice(archive, MAX_MEMBERS + 1))
    if len(members) > MAX_MEMBERS:
        raise too_many(MAX_MEMBERS, "files")
    logs = sorted((each for each in members if each.isfile() and each.name.endswith(".log")), key=lambda log: log.name)
    if len(logs) > MAX_BENCHMARKS:
        raise too_many(MAX_BENCHMARKS, "benchmarks")
    spans = [(log.offset_data, min(len(data), log.offset_data + log.size)) for log in logs]
    if sum(max(data.count(b"\n", *span), data.count(b"\r", *span)) for span in spans) > MAX_LINES:
        raise too_many(MAX_LINES, "lines")
    records = values = 0
    for log, span in zip(logs, spans, strict=True):
        benchmark = _parse_log(data, *span)
        records, values = records + benchmark.total_records, values + benchmark.total_values
        check_totals(records, values)
        if benchmark.values:
            yield log.name, benchmark


def _parse_log(data: bytes, start: int, end: int) -> Benchmark:
    benchmark, rest = Benchmark(), b""
    for at in range(start, end, _CHUNK_BYTES):
        piece = rest + data[at : min(end, at + _CHUNK_BYTES)]
        rest = piece[benchmark.feed(piece, at - start - len(rest)) :]
        if len(rest) > MAX_LINE:
            raise too_large(len(rest), MAX_LINE, "a line of one of its logs")
    benchmark.feed(rest + b"\n", end - start - len(rest))
    return benchmark


def _csv_records(text: str) -> list[dict[str, Any]]:
    if max(text.count("\n"), text.count("\r")) > MAX_CSV_LINES:
        raise too_many(MAX_CSV_LINES, "lines")
    check_totals(count_records(text), sum(map(text.count, ",;\t")))
    lines = re.findall(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text)
    if not (start := next((at for at, line in enumerate(lines, 1) if _HEADER_COLUMNS.search(line.encode())), 0)):
        raise Damaged("it has no column such as exp.model or results.time. Add a header")
    delimiter, numbers = max(",;\t", key=lines[start - 1].count), NumberParser()
    header, *rows = csv.reader(lines[start - 1 :], delimiter=delimiter, skipinitialspace=True)
    names = [name.strip().lower() for name in header]

    def value(name: str, cell: str) -> Any:
        if name == "results.time_data":
            return parse_json(cell)
        if name not in ("results.time", "results.throughput"):
            return cell if name in ("exp.id", "exp.gpus") else literal(cell)
        try:
            return numbers.of(cell, delimiter)
        except ValueError:
            raise Damaged(f"{name} holds {cell[:40]!r}, which is not clearly a number. Correct or empty it") from None

    cells = (
        zip(names, map(str.strip, row), strict=False) for row in rows if not re.match(r"(?i)total$", "".join(row[:1]))
    )
    records = ({name: value(name, cell) for name, cell in row if name and cell.lower() not in MISSING} for row in cells)
    return list(filter(None, records))


def _meaning(name: str) -> Meaning:
    return stated_meaning(name, _FAMILIES)


@lru_cache(maxsize=10_000)
def _is_dlbs(head: bytes) -> bool:
    if head.startswith(b"\x1f\x8b"):
        try:
            head = zlib.decompressobj(31).decompress(head, 8 * HEAD_BYTES)
        except zlib.error:
            return False
    return bool(_SIGNATURE.search(head) or _HEADER_COLUMNS.search(head))


def _run_fields(benchmark: Benchmark, file: str, archived: bool) -> dict[str, Any]:
    values = dict(benchmark.values)
    times = values.pop("results.time_data", None)
    series = {
        key: Series(key, np.array([result]), np.zeros(1))
        for key, value in values.items()
        if key.startswith("results.") and not key.endswith("_pid") and (result := number(value)) is not None
    }
    if isinstance(times, list) and times:
        batches = np.array([number(time) for time in times], float)
        series["results.time_data"] = Series("results.time_data", batches, np.arange(len(times)))
    faults = [problem_with(file, Damaged(cause)) for cause in benchmark.problems if archived]
    try:
        params = flatten(values)
    except (Damaged, RecursionError) as error:  # only this benchmark's parameters are lost
        params = {}
        faults.append(problem_with(file, error))
    state, evidence, *_ = _verdict(values, benchmark.last_error, archived)
    return {
        "state": state,
        "evidence": evidence,
        "faults": tuple(faults),
        "series": series,
        "meaning": _meaning,
        "objective": "results.throughput" if "results.throughput" in series else None,
        "params": params,
        "incidental": frozenset(filter(_INCIDENTAL.fullmatch, params)),
        "sweep_axes": ("exp.num_gpus", "exp.model"),
        "scaling": _scaling(params),
    }


def _verdict(values: Mapping[str, Any], last_error: str, archived: bool) -> Verdict:
    # exp.status says "ok" from the start, even in runs that fail, so only results count as success.
    status, reason = str(values.get("exp.status")), values.get("exp.status_msg") or last_error
    if any((number(values.get(key)) or 0) > 0 for key in ("results.time", "results.throughput")):
        return Verdict(State.FINISHED, "It reported its results.")
    if status in ("skipped", "disabled", "inactive", "simulate"):
        return Verdict(State.ABORTED, f"DLBS marked it {status}. {reason}".strip())
    if archived or "results.end_time" in values or "failure" in (status, values.get("results.status")):
        return Verdict(State.FAILED, str(reason or "It ended without results."))
    return Verdict(State.RUNNING, "")


def _scaling(params: Mapping[str, Any]) -> ScalingPoint | None:
    time, rate = (number(params.get(key)) or 0 for key in ("results.time", "results.throughput"))
    if time <= 0 or rate <= 0 or number(params.get("exp.num_gpus")) is None:
        return None
    total, each = (str(params.get(f"exp.{key}_batch", "")).removesuffix(".0") for key in ("effective", "replica"))
    model = params.get("exp.model_title") or params.get("exp.model")
    sections = ("exp", str(params.get("exp.framework")), str(params.get("exp.framework_family")))
    minor = _minor_settings(tuple(params), sections)
    return ScalingPoint(str(model), params["exp.num_gpus"], total, each, time, rate, _MAIN_SETTINGS, minor)


@lru_cache(maxsize=64)
def _minor_settings(keys: tuple[str, ...], sections: tuple[str, ...]) -> tuple[str, ...]:
    """Return the keys in these sections that can affect speed. A log also lists every unused framework's settings."""
    own = (key for key in keys if key.partition(".")[0] in sections and key not in _MAIN_SETTINGS)
    conditions = (key for key in own if not _NO_CONDITION.fullmatch(key))
    return tuple(key for key in conditions if not (key.startswith("exp.") and _INCIDENTAL.fullmatch(key)))


class DlbsReader(Reader):
    """The reader of one benchmark's log, or of an archive of many."""

    format = "dlbs"

    @classmethod
    def wants_head(cls, name: str, folder: Folder) -> bool:
        # The heads of JSON and CSV archives are already fetched for the table reader.
        return name.endswith(".log") or (name.endswith("gz") and bool(_ARCHIVE.fullmatch(name)))

    @classmethod
    def claim_file(cls, folder: Folder, name: str, named: bool) -> list[str] | None:
        fits = named or name.endswith(".log") or _ARCHIVE.fullmatch(name)
        return [name] if fits and _is_dlbs(folder.heads.get(name, b"")) else None

    @classmethod
    def fetch_policies(cls, entries: Mapping[str, Entry], file: str | None) -> dict[str, FetchPolicy]:
        archive = FetchPolicy(check=read_archive, limit=MAX_DOCUMENT)
        return {name: archive if _ARCHIVE.fullmatch(name) else _LOG_POLICY for name in entries}

    def read_runs(self, reading: Reading) -> list[Run]:
        assert self.file
        if not _ARCHIVE.fullmatch(self.file):
            return [self.run(**_run_fields(reading.follow(self.file, Benchmark), self.file, archived=False))]
        runs: dict[str, Run] = {}
        for index, (path, benchmark) in enumerate(reading.parsed(self.file, read_archive) or ()):
            key = posixpath.basename(path).removesuffix(".log")
            key = f"{key}-{index + 1}" if key in runs else key
            runs[key] = self.part(key, **_run_fields(benchmark, path, archived=True))
        return list(runs.values()) or [self.run()]
