"""Remove secrets from a reader's result. Every format passes through here before it is shown or saved."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from expmonitor.model.data import Table
from expmonitor.model.errors import Problem
from expmonitor.model.redaction import is_secret, redact_text, redact_value, without_secrets
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Verdict
from expmonitor.readers.base import ReadResult

# Readers return the same table until its file changes. None stands for a table that has no secret.
_tables: WeakKeyDictionary[Table, Table | None] = WeakKeyDictionary()


def redact_result(result: ReadResult) -> ReadResult:
    """Return the result without secrets. A reader removes them from the parameters in its `documents` itself."""
    members = {
        path: member._replace(tags=_tags(member.tags), verdict=_verdict(member.verdict))
        for path, member in result.members.items()
    }
    return replace(
        result,
        runs=tuple(map(_run, result.runs)),
        problems=_problems(result.problems),
        log_ending=_verdict(result.log_ending),
        job_logs=tuple(replace(log, ending=_verdict(log.ending)) for log in result.job_logs),
        members=members,
    )


def redact_job(job: Job) -> Job:
    """Return a scheduler's job without the secrets in its name and commands."""
    name, commands = redact_text(job.name), tuple(map(redact_text, job.commands))
    return job if (name, commands) == (job.name, job.commands) else replace(job, name=name, commands=commands)


def _run(run: Run) -> Run:
    fields: dict[str, Any] = {
        "name": redact_text(run.name),
        "evidence": redact_text(run.evidence),
        "doing": redact_text(run.doing),
        "faults": _problems(run.faults),
        "job": run.job and redact_job(run.job),
        "params": without_secrets(run.params),
        "origin": {key: redact_text(text) for key, text in run.origin.items()},
        "summary": without_secrets(run.summary),
        "tags": _tags(run.tags),
        "settings": tuple(
            each._replace(value=redact_value(each.value))
            for each in run.settings
            if not is_secret(each.name, each.value)
        ),
    }
    if run.tables and not (run.micrographs or run.tomography):  # their tables are long, and hold only measurements
        fields["tables"] = {title: _table(table) for title, table in run.tables.items()}
    # A copy loses the run's cached properties, so a run without secrets is returned as it is.
    changed = {name: value for name, value in fields.items() if value != getattr(run, name)}
    return replace(run, **changed) if changed else run


def _tags(tags: Iterable[str]) -> tuple[str, ...]:
    """Leave out the tags of the form `name=value` that are named like a secret, and mask the secrets in the others."""
    return tuple(redact_text(tag) for tag in tags if not is_secret(*tag.partition("=")[::2]))


def _problems(problems: Iterable[Problem]) -> tuple[Problem, ...]:
    return tuple(replace(problem, message=redact_text(problem.message)) for problem in problems)


def _verdict(verdict: Verdict | None) -> Verdict | None:
    return verdict and verdict._replace(evidence=redact_text(verdict.evidence))


def _table(table: Table) -> Table:
    if table not in _tables:
        has_secrets = any(_has_secrets(name, table.column(name)) for name in table.names)
        records = map(without_secrets, table.records()) if has_secrets else None
        _tables[table] = Table.from_records(records, table.summary) if records else None
    redacted = _tables[table]
    return table if redacted is None else redacted


def _has_secrets(name: str, cells: list[Any]) -> bool:
    compound = (cell for cell in cells if isinstance(cell, str | dict | list | tuple))
    return is_secret(name, cells) or any(redact_value(cell) != cell for cell in compound)
