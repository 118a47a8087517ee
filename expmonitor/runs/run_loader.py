"""Loads the runs of one source. An error affects only that source, and only while it lasts."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from expmonitor.model.data import Artifact, Volume
from expmonitor.model.errors import Problem, ProblemKind, problem_with, unexpected
from expmonitor.model.location import RunId
from expmonitor.model.previews import Preview
from expmonitor.model.profile import PoseFile
from expmonitor.model.redaction import redact_text
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Log, State, Verdict
from expmonitor.readers import registry
from expmonitor.readers.base import Reader, ReadResult
from expmonitor.readers.companions.endings import needs_earlier_part
from expmonitor.runs.jobs import JobContext
from expmonitor.runs.map_versions import with_versions
from expmonitor.runs.plan import Plan, plan_of
from expmonitor.runs.printed import PrintedMetrics
from expmonitor.runs.saved.reads import ParseInputs, SavedReads
from expmonitor.runs.saved.store import Slot
from expmonitor.runs.state import EndingWatch, Observed, PaceWatch, state_of
from expmonitor.sync.cache.preview_store import StoredPreview
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.projects import InProject, in_project
from expmonitor.sync.snapshot import Feedback, SourceSnapshot

SAVED_RESULT_SECONDS = 5.0  # A saved result stands in for this long for a local run that is being written.
_BACKOFF_FACTOR = 10  # A read that fails slowly must not take all of the loader's time.
_QUICK_SECONDS = 0.1  # A read that fails sooner is tried again at once.
_STALE_SECONDS = 200.0  # The scheduler is queried about once a minute, so it has missed three queries.


@dataclass(frozen=True)
class RunStatus:
    """A run, with where it comes from and how fresh it is."""

    run: Run
    host: str
    source: RunId | None = None  # None for a location that has given no run yet
    checked: float | None = None  # when its host last answered
    changed: float | None = None  # when it last wrote
    versions: Mapping[str, object] = field(default_factory=dict, compare=False, repr=False)  # of the files it rests on
    documents: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)  # as in `ReadResult`

    @property
    def is_remote(self) -> bool:
        return self.source is not None and self.source.place.kind != "local"

    def while_loading(self, shares: Mapping[RunId, float], awaits_logs: bool) -> "RunStatus":
        """Return the status as loading, if the run may only seem idle for lack of its files or of its job's log."""
        share = shares.get(self.source) if self.source else None
        if self.run.state not in (State.WAITING, State.QUIET) or self.run.detail or (share is None and not awaits_logs):
            return self
        if share is None:
            detail, evidence = "loading", "The logs that may tell its state have not been read yet."
        else:
            detail, evidence = f"loading {int(100 * share)}%", "Its files are being downloaded."
        return replace(self, run=self.run.with_status(detail=detail, evidence=evidence))


def _status(run: Run) -> tuple[object, ...]:
    """Return the fields that can change while a run's files stay the same."""
    return run.state, run.detail, run.is_certain, run.faults, run.gone, run.step


def _schedulers_verdict(job: Job | None, source: SourceSnapshot) -> Verdict | None:
    """Return the job's state. An ending holds for good, and any other state only while the scheduler answers."""
    if job is None or (job.is_queued and (source.checked or time.time()) - (job.as_of or 0) > _STALE_SECONDS):
        return None
    return job.verdict


def _parse_inputs(source: SourceSnapshot) -> ParseInputs | None:
    """Return all that a source's result depends on, or None if it is never saved, as a plug-in's is not."""
    files = source.files
    if not registry.is_built_in(source.reader) or files.problems:
        return None
    listing = sorted((name, *entry, files.skipped.get(name, 0)) for name, entry in files.entries.items())
    paths = [str(files.moved.get(name) or f"{files.root}/{name}") for name, *_ in listing]
    return ParseInputs(Slot(source.id, "read"), paths, (source.reader.format, source.file, listing, files.purged))


_V = TypeVar("_V", bound=Volume)


def _to_save(result: ReadResult) -> ReadResult | None:
    """Return the result as it is saved, or None if it has a problem, which may pass while the files stay the same."""
    if result.retry_soon or result.problems or any(run.faults for run in result.runs):
        return None
    return replace(result, documents=dict.fromkeys(result.documents))  # Their contents may hold secrets.


def _read_to_save(source: SourceSnapshot) -> ReadResult | None:
    return _to_save(registry.read(source.reader(source.id, source.file), source.files))


