"""The `compare` command."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from expmonitor.analysis.curves.metrics import metric_names
from expmonitor.analysis.parameters import differing, params_notes, text_of
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare import results
from expmonitor.charts.compare.ranking import GroupResult, Measures, compare_runs, state_summary
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.tables import ReportTable, printable
from expmonitor.cli.load_runs import LoadedRuns, load_runs
from expmonitor.cli.printing import print_json, say, write_table
from expmonitor.model.errors import MonitorError
from expmonitor.workspace.workspace import Workspace

Records = list[dict[str, Any]]


def _goal_and_statistic(args: Namespace, workspace: Workspace) -> tuple[str, str]:
    """Return the objective's direction and the value that counts. A workspace's choices hold for its own objective."""
    goal, by = ("", "") if args.metric else (workspace.goal, workspace.rank_by)
    if args.group_by and not results.last_count(by):
        by = "last"
    return args.goal or goal, args.of or by


def _measures(args: Namespace, found: LoadedRuns) -> tuple[Measures, bool]:
    """Return the measures that the options or the workspace ask for, and whether any metric is unknown."""
    runs, workspace = [each.run for each in found.admitted], found.workspace
    names = list(dict.fromkeys(name for run in runs for name in metric_names(run)))
    meanings = Meanings(runs, workspace.same_as)
    asked = args.metric or workspace.objectives or results.default_objective(runs, meanings.shared_name)
    asked = args.metric or [*asked, *(name for name, _ in args.expr if name in names)]
    at_best = args.at_best or ([] if args.metric else workspace.at_best)
    unknown = [pattern for pattern in (*asked, *at_best) if not meanings.matching(names, pattern)]
    for pattern in unknown:
        say(f"no run has the metric {pattern!r}. `expmonitor list --json` names their metrics.")

    def chosen(patterns: list[str]) -> list[str]:
        return meanings.each_once(name for each in patterns for name in meanings.matching(names, each) or [each])

    goal, by = _goal_and_statistic(args, workspace)
    goals = results.goals(runs, chosen(asked), goal)
    return Measures(goals, chosen(at_best), by, meanings.name_in, goal), bool(unknown)


def _run_records(styled: list[StyledRun], measures: Measures) -> Records:
    keys = differing([each.run for each in styled])
    records = []
    for run, label, _ in measures.ranked(styled):
        record = {
            "location": run.location,
            "name": label,
            "state": run.state,
            "evidence": run.evidence,
            "gone": run.gone,
            "ended_in_nan": measures.ended_in_nan(run),
            "params": {key: run.params[key] for key in keys if key in run.params and key not in run.meaningless},
            "metrics": {name: (own := measures.result(run, name)) and own._asdict() for name in measures.metrics},
        }
        if results.last_count(measures.by):
            record["mean_of_last"] = {name: measures.value(run, name) for name in measures.metrics}
        if measures.at_best:
            record["at_best"] = {name: measures.value_at_best(run, name) for name in measures.at_best}
        records.append(record)
    return records


def _group_records(found: Sequence[GroupResult], by: list[str]) -> Records:
    keys = differing([run for each in found for run in each.members.runs])
    records = []
    for members, metrics, at_best, diverged in found:
        first = members.runs[0]
        shared = (key for key in (*by, *keys) if len({text_of(run, key) for run in members.runs}) == 1)
        record = {
            "name": members.label,
            "n": len(members.runs),
            "runs": [run.location for run in members.runs],
            "apart": members.apart or None,
            "ended_in_nan": diverged,
            "params": {
                key: first.params[key] for key in shared if key in first.params and key not in first.meaningless
            },
            "metrics": {name: own and own._asdict() for name, own in metrics.items()},
        }
        if at_best:
            record["at_best"] = {name: own and own._asdict() for name, own in at_best.items()}
        records.append(record)
    return records


def _table_and_records(args: Namespace, styled: list[StyledRun], measures: Measures) -> tuple[ReportTable, Records]:
    runs = [each.run for each in styled]
    if args.scaling:
        table = results.scaling(runs, args.scaling)
        return table, table.records()
    if not measures.metrics and any(run.series for run in runs):
        say(f"{results.NOT_RANKED}. Choose one with --metric and --goal.")
    found = compare_runs(styled, measures, args.group_by)
    for note in (*params_notes(runs), *found.differences, *found.kept_apart):
        say(note)
    if not args.json:
        return found.table, []
    return found.table, _group_records(found.groups, args.group_by) if args.group_by else _run_records(styled, measures)


def compare(args: Namespace) -> int:
    """Print or save the table that ranks the runs, and return the exit status."""
    found = load_runs(args)
    if args.output not in (None, "-") and not any(each.run.format for each in found.admitted):
        raise MonitorError(
            f"there is no run to compare, so {args.output} is not written. Check the location and filter."
        )
    measures, unknown = _measures(args, found)
    table, records = _table_and_records(args, found.admitted, measures)
    if args.json and args.output:
        say("--json is ignored, since -o writes a table. For JSON in a file, use --json > FILE.")
    if args.output:
        write_table(table, args.output)
    elif args.json:
        print_json(records)
    else:
        print(table.aligned(), *map(printable, state_summary(found.admitted)), sep="\n")
    return int(found.failed or unknown)
