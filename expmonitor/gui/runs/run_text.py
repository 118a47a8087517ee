"""Formats what the run list, its tooltips and the heading say about a run."""

import re
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from expmonitor.analysis.curves.progress import overrun, seconds_left
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.cryoem.job_text import summary_details, summary_text
from expmonitor.gui.jobs import wording
from expmonitor.gui.monitor_bridge import MonitorBridge
from expmonitor.gui.runs.run_tree import Branch, Row
from expmonitor.gui.widgets.builders import tip
from expmonitor.gui.widgets.theme import theme
from expmonitor.gui.workspace_model import WorkspaceModel
from expmonitor.model.files import counted, duration_text
from expmonitor.model.run import Run
from expmonitor.model.states import State
from expmonitor.runs.run_loader import RunStatus

_SIGNS = {  # the most urgent first, since a narrow list drops the last
    "running": "●",
    "failed": "✗",
    "stalled": "⚠",
    "diverged": "↗",
    "aborted": "■",
    "quiet": "◐",
    "unconfirmed": "?",
    "loading": "↓",
    "waiting": "○",
    "finished": "✓",
    "gone": "∅",
}
_MOST_NOTES = 12


class Phrase(NamedTuple):
    """Holds a text and its colour."""

    text: str
    colour: str


def ago(moment: float | None) -> str:
    """Return how long ago a time was, in words."""
    return "never" if moment is None else f"{duration_text(time.time() - moment)} ago"


def ages(status: RunStatus) -> str:
    """Return when the run was last checked and when it last changed."""
    return f"checked {ago(status.checked)}, changed {ago(status.changed)}" if status.source else ""


def progress_text(run: Run, is_live: bool) -> str:
    parts = []
    if run.step and run.last_step:
        word = "" if run.step_name in ("step", "iteration") else f"{run.step_name} "
        parts.append(f"{word}{run.step:,.0f} / {run.last_step:,.0f}")
    elif run.step:
        parts.append(f"{run.step_name} {run.step:,.0f}")
    if is_live and not run.gone and (left := seconds_left(run)) is not None:
        parts.append(f"{duration_text(left)} left")
    return " · ".join(parts) or ("" if run.project else run.format)


def details_text(run: Run, is_live: bool) -> str:
    """Return the run's second line in the list. The attempt count comes first, so that a narrow list keeps it."""
    marks = [f"↻{run.attempts}"] if run.attempts else []
    marks += ["retried"] if run.retried_as else []
    job = [f"job {run.job.id}"] if run.job and not has_open_job(run) else []
    return " · ".join(filter(None, [*marks, run.alias, progress_text(run, is_live), *job]))


def is_past(status: RunStatus, is_live: bool) -> bool:
    """Return whether the run's state may have changed since its host was last reached."""
    return not (is_live or status.run.state.ended or status.run.gone or status.source is None)


def is_unsure(run: Run) -> bool:
    """Return whether the run only seems to be running, so that its last write is shown instead of a state."""
    return run.state == State.RUNNING and not (run.is_certain or run.gone)


def state_phrase(status: RunStatus, is_live: bool) -> Phrase:
    """Return the run's state with its colour, which is green only if the run is known to be running now."""
    run, muted = status.run, theme().muted
    word = run.detail or str(run.state)
    if run.gone:
        return Phrase(f"gone · {word}", muted)
    if run.is_loading:
        return Phrase(word, muted)
    if trouble(run) and is_live:
        return Phrase(f"⚠ {trouble(run)}", theme().quiet)
    if is_unsure(run):
        written = run.written or status.changed
        return Phrase(f"last wrote {ago(written)}" if written else "no end seen", muted)
    if run.detail == "no output":  # The job ended successfully, but wrote nothing.
        return Phrase(f"⚠ {word}", theme().quiet)
    if is_past(status, is_live):
        return Phrase(f"was {trouble(run) or word}", muted)
    is_spoilt = run.alerts and run.state == State.FINISHED
    return Phrase(word, theme().quiet if is_spoilt else theme().of_state(run.state))


def evidence_text(run: Run) -> str:
    """Return the evidence for the run's state, without the age that `state_phrase` already gives."""
    if not is_unsure(run):
        return run.evidence
    rest = re.sub(r"^It last wrote .*? ago[;.] ?", "", run.evidence)
    return rest[:1].upper() + rest[1:]


def state_with_evidence(state: str, run: Run) -> str:
    """Return a state followed by the evidence for it."""
    return ": ".join(filter(None, [state, evidence_text(run)]))


class StateCount(NamedTuple):
    """Holds the number of runs in one state, in words and in a short form with a symbol."""

    words: str
    short: str
    colour: str


