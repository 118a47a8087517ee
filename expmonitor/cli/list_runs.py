"""The `list` command, which prints runs or, with --jobs, the scheduler's jobs."""

import time
from argparse import Namespace
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import Any

from expmonitor.analysis.curves.metrics import metric_names
from expmonitor.analysis.curves.progress import overrun
from expmonitor.analysis.usage import usage_of
from expmonitor.charts.compare import results
from expmonitor.charts.compare.ranking import step_word
from expmonitor.charts.cryoem.job_text import summary_text
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.tables import ReportTable
from expmonitor.cli.load_runs import LoadedRuns, load_runs
from expmonitor.cli.printing import print_json, say
from expmonitor.model.files import counted, duration_text
from expmonitor.model.run import Run
from expmonitor.model.states import Job

_JOB_COLUMNS = ("job", "name", "state", "reason", "node", "used", "left", "exit", "as of", "run", "log")


def _iso_time(seconds: float | None) -> str | None:
    return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)).isoformat() if seconds else None


def _ago(seconds: float) -> str:
    return f"{duration_text(time.time() - seconds)} ago"


def _whole(value: float | None) -> float | None:
    return int(value) if value is not None and value.is_integer() else value


def _checked_text(run: Run, checked: float | None) -> str | None:
    age = "" if checked is None else _ago(checked)
    if run.gone:
        return f"gone; {age}" if age else "gone"
    return age or ("in place" if run.id.place.kind == "local" else None)


def _remark(run: Run, changed: float | None) -> str:
    """Return what the run's state alone does not show, such as a NaN or an expected overrun."""
    remarks = [run.detail]
    if not run.is_certain and changed:
        remarks.append(f"last wrote {_ago(changed)}")
    if excess := overrun(run):
        remarks.append(f"will pass its time limit by {duration_text(excess)}")
    if run.retried_as:
        remarks.append("retried")
    for kind, text, step in run.alerts:
        if kind == "walltime":  # The overrun is given above.
            continue
        if step is None:
            remarks.append(text[0].lower() + text[1:].partition(". ")[0].removesuffix("."))
        else:
            remarks.append("turned NaN" if kind == "nan" else f"{kind} at {run.step_name} {step:.0f}")
    return "; ".join(filter(None, remarks))


def _progress_column(runs: list[Run]) -> dict[str, list[Any]]:
    """Return the column of steps. Its heading names their unit; if the units differ, each cell does."""
    words = {step_word(run) for run in runs if run.step is not None}
    if len(words) > 1:
        return {"at": [None if run.step is None else f"{run.step_name} {run.step:.0f}" for run in runs]}
    return {words.pop() if words else "step": [run.step for run in runs]}


def _run_table(found: LoadedRuns) -> ReportTable:
    runs = [each.run for each in found.admitted]
    columns: dict[str, list[Any]] = {
        "name": [each.label for each in found.admitted],
        "format": [run.format for run in runs],
        "state": [str(run.state) for run in runs],
        **_progress_column(runs),
        "of": [run.last_step for run in runs],
        "checked": [_checked_text(run, found.checked.get(run.location)) for run in runs],
    }
    optional: dict[str, list[Any]] = {
        "alias": [run.alias for run in runs],
        "summary": list(map(summary_text, runs)),
        "remark": [_remark(run, found.changed.get(run.location)) for run in runs],
        "job": [run.job and run.job.id for run in runs],
        "earlier attempts": [run.attempts for run in runs],
    }
    columns |= {name: [cell or None for cell in cells] for name, cells in optional.items() if any(cells)}
    columns["location"] = [run.location for run in runs]
    return ReportTable.from_columns(columns)


def _objective(run: Run) -> dict[str, str] | None:
    for metric in results.default_objective([run]):
        if goal := Meanings([run]).of(metric).goal:
            return {"metric": metric, "goal": goal}
    return None


