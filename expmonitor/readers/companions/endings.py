"""Work out how a job failed from the end of its log.

A failure prints many lines: the program's own error, then one from each launcher or scheduler around it. Each line is
classified, errors that the job survived are dropped, and the most specific remaining line is the evidence.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from expmonitor.analysis.log_text import strip_ansi
from expmonitor.model.states import Log, State, Verdict
from expmonitor.readers.companions.log_lines import (
    ENDING_WORDS,
    LineKind,
    LogLine,
    shows_step,
    split_ranks,
    with_exceptions,
)
from expmonitor.readers.companions.lsf_report import last_lsf_report
from expmonitor.readers.decoders.values.plain import log_end

_MAX_FETCHED_BYTES = 4 << 20
_LAST_LINES = 20
_READ_BYTES = (2 << 10, 32 << 10, 256 << 10, 4 << 20)  # A live job's log needs only the first of these.
_TRACEBACK_LINES = 1000  # lines after the start of a traceback within which its exception is expected
_STEPS = (LineKind.PROGRESS, LineKind.BAR)
_MAX_TRAILING_STEPS = 20  # steps that other ranks may print before a launcher stops them

_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_NO_MEMORY = re.compile(r"(?i)out of memory|MemoryError|bad_alloc|RESOURCE_?EXHAUSTED|can(?:no|')t allocate memory")
_BY_SCHEDULER = (LineKind.STOP, LineKind.CANCEL, LineKind.STEP_CANCEL)
_FAILURES = (LineKind.CAUSE, LineKind.SIGNAL, LineKind.ECHO, LineKind.EXIT)


def log_ending(path: Path) -> Verdict | None:
    """Return how the job ended according to its log, or None if it shows no ending or made progress afterwards."""
    return _read_back(path)[0]


def _read_back(path: Path) -> tuple[Verdict | None, bool]:
    """Return a log's ending, and whether any progress was found. LSF's report decides, and the output adds why."""
    report = last_lsf_report(path)
    later = _read_part(path, range(report.end if report else 0, path.stat().st_size))
    if report is None or any(later):
        return later
    verdict, (printed, has_steps) = report.verdict, _read_part(path, report.output)
    # A script can continue after its program has failed, and exit with 0.
    if printed and not verdict.detail and (printed.state == State.FAILED or verdict.state == State.FAILED):
        verdict = printed._replace(evidence=f"{printed.evidence} ({verdict.evidence.rstrip('.')})")
    return verdict, has_steps


def _read_part(path: Path, part: range) -> tuple[Verdict | None, bool]:
    """Read these bytes of a log back to their last progress. Return the ending, and whether progress was found."""
    length = len(part)
    for size in _READ_BYTES:
        with path.open("rb") as file:
            file.seek(max(part.start, part.stop - size))
            texts = file.read(min(size, length)).decode(errors="replace").splitlines()[size < length :]
        lines = list(with_exceptions(split_ranks(list(_relevant_lines(texts)))))
        verdict = _verdict(_final_signs(lines))
        steps = len({line.text for line in lines if line.kind in _STEPS})
        # The cause of a failure may lie before the last steps of other ranks.
        if size >= length or steps > (_MAX_TRAILING_STEPS if verdict else 3):
            break
    return verdict, steps > 0


def ends_in_progress(path: Path) -> bool:
    """Return whether one of a log's last lines reports a step."""
    lines = log_end(path, _READ_BYTES[1]).splitlines()[-_LAST_LINES:]
    return any(shows_step(strip_ansi(text[:1000]).lower()) for text in lines)


@lru_cache(maxsize=4096)
def needs_earlier_part(log: Log) -> bool:
    """Return whether a log was fetched by its tail, and that tail shows neither progress nor an ending."""
    is_worth_fetching = bool(log.skipped) and log.size + log.skipped <= _MAX_FETCHED_BYTES
    try:
        return is_worth_fetching and _read_back(log.path) == (None, False)
    except OSError:  # The error is reported when the run is read.
        return False


def _relevant_lines(texts: Sequence[str]) -> Iterator[str]:
    """Yield the lines that may show a step or an ending, with the lines that are needed to interpret them."""
    is_wanted: dict[str, bool] = {}  # Most lines of a long log differ only in their digits.
    until = yielded = -1
    for index, text in enumerate(texts):
        shape = text[:1000].encode().translate(_ZEROS).decode().lower()
        if shape not in is_wanted:
            is_wanted[shape] = bool(ENDING_WORDS.search(shape)) or shows_step(strip_ansi(shape))
        if is_wanted[shape]:
            until = max(until, index + (_TRACEBACK_LINES if "traceback" in shape else 1))
        if index <= until:
            yield from texts[max(yielded + 1, index - 2) : index + 1]
            yielded = index


def _final_signs(lines: Sequence[LogLine]) -> list[LogLine]:
    """Return the lines that indicate an ending, without those after which the job made progress."""
    signs: list[LogLine] = []
    survived: list[LogLine] = []  # errors that a launcher's line may still show to be fatal
    last_step, steps = "", 0
    for line in lines:
        if line.kind in _STEPS:
            # A progress bar is redrawn as it closes, and a last message may repeat the step. Neither is a new step.
            step = line.text.partition(" [")[0] if line.kind == LineKind.BAR else line.text
            if step == last_step or (signs and _repeats(step, last_step)):
                continue
            steps += 1
            if signs and (steps > 1 or not _is_printed_while_stopping(signs, line, last_step)):
                signs, survived = [], signs
            last_step = step
        elif line.kind == LineKind.HINT:
            signs.append(line)
        elif line.kind != LineKind.OTHER:
            if _is_new_attempt(signs, line):
                signs = []
            signs[:0] = _confirmed(survived, line, steps)
            signs.append(line)
            survived, steps = [], 0
    return signs


