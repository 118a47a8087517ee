"""Summarises a set of runs for the window and the report: problems, progress, changes and the best results."""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from expmonitor.analysis.curves.progress import has_clock_time, rhythm, seconds_left
from expmonitor.analysis.parameters import AUTO
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.compare import ranking
from expmonitor.charts.compare.grouping import Members, grouped, largest_similar_set, without_retried
from expmonitor.charts.compare.ranking import GroupResult, Measures, RankingChoices
from expmonitor.charts.context import PlotContext
from expmonitor.charts.curves.metric_names import Meanings
from expmonitor.charts.pages import result_specs
from expmonitor.charts.spec import ChartSpec
from expmonitor.charts.tables import ENDED_IN_NAN, result_text
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted, duration_text, first_few
from expmonitor.model.run import Run
from expmonitor.model.states import Job, Phase, State

_ALERT_WORDS = {
    "nan": "NaN",
    "diverged": "diverged",
    "stalled": "stalled",
    "walltime": "short of time",
    "dropped": "series dropped",
    "rejects": "bad micrographs",
    "idle": "no micrographs",
}
_WORST_FIRST = ("failed", *_ALERT_WORDS.values(), "aborted", "no output")
_LEAST_FOLDED = 3
_LEADERS = 5


class Item(NamedTuple):
    """One line of a summary, about a run, a job without a run, or several that are alike."""

    word: str  # the state or problem; for a leader, its result
    label: str  # which runs or jobs it is about
    text: str  # the cause, the progress or a remark
    runs: tuple[StyledRun, ...] = ()
    jobs: tuple[Job, ...] = ()
    fraction: float | None = None  # of the planned steps that are done
    end: float | None = None  # the expected end, in seconds since 1970


@dataclass(frozen=True)
class Summary:
    """The state of a set of runs. Any section may be empty, and all texts are plain text."""

    title: str = ""
    counts: str = ""  # the number of runs in each state
    attention: tuple[Item, ...] = ()  # worst first
    active: tuple[Item, ...] = ()  # the running ones, and then the queued ones
    changes: tuple[Item, ...] = ()
    leaders: tuple[Item, ...] = ()  # best first
    left_out: tuple[Item, ...] = ()  # the settings and runs that are not among the leaders, and why
    ranked_by: str = ""  # such as "highest val/accuracy, mean ± SD over seeds"
    charts: tuple[ChartSpec, ...] = ()  # the result of a project or of benchmarks
    end: str = ""  # when the last running run is expected to end, if that is known of them all


def summarise(
    context: PlotContext,
    choices: RankingChoices | None = None,
    jobs: Iterable[Job] = (),
    seen: Mapping[str, str] | None = None,
    unreached: Collection[str] = (),
    now: float | None = None,
) -> Summary:
    """Summarise the runs of the context's scope, or the listed runs if it has none.

    `jobs` are the hosts' jobs, of which those without a run are listed. `seen` holds each run's
    `condition` when the user last looked, and `unreached` the runs whose host is not connected, both by location.
    """
    styled = context.scope.runs if context.scope else context.listed
    now = time.time() if now is None else now
    current = [each for each in styled if is_read(each.run)]
    active = _active([each for each in current if not (each.run.state.ended or each.run.gone)], unreached, now)
    jobs = [job for job in jobs if not job.runs]
    ends = [each.end for each in active if each.word == State.RUNNING]
    leaders, left_out, ranked_by = _leaders(context, styled, choices or RankingChoices())
    return Summary(
        context.scope.title if context.scope else "All runs",
        ranking.state_summary(styled)[0],
        _attention(without_retried(current, context.listed), jobs),
        active + _queued(jobs),
        _changes(current, seen or {}),
        leaders,
        left_out,
        ranked_by,
        tuple(result_specs(context)),
        time_of_day(max(filter(None, ends)), now) if ends and all(ends) else "",
    )


def is_read(run: Run) -> bool:
    """Return whether the run's state is known, which it is not while it downloads or its location is searched."""
    return bool(run.format or run.state.ended or run.job) and not run.is_loading


def _folded(keyed: Iterable[tuple[Hashable, Item]]) -> tuple[Item, ...]:
    """Replace many items that have the same key with one, which keeps the first one's text."""
    alike: defaultdict[Hashable, list[Item]] = defaultdict(list)
    for key, item in keyed:
        alike[key].append(item)
    found = []
    for items in alike.values():
        if len(items) < _LEAST_FOLDED:
            found += items
            continue
        runs, jobs = tuple(run for each in items for run in each.runs), tuple(j for each in items for j in each.jobs)
        label = f"{counted(len(items), 'run' if runs else 'job')}: {first_few([each.label for each in items])}"
        found.append(Item(items[0].word, label, items[0].text, runs, jobs))
    return tuple(found)


def _problems(run: Run) -> list[tuple[str, str]]:
    """Return the word and the cause of each of the run's problems, worst first."""
    found = [(_ALERT_WORDS[alert.kind], alert.text) for alert in run.alerts]
    if run.state in (State.FAILED, State.ABORTED):
        found.append((str(run.state), run.evidence))
    elif run.detail == "no output":
        found.append((run.detail, run.evidence))
    return sorted(found, key=lambda each: _WORST_FIRST.index(each[0]))


