"""Links one host's jobs and logs to its runs."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import NamedTuple

from expmonitor.model.job_verdict import job_verdict
from expmonitor.model.location import RunId, join, path_and_parents
from expmonitor.model.run import Part, Run
from expmonitor.model.states import Job, Log, Phase, Verdict
from expmonitor.model.system import is_absolute
from expmonitor.readers.base import JobLog
from expmonitor.readers.companions.job_logs import SHUTDOWN_SECONDS, id_order, is_job_log, output_beside
from expmonitor.readers.logs.clues import Printed, printed_in
from expmonitor.readers.logs.job_record import JobRecordReader
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.runs.job_matching import (
    BY_FOLDER,
    BY_SETTINGS,
    BY_START,
    JobMatch,
    LogClues,
    RunIndex,
    RunPlace,
    is_within,
)
from expmonitor.runs.log_contents import repeated_logs
from expmonitor.runs.state import last_write
from expmonitor.sync.hosts.job_cache import JobCache
from expmonitor.sync.snapshot import SourceSnapshot

_CLOCK_SLACK = 600.0  # seconds by which a log's time may lie outside its job's
_TIME_RESOLUTION = 2.0  # seconds within which the order of two files' times means nothing
_RANK = re.compile(r"(?i)[-_.]?rank[-_]?\d+")


class Read(NamedTuple):
    """A source with the runs and logs that were parsed from it."""

    source: SourceSnapshot
    runs: tuple[Run, ...]
    logs: tuple[JobLog, ...]

    @property
    def path(self) -> str:
        return self.source.real or self.source.id.place.path

    @property
    def stated_job(self) -> str:
        """The id of the job that its own files name."""
        return next((run.job.id for run in self.runs if run.job), "")

    @property
    def is_log(self) -> bool:
        """Whether it only tells of a job, and so may belong to a run."""
        return self.source.reader.only_logs

    @property
    def is_record(self) -> bool:
        """Whether it is Hydra's record of a job, which is never listed as a run."""
        return self.source.reader is JobRecordReader

    @property
    def is_plain_log(self) -> bool:
        """Whether it is a log that the search found and that names no job, such as train.log."""
        source = self.source
        names_job = is_job_log(source.file or "") or any(log.reported for log in self.logs)
        return self.is_log and not (source.is_named or source.is_outside or names_job)


@dataclass(frozen=True)
class JobContext:
    """The scheduler record, logs and ending that a run gets from its job."""

    job: Job | None = None  # if the scheduler knows it
    logs: tuple[Log, ...] = ()  # logs outside the run's own files
    ending: Verdict | None = None  # the ending found in those logs
    parts: tuple[Part, ...] = ()  # the linked logs and jobs
    is_listed: bool = True  # false for a log that belongs in the Jobs view alone
    prints: bool = True  # false for a log whose printed metrics may be another run's
    pattern: Pattern | None = None  # the user's pattern for printed metrics
    shared_until: float = 0.0  # when the job last wrote, if it has several runs
    record: Run | None = None  # what Hydra recorded in a folder above the run
    shares_record: bool = False  # whether other runs have the same record


class _FoundLog(NamedTuple):
    """A log with its source and real path."""

    log: JobLog
    read: Read
    path: str

    @property
    def source(self) -> SourceSnapshot:
        return self.read.source

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)

    @property
    def is_runs_own(self) -> bool:
        """Whether the log is a run's own file, such as train.out, which is a job's only if the scheduler says so."""
        return not (self.read.is_log or is_job_log(self.log.log.name) or self.log.reported)


@dataclass(eq=False)
class _JobLogs:
    """A job with its logs and the runs it was matched to. The job of a plain log has no id."""

    job: Job
    logs: list[_FoundLog] = field(default_factory=list)
    match: JobMatch = field(default_factory=lambda: JobMatch((), ""))

    @property
    def written(self) -> float | None:
        return max((found.log.written for found in self.logs), default=None)

    @property
    def ending(self) -> Verdict | None:
        return next(filter(None, (found.log.ending for found in reversed(self.logs))), None)

    @property
    def recency(self) -> tuple[object, ...]:
        """A sort key for a run's jobs. The last decides its state: a live job, else the newest, else the highest id."""
        job = self.job
        is_alive = job.is_queued and job.phase != Phase.PENDING
        last = 0 if job.is_queued else int(job.ended or self.written or job.started or 0)
        return bool(job.id), is_alive, job.is_queued, self.match.is_manual, last, id_order(job.id)


