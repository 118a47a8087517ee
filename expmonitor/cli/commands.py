"""What each command does. Each returns its exit status."""

from __future__ import annotations

import queue
import sys
import time
from argparse import Namespace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from expmonitor.analysis.metrics import metric_names
from expmonitor.analysis.progress import overrun
from expmonitor.charts import export as files
from expmonitor.charts import results
from expmonitor.charts.grouped import apart_or_ungrouped
from expmonitor.charts.maps import MapStore
from expmonitor.charts.names import Meanings
from expmonitor.charts.query import Query
from expmonitor.charts.summary import summary_text
from expmonitor.charts.tables import ReportTable, printable
from expmonitor.cli.export_charts import charts_for, context_for, fetch_for_charts
from expmonitor.cli.export_named import NamedCharts
from expmonitor.cli.export_tables import table_for, write_table
from expmonitor.cli.job_list import job_facts, job_record, job_table
from expmonitor.cli.load_runs import LoadedRuns, load_runs, say, settings_of, workspace_of
from expmonitor.cli.printing import print_json
from expmonitor.errors import ProblemKind
from expmonitor.files import counted, duration_text
from expmonitor.gui.launch import launch
from expmonitor.gui.start import StartOptions
from expmonitor.model.run import Run
from expmonitor.sources.ssh import ask_on_terminal
from expmonitor.tracking.notices import Notice
from expmonitor.watcher import INTERVAL, Link, Watcher


def _whole(value: float | None) -> float | None:
    return int(value) if value is not None and value.is_integer() else value


def window(args: Namespace) -> int:
    start = StartOptions(
        settings_of(args),
        tuple(args.locations),
        args.workspace,
        " ".join(args.where),
        args.offline,
        args.interval,
        not args.no_notices,
        demo=args.command == "demo",
    )
    return launch(start)


def _checked_text(run: Run, checked: float | None) -> str:
    age = "" if checked is None else f"{duration_text(time.time() - checked)} ago"
    if run.gone:
        return f"gone; {age}" if age else "gone"
    return age or "in place"


def _remark(run: Run, changed: float | None) -> str:
    """What the state alone does not tell."""
    remarks = [run.detail]
    if not run.is_certain and changed:
        remarks.append(f"last wrote {duration_text(time.time() - changed)} ago")
    if excess := overrun(run):
        remarks.append(f"will pass its time limit by {duration_text(excess)}")
    if run.first_nan:
        remarks.append("turned NaN")
    return "; ".join(filter(None, remarks))


def _progress_column(runs: list[Run]) -> dict[str, list[Any]]:
    """Headed by what the runs count; where they differ, each cell says it."""
    words = {"step" if run.step_name == "iteration" else run.step_name for run in runs if run.step is not None}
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
    return ReportTable(tuple(columns), tuple(zip(*columns.values(), strict=True)))


def _objective(run: Run) -> dict[str, str] | None:
    for metric in results.default_objective([run]):
        if goal := Meanings([run]).of(metric).goal:
            return {"metric": metric, "goal": goal}
    return None


def _image_tags(run: Run) -> list[str]:
    return [tag for tag, logged in run.media.items() if logged and not logged[-1].is_text]