def _load_preview(stored: StoredPreview, voxel_size: float | None) -> Preview:
    preview = stored.load()
    if preview.layout.voxel_size is None and voxel_size:
        return replace(preview, layout=replace(preview.layout, voxel_size=(voxel_size,) * 3))
    return preview


def _preview_of(
    whole: Artifact[Any], previews: Mapping[str, StoredPreview], voxel_size: float | None = None
) -> Artifact[Preview] | None:
    """Return the stored parts of a file, if there are any and the file itself has not been downloaded."""
    if whole.version is not None or (stored := previews.get(whole.file)) is None:
        return None
    version = stored.folder.name, frozenset(stored.parts)
    return Artifact(whole.name, whole.file, version, partial(_load_preview, stored, voxel_size))


def _with_sampled_shares(run: Run, previews: Mapping[str, StoredPreview]) -> Run:
    """Return the run with its newest classes' sizes estimated from a sample, if they are not known otherwise."""
    classes = run.classifications[-1]
    file = classes.particle_file
    if not (file and file.shares_in and file.file in previews and np.isnan(classes.shares).all()):
        return run
    shares = file.shares_in(previews[file.file].load())
    classes = replace(classes, shares=shares, particles=np.rint(shares * run.summary.get("particles", np.nan)))
    return replace(run, classifications=(*run.classifications[:-1], classes))


def _with_previews(run: Run, previews: Mapping[str, StoredPreview]) -> Run:
    def previewed(volume: _V) -> _V:
        preview = _preview_of(volume, previews, volume.voxel_size)
        return replace(volume, preview=preview) if preview or volume.preview else volume

    if isinstance(poses := run.poses, PoseFile) and (poses.preview or poses.file in previews):
        run = replace(run, poses=replace(poses, preview=_preview_of(poses, previews)))
    if previews and run.classifications:
        run = _with_sampled_shares(run, previews)
    if (own := run.tomography) and (previews or any(each.preview for each in own.tomograms)):
        run = replace(run, tomography=replace(own, tomograms=tuple(map(previewed, own.tomograms))))
    if not previews and not any(volume.preview for volume in run.volumes):
        return run
    return replace(run, volumes=tuple(map(previewed, run.volumes)))


def _with_named_params(run: Run, params: Mapping[str, Any]) -> Run:
    if not params or not run.series or run.params.keys() - run.incidental:
        return run
    note = "Parameters are read from folder or file names."
    return replace(run, params={**run.params, **params}, params_note=note)


def _with_recorded_params(run: Run, job_context: JobContext) -> Run:
    """Return the run with the parameters that Hydra recorded in a folder above it. Its own take precedence."""
    if not (record := job_context.record) or run.volumes or run.project:
        return run
    shared = frozenset(record.params.keys() - run.params.keys() if job_context.shares_record else ())
    params, incidental = {**record.params, **run.params}, run.incidental | record.incidental
    note = run.params_note
    if shared and not run.params.keys() - run.incidental:  # The config does not say how such runs differ.
        note = "Parameters are read from a Hydra config that several runs share."
    return replace(run, params=params, incidental=incidental, shared_params=shared, params_note=note)