def link_jobs(
    reads: Sequence[Read], job_cache: JobCache, with_scheduler: bool, pattern: Pattern | None
) -> tuple[list[Job], dict[RunId, JobContext]]:
    """Match a host's jobs and logs to its runs, and return the jobs with what each source gets from them."""
    jobs = job_cache.jobs.values() if with_scheduler else ()
    if not (jobs or any(read.logs or read.is_log for read in reads)):
        return [], {}
    current = {read.source.id: read for read in reads if read.source.id.attempt is None}
    runs = _places(list(current.values()))
    places = RunIndex(runs.values())
    loose = {source: read for source, read in current.items() if source not in runs}  # These are all logs.
    repeated = _repeated(loose)
    groups = _jobs_with_logs(jobs, list(current.values()), {*repeated, *runs})
    _match(groups, places, [current[source] for source in runs], job_cache, pattern)
    taken = repeated | {found.source.id for group in groups if group.match.sources for found in group.logs}
    hidden = {source for source, read in loose.items() if not _is_listed(read, places, source in taken, pattern)}
    shown = {source: current[source] for source in current.keys() - hidden}
    of_source = dict.fromkeys(hidden, JobContext(is_listed=False))
    of_source |= {run: _of_job(shown[run].source, matched) for run, matched in _group_by_source(groups, shown).items()}
    of_source |= {log: replace(of_source.get(log, JobContext()), prints=False) for log in taken & loose.keys()}
    _add_records(of_source, current.values(), shown.values())
    return sorted((group.job for group in groups if group.job.id), key=lambda job: id_order(job.id)), of_source


def _add_records(contexts: dict[RunId, JobContext], reads: Iterable[Read], shown: Iterable[Read]) -> None:
    """Give each record of Hydra's to the sources below its output folder that its job can have written."""
    records = {read.path.rsplit("/", 2)[0]: read for read in reads if read.is_record and read.runs}
    below = _sources_below(records, shown) if records else {}
    for folder, sources in below.items():
        # A later job in the same folder overwrites the record. In a copy, it may be a little newer than all runs.
        began = max((entry.mtime for entry in records[folder].source.files.entries.values()), default=0)
        newest = max(last_write(source) or 0 for source in sources)
        since = began if newest < began - _CLOCK_SLACK else min(began, newest) - _TIME_RESOLUTION
        for source in (each.id for each in sources if (last_write(each) or 0) >= since):
            context = contexts.get(source, JobContext())
            contexts[source] = replace(context, record=records[folder].runs[0], shares_record=len(sources) > 1)


def _sources_below(folders: Container[str], reads: Iterable[Read]) -> dict[str, list[SourceSnapshot]]:
    """Group the sources that hold one run by the nearest of these folders above them, leaving out job logs."""
    below: dict[str, list[SourceSnapshot]] = defaultdict(list)
    for read in reads:
        folder = next((each for each in path_and_parents(read.path) if each in folders), None)
        if folder and len(read.runs) == 1 and not is_job_log(read.source.file or ""):
            below[folder].append(read.source)
    return below


def _repeated(logs: Mapping[RunId, Read]) -> set[RunId]:
    found = repeated_logs((source, log) for source, read in logs.items() for log in read.logs)
    return {source for source in found if logs[source].is_plain_log}


def _places(reads: Sequence[Read]) -> dict[RunId, RunPlace]:
    """Return the sources that jobs can be linked to. In a job's own folder without a logger, that is its plain log."""
    recorded = {read.path.rsplit("/", 2)[0]: read.stated_job for read in reads if read.is_log and read.stated_job}

    def job_of(read: Read) -> str:
        above = (recorded[each] for each in path_and_parents(read.path) if each in recorded) if recorded else ()
        return read.stated_job or next(iter(above), "")

    places = {read.source.id: _place(read, job_of(read)) for read in reads if not read.is_log}
    with_runs = {"", *(place.job for place in places.values())}
    logs = (read for read in reads if read.is_plain_log and read.logs and job_of(read) not in with_runs)
    return places | {read.source.id: _place(read, job_of(read)) for read in logs}


def _match(
    groups: list[_JobLogs], places: RunIndex, reads: Sequence[Read], job_cache: JobCache, pattern: Pattern | None
) -> None:
    """Match each job, but not by weak evidence to a run that another job or log fits at least as well."""
    sources = {run.location: read.source.id for read in reads for run in read.runs}
    by_run: dict[RunId, list[_JobLogs]] = defaultdict(list)
    for group in groups:
        manual = _manual_match(job_cache.ties.get(group.job.id), sources)
        group.match = manual or places.match(group.job, _clues(group, job_cache, pattern))
        for run in group.match.sources:
            by_run[run].append(group)
    tied = [one for linked in by_run.values() for one in linked if any(_is_rival(one, other) for other in linked)]
    for group in tied:
        group.match = JobMatch((), "Another job or log fits the same run, so neither is chosen on this evidence.")