def list_runs(args: Namespace) -> int:
    found = load_runs(args, must_exist=False, for_jobs=args.jobs)
    for note in found.notes:
        say(note)
    if args.jobs and args.json:
        print_json([job_record(host, job) for host, job in found.jobs])
    elif args.jobs and found.jobs:
        print(job_table(found).aligned(), end="")
    elif args.jobs:
        say("no job is known there: no scheduler has told of one, and no job's log was found.")
    elif args.json:
        print_json(
            [
                {
                    "location": run.location,
                    "name": label,
                    "format": run.format,
                    "state": run.state,
                    "evidence": run.evidence,
                    "detail": run.detail,
                    "certain": run.is_certain,
                    "job": job_facts(run.job) if run.job else None,
                    "overrun": overrun(run),
                    "logs": [log.name for log in run.logs],
                    "images": _image_tags(run),
                    "project": str(run.project) if run.project else None,
                    "alias": run.alias or None,
                    "inputs": list(map(str, run.inputs)),
                    "summary": dict(run.summary),
                    "objective": _objective(run),
                    "gone": run.gone,
                    "attempts": run.attempts,
                    "step": _whole(run.step),
                    "last_step": _whole(run.last_step),
                    "checked": datetime.fromtimestamp(at, UTC).isoformat()
                    if (at := found.checked.get(run.location))
                    else None,
                    "metrics": metric_names(run),
                    "maps": list(dict.fromkeys(volume.name for volume in run.volumes)),
                    "params": dict(run.params),
                    "params_note": run.params_note or None,
                    "tables": {title: table.records() for title, table in run.tables.items()},
                    "problems": run.problems,
                }
                for run, label, _ in found.admitted
            ]
        )
    elif found.admitted:
        print(_run_table(found).aligned(), end="")
    else:
        say("no run matches the filter." if found.shown else "the cache is empty. Name a location.")
    return int(found.failed)


def sync(args: Namespace) -> int:
    if args.watch:
        return _watch(args)
    found = load_runs(args)
    for note in found.notes:
        say(note)
    count = sum(bool(each.run.format) for each in found.admitted)
    outcome = "as the cache has them" if args.offline else "with the problems above" if found.failed else "up to date"
    if gone := sum(each.run.gone for each in found.admitted):
        outcome += f"; {gone:,} gone"
    print(f"{counted(count, 'run')}, {outcome}")
    return int(found.failed)


def _watch_messages(watcher: Watcher) -> set[str]:
    hosts = watcher.hosts
    messages = {message for host in hosts for message in (*host.messages, *host.notes)}
    messages |= {f"{host.name}: live" for host in hosts if host.link == Link.LIVE and host.caught_up}
    faults = ((each.run, fault) for each in watcher.runs for fault in each.run.faults)
    return messages | {run.located(fault) for run, fault in faults if fault.kind != ProblemKind.BEING_WRITTEN}


def _watch(args: Namespace) -> int:
    """Ends only when interrupted, or when every host needs the user."""
    workspace, locations = workspace_of(args)
    query = Query(workspace.where)
    events: queue.SimpleQueue[Notice | None] = queue.SimpleQueue()
    interval = args.interval or INTERVAL
    watcher = Watcher(
        settings_of(args, workspace),
        ask_on_terminal,
        lambda: events.put(None),
        events.put,
        interval,
        args.offline,
        keep_versions=False,
    )
    printed: set[str] = set()
    try:
        watcher.add(locations)
        while True:
            notice = events.get()
            if notice and not args.no_notices and query.admits(notice.run, notice.run.name):
                print(printable(f"{time.strftime('%H:%M:%S')} {notice.title}. {notice.detail}"), flush=True)
            hosts = watcher.hosts
            messages = _watch_messages(watcher)
            for message in sorted(messages - printed):
                say(message)
            printed = messages
            if hosts and all(host.stuck for host in hosts):
                return 1
    finally:
        watcher.stop()


def export(args: Namespace) -> int:
    if args.table:
        found = load_runs(args)
        write_table(table_for(args, found), args.output)
        return int(found.failed)
    if args.chart:
        named = NamedCharts(args)
        found = load_runs(args, fetch_more=named.fetch_files)
        charts, errors = named.charts(found)
    else:
        maps = MapStore()
        found = load_runs(args, fetch_more=partial(fetch_for_charts, args, maps), no_maps=args.preview)
        charts, errors = charts_for(args, found, maps)
        if curves := [line for chart in charts if not chart.title for line in chart.lines]:
            for note in apart_or_ungrouped(context_for(args, found, maps), curves):  # a data file has no room for notes
                say(note)
    for error in errors:
        say(error)
    if not charts:
        return 1
    if args.output == "-":
        files.write_csv(charts, sys.stdout)
    else:
        style = found.workspace.exported.style if found.workspace.exported else None
        files.export(charts, Path(args.output), args.size or found.workspace.size, args.dpi, style)
    return int(found.failed or bool(errors))
