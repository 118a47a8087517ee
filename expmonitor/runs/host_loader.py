"""Turns a host's snapshot into frozen runs, and adds to each what its job, its project and its name contribute."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from expmonitor.model.errors import ProblemKind
from expmonitor.model.location import Corrections, RunId
from expmonitor.model.run import Run
from expmonitor.model.states import Job
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.readers.redacting import redact_job
from expmonitor.runs.assembly import Assembler
from expmonitor.runs.collection import CollectionWatch
from expmonitor.runs.health import HealthWatch
from expmonitor.runs.input_files import Inputs
from expmonitor.runs.jobs import JobContext, Read, link_jobs
from expmonitor.runs.named_params import params_in_names
from expmonitor.runs.run_loader import RunLoader, RunStatus
from expmonitor.runs.saved.reads import SavedReads
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.projects import InProject, entry_in, index_of
from expmonitor.sync.snapshot import Feedback, HostSnapshot, SourceSnapshot

logger = logging.getLogger(__name__)


class Loaded(NamedTuple):
    """The outcome of loading one source."""

    is_new: bool
    is_recalled: bool  # from a saved read, which takes far less time than parsing


class HostLoader:
    """Holds a `RunLoader` for each source of one host. Only one thread may use it at a time."""

    def __init__(self, versions_cache: Cache | None = None, saved: SavedReads | None = None) -> None:
        """If a `versions_cache` is given, the maps that running jobs overwrite are kept in it."""
        self.loaders: dict[RunId, RunLoader] = {}
        self._versions_cache, self._saved = versions_cache, saved
        self._host = ""
        self._inputs = Inputs()
        self._last_feedback: dict[RunId, Feedback] = {}
        self.jobs: tuple[Job, ...] = ()
        self._linked_from: object = None
        self._named_params: Mapping[str, Mapping[str, Any]] = {}
        self.pattern: Pattern | None = None  # for printed metrics
        self.corrections = Corrections()
        self._assembler = Assembler()
        self.health, self._is_downloading = HealthWatch(), False
        self._collections = CollectionWatch()
        self._parts: dict[str, RunStatus] = {}  # by location; replaced as a whole
        self._assembled: tuple[object, list[Run]] = None, []

    def load(self, host: HostSnapshot, only: Collection[RunId] | None = None) -> Iterator[Loaded]:
        """Load and yield one source at a time, so that the first can be shown while the others are parsed."""
        known, self.loaders, self._host = self.loaders, {}, host.name
        self._inputs.sources, self._is_downloading = host.sources, host.progress is not None
        for source in host.sources:
            loader = known.get(source.id)
            if loader is None or (loader.source.reader, loader.source.file) != (source.reader, source.file):
                loader = RunLoader(source, self._versions_cache, self._saved)
            self.loaders[source.id] = loader
        if self.loaders.keys() != known.keys():
            self._named_params = params_in_names(source.id.place.path for source in host.sources)
            if self._saved:
                self._saved.expect_sources(len(self.loaders))
                for run in known.keys() - self.loaders.keys():
                    self._saved.forget(run)
        # A project's index comes before its runs, and the newest runs come before those that can wait.
        for source in sorted(host.sources, key=lambda each: (not each.reader.is_index, -(each.activity.changed or 0))):
            if only is not None and source.id not in only:
                continue
            loader = self.loaders[source.id]
            loader.in_project = self._entry_of(source)
            loader.named_params = self._named_params.get(source.id.place.path, {})
            before = {fault for run in loader.runs for fault in run.faults}
            if is_new := loader.load(source):
                for fault in {fault for run in loader.runs for fault in run.faults} - before:
                    level = logging.DEBUG if fault.kind == ProblemKind.BEING_WRITTEN else logging.WARNING
                    logger.log(level, "%s: %s", source.id, fault)
            yield Loaded(is_new, loader.is_recalled)
        yield from self._link_jobs(host)

    def _entry_of(self, source: SourceSnapshot) -> InProject:
        index = index_of(source)
        loader = self.loaders.get(RunId(source.id.place.at(index.path))) if index else None
        if index is None or loader is None or loader.source.reader is not index.reader:
            return InProject()
        faults = [*loader.result.problems, *loader.source.fetch_errors, *(f for run in loader.runs for f in run.faults)]
        return entry_in(index, source, loader.result.members, faults)

    def _link_jobs(self, host: HostSnapshot) -> Iterator[Loaded]:
        """Link jobs and logs to runs. This comes last, since a link depends on which other runs there are."""
        loaders = [loader for loader in self.loaders.values() if not loader.source.reader.is_index]
        facts = (
            host.job_cache,
            host.with_scheduler,
            self.pattern,
            [(each, each.source.files, each.source.is_named, each.result.job_logs, len(each.runs)) for each in loaders],
        )
        if facts == self._linked_from:
            return
        reads = [Read(each.source, each.result.runs or each.runs, each.result.job_logs) for each in loaders]
        jobs, of_source = link_jobs(reads, host.job_cache, host.with_scheduler, self.pattern)
        self.jobs = tuple(map(redact_job, jobs))
        self._linked_from = facts
        no_job = JobContext(pattern=self.pattern)
        for loader in loaders:
            job_context = no_job
            if found := of_source.get(loader.source.id):
                job_context = replace(found, job=found.job and redact_job(found.job), pattern=self.pattern)
            if job_context != loader.job_context:
                loader.job_context = job_context
                if loader.runs:
                    yield Loaded(loader.load(loader.source), loader.is_recalled)

    def release_inputs(self) -> None:
        """Stop protecting the runs' files from being replaced by an output, until the next load."""
        self._inputs = Inputs()

    def take_feedback(self) -> dict[RunId, Feedback]:
        """Return the feedback for the host that has changed since this was last called."""
        whole: dict[RunId, frozenset[str]] = defaultdict(frozenset)  # the logs that must be fetched completely
        for source, loader in self.loaders.items():
            for log in (*loader.printed.wanted_whole, *loader.logs_to_complete()):
                whole[log.source or source] |= {log.name}
        now = {run: each.feedback(whole[run]) for run, each in self.loaders.items()}
        before, self._last_feedback = self._last_feedback, now
        return {source: feedback for source, feedback in self._last_feedback.items() if feedback != before.get(source)}

    def statuses(self) -> list[RunStatus]:
        """Return the status of each listed run, assembled from the parts that the sources give."""
        parts = [status for loader in self.loaders.values() for status in loader.statuses(self._host)]
        self._parts = {part.run.location: part for part in parts}
        if (inputs := ([part.run for part in parts], self.corrections)) != self._assembled[0]:
            self._assembled = inputs, self._assembler.assemble({p.run: p.changed for p in parts}, self.corrections)
        statuses = self.health.check(list(map(self._status_of, self._assembled[1])), self._is_downloading)
        statuses = self._collections.check(statuses, self._is_downloading, self.corrections)
        self.health.alerts |= self._collections.alerts
        return statuses

    def parts_of(self, run: Run) -> list[RunStatus]:
        """Return the status of each source's part of an assembled run, its first part included."""
        locations = [run.location, *(part.location for part in run.parts if part.is_separable)]
        return list(filter(None, map(self._parts.get, locations)))

    def _status_of(self, run: Run) -> RunStatus:
        first, *others = parts = self.parts_of(run)
        if not others:
            return RunStatus(
                run, first.host, first.source, first.checked, first.changed, first.versions, first.documents
            )
        changed = max(filter(None, (part.changed for part in parts)), default=None)
        return replace(first, run=run, changed=changed, versions={part.run.location: part.versions for part in parts})
