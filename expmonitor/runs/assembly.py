"""Assembles parts into runs: one training is one run, however many loggers, restarts and jobs it had.

A part is a run as one reader gave it, with its job and logs. No single weak clue joins two parts, differing parameters
forbid a join, and a tie between candidates joins nothing but becomes a question for the user.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any, TypeVar

from expmonitor.analysis.parameters import natural
from expmonitor.model.location import Corrections
from expmonitor.model.meaning import is_held_out
from expmonitor.model.run import Question, Run
from expmonitor.model.states import State
from expmonitor.runs.clues import (
    Clues,
    agreement,
    are_near,
    clues_of,
    equal_curves,
    loads_checkpoint_of,
    names_differ,
    settings_differ,
)
from expmonitor.runs.joining import join_loggers, join_resumed, own_part, qualified_series
from expmonitor.runs.plan import plan_of

T = TypeVar("T")

_SLACK = 600.0  # seconds by which two loggers' times, or two machines' clocks, may differ
_MOST_COMPARED = 40  # If more parts than this share a clue, it does not tell them apart.


def _by(key: Callable[[T], Hashable], items: Iterable[T]) -> list[list[T]]:
    """Group items by a key, leaving out those whose key is false."""
    groups = defaultdict(list)
    for item in items:
        if found := key(item):
            groups[found].append(item)
    return list(groups.values())


def _is_training(run: Run) -> bool:
    is_other_work = run.project or run.scaling or run.volumes or run.kind or run.latents
    return bool(run.format) and run.id.attempt is None and not is_other_work


def _with_planned_end(run: Run) -> Run:
    """Return a joined run as finished if it has reached its planned end, which none of its parts may show alone."""
    is_undecided = run.state in (State.RUNNING, State.QUIET) and not run.job
    verdict = is_undecided and plan_of(run, run.logs, is_printed=False).ending
    return run.with_status(**verdict._asdict(), doing="") if verdict else run


class Assembler:
    """Assembles one host's parts. A run stays the same object while its parts do, since charts are cached by run."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Any] = {}
        self._made_before: dict[Hashable, Any] = {}
        self._written: dict[Run, float] = {}
        self._questions: dict[str, Question] = {}

    def assemble(self, written: Mapping[Run, float | None], corrections: Corrections) -> list[Run]:
        """Return the runs that these parts make, in their order. Each part comes with the time of its last write."""
        self._made_before, self._made, self._questions = self._made, {}, {}
        self._written = {run: time or 0.0 for run, time in written.items()}
        free = {run for run in written if _is_training(run) and run.location not in corrections.split}
        runs = [run for run in written if run in free]
        # A logger that records no parameters learns them from another, and can only then be seen to be resumed.
        if len(with_loggers := self._join_loggers(runs := self._join_resumed(runs))) < len(runs):
            runs = self._join_resumed(with_loggers)
        runs = self._merge_as_told([*runs, *(run for run in written if run not in free)], corrections.merged)
        retries = self._retries(list(filter(_is_training, runs)))
        order = {run.location: index for index, run in enumerate(written)}
        listed = {run.location for run in runs}
        return [self._finished(run, retries, listed) for run in sorted(runs, key=lambda run: order[run.location])]

    def _once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Return what `make` gave for this key in this assembly or the last one, or else call it."""
        if key not in self._made:
            self._made[key] = self._made_before[key] if key in self._made_before else make()
        return self._made[key]

    def _joined(self, parts: Sequence[Run], how: Hashable, make: Callable[[], Run]) -> Run:
        run = self._once((*parts, how), lambda: _with_planned_end(make()))
        self._written[run] = max(self._written[part] for part in parts)
        return run

    def _finished(self, run: Run, retries: Mapping[Run, str], listed: set[str]) -> Run:
        question = self._questions.get(run.location)
        questions = (question,) if question and listed.issuperset(question.candidates) else ()
        status = {"questions": questions, "retried_as": retries.get(run, "")}

        def make() -> Run:
            return run.with_status(parts=tuple(dict.fromkeys([own_part(run), *run.parts])), **status)

        return self._once((run, *status.values()), make)

    def _ask(self, run: Run, text: str, candidates: Iterable[Run]) -> None:
        self._questions[run.location] = Question(text, tuple(sorted(each.location for each in candidates)))

    # Other loggers of the same training

    def _join_loggers(self, runs: list[Run]) -> list[Run]:
        partners: dict[Run, dict[Run, str]] = defaultdict(dict)
        for first, second in dict.fromkeys(_candidate_pairs(runs)):
            are_recent = abs(self._written[first] - self._written[second]) < _SLACK
            key = first, second, are_recent
            if reason := self._once(key, partial(_why_loggers_of_one_run, *key)):
                partners[first][second] = partners[second][first] = reason
        self._drop_ties(partners)
        joined, seen = [], set[Run]()
        for run in (run for run in runs if run not in seen):
            group = [run]
            for member in group:
                group += [each for each in partners.get(member, ()) if each not in group]
            seen.update(group)
            if len(group) == 1 or not _has_all_ranks(group) or any(self._exclude(*p) for p in combinations(group, 2)):
                joined += group
                continue
            group.sort(key=_precedence)
            reasons = {each.location: next(iter(partners[each].values())) for each in group}
            joined.append(self._joined(group, "loggers", partial(join_loggers, group, reasons)))
        return joined

    def _exclude(self, first: Run, second: Run) -> bool:
        return self._once((first, second, "exclude"), lambda: _are_different_runs(first, second))

    def _drop_ties(self, partners: dict[Run, dict[Run, str]]) -> None:
        """Remove the links from a part to candidates that cannot all be its run."""
        ties = {
            run: {each for pair in combinations(own, 2) if self._exclude(*pair) for each in pair}
            for run, own in partners.items()
        }
        for run, rivals in ties.items():
            if rivals:
                self._ask(run, f"It could be another logger's output of {len(rivals)} runs. Which one is it?", rivals)
            for rival in rivals:
                partners[run].pop(rival, None)
                partners[rival].pop(run, None)

    # Resumed runs

    def _join_resumed(self, runs: list[Run]) -> list[Run]:
        clues: list[tuple[Callable[[Run], Hashable], str]] = [
            (lambda run: run.tracker_id and (run.format, run.tracker_id), "It has the same tracker id."),
            (lambda run: run.job and (run.format, run.job.id), "Its job was requeued."),
            (lambda run: clues_of(run).settings_key, "It goes on from a later step, with the same parameters."),
            (lambda run: clues_of(run).output, ""),
        ]
        for key, reason in clues:
            groups = [group for group in _by(key, runs) if len(group) > 1]
            grouped = {run for group in groups for run in group}
            runs = [run for run in runs if run not in grouped]
            runs += [chain for group in groups for chain in self._chains(group, reason)]
        return runs

    def _chains(self, runs: list[Run], reason: str) -> list[Run]:
        """Join each run that continues another to it. With no `reason`, only ask the user about them."""
        is_one_id = all(run.tracker_id == runs[0].tracker_id != "" and run.format == runs[0].format for run in runs)
        by_time = is_one_id or all(run.job and run.job.restarts and run.job == runs[0].job for run in runs)
        runs = sorted(runs, key=lambda run: self._order(run, by_time))
        chains: list[Run] = []
        # A run is compared only with the chains that have its values of the settings that all runs record.
        recorded = set.intersection(*(set(clues_of(run).settings) for run in runs))
        positions: dict[Hashable, list[int]] = defaultdict(list)
        for run in runs:
            alike = positions[tuple(map(clues_of(run).bare_settings.get, recorded))]
            may_continue = by_time or clues_of(run).first_step > clues_of(runs[0]).first_step
            earlier = (chains[position] for position in alike if may_continue)
            starts = chains[-1:] if is_one_id else _likeliest_starts(run, earlier, by_time)
            # A setting that is not recorded, such as the dataset, may show only in the folders' names.
            is_vouched = len(starts) == 1 and (
                by_time or not names_differ(starts[0], run) or loads_checkpoint_of(run, starts[0])
            )
            if is_vouched and reason:
                joined = self._joined([starts[0], run], reason, partial(join_resumed, starts[0], run, reason))
                chains[chains.index(starts[0])] = joined
                continue
            if starts and run.location not in self._questions:
                self._ask(
                    run, f"It starts at {run.step_name} {clues_of(run).first_step:.0f}. Does it resume a run?", starts
                )
            alike.append(len(chains))
            chains.append(run)
        return chains

    def _order(self, run: Run, by_time: bool) -> tuple[object, ...]:
        clues = clues_of(run)
        began = clues.period[0] if clues.period else self._written[run]
        return (0 if by_time else clues.first_step), began // 2, natural(run.location)

    def _merge_as_told(self, runs: list[Run], pairs: Sequence[tuple[str, str]]) -> list[Run]:
        reason = "You merged it."
        for pair in pairs:
            found = [run for run in runs if run.location in pair or any(part.location in pair for part in run.parts)]
            if len(found) != 2:
                continue
            first, second = sorted(found, key=lambda run: self._order(run, by_time=False))
            if _is_one_logger(first, second):
                joined = self._joined(found, reason, partial(join_resumed, first, second, reason))
            else:
                parts, reasons = sorted(found, key=_precedence), dict.fromkeys((run.location for run in found), reason)
                joined = self._joined(found, reason, partial(join_loggers, parts, reasons))
            runs = [*(run for run in runs if run not in found), joined]
        return runs

    # Runs that were tried again from the beginning

    def _retries(self, runs: list[Run]) -> dict[Run, str]:
        """Return, for each run that broke off, the location of a later one with the same parameters and seed."""
        retries = {}
        for group in _by(lambda run: clues_of(run).has_seed and clues_of(run).settings_key, runs):
            ordered = sorted(group, key=lambda run: self._order(run, True)) if len(group) > 1 else group
            for index, run in enumerate(ordered, start=1):
                later = reversed(ordered[index : index + _MOST_COMPARED])
                if retry := next((each for each in later if _is_retry(run, each)), None):
                    retries[run] = retry.location
        return retries


def _is_retry(run: Run, later: Run) -> bool:
    """Return whether a later run with the same parameters starts again where a run that broke off had started."""
    is_shorter = run.state in (State.QUIET, State.WAITING) and (run.step or 0) < (later.step or 0)
    if not (is_shorter or run.state in (State.FAILED, State.ABORTED)) or _overlap(run, later, 0):
        return False
    ours, theirs = clues_of(run), clues_of(later)
    starts_again = not theirs.measured or theirs.first_step <= ours.first_step + theirs.interval
    return starts_again and not names_differ(run, later)


def _candidate_pairs(runs: Sequence[Run]) -> Iterator[tuple[Run, Run]]:
    """Yield the pairs of parts that share a clue, without comparing all with all."""
    groups = _by(lambda run: clues_of(run).output, runs) + _by(lambda run: run.tracker_id, runs)
    groups += _by(_job_id, runs)
    if len({clues_of(run).logger for run in runs}) > 1:
        by_values = defaultdict(list)
        for run in runs:
            for key in clues_of(run).outcome_keys:
                by_values[key].append(run)
        groups += by_values.values()
    for group in groups:
        if len(group) > _MOST_COMPARED and len({clues_of(run).rank for run in group}) == len(group):
            yield from ((group[0], other) for other in group[1:])
        elif 1 < len(group) <= _MOST_COMPARED:
            yield from combinations(group, 2)


def _overlap(first: Run, second: Run, slack: float = _SLACK) -> bool | None:
    """Return whether two parts were logged at the same time, or None if one of them has no dates."""
    ours, theirs = clues_of(first).period, clues_of(second).period
    return ours[0] < theirs[1] + slack and theirs[0] < ours[1] + slack if ours and theirs else None


def _is_one_logger(first: Run, second: Run) -> bool:
    """Return whether two parts are the same kind of output, with a metric in common."""
    ours, theirs = clues_of(first), clues_of(second)
    if (ours.logger, ours.rank, ours.split, ours.metric) != (theirs.logger, theirs.rank, theirs.split, theirs.metric):
        return False
    if first.aliases.keys() & theirs.measured.keys() or second.aliases.keys() & ours.measured.keys():
        return True
    both = ((ours.measured[name], theirs.measured[name]) for name in ours.measured.keys() & theirs.measured.keys())
    return any(max(len(a), len(b)) > 1 or a.step[0] > 0 for a, b in both) or not (ours.measured and theirs.measured)


def _are_different_runs(first: Run, second: Run) -> bool:
    """Return whether parameters, ids or values rule out that two parts belong to one training."""
    ours, theirs = clues_of(first), clues_of(second)
    if settings_differ(first, second) or (first.format == second.format and first.tracker_id != second.tracker_id):
        return True
    if _is_one_logger(first, second):
        return ours.first_step == theirs.first_step or bool(_overlap(first, second, 0))
    own, others = qualified_series(first, [second]), qualified_series(second, [first])
    shared = (name for name in own.keys() & others.keys() if name in ours.outcomes)
    verdicts = [agreement(own[name], others[name]) for name in shared]
    return verdicts.count("different") > sum(verdict.startswith("by") for verdict in verdicts)


def _why_loggers_of_one_run(first: Run, second: Run, are_recent: bool) -> str:
    """Return the evidence that two parts were logged by one training, or "" if it is not enough."""
    ours, theirs = clues_of(first), clues_of(second)
    if _is_one_logger(first, second) or _are_different_runs(first, second):
        return ""
    if first.tracker_id and first.tracker_id == second.tracker_id:
        return "It has the same tracker id."
    overlap, is_one_output = _overlap(first, second), ours.output == theirs.output
    if is_one_output and ours.logger == theirs.logger and (kind := _qualifier_that_differs(ours, theirs)):
        return f"It is the same output for another {kind}." if overlap is not False or kind == "split" else ""
    if overlap is False:
        return ""
    is_together = overlap or are_recent
    # A training with a fixed seed gives the same values when it is repeated, so they need a second clue.
    if (overlap or are_near(first, second)) and (name := _equal_curve(first, second)):
        return f"It logged the same values of {name}."
    if is_together and _job_id(first) == _job_id(second) != "":
        return "The same job wrote it at the same time."
    return _why_one_output(first, second, overlap, are_recent) if is_one_output else ""


def _job_id(run: Run) -> str:
    return run.job.id if run.job else ""


def _qualifier_that_differs(ours: Clues, theirs: Clues) -> str:
    return next((kind for kind in ("rank", "split", "metric") if getattr(ours, kind) != getattr(theirs, kind)), "")


def _why_one_output(first: Run, second: Run, overlap: bool | None, are_recent: bool) -> str:
    """Return the second clue that two parts in one output folder belong together, or "" if there is none."""
    if clues_of(first).settings and clues_of(first).settings == clues_of(second).settings:
        return "It is in the same output folder, with the same parameters."
    # A tracker's folder is shared by all that ran in one place, so only its dates count.
    is_together = overlap or (are_recent and not (first.tracker_id or second.tracker_id))
    return "It was written in the same output folder at the same time." if is_together else ""


def _equal_curve(first: Run, second: Run) -> str:
    """Return the name of a loss or result that both parts have logged, under any names."""
    for one, other in ((first, second), (second, first)):
        for name, _ in equal_curves(clues_of(one).outcomes, clues_of(other).measured):
            return name
    return ""


def _has_all_ranks(group: Sequence[Run]) -> bool:
    """Return whether the parts' ranks count from 0 with no gap, as processes do and a setting named rank does not."""
    ranks = {clues_of(run).rank or 0 for run in group}
    return len(ranks) == 1 or ranks == set(range(len(ranks)))