def _is_rival(one: _JobLogs, other: _JobLogs) -> bool:
    evidence = one.match.evidence
    if one is other or evidence not in (BY_SETTINGS, BY_START, BY_FOLDER) or bool(one.job.id) != bool(other.job.id):
        return False
    if not one.job.id:  # The ranks of one training each write a log, and a log without curves hides nothing.
        is_other_rank = _RANK.sub("", one.logs[0].path) == _RANK.sub("", other.logs[0].path)
        return not is_other_rank and all(_printed([each.logs[0].log], None).has_curves for each in (one, other))
    return evidence != BY_SETTINGS or (bool(one.job.array) and one.job.array == other.job.array)


def _group_by_source(groups: list[_JobLogs], shown: Mapping[RunId, Read]) -> dict[RunId, list[_JobLogs]]:
    """Fill in each job's logs, verdict and runs, and return the jobs of each listed source."""
    by_source: dict[RunId, list[_JobLogs]] = defaultdict(list)
    for group in groups:
        own = [found.source.id for found in group.logs if found.read.is_log and found.source.id in shown]
        if own and not group.match.sources:
            group.match = JobMatch(tuple(dict.fromkeys(own)), "Its log is all that there is of the run.")
        for run in dict.fromkeys([*group.match.sources, *own]):
            by_source[run].append(group)
        group.job = _completed(group, [run.location for source in group.match.sources for run in shown[source].runs])
    return by_source


def _is_listed(log: Read, places: RunIndex, is_taken: bool, pattern: Pattern | None) -> bool:
    """Return whether to list a log as a run, which near other runs needs curves of its own."""
    if log.source.is_named:
        return True
    if is_taken or log.source.is_outside or log.is_record:
        return False
    return not places.around(posixpath.dirname(log.path)) or _printed(log.logs, pattern).has_curves


def _printed(logs: Iterable[JobLog], pattern: Pattern | None) -> Printed:
    """Return a sample of what a job printed, to its output and its errors together."""
    samples = [printed_in(each.log, each.written, pattern) for each in logs]
    points = next((sample.points for sample in samples if sample.points), ())
    settings = {key: value for sample in samples for key, value in sample.settings.items()}
    return Printed(any(sample.has_curves for sample in samples), points, settings)


def _place(read: Read, job: str) -> RunPlace:
    source, run = read.source, read.runs[0] if len(read.runs) == 1 else None
    given_path = source.id.place.path if is_absolute(source.id.place.path) else ""
    return RunPlace(source.id, read.path, given_path, bool(source.file), last_write(source), job, run)


def _found_logs(reads: Iterable[Read]) -> Iterable[_FoundLog]:
    for read in reads:
        folder = posixpath.dirname(read.path) if read.source.file else read.path
        yield from (_FoundLog(log, read, join(folder or ".", log.log.name)) for log in read.logs)


def _jobs_with_logs(jobs: Iterable[Job], reads: Sequence[Read], settled: set[RunId]) -> list[_JobLogs]:
    """Pair each job with its logs, and create a job for each other log, unless it is a `settled` plain log."""
    groups = {job.id: _JobLogs(job) for job in jobs}
    by_id = {group.job.raw_id: group for group in groups.values() if group.job.raw_id} | groups
    by_path = _by_log_path(groups.values())
    left: dict[tuple[str, str], _JobLogs] = {}
    plain: dict[RunId, _JobLogs] = {}
    for found in {each.path: each for each in _found_logs(reads)}.values():
        if found.read.is_plain_log and found.path not in by_path:
            plain.setdefault(found.source.id, _JobLogs(Job(""))).logs.append(found)
        elif writer := _writer(found, by_path.get(found.path, ())):
            writer.logs.append(found)
        elif found.is_runs_own:
            continue
        elif found.log.job in by_id and _is_log_of(by_id[found.log.job].job, found):
            by_id[found.log.job].logs.append(found)
        else:
            key = found.log.job or output_beside(found.log.log.name)
            left.setdefault((key, found.folder), _JobLogs(Job(key))).logs.append(found)
    for (key, folder), group in sorted(left.items()):
        reported = next(filter(None, (found.log.reported for found in group.logs)), group.job)
        group.job = replace(reported, id=f"{key} in {folder}" if key in groups else key, raw_id=key)
        groups[group.job.id] = group
    for group in groups.values():
        group.logs.sort(key=lambda found: output_beside(found.path) != found.path)
    return [*groups.values(), *(plain[source] for source in sorted(plain.keys() - settled, key=str))]


def _by_log_path(groups: Iterable[_JobLogs]) -> dict[str, list[_JobLogs]]:
    by_path: dict[str, list[_JobLogs]] = defaultdict(list)
    for group in groups:
        for path in {group.job.output, group.job.error_output} - {""}:
            by_path[posixpath.normpath(path)].append(group)
    return by_path


