"""Recognise job logs by name, and find the paths that they mention and the ending that they report."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from expmonitor.model.files import LOG_POLICY, Entry, FetchPolicy, Folder
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import Log, State, Verdict
from expmonitor.model.system import with_portable_paths
from expmonitor.readers.base import Companion, JobLog, Reading
from expmonitor.readers.companions.endings import ends_in_progress, log_ending
from expmonitor.readers.companions.lsf_report import LsfReport, last_lsf_report

SHUTDOWN_SECONDS = 60  # seconds for which a job may still write after it has failed
_SUFFIXES = (".out", ".err", ".stdout", ".stderr")
_ID = r"([1-9][0-9]{0,9}(?:_[0-9]{1,7})?)"
_NAMES = [
    lazy_regex(rf"{_ID}_[0-9]+_log\.(?:out|err)"),  # submitit's, in which the last number is the rank
    lazy_regex(rf"(?s)(?:.*?[-_.])??{_ID}\.(?:std)?(?:out|err)"),  # Slurm's own, and %x-%j.out
    lazy_regex(rf"slurm[-_.]{_ID}(?:[-_.].*)?\.(?:out|err|log)"),
    lazy_regex(r"([1-9][0-9]{2,9}(?:_[0-9]{1,7})?)[-_.].*\.(?:out|err)"),  # %j-%x.out
    lazy_regex(r"(?s).+\.[oe]([1-9][0-9]{0,9}(?:[-.][0-9]{1,7})?)"),  # PBS, Grid Engine and LSF
    lazy_regex(r"([1-9][0-9]{0,9}(?:-[0-9]{1,7}|\[[0-9]{1,7}\])?)\..+\.(?:OU|ER)"),  # PBS, if given only a folder
]
_PBS_ERRORS = lazy_regex(r"\.e(?=[0-9][-.0-9]*$)")
MAX_CONSOLE_LOGS = 6  # a folder with more such files holds data, not logs
_PATH = lazy_regex(r"(?:[A-Z]:(?=/))?[\w.+@%/-]+(?:(?<=\w)[=,](?!/|[A-Z]:/)[\w.+@%/-]+)*")
_INPUT = lazy_regex(r"(?i)load|resum|restor|pretrain|teacher|init[_-]|baseline")
_SEARCHED_BYTES = 64 << 10
_MAX_PATHS = 200


def job_id_in(name: str) -> str:
    """Return the job id in a log's name, such as "7" or "7_3" for an array task, or an empty string."""
    if not (name.endswith((*_SUFFIXES, ".log", ".OU", ".ER")) or name[-1:].isdigit()):
        return ""
    found = next(filter(None, (pattern.fullmatch(name) for pattern in _NAMES)), None)
    if found is None:
        return ""
    array, _, task = re.sub(r"[-.[]", "_", found[1]).rstrip("]").partition("_")
    # In "stage_2_48151.out", the 2 is part of the job's name.
    if "_" in found[1] and len(task) > max(3, len(array)) and task[0] != "0":
        return task
    return f"{array}_{int(task)}" if task else array


def is_job_log(name: str) -> bool:
    """Return whether the name is that of a scheduler's log directly in the run's folder."""
    return "/" not in name and (bool(job_id_in(name)) or (name.startswith("slurm-") and name.endswith(".out")))


def is_console_log(name: str) -> bool:
    """Return whether the name is that of captured output without a job id, such as nohup.out."""
    return name.endswith(_SUFFIXES) and name != "a.out" and "/" not in name and not is_job_log(name)


def output_beside(name: str) -> str:
    """Return the name of the stdout log that matches a stderr log. Other names are returned unchanged."""
    return _PBS_ERRORS.sub(".o", re.sub(r"\.(std)?err$", r".\1out", re.sub(r"\.ER$", ".OU", name)))


def errors_beside(name: str) -> str:
    """Return the name of the stderr log that matches a stdout log."""
    name = re.sub(r"\.(std)?out$", r".\1err", re.sub(r"\.OU$", ".ER", name))
    return re.sub(r"\.o(?=[0-9][-.0-9]*$)", ".e", name)


def id_order(job: str) -> tuple[int, ...]:
    """Return a key that sorts job ids numerically."""
    return tuple(map(int, re.findall(r"[0-9]{1,18}", job)))


class JobLogs(Companion):
    """The scheduler logs in a run's folder."""

    def attaches(self, folder: Folder, file: str | None) -> list[str]:
        return [] if file else list(filter(is_job_log, folder.files))

    def policy(self, name: str) -> FetchPolicy | None:
        return LOG_POLICY if is_job_log(name) else None


