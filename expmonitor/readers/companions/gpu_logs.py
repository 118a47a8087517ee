"""Read the output of `nvidia-smi --query-gpu=... --format=csv` beside a run as system metrics of that run."""

import posixpath
import re
from array import array
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import numpy as np

from expmonitor.model.data import Series
from expmonitor.model.files import Folder
from expmonitor.model.run import Run
from expmonitor.model.runtime import lazy_regex
from expmonitor.readers.base import Reading
from expmonitor.readers.companions.job_logs import job_id_in
from expmonitor.readers.decoders.tail import LineParser

_NAME = lazy_regex(
    r"(?i)([^/]*[^a-z\d/])?(gpu|nvidia|nvsmi|smi(?!l)|usage|util)[^/]*\.csv|(gpu|nvidia)[^/]*\.(log|txt)"
)
_MEASURED = lazy_regex(r"(utilization|memory|power|temperature|clocks)\.[\w.]+")
_HEADER = lazy_regex(rf"([\w.]+( \[.{{1,5}}\])?, )*{_MEASURED.pattern}( \[.{{1,5}}\])?(, |\r?\n)".encode())
_VALUE = lazy_regex(r"(\d{1,12}(?:\.\d+)?)(?: \S+)?")  # Anything else is a placeholder, such as [N/A].
_IDENTIFIERS = ("uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id")
_SAME_SAMPLE = 0.09  # seconds between the rows of two GPUs in one sample
_ZONE_STEP = 900  # Time zones differ by multiples of this many seconds.


def may_be_gpu_log(name: str, file: str | None) -> bool:
    """Return whether a file of a run is named like a GPU log. `file` is the run's main file, if it is one."""
    return name != file and _NAME.fullmatch(name) is not None


@lru_cache(maxsize=4)  # Each of the many runs that one folder may hold asks about the same names.
def _named_like_gpu_logs(names: tuple[str, ...]) -> list[str]:
    return list(filter(_NAME.fullmatch, names))


def gpu_logs_beside(folder: Folder, file: str | None) -> list[str]:
    """Return the GPU logs of the folder's run, or of the run `file` if no other of its type could own them."""
    named = _named_like_gpu_logs(tuple(folder.heads))
    logs = [name for name in named if name != file and _HEADER.match(folder.heads[name])]
    if not (file and logs):
        return logs
    stem, suffix = posixpath.splitext(file)
    is_alone = not any(name.endswith(suffix) and name != file and name not in logs for name in folder.files)
    own = re.escape(job_id_in(file) or stem)
    return [name for name in logs if is_alone or re.search(rf"(?<![^\W_]){own}(?![^\W_])", name)]


def _has_header(path: Path) -> bool:
    with path.open("rb") as file:
        return _HEADER.match(file.readline(4096)) is not None


def gpu_logs_in(reading: Reading, file: str | None) -> list[str]:
    """Return the run's files that nvidia-smi wrote."""
    return [name for name in reading.files.entries if may_be_gpu_log(name, file) and reading.parsed(name, _has_header)]


class _GpuLog(LineParser):
    """An incremental parser that collects each GPU's measurements, as pairs of local time and value."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._names: list[str] = []
        self._numbers: dict[str, int] = {}
        self._position, self.last_time = 0, np.nan

    def is_complete(self, line: str) -> bool:
        return False

    def lines(self, text: str) -> None:
        for cells in (line.split(", ") for line in text.splitlines()):
            if any(_MEASURED.match(cell) for cell in cells if cell[:1].islower()):  # Each call repeats the header.
                self._names = [cell.partition(" [")[0] for cell in cells]
            elif len(cells) == len(self._names):
                self._row(dict(zip(self._names, cells, strict=True)))

    def _row(self, row: dict[str, str]) -> None:
        try:
            time = datetime.fromisoformat(row["timestamp"].replace("/", "-")).replace(tzinfo=UTC).timestamp()
        except (KeyError, ValueError):
            time = np.nan
        self._position, self.last_time = self._position + 1 if 0 <= time - self.last_time < _SAME_SAMPLE else 0, time
        identifier = next((row[name] for name in _IDENTIFIERS if name in row), "")
        number = self._numbers.setdefault(identifier, len(self._numbers)) if identifier else self._position
        for name, cell in row.items():
            if _MEASURED.match(name) and (value := _VALUE.fullmatch(cell)):
                self.pairs[f"gpu{row.get('index', number)}/{name}"].extend((time, float(value[1])))


def with_gpu_metrics(run: Run, reading: Reading, names: list[str]) -> Run:
    """Return the run with these logs' series. They are on its steps if the clocks agree, or else count samples."""
    series, clock = dict(run.series), run.clock
    for name in names:
        log = reading.follow(name, _GpuLog, "gpu")
        # The time stamps have no zone, but the last was written when the file last changed.
        offset = np.round((reading.files.entries[name].mtime - log.last_time) / _ZONE_STEP) * _ZONE_STEP
        for key, pairs in log.pairs.items():
            title = f"system/{posixpath.splitext(name)[0]}/{key}" if len(names) > 1 else f"system/{key}"
            times, values = np.array(pairs).reshape(-1, 2).T + np.array([[np.nan_to_num(offset)], [0]])
            series[title] = Series(title, values, np.arange(len(values), dtype=float))
            if clock and clock.time is not None and times[0] <= clock.time[-1] and clock.time[0] <= times[-1]:
                passed = np.searchsorted(np.maximum.accumulate(clock.time), times, side="right")
                series[title] = Series(title, values, clock.step[np.maximum(passed - 1, 0)], time=times)
    return replace(run, series=series)