def _writer(found: _FoundLog, naming_it: Iterable[_JobLogs]) -> _JobLogs | None:
    """Return the last job that wrote to a log file, since it overwrote the output of earlier ones."""
    writers = [group for group in naming_it if group.job.started or group.job.restarts]
    if found.is_runs_own:
        writers = [group for group in writers if _wrote_last(group.job, found)]
    return max(writers, key=lambda group: (group.job.started or 0, id_order(group.job.id)), default=None)


def _wrote_last(job: Job, found: _FoundLog) -> bool:
    """Return whether the job wrote the end of the log, which is false if the run was continued outside the queue."""
    return job.is_queued or found.log.written <= (job.ended or job.as_of or 0) + SHUTDOWN_SECONDS


def _is_log_of(job: Job, found: _FoundLog) -> bool:
    """Return whether a log with the job's id fits it. The id may be another cluster's, or may have been reused."""
    if job.output:  # under another spelling of its path
        names = {posixpath.basename(path) for path in (job.output, job.error_output)}
        if found.log.log.name not in names:
            return False
    if not (job.started or job.restarts):  # unless it has begun since the scheduler last answered
        is_new = found.log.written >= (job.as_of or 0) - _CLOCK_SLACK
        return job.is_queued and is_new and is_within(found.folder, job.work_dir)
    fits = (job.started or 0) - _CLOCK_SLACK <= found.log.written <= (job.ended or found.log.written) + _CLOCK_SLACK
    is_named_for_it = not job.work_dir and found.log.log.name.startswith((job.name + ".", job.name + "-"))
    return fits and (is_named_for_it or is_within(found.folder, job.work_dir) or len(job.id.partition("_")[0]) >= 5)


def _clues(group: _JobLogs, job_cache: JobCache, pattern: Pattern | None) -> LogClues:
    owners = (found.source.id for found in group.logs if not found.read.is_log)
    mentions = (path for found in group.logs for path in (*job_cache.openings.get(found.path, ()), *found.log.mentions))
    folder = group.logs[0].folder if group.logs else ""
    printed = cache(partial(_printed, [found.log for found in group.logs], pattern))
    return LogClues(folder, next(owners, None), group.written, tuple(mentions), printed)


def _manual_match(location: str | None, sources: Mapping[str, RunId]) -> JobMatch | None:
    if location is None:
        return None
    if location in sources:
        return JobMatch((sources[location],), "You linked it by hand.", True)
    return JobMatch(
        (), f"You linked it to {location}, which is not open." if location else "You linked it to no run.", True
    )


def _completed(group: _JobLogs, locations: list[str]) -> Job:
    job, paths = group.job, [found.path for found in group.logs]
    return replace(
        job,
        ended=job.ended or (group.written if group.ending and not job.is_queued else None),
        name=job.name or (posixpath.basename(paths[0]) if paths and not job.state else ""),
        output=job.output or next(iter(paths), ""),
        error_output=job.error_output or next(reversed(paths), ""),
        logs=tuple(replace(found.log.log, source=found.source.id) for found in group.logs),
        verdict=job_verdict(job, group.ending, has_log=bool(group.logs)),
        runs=tuple(locations),
        tie=group.match.evidence,
    )


def _of_job(source: SourceSnapshot, groups: list[_JobLogs]) -> JobContext:
    groups = sorted(groups, key=lambda group: group.recency)
    logs = tuple(log for group in groups for log in group.job.logs if log.source != source.id)
    parts = tuple(part for group in groups for part in _parts(group, source))
    last, written = groups[-1], last_write(source) or 0
    job = last.job
    end = max(job.ended or 0, last.written or 0) or job.as_of or 0
    if not job.is_queued and written > end + SHUTDOWN_SECONDS:  # something else has written to the run since
        return JobContext(logs=logs, parts=parts)
    return JobContext(
        job if job.state else None, logs, last.ending, parts, shared_until=end if len(job.runs) > 1 else 0
    )


def _parts(group: _JobLogs, source: SourceSnapshot) -> list[Part]:
    """Return a part for each of a job's logs other than the run itself, or for the job if it has no log."""
    place = source.id.place
    logs = [
        str(found.source.id if found.read.is_log else place.at(join(_folder_of(found.source), found.log.log.name)))
        for found in group.logs
    ]
    locations = dict.fromkeys(logs or [f"job {group.job.id}"])
    return [Part(location, group.match.evidence) for location in locations if location != str(source.id)]


def _folder_of(source: SourceSnapshot) -> str:
    return posixpath.dirname(source.id.place.path) if source.file else source.id.place.path