def _run_record(run: Run, label: str, checked: float | None) -> dict[str, Any]:
    questions = [{"text": each.text, "candidates": list(each.candidates)} for each in run.questions]
    optional = {"questions": questions, "retried_as": run.retried_as}
    return {
        "location": run.location,
        "name": label,
        "format": run.format,
        "state": run.state,
        "evidence": run.evidence,
        "detail": run.detail,
        "certain": run.is_certain,
        "alerts": [alert.kind for alert in run.alerts],
        "job": _job_fields(run.job) if run.job else None,
        "overrun": overrun(run),
        "logs": [log.name for log in run.logs],
        "images": [tag for tag, logged in run.media.items() if logged and not logged[-1].is_text],
        "project": str(run.project) if run.project else None,
        "alias": run.alias or None,
        "inputs": list(map(str, run.inputs)),
        "summary": dict(run.summary),
        "objective": _objective(run),
        "gone": run.gone,
        "attempts": run.attempts,
        "step": _whole(run.step),
        "last_step": _whole(run.last_step),
        "checked": _iso_time(checked),
        "metrics": metric_names(run),
        "maps": list(dict.fromkeys(volume.name for volume in run.volumes)),
        "params": dict(run.params),
        "usage": usage_of(run),
        "provenance": run.provenance,
        "params_note": run.params_note or None,
        "tables": {title: table.records() for title, table in run.tables.items()},
        "problems": run.problems,
        "parts": [{"location": part.location, "reason": part.reason} for part in run.parts],
    } | {key: value for key, value in optional.items() if value}


def list_runs(args: Namespace) -> int:
    """Print the runs or the jobs, as a table or as JSON, and return the exit status."""
    found = load_runs(args, must_exist=False, for_jobs=args.jobs)
    for note in found.notes:
        say(note)
    lost = (
        job
        for host in found.monitors.hosts
        for job in host.jobs
        if job.failed_without_run and job.location_among(host.locations)
    )
    if not (args.jobs or args.json) and (count := sum(1 for _ in lost)):
        say(f"found {counted(count, 'failed job')} with no run. Use --jobs to list the jobs and their logs.")
    if args.jobs and args.json:
        print_json([_job_record(host, job) for host, job in found.jobs])
    elif args.jobs and found.jobs:
        print(_job_table(found).aligned(), end="")
    elif args.jobs:
        say("no job is known there: the scheduler reported none, and no job log was found.")
    elif args.json:
        print_json([_run_record(run, label, found.checked.get(run.location)) for run, label, _ in found.admitted])
    elif found.admitted:
        print(_run_table(found).aligned(), end="")
    else:
        say("no run matches the filter." if found.shown else "the cache is empty. Name a location.")
    return int(found.failed)


def _job_fields(job: Job) -> dict[str, Any]:
    """Return a job's fields for JSON, with None for those that are unknown."""
    return {
        "id": job.id,
        "scheduler": job.scheduler or None,
        "state": job.state or None,
        "reason": job.reason or None,
        "node": job.node or None,
        "exit_code": job.exit_code,
        "time_used": job.time_used,
        "time_left": job.time_left,
        "as_of": _iso_time(job.as_of),
    }


def _job_record(host: str, job: Job) -> dict[str, Any]:
    return _job_fields(job) | {
        "host": host,
        "name": job.name,
        "output": job.output or None,
        "error_output": job.error_output or None,
        "run_state": job.verdict.state if job.verdict else None,
        "evidence": job.verdict.evidence if job.verdict else None,
        "runs": job.runs,
        "tie": job.tie,
        "usage": dict(job.usage),
    }


def _job_table(found: LoadedRuns) -> ReportTable:
    """Return the table of jobs. An array's unstarted tasks share a row if their state and reason agree."""
    labels = {each.run.location: each.label for each in found.shown}
    by_row: dict[tuple[str, ...], list[Job]] = defaultdict(list)
    for host, job in found.jobs:
        is_unstarted_task = job.array and not (job.started or job.logs or job.runs)
        by_row[host, job.array if is_unstarted_task else job.id, job.state, job.reason].append(job)
    rows = [(key[0], *_job_row(jobs, labels)) for key, jobs in by_row.items()]
    first = 0 if len({row[0] for row in rows}) > 1 else 1
    return ReportTable(("host", *_JOB_COLUMNS)[first:], tuple(row[first:] for row in rows))


def _job_row(jobs: list[Job], labels: dict[str, str]) -> tuple[Any, ...]:
    job, verdict = jobs[0], jobs[0].verdict
    by_log = f"{verdict.state}, by its log" if verdict else "unknown"
    return (
        job.id if len(jobs) == 1 else f"{job.array}_[{len(jobs):,} tasks]",
        job.name or None,
        f"{job.state} ({job.phase})" if 0 < len(job.state) <= 5 else job.state or by_log,  # it explains abbreviations
        job.reason or (verdict and verdict.state.ended and verdict.detail) or None,
        job.node or None,
        duration_text(job.time_used) if job.started and job.time_used is not None else None,
        None if job.time_left is None else duration_text(job.time_left),
        job.exit_code,
        _ago(job.as_of) if job.as_of else None,
        ", ".join(labels.get(run, run) for run in job.runs[:3]) or None,
        (len(jobs) == 1 and job.output) or None,
    )