def _job_label(job: Job) -> str:
    return f"{job.name} (job {job.id})" if job.name else f"job {job.id}"


def _pattern(cause: str, name: str) -> str:
    """Return a cause without the name and the numbers, such as steps and job ids, in which alike causes differ."""
    return re.sub(r"\d[\d.,]*", "0", re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", "", cause) if name in cause else cause)


def _attention(styled: Iterable[StyledRun], jobs: Iterable[Job]) -> tuple[Item, ...]:
    """Return the runs that have a problem, and the jobs that failed before they wrote a run."""
    keyed: list[tuple[Hashable, Item]] = []
    for each in styled:
        if not each.run.gone and (problems := _problems(each.run)):
            (word, cause), text = problems[0], " ".join(cause for _, cause in problems)
            keyed.append(((word, _pattern(cause, each.run.name)), Item(word, each.label, text, (each,))))
    for job in jobs:
        if job.verdict and job.failed_without_run:
            cause = job.verdict.evidence
            keyed.append((_pattern(cause, job.name), Item("failed", _job_label(job), cause, jobs=(job,))))
    return tuple(sorted(_folded(keyed), key=lambda item: _WORST_FIRST.index(item.word)))


def time_of_day(moment: float, now: float) -> str:
    """Return a future time in the local time zone, such as "14:05", "tomorrow 09:30" or "Mar 4 18:00"."""
    try:
        then = datetime.fromtimestamp(moment)
    except (OverflowError, OSError, ValueError):
        return f"in {duration_text(moment - now)}"
    days = (then.date() - datetime.fromtimestamp(now).date()).days
    day = {0: "", 1: "tomorrow "}.get(days, f"{then:%a} " if days < 7 else f"{then:%b} {then.day} ")
    return f"{day}{then:%H:%M}" if days < 300 else f"{then:%Y-%m-%d}"


def _expected_end(run: Run, now: float) -> float | None:
    if (left := seconds_left(run)) is None:
        return None
    # The time left counts from the last point. A longer wait than usual has not brought the next point nearer.
    clock = run.clock.time if run.clock and has_clock_time(run) else None
    waited = 0.0 if clock is None else min(max(0.0, now - float(clock[-1])), rhythm(run) or 0.0)
    return now + max(0.0, left - waited)


def _progress(styled: StyledRun, is_reached: bool, now: float) -> Item:
    run, job = styled.run, styled.run.job
    if run.state == State.WAITING:
        return Item("queued" if job and job.is_queued else "waiting", styled.label, run.evidence, (styled,))
    word = str(run.state) if is_reached and (run.is_certain or run.state == State.QUIET) else "unconfirmed"
    steps = f"{run.step_name} {run.step:,.0f}" if run.step is not None else run.doing
    fraction = None
    if run.step is not None and run.last_step:
        steps, fraction = f"{steps} of {run.last_step:,.0f}", min(1.0, max(0.0, run.step / run.last_step))
    if end := _expected_end(run, now) if is_reached else None:
        outlook = f"ends {time_of_day(end, now)}"
    elif is_reached and job and job.phase == Phase.RUNNING and job.time_left is not None and job.as_of:
        outlook = f"time limit {time_of_day(max(now, job.as_of + job.time_left), now)}"
    else:
        outlook = ""
    return Item(word, styled.label, " · ".join(filter(None, [outlook, steps])), (styled,), (), fraction, end)


def _active(styled: Iterable[StyledRun], unreached: Collection[str], now: float) -> tuple[Item, ...]:
    """Return the runs that have not ended. A quiet run is left out unless its job is still in the queue."""
    alive = (each for each in styled if each.run.state != State.QUIET or (each.run.job and each.run.job.is_queued))
    items = [_progress(each, each.run.location not in unreached, now) for each in alive]
    started = [each for each in items if each.runs[0].run.state != State.WAITING]
    waiting = (each for each in items if each.runs[0].run.state == State.WAITING)
    started.sort(key=lambda each: each.word != State.RUNNING)
    return (*started, *_folded(((each.word, _pattern(each.text, each.label)), each) for each in waiting))


def _queued(jobs: Iterable[Job]) -> tuple[Item, ...]:
    """Return the jobs in the scheduler's queue, which have no run yet."""
    keyed = []
    for job in jobs:
        if job.is_queued:
            is_running = job.phase == Phase.RUNNING
            word = "queued" if job.phase == Phase.PENDING else str(job.phase)
            reason = job.explanation or ("" if job.reason == "None" else job.reason)
            text = "no run yet" if is_running else reason
            keyed.append(((word, text), Item(word, _job_label(job), text, jobs=(job,))))
    return tuple(sorted(_folded(keyed), key=lambda item: item.word != Phase.RUNNING))


def condition(run: Run) -> str:
    """Return the word for the run's worst problem or else its state. A new word is a change that the user is told."""
    if run.gone:
        return "gone"
    # A slow run alternates between quiet and running, which is no news.
    return next((word for word, _ in _problems(run)), str(State.RUNNING if run.state == State.QUIET else run.state))


def _changes(styled: Sequence[StyledRun], seen: Mapping[str, str]) -> tuple[Item, ...]:
    """Return an item for each kind of change. There are none if the user has seen none of these runs before."""
    before = {
        each.run: next((seen[at] for at in (each.run.location, *each.run.former_locations) if at in seen), "")
        for each in styled
    }
    changed: defaultdict[str, list[StyledRun]] = defaultdict(list)
    for each in styled if any(before.values()) else ():
        if (word := condition(each.run)) != before[each.run]:
            if word == State.RUNNING:
                word = "started" if before[each.run] in ("", State.WAITING) else "running again"
            changed[word].append(each)
    order = sorted(changed, key=lambda word: (*_WORST_FIRST, word).index(word))
    return tuple(
        Item(word, counted(len(runs), "run"), first_few([each.label for each in runs]), tuple(runs))
        for word, runs in ((word, changed[word]) for word in order)
    )


def _leader(group: GroupResult, measures: Measures, styled: Mapping[Run, StyledRun]) -> Item:
    """Return a setting's line, with the mean and the remark that it has in the comparison table."""
    result, runs = group.metrics[measures.objective], group.members.runs
    assert result is not None
    remarks = [ranking.group_remark(group._replace(members=group.members._replace(apart="")), measures)]
    if unfinished := sum(run.state == State.RUNNING for run in runs):
        remarks.insert(0, f"{unfinished} still running" if len(runs) > 1 else "still running")
    if len(runs) > 1:
        remarks.insert(0, f"n = {len(runs)}")
    text = "; ".join(filter(None, remarks)).removeprefix("1 of 1 ")
    return Item(result_text(result.mean, result.sd), group.members.label, text, tuple(styled[run] for run in runs))


def _ranking_lines(
    groups: Sequence[GroupResult], measures: Measures, styled: Mapping[Run, StyledRun]
) -> tuple[tuple[Item, ...], tuple[Item, ...]]:
    """Return a line for each of the best groups, and one for each reason why other groups or runs are not listed."""
    ranked = {run for each in groups for run in each.members.runs}
    noun, leaders = "setting" if len(groups) < len(ranked) else "run", list[Item]()
    others: defaultdict[tuple[str, str, str], list[Members]] = defaultdict(list)
    for each in groups:
        if each.diverged:
            others["NaN", f"a run {ENDED_IN_NAN}", noun].append(each.members)
        elif not each.metrics[measures.objective]:
            others["–", f"no {measures.objective}", noun].append(each.members)
        elif len(leaders) == _LEADERS:
            others["–", "ranked lower", noun].append(each.members)
        else:
            leaders.append(_leader(each, measures, styled))
    for run, label, _ in styled.values():
        if run not in ranked:
            others["–", "not comparable" if run.series else "no curves", "run"].append(Members(label, (run,)))
    left_out = []
    for (word, why, noun), members in others.items():
        names = first_few([each.label for each in members])
        runs = tuple(styled[run] for each in members for run in each.runs)
        left_out.append(Item(word, f"{counted(len(members), noun)}: {names}" if members[1:] else names, why, runs))
    return tuple(leaders), tuple(left_out)


def _is_training(run: Run) -> bool:
    return not (run.project or run.kind or run.scaling) and bool(run.series or not run.volumes)


def _leaders(
    context: PlotContext, styled: Sequence[StyledRun], choices: RankingChoices
) -> tuple[tuple[Item, ...], tuple[Item, ...], str]:
    """Return the best settings of the largest sweep, lines that account for all others, and how they were ranked."""
    by_run = {each.run: each for each in without_retried(styled) if _is_training(each.run)}
    sweep = {run: by_run[run] for run in largest_similar_set([run for run in by_run if run.series])}
    if len(sweep) < 2:
        return (), (), ""
    listed = tuple(sweep.values())
    try:
        groups = list(grouped(listed, context.options.group_by or (AUTO,)).values())
    except MonitorError:  # The user's grouping is meant for other runs.
        groups = list(grouped(listed, (AUTO,)).values())
    has_repeats = len(groups) < len(sweep)
    options = replace(context.options, group_by=(AUTO,) if has_repeats else ())
    measures, _ = ranking.chosen_measures(replace(context, listed=listed, ticked=(), options=options), choices)
    objective = measures.objective
    is_stated = any(run.objective == objective for run in sweep) or (choices.goal and objective in choices.objectives)
    if not objective or not (is_stated or Meanings(sweep).of(objective).can_rank):
        return (), (), ""
    measures = replace(measures, metrics={objective: measures.metrics[objective]}, at_best=())
    named = (each._replace(label=context.group_names.get(each.label, each.label)) for each in groups)
    best = "highest" if measures.metrics[objective] else "lowest"
    how = f"{best} {objective}" + {"best": "", "last": " at the last step"}.get(measures.by, f" ({measures.by})")
    return *_ranking_lines(ranking.group_results(named, measures), measures, by_run), how + ", mean ± SD" * has_repeats