class RunLoader:
    """Reads one source whenever it changes, and judges the state of its runs. Only one thread may use it at a time."""

    def __init__(self, source: SourceSnapshot, versions_cache: Cache | None, saved: SavedReads | None) -> None:
        self.source = source
        self.runs: tuple[Run, ...] = ()
        self.result = ReadResult(())  # of the last read that succeeded
        self._versions_cache = versions_cache
        self._saved = saved
        self._reader: Reader | None = None
        self._recalled_at: float | None = None  # when a saved result was loaded, while it stands in for the reader
        self._is_saved = False  # The result of the last read has been saved, or is about to be.
        self._last: SourceSnapshot | None = None  # as of the last load that succeeded
        self._fault: Problem | None = None
        self._retry_at = 0.0
        self.job_context = JobContext(is_listed=not (source.reader.only_logs or source.reader.is_index), prints=False)
        self.printed = PrintedMetrics(saved)
        self.in_project = InProject()
        self.named_params: Mapping[str, Any] = {}
        self._plans: dict[RunId, tuple[object, Plan]] = {}  # each run's plan, with what it was worked out from
        self._endings = EndingWatch()
        self._paces = PaceWatch()
        self._judged_with = self._circumstances()

    def _circumstances(self) -> tuple[object, ...]:
        """Return what the host's other sources contribute to this one's runs."""
        of_job = self.job_context.job, self.job_context.logs, self.job_context.parts, self.job_context.ending
        of_record = self.job_context.record, self.job_context.shares_record
        return *of_job, *of_record, self.printed.curves, self.in_project, self.named_params

    def load(self, source: SourceSnapshot) -> bool:
        """Parse what has changed, and judge the state. Return whether `runs` is new."""
        self.source, began = source, time.monotonic()
        if self._fault and began < self._retry_at:
            return False
        try:
            is_new = self._load_and_verify(source)
        except Exception as error:
            self._contain(error)
            self._retry_at = time.monotonic() + _BACKOFF_FACTOR * (time.monotonic() - began - _QUICK_SECONDS)
            return True
        if self._saved and not self._is_saved and _to_save(self.result) and (inputs := _parse_inputs(source)):
            self._is_saved = self._saved.save_later(inputs, partial(_read_to_save, source), self._is_running)
        self.printed.save(source, self._is_running)
        return is_new

    @property
    def is_recalled(self) -> bool:
        """Whether the runs come from a saved result, with no file having been parsed."""
        return self._recalled_at is not None

    @property
    def _is_running(self) -> bool:
        return any(run.state == State.RUNNING for run in self.runs)

    def _load_and_verify(self, source: SourceSnapshot) -> bool:
        """Load the source. A local one is checked in full on a refresh, and when it changes but is not running."""
        last, is_local = self._last, source.id.place.kind == "local" and not source.gone
        is_new = self._load(source)
        if last and is_local and not self.is_recalled:
            is_due = source.refreshes != last.refreshes or (is_new and not self._is_running)
            is_new |= is_due and self._load(source, verify=True)
        return is_new

    def _load(self, source: SourceSnapshot, verify: bool = False) -> bool:
        must_read = verify or self._must_read(source)
        if self._last and source.files.attempts != self._last.files.attempts:  # The run has started again.
            self._reader = self._recalled_at = None
        to_read = replace(source, files=replace(source.files, verify=True)) if verify else source
        result = self._read(to_read) if must_read else self.result
        runs = self.printed.added_to(result.runs, to_read, self.job_context)
        is_same = not must_read and self._judged_with == self._circumstances()
        if is_same and source == self._last and source.checked and not self.printed.curves:
            return False  # A state is judged as of the last poll, and there has been none since.
        runs = [self._judged(in_project(run, self.in_project), result) for run in runs]
        # The age in a quiet run's evidence is not worth a new run at every poll.
        is_same = is_same and list(map(_status, runs)) == list(map(_status, self.runs))
        if is_same and self._last and source.previews is self._last.previews:
            self._last = source
            return False
        if not is_same:
            self.runs = tuple(with_versions(self._with_params(run), source, self._versions_cache) for run in runs)
        self.runs = tuple(_with_previews(run, source.previews) for run in self.runs)
        self.result, self._last, self._fault = result, source, None
        self._judged_with = self._circumstances()
        return True

    def _with_params(self, run: Run) -> Run:
        """Add the parameters from outside the run's files. Names count unless Hydra's record is this run's alone."""
        if self.job_context.shares_record or not self.job_context.record:
            run = _with_named_params(run, self.named_params)
        return _with_recorded_params(run, self.job_context)

    def _read(self, source: SourceSnapshot) -> ReadResult:
        """Read the source's files. The first read takes a saved result instead, if there is one of these versions."""
        self._is_saved = False
        if self._reader and self._last and self._last.files.entries:  # It has had files to read.
            return registry.read(self._reader, source.files)
        reader, saved = source.reader(source.id, source.file), None if self.is_recalled else self._saved
        if self.is_recalled:
            reader.restore_from(self.result.runs)
        inputs = _parse_inputs(source) if saved else None
        version = saved.version(inputs) if saved and inputs else None
        recalled = saved.recall(inputs, version) if saved and inputs and version else None
        if saved and recalled and not (recalled.documents and saved.needs_documents):
            self._recalled_at, self._is_saved = time.monotonic(), True
            return recalled
        self._reader, self._recalled_at = reader, None
        result = registry.read(reader, source.files)
        if saved and inputs and version and version.is_settled and (kept := _to_save(result)):
            saved.save(inputs, version, kept)
            self._is_saved = True
        return result

    def _must_read(self, source: SourceSnapshot) -> bool:
        if source.id.place.kind == "local":
            if source.gone and self.runs:  # What was read is all that is left.
                return False
            # A running job can be caught in the middle of a write, and only a reader keeps the last good version.
            if self._is_running and time.monotonic() - (self._recalled_at or math.inf) > SAVED_RESULT_SECONDS:
                return True
        has_new_files = self._last is None or source.files is not self._last.files
        return has_new_files or self.result.retry_soon or self._fault is not None

    def _judged(self, run: Run, result: ReadResult) -> Run:
        source, job_context = self.source, self.job_context
        logs = (*run.logs, *job_context.logs)
        faults = tuple(dict.fromkeys([*run.faults, *result.problems, *source.files.problems, *source.fetch_errors]))
        plan = self._plan(run, logs)
        ending = job_context.ending or result.log_ending
        of_job = _schedulers_verdict(job_context.job, source)
        if self._endings.is_outlived(ending, run, source):
            ending = None
        observed = Observed(run, source, ending, of_job, plan.ending, logs, faults, job_context.shared_until)
        state, evidence, detail, is_certain = state_of(observed)
        former = tuple(str(replace(run.id, place=run.id.place.at(path))) for path in source.former)
        return run.with_status(
            state=state,
            evidence=evidence,
            detail=detail,
            is_certain=is_certain,
            doing=run.doing if state == State.RUNNING else "",
            job=job_context.job,
            logs=logs,
            last_step=plan.last_step,
            watched_pace=self._paces.seconds_per_step(run, state, source),
            parts=job_context.parts,
            faults=faults,
            gone=source.gone,
            attempts=source.files.attempts,
            former_locations=former,
        )

    def _plan(self, run: Run, logs: tuple[Log, ...]) -> Plan:
        """Return the run's plan, which is worked out again only when the run or its logs have changed."""
        if run.state.ended and run.is_certain:
            logs = ()
        known, inputs = self._plans.get(run.id), (run, logs, self.job_context.record)
        if known is None or known[0] != inputs:
            plan = plan_of(_with_recorded_params(run, self.job_context), logs, self.printed.curves is not None)
            known = self._plans[run.id] = inputs, plan
        return known[1]

    def logs_to_complete(self) -> list[Log]:
        """Return the logs of listed runs whose ending may lie before the part that was fetched."""
        undecided = (
            run for run in self.runs if self.job_context.is_listed and not (run.state.ended and run.is_certain)
        )
        return [log for run in undecided for log in run.logs if log.skipped and needs_earlier_part(log)]

    def _contain(self, error: Exception) -> None:
        """Report an error as a problem of the runs, which keep what was last read."""
        source = self.source
        if isinstance(error, OSError):
            fault = problem_with("", error)
        elif self._fault and redact_text(repr(error)) in self._fault.message:  # It has been logged already.
            fault = self._fault
        else:
            message = f"It cannot be read as {source.reader.format}. {unexpected(error)}"
            fault = Problem("", ProblemKind.UNEXPECTED, redact_text(message))
        self._fault = fault
        self._reader = self._recalled_at = None  # The reader may have stopped half way.
        reader = source.reader(source.id, source.file)
        runs = self.runs or (reader.run(state=State.WAITING, evidence="It could not be read."),)
        self.runs = tuple(replace(run, faults=(fault, *source.fetch_errors)) for run in runs)

    def statuses(self, host: str) -> list[RunStatus]:
        """Return the runs that were asked for, and a waiting run for each requested part that does not exist."""
        source, result, changed = self.source, self.result, self.source.activity.changed
        if not self.job_context.is_listed:
            return []
        statuses = [
            RunStatus(run, host, source.id, source.checked, run.written or changed, result.versions, result.documents)
            for run in self.runs
            if source.parts is None or run.id.part in source.parts
        ]
        if source.parts and self.runs:
            known = [run.id.part for run in self.runs if run.id.part]
            why = f"No such run there. It has: {', '.join(known[:20])}." if known else "It is one run. Leave out the #."
            for part in sorted(source.parts.difference(known)):
                statuses.append(RunStatus(Run(replace(source.id, part=part), part, "", State.WAITING, why), host))
        return statuses

    def feedback(self, whole_logs: frozenset[str]) -> Feedback:
        """Return what the host needs to know for its next poll of this source."""
        states = frozenset(run.state for run in self.runs)
        return Feedback(self.result.policies, states, any(run.faults for run in self.runs), whole_logs)