class ConsoleLogs(Companion):
    """Captured output without a job id in a run's folder, for formats that have no log of their own."""

    def attaches(self, folder: Folder, file: str | None) -> list[str]:
        names = [] if file else list(filter(is_console_log, folder.files))
        return names if len(names) <= MAX_CONSOLE_LOGS else []

    def policy(self, name: str) -> FetchPolicy | None:
        return LOG_POLICY if is_console_log(name) and "tfevents" not in name else None


def in_reading_order(logs: Iterable[str], entries: Mapping[str, Entry]) -> list[str]:
    """Sort logs for display: the program's output, then its errors, then job logs from the oldest."""
    logs = list(logs)
    written: dict[str, int] = {}  # a job's output and its errors stay together
    for name in filter(is_job_log, logs):
        job = job_id_in(name) or name
        written[job] = max(written.get(job, 0), int(entries[name].mtime))

    def order(name: str) -> tuple[object, ...]:
        job = (job_id_in(name) or name) if is_job_log(name) else ""
        is_errors = name.endswith(".txt") or output_beside(name) != name
        return bool(job), written.get(job, 0), id_order(job), is_errors, len(name), name

    return sorted(logs, key=order)


def ending_in(reading: Reading, logs: Sequence[Log]) -> Verdict | None:
    """Return the ending that the newest job's logs report, unless the run made progress well after it."""
    entries, names = reading.files.entries, [log.name for log in logs]
    newest = max((entry.mtime for name, entry in entries.items() if name not in names), default=0)
    jobs = list(filter(is_job_log, names))
    last = [name for name in jobs if (job_id_in(name) or name) == (job_id_in(jobs[-1]) or jobs[-1])]
    for name in [*reversed(last), *(name for name in names if not is_job_log(name))]:
        if entries[name].mtime >= newest - SHUTDOWN_SECONDS and (ending := _ending(reading, name, names)):
            return ending
    return None


def _ending(reading: Reading, name: str, logs: Iterable[str]) -> Verdict | None:
    """Return a log's ending, unless one of `logs` was written well after it and ends in progress."""
    ending = reading.parsed(name, log_ending, quiet=True)
    if ending is None:
        return None
    report = _lsf_report(reading, name) if output_beside(name) != name else None
    if report and (report.verdict.detail or (report.is_retry and report.verdict.state == State.FINISHED)):
        return None  # These errors are the effect of LSF's signal, or are from an earlier attempt.
    entries = reading.files.entries
    later = (other for other in logs if entries[other].mtime > entries[name].mtime + SHUTDOWN_SECONDS)
    if any(reading.parsed(other, ends_in_progress, quiet=True) for other in later):
        return None
    return ending._replace(evidence=f"{name}: {ending.evidence}")


def _lsf_report(reading: Reading, name: str) -> LsfReport | None:
    """Return LSF's report on the job that wrote a log. It is in the job's output, and not in its errors."""
    output = output_beside(name) if output_beside(name) in reading.files.entries else name
    return reading.parsed(output, last_lsf_report, quiet=True)


def job_logs_in(reading: Reading, logs: Iterable[Log], alone: bool) -> tuple[JobLog, ...]:
    """Describe each log. `alone` means that they belong to no run, so the paths in them are collected too."""
    found, entries = [], reading.files.entries
    for log in logs:
        job = report.job if (report := _lsf_report(reading, log.name)) else None
        ending = _ending(reading, log.name, {output_beside(log.name), errors_beside(log.name)} & entries.keys())
        paths = (reading.parsed(log.name, _mentioned_paths, quiet=True) or ()) if alone else ()
        found.append(JobLog(log, job.id if job else job_id_in(log.name), entries[log.name].mtime, ending, paths, job))
    return tuple(found)


def _mentioned_paths(path: Path) -> tuple[str, ...]:
    with path.open("rb") as file:
        text = file.read(_SEARCHED_BYTES)
        file.seek(max(len(text), os.fstat(file.fileno()).st_size - _SEARCHED_BYTES))
        text += file.read(_SEARCHED_BYTES)
    return paths_in(text.decode(errors="replace"))


def paths_in(text: str) -> tuple[str, ...]:
    """Return the paths in a text, except for counts such as 3/10 and paths that the job says it only reads."""
    paths: dict[str, None] = {}
    for line in with_portable_paths(text).splitlines():
        last = 0
        for found in _PATH.finditer(line) if "/" in line else ():
            if "/" not in found[0]:
                continue
            before, last = line[last : found.start()], found.end()
            key, _, value = found[0].partition("=")
            word = found[0]
            if value and "/" not in key:  # --out=runs/a, but not runs/lr=0.1
                before, word = before + key, value
            if not _INPUT.search(before) and re.search(r"[^\W\d]", word):
                paths[word.rstrip(".")] = None
        if len(paths) >= _MAX_PATHS:
            break
    return tuple(paths)[:_MAX_PATHS]