def state_counts(runs: Iterable[StyledRun], bridge: MonitorBridge) -> list[StateCount]:
    """Count the runs in each state. A run counts as running only if it is known to be running now."""
    live = {host.name for host in bridge.hosts if bridge.is_live(host.name)}
    counts: Counter[str] = Counter()
    for each in runs:
        if (status := bridge.statuses.get(each.run.location)) is None:
            continue
        if status.run.gone:
            counts["gone"] += 1
        elif status.run.is_loading:
            counts["loading"] += 1
        elif is_unsure(status.run) or is_past(status, status.host in live):
            counts["unconfirmed"] += 1
        else:
            counts[trouble(status.run) or status.run.state] += 1
    colours = {str(state): theme().of_state(state) for state in State}
    colours["stalled"] = colours["diverged"] = theme().quiet
    return [
        StateCount(f"{counts[word]:,} {word}", f"{sign}{counts[word]:,}", colours.get(word, theme().muted))
        for word, sign in _SIGNS.items()
        if counts[word]
    ]


def qualified_state(status: RunStatus, is_live: bool) -> str:
    """Return a cautious state for a table if the run's state is uncertain, or else ""."""
    if status.run.is_loading:
        return "loading"
    if is_unsure(status.run):
        return "unconfirmed"
    return f"last seen {status.run.state}" if is_past(status, is_live) else ""


def age_text(status: RunStatus, is_live: bool) -> str:
    if status.source is None:
        return ""
    if not is_live:
        return f"as of {ago(status.checked)}"
    return "" if is_unsure(status.run) else ago(status.changed)


def has_open_job(run: Run) -> bool:
    return run.job is not None and not (run.state.ended or run.gone or wording.has_ended(run.job))


def job_text(run: Run, is_current: bool) -> str:
    """Return the id of the run's job, with the time until its limit if the scheduler's answer is current."""
    if not (job := run.job):
        return ""
    left = wording.time_left(job, is_current) if is_current and wording.is_running(job) else None
    return f"job {job.id}" if left is None else f"job {job.id} · time limit in {duration_text(left)}"


def shortfall(run: Run) -> str:
    """Return how much more time the run needs than its job has left, or "" if there is enough."""
    seconds = overrun(run) if has_open_job(run) else None
    return "" if seconds is None else duration_text(seconds)


def alert_texts(run: Run) -> list[str]:
    """Return a sentence for each of the run's alerts."""
    texts = [alert.text for alert in run.alerts if alert.kind != "walltime"]
    if more := shortfall(run):
        texts.insert(0, f"It will not finish within its job's time limit: at this pace it needs {more} more.")
    return texts


def alert_words(run: Run) -> list[str]:
    """Return a word for each alert that neither the run's state nor its job's line in the list shows."""
    return [alert.kind.replace("nan", "NaN") for alert in run.alerts if alert.kind not in ("walltime", trouble(run))]


def trouble(run: Run) -> str:
    """Return the word that replaces the state of a run that is stalled or has diverged, or else ""."""
    kinds = (alert.kind for alert in run.alerts if alert.kind in ("stalled", "diverged"))
    return next(kinds, "") if run.state == State.RUNNING else ""


def notes_tip(notes: tuple[str, ...]) -> str:
    more = [f"and {len(notes) - _MOST_NOTES} more, which `expmonitor list` prints"] if len(notes) > _MOST_NOTES else []
    return tip("\n".join([*notes[:_MOST_NOTES], *more]))


def row_tip(row: Row, model: WorkspaceModel, bridge: MonitorBridge) -> str:
    """Return the tooltip of a row in the run list."""
    if not isinstance(row, Branch):
        return _run_tip(row.styled, model, bridge) if row.key in bridge.statuses else ""
    counts = " · ".join(each.words for each in state_counts(row.runs, bridge))
    if row.depth == 0 and (notes := bridge.notes(row.title)):
        return tip(counts) + notes_tip(notes)
    return tip(f"{row.location or row.title}\n{counts}".strip())


def _run_tip(styled: StyledRun, model: WorkspaceModel, bridge: MonitorBridge) -> str:
    run, note = styled.run, model.annotations(styled.run.location).note
    status = bridge.statuses[run.location]
    lines = [
        styled.label,
        run.alias,
        run.location,
        state_with_evidence(state_phrase(status, bridge.is_live(status.host)).text, run),
        job_text(run, bridge.jobs_are_current(status.host)),
        " · ".join(filter(None, [summary_text(run), *summary_details(run)])) if run.summary else "",
        *alert_texts(run),
        ages(status),
        f"↻ {counted(run.attempts, 'earlier attempt')} kept" if run.attempts else "",
        note,
        *(f"Earlier run here: {each.summary}" for each in model.earlier_annotations(run).values()),
    ]
    return tip("\n".join(filter(None, [*lines, *run.problems[:5]])))