def _repeats(step: str, last_step: str) -> bool:
    """Return whether a line has no number that the last progress line did not have."""
    return set(_NUMBER.findall(step)) <= set(_NUMBER.findall(last_step))


def _is_printed_while_stopping(signs: Sequence[LogLine], line: LogLine, last_step: str) -> bool:
    """Return whether a progress line could still come from a job that is stopping.

    A job may print one step after the scheduler's signal, and may close its progress bar after a traceback.
    """
    if signs[-1].kind in (LineKind.SIGNAL, LineKind.EXIT):
        return False
    if line.kind == LineKind.BAR:
        return "%|" in last_step
    old, new = (re.search(r"\d+", text) for text in (last_step, line.text))
    began_again = old and new and int(new[0]) < int(old[0])
    return not began_again and any(sign.kind in (*_BY_SCHEDULER, LineKind.MEMORY) for sign in signs)


def _confirmed(survived: Sequence[LogLine], line: LogLine, steps: int) -> list[LogLine]:
    """Return the errors that were followed by steps, but that a launcher's line shows to have been fatal."""
    if line.kind not in (LineKind.SIGNAL, LineKind.EXIT) or any(sign.kind == LineKind.EXIT for sign in survived):
        return []
    if "Timed out waiting for job step" in line.text:  # it ignored the scheduler's signal
        return [sign for sign in survived if sign.kind in _BY_SCHEDULER]
    causes = _of_kind(survived, LineKind.CAUSE) if steps <= _MAX_TRAILING_STEPS else []
    return [cause for cause in causes if cause.rank or "(exitcode: 1) local_rank" in line.text]


def _is_new_attempt(signs: Sequence[LogLine], line: LogLine) -> bool:
    """Return whether the line is a program error from after the scheduler ended the previous attempt."""
    if line.kind != LineKind.CAUSE:
        return False
    stops = [sign for sign in signs[-500:] if sign.kind in (LineKind.STOP, LineKind.CANCEL, LineKind.MEMORY)]
    if not stops:
        return False
    return stops[-1].state == State.WAITING or signs[-1].kind in (LineKind.SIGNAL, LineKind.EXIT, LineKind.MEMORY)


def _verdict(signs: Sequence[LogLine]) -> Verdict | None:
    # Whatever follows the scheduler's signal is only its effect.
    first_stop = next((index for index, sign in enumerate(signs) if sign.kind in _BY_SCHEDULER), len(signs))
    stops = [sign for sign in signs if sign.kind in (LineKind.STOP, LineKind.CANCEL)]
    memory = [sign for sign in signs if sign.kind == LineKind.MEMORY]
    failure = _failure(signs[:first_stop])
    if memory and not (stops and stops[-1].kind == LineKind.STOP):
        return Verdict(State.FAILED, memory[0].text, memory[0].detail)
    if stops:
        stop = stops[-1]
        # One rank died, and the others hung until the job was stopped.
        return Verdict(stop.state, stop.text + (f" (after {failure.evidence})" if failure else ""), stop.detail)
    if failure or first_stop == len(signs):
        return failure
    # srun's report of the failed task can come after the line that stops the other tasks.
    if any("Exited with exit code" in sign.text for sign in signs) and _of_kind(signs, LineKind.CAUSE):
        return _failure(signs)
    return Verdict(State.ABORTED, signs[first_stop].text, signs[first_stop].detail)


def _of_kind(signs: Sequence[LogLine], kind: LineKind) -> list[LogLine]:
    return [sign for sign in signs if sign.kind == kind]


def _failure(signs: Sequence[LogLine]) -> Verdict | None:
    """Return the verdict for a failure, preferring the program's own error to those of its launchers."""
    causes, signals, echoes, exits = (_of_kind(signs, kind) for kind in _FAILURES)
    if _of_kind(signs, LineKind.HANG):  # Other ranks then report that their communicator has failed.
        causes = [cause for cause in causes if not re.search(r"NCCL|DistBackendError", cause.text)]
    if causes:
        # The first rank to fail stopped the others, and its last exception is the fatal one.
        line = [cause for cause in causes if cause.rank == causes[0].rank][-1]
    elif interrupts := [echo for echo in echoes if echo.state == State.ABORTED]:
        line = interrupts[0]
    elif (hangs := _of_kind(signs, LineKind.HANG)) and not _of_kind(signs[: signs.index(hangs[0])], LineKind.SIGNAL):
        line = hangs[0]  # The abort that follows is only its effect.
    elif found := signals or echoes or exits:
        line = found[0]
        if hints := _of_kind(signs[: signs.index(line)], LineKind.HINT):
            line = line._replace(text=f"{hints[-1].text} ({line.text})")
    else:
        return None
    return Verdict(line.state, line.text, "out of memory" if _NO_MEMORY.search(line.text) else line.detail)