def _precedence(run: Run) -> tuple[object, ...]:
    """Return a sort key that puts first the part whose location and metric names the run takes."""
    clues = clues_of(run)
    is_late = clues.first_step > 2 * clues.interval + 1
    is_main = not clues.rank and not is_held_out(clues.split)
    kind = not clues.outcomes, bool(run.tracker_id), run.format == "log", bool(clues.logger[1])
    return is_late, not is_main, kind, run.location.count("/"), natural(run.location)


def _goes_on_from(start: Run, run: Run) -> bool:
    """Return whether a run's steps begin above the beginning of an earlier part, and no later than its end."""
    earlier, later, end = clues_of(start), clues_of(run), start.step or 0
    shared = earlier.measured.keys() & later.measured.keys()
    densest = max(sorted(shared), key=lambda name: len(earlier.measured[name]) + len(later.measured[name]))
    beginning, first = earlier.measured[densest].step[0], later.measured[densest].step[0]
    # Counting from 1 rather than from 0 is no later start.
    is_later = first > beginning + (earlier.interval if end >= first else 0) and later.first_step > earlier.first_step
    is_superfluous = earlier.output != later.output and end >= (run.step or 0) and start.state == State.FINISHED
    return bool(is_later and not is_superfluous and later.first_step <= end + 2 * max(earlier.interval, later.interval))


def _likeliest_starts(run: Run, earlier: Iterable[Run], is_requeued: bool) -> list[Run]:
    """Return the earlier parts that a run could continue, narrowed to the likeliest by each further clue in turn."""
    own = clues_of(run)

    def fits(start: Run) -> bool:
        clues = clues_of(start)
        if clues.logger != own.logger or clues.rank != own.rank or not clues.measured.keys() & own.measured.keys():
            return False
        if (
            start.step is None
            or not _is_one_logger(start, run)
            or settings_differ(start, run)
            or _overlap(start, run, 0)
        ):
            return False
        if own.period and clues.period and own.period[0] < clues.period[0]:
            return False
        return is_requeued or _goes_on_from(start, run)

    starts = list(filter(fits, earlier))
    preferences: list[Callable[[Run], bool]] = [
        lambda start: loads_checkpoint_of(run, start),
        lambda start: not names_differ(start, run),
        lambda start: clues_of(start).output == own.output,
        lambda start: (start.step or 0) < (run.step or 0) or start.state != State.FINISHED,
    ]
    for is_likelier in preferences:
        starts = list(filter(is_likelier, starts)) or starts
    return starts
