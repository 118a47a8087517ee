"""The table that shows several runs' parameters side by side."""

from collections.abc import Sequence
from typing import Any

from expmonitor.analysis.parameters import differing, natural
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.tables import ReportTable
from expmonitor.model.run import Run

UNKNOWN, NOT_SET = "(unknown)", "(not set)"
NOT_USED = "(not used)"


def _topics(runs: Sequence[Run], as_written: bool) -> dict[str, list[str]]:
    """Return the parameter names under each heading. The first run that has a name decides its heading."""
    topic_of: dict[str, str] = {}
    for run in runs:
        settings = () if as_written else run.settings
        for name, topic in [(each.name, each.group) for each in settings] or [(name, "") for name in run.params]:
            topic_of.setdefault(name, topic)
    topics: dict[str, list[str]] = {}
    for name, topic in topic_of.items():
        topics.setdefault(topic, []).append(name)
    topics.get("", []).sort(key=natural)
    return topics


def _lacking(run: Run) -> str:
    """Return the text for a missing parameter. It is unknown if the run's parameters were read from its name."""
    return NOT_SET if run.params and not run.params_note else UNKNOWN


def _in_force(run: Run) -> dict[str, Any]:
    unused = dict.fromkeys(run.meaningless & run.params.keys(), NOT_USED)
    return {**run.params, **unused, **{each.name: each.value for each in run.settings}}


def parameter_table(styled: Sequence[StyledRun], only_differing: bool = False, as_written: bool = False) -> ReportTable:
    """Return a table with a column for each run. A run's settings are shown by topic, unless `as_written`."""
    runs = [each.run for each in styled]
    values = [run.params if as_written else _in_force(run) for run in runs]
    topics = _topics(runs, as_written)
    wanted = set(differing(runs)) if only_differing else None
    rows: list[tuple[Any, ...]] = []
    for topic, names in topics.items():
        names = [name for name in names if wanted is None or name in wanted]
        headed = any(topics)
        if names and headed:
            rows.append(((topic or "other").upper(), *[""] * len(runs)))
        for name in names:
            cells = (own.get(name, _lacking(run)) for run, own in zip(runs, values, strict=True))
            rows.append((f"  {name}" if headed else name, *("None" if cell is None else cell for cell in cells)))
    return ReportTable(("parameter", *(each.label for each in styled)), tuple(rows))


def provenance_table(styled: Sequence[StyledRun]) -> ReportTable:
    """Return a row for each run with its host, commit and command. Those unlike the first recorded one are marked."""
    columns: dict[str, list[str]] = {"run": [each.label for each in styled]}
    for key in ("host", "commit", "command"):
        texts = [each.run.provenance.get(key, "") for each in styled]
        if first := next(filter(None, texts), ""):
            columns[key] = [f"≠ {text}" if text and text != first else text or UNKNOWN for text in texts]
    return ReportTable.from_columns(columns)
