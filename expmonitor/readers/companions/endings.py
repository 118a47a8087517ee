"""How a job died, from the end of its log.

A death leaves many lines: the program's own, then one from each thing that wraps it. Each line is given a kind, those
that the job outlived are dropped, and the most telling of the rest is the evidence.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from expmonitor.model.states import State, Verdict
from expmonitor.readers.decoders.values import log_end

_LINES = 3000
_RECENT = 80  # lines, some of which show any ending
_AFTERWORD = 60  # lines of no known kind that a dead job's script and the site's epilogue may still print
_OTHER_RANKS = 20  # steps that they may print before a launcher stops them


class _Kind(Enum):
    """What a line tells."""

    STOP = auto()  # the scheduler stopped the job, and says why
    MEMORY = auto()
    CANCEL = auto()
    CAUSE = auto()  # the program's own last words
    HINT = auto()  # an error that it may survive, so it counts only beside an ending
    SIGNAL = auto()
    ECHO = auto()  # an exception that follows from another process's death
    EXIT = auto()  # a launcher saw a failure
    STEP_CANCEL = auto()  # by the user, or by srun after a failure
    PROGRESS = auto()
    BAR = auto()
    RESTART = auto()
    NOISE = auto()
    OTHER = auto()


class _Line(NamedTuple):
    text: str
    rank: str = ""
    kind: _Kind = _Kind.OTHER
    state: State = State.FAILED
    detail: str = ""


def _rule(pattern: str, kind: _Kind, state: State = State.FAILED, detail: str = "") -> tuple[re.Pattern[str], _Line]:
    return re.compile(pattern), _Line("", "", kind, state, detail)


_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x00")
# A time stamp, then the labels of srun -l, torchrun, Open MPI, MPICH and Ray.
_PREFIX = re.compile(
    r"(?:\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]? )?"
    r"((?: *\d+:(?: |$)|\[[A-Za-z_]+\d+\]: ?|\[\d+,\d+\]<std\w+>: ?|\[\d+\] |\([^()]*pid=\d+[^()]*\) )*)"
)
_SIGNALS = (
    r"(?:Killed|Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception"
    r"|Trace/breakpoint trap|Bad system call|(?:CPU time|File size) limit exceeded)"
)
_SLURM = r"\*\*\* (?:JOB|STEP) .*CANCELLED AT .*(?i:DUE TO )"
_PBS = r"PBS: job killed: "
_RULES = (
    _rule(_SLURM + "JOB REQUEUE", _Kind.STOP, State.WAITING, "requeued"),
    _rule(_SLURM + "PREEMPTION|^TERM_PREEMPT", _Kind.STOP, State.ABORTED, "preempted"),
    _rule(
        rf"{_SLURM}TIME LIMIT|{_PBS}(?:walltime|p?cput) |^TERM_(?:RUN|CPU)LIMIT",
        _Kind.STOP,
        State.ABORTED,
        "time limit",
    ),
    _rule(
        rf"{_SLURM}(?:NODE FAIL|UNCORRECTABLE)|srun: error: Node failure on|{_PBS}node ",
        _Kind.STOP,
        State.FAILED,
        "node failure",
    ),
    _rule(
        r"oom[-_]kill events?\b|Exceeded (?:job|step) memory limit|(?:Job|Step\w*)[ =]\S+ exceeded .*memory limit"
        rf"|srun: error: .*Out Of Memory|{_PBS}p?v?mem |^TERM_MEMLIMIT|[Cc]group mem\w* limit exceeded",
        _Kind.MEMORY,
        State.FAILED,
        "out of memory",
    ),
    _rule(_PBS, _Kind.STOP, State.ABORTED),
    _rule(rf"{_SLURM}TASK FAILURE|\*\*\* (?:JOB|STEP) .*(?:FAILED \(|STEPD TERMINATED)", _Kind.EXIT),
    _rule(r"\*\*\* JOB .*CANCELLED AT |^TERM_OWNER", _Kind.CANCEL, State.ABORTED, "cancelled"),
    _rule(r"\*\*\* STEP .*CANCELLED AT ", _Kind.STEP_CANCEL, State.ABORTED, "cancelled"),
    _rule(
        r"^terminate called |^\s*what\(\): |^libc\+\+abi.*terminating|^Fatal Python error: |^forrtl: severe"
        r"|^Fortran runtime error|: error while loading shared libraries: |python[\d.]*: can't open file "
        r"|error: execve\(\): |: Assertion .* failed\.$|^\S+: error: (?:unrecognized arguments|argument -"
        r"|the following arguments)",
        _Kind.CAUSE,
    ),
    _rule(
        rf"^{_SIGNALS}(?:: \d+)?\s*(?:\(core dumped\))?$|: (?:line )?\d+: +\d+ {_SIGNALS}"
        rf"|srun: error: .*tasks? [\d,-]+: {_SIGNALS}|^\[\S+\] Signal: \w.*\(\d+\)"
        r"|noticed that .* exited on signal|EXIT STRING: .*\(signal|KILLED BY SIGNAL: |Program received signal SIG"
        r"|Caught signal \d+ \((?:Segm|Bus|Ill|Float)|traceback : Signal (?!15\b)\d+|failed \(exitcode: -(?!15)",
        _Kind.SIGNAL,
    ),
    _rule(
        r"srun: error: .*tasks? [\d,-]+: (?!running)\w|srun: error: (?:Unable to create step|Task launch for"
        r"|Application launch failed|Timed out waiting for job step)|failed \(exitcode: -?\d+\) local_rank"
        r"|MPI_ABORT was invoked|application called MPI_Abort|BAD TERMINATION OF ONE OF YOUR"
        r"|(?:mpirun|mpiexec|prterun|orterun)\S* (?:detected that one or more|has exited due to|was unable to)"
        r"|^Primary job +terminated normally, but|exits with return code = -?[1-9]|^Exited with exit code [1-9]"
        r"|^Command (?:terminated by signal|exited with non-zero status) \d",
        _Kind.EXIT,
    ),
    _rule(r"^(?:srun|slurmstepd\S*|wandb):|^frame #\d|^\[\S+:\d+\] |NCCL (?:INFO|WARN)|^\W+$", _Kind.NOISE),
    _rule(
        r"^(?:\S+ )?(?:ERROR|FATAL|[Ee]rror|[Ff]atal(?: error)?):|^[\w.]+(?:Error|Exception): |CUDA error"
        r"|: command not found$|: No such file or directory$",
        _Kind.HINT,
    ),
    _rule(r"\d%\|", _Kind.BAR),
)
_PROGRESS = re.compile(
    r"(?i)(?<![a-z])(?:iteration|iter|it|epoch|step|batch|loss|e)\b\W{1,4}(\d+|nan\b)|\[ *(\d+)/\d+\]"
)
_RESTART = re.compile(
    r"(?i)(?:^\W*|[\]:|,;.-] |will |INFO +)"
    r"(?:resum(?:ing|ed)|restart(?:ing|ed| worker)|retrying|starting|loading|restoring|continuing|skipping"
    r"|falling back)\b"
)
_DYING = re.compile(r"(?i)\bsav(?:e|ed|ing)\b|shut|clean|epilog|exiting|\bSIG[A-Z]{3,4}\d?\b|signal|\bfailed\b")

_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION = re.compile(r"[A-Za-z_][\w.<>]*(?::|$)")
_CHAIN = ("During handling of the above exception", "The above exception was the direct cause")
_SURVIVED = re.compile(
    r"^Exception ignored|^Exception in (?:thread|callback)|^Error in atexit|^--- Logging error|was never retrieved"
    r"|^(?:\S+ ){0,4}\W*WARN(?:ING)?\b.*(?i:exception|error|fail|could not)|(?i:\b(?:retrying|ignoring|skipping)\b)"
)
_ECHO = re.compile(
    r"ChildFailedError|CalledProcessError|Process(?:Exited|Raised)Exception|SignalException|BrokenPipeError|^EOFError"
    r"|Connection (?:closed|reset) by|remote process exited|NCCL communicator was aborted|[Ww]atchdog caught"
    r"|SIGTERM|signal: Terminated|exited unexpectedly|^SystemExit|^terminate called"
)
_NO_MEMORY = re.compile(r"(?i)out of memory|MemoryError|bad_alloc|RESOURCE_?EXHAUSTED|can(?:no|')t allocate memory")
_BY_SCHEDULER = (_Kind.STOP, _Kind.CANCEL, _Kind.STEP_CANCEL)
_FAILURES = (_Kind.CAUSE, _Kind.SIGNAL, _Kind.ECHO, _Kind.EXIT)


def log_ending(path: Path) -> Verdict | None:
    """The line that shows how the job died, if it got no further afterwards."""
    texts = log_end(path).splitlines()[-_LINES:]
    # A live job's log is read again at every change, and its last lines are enough.
    last = [_classified(line) for line in _split(texts[-8:])]
    if len(last) > 3 and all(line.kind == _Kind.PROGRESS for line in last):
        return None
    recent = _with_exceptions(_split(texts[-_RECENT:]))
    if all(line.kind in (_Kind.PROGRESS, _Kind.BAR, _Kind.RESTART, _Kind.OTHER) for line in recent):
        return None
    return _verdict(_not_outlived(list(_with_exceptions(_split(texts)))))


def _split(texts: Sequence[str]) -> list[_Line]:
    """Each line that is not blank, apart from its rank."""
    lines: list[_Line] = []
    for whole in texts:
        text = _COLOUR.sub("", whole[:1000]).rstrip()
        prefix = _PREFIX.match(text)
        assert prefix
        rest = text[prefix.end() :]
        if rest and lines and lines[-1].text == "ERROR:":  # RELION puts the message on the next line
            rest = f"{lines.pop().text} {rest}"
        if rest:
            lines.append(_Line(rest, prefix[1].strip()))
    return lines


@lru_cache(maxsize=4096)  # the logs of one sweep share most of their lines
def _classified(line: _Line) -> _Line:
    for pattern, meaning in _RULES:
        if pattern.search(line.text):
            found = meaning._replace(text=line.text.strip(), rank=line.rank)
            return _cause(found) if found.kind == _Kind.CAUSE else found
    if not _DYING.search(line.text):
        if _RESTART.search(line.text):
            return line._replace(kind=_Kind.RESTART)
        if _PROGRESS.search(line.text):
            return line._replace(kind=_Kind.PROGRESS)
    return line._replace(kind=_Kind.NOISE) if line.text[0].isspace() else line


def _cause(line: _Line) -> _Line:
    if line.text.startswith("KeyboardInterrupt"):
        return line._replace(kind=_Kind.ECHO, state=State.ABORTED, detail="interrupted")
    return line._replace(kind=_Kind.ECHO if _ECHO.search(line.text) else _Kind.CAUSE)


def _with_exceptions(lines: Sequence[_Line]) -> Iterator[_Line]:
    """Gives each line its kind, and puts its exception in a traceback's place. Ranks may interleave."""
    before: dict[str, str] = {}  # each rank's last line
    leads: dict[str, str] = {}  # of the tracebacks that are open: a host's name, say, may start each line
    survived: dict[str, bool] = {}
    roots: dict[str, str] = {}  # the first exception of a chain
    for line in lines:
        rank, previous = line.rank, before.get(line.rank, "")
        text = before[rank] = line.text.removeprefix(leads.get(rank, "")) or " "
        if _TRACEBACK in text:
            leads[rank] = line.text.partition(_TRACEBACK)[0].replace("+ Exception Group ", "| ")
            if "%|" in leads[rank]:  # a bar does not end its line
                yield _Line(leads[rank], rank, _Kind.BAR)
            if not any(words in previous for words in _CHAIN):
                survived[rank] = bool(_SURVIVED.search(previous) or _SURVIVED.search(text))
                roots.pop(rank, None)
        elif rank not in leads:
            # A script that does not compile has no traceback.
            is_syntax = re.match(r"(?:Syntax|Indentation|Tab)Error: ", text) and previous[:1].isspace()
            yield _cause(line) if is_syntax else _classified(line)
        elif not text[0].isspace():
            other = _classified(line)
            if not _EXCEPTION.match(text) or text.startswith(("srun:", "slurmstepd", "wandb:")) or _is_step(other):
                yield other  # from another process
                continue
            del leads[rank]
            root = roots.setdefault(rank, text)
            if not survived.get(rank):
                cause = _cause(_Line(text, rank))
                yield cause if root == text else cause._replace(text=f"{text} (from {root})")


def _is_step(line: _Line) -> bool:
    return line.kind in (_Kind.PROGRESS, _Kind.BAR) and not re.match(r"[\w.]*(\.|[a-z][A-Z])\w+:", line.text)


def _not_outlived(lines: Sequence[_Line]) -> list[_Line]:
    """The signs of an end after which the job did not go on."""
    signs: list[_Line] = []
    outlived: list[_Line] = []  # a launcher may yet show that they were the end
    last_step, steps, others = "", 0, 0
    for line in lines:
        if line.kind in (_Kind.PROGRESS, _Kind.BAR):
            # Unless the clock is all that moved: a bar is drawn again as it closes.
            if (step := line.text.partition(" [")[0] if line.kind == _Kind.BAR else line.text) == last_step:
                continue
            steps += 1
            if signs and (steps > 1 or not _is_last_gasp(signs, line, last_step)):
                signs, outlived = [], signs
            last_step = step
        elif line.kind == _Kind.OTHER:
            others += 1
            if others > _AFTERWORD:
                signs, outlived = [], []
        elif line.kind == _Kind.RESTART:
            signs, outlived = [], signs or outlived
        elif line.kind == _Kind.HINT:
            signs.append(line)
        elif line.kind != _Kind.NOISE:
            kept = [] if _is_new_attempt(signs, line) else signs
            signs = [*_confirmed(outlived, line, steps), *kept, line]
            outlived, steps, others = [], 0, 0
    return signs


def _is_last_gasp(signs: Sequence[_Line], line: _Line, last_step: str) -> bool:
    """A job may print a step after the scheduler's signal, and close its bar after its own traceback."""
    if signs[-1].kind in (_Kind.SIGNAL, _Kind.EXIT):
        return False
    if line.kind == _Kind.BAR:
        return "%|" in last_step
    old, new = (re.search(r"\d+", text) for text in (last_step, line.text))
    began_again = old and new and int(new[0]) < int(old[0])
    return not began_again and any(sign.kind in (*_BY_SCHEDULER, _Kind.MEMORY) for sign in signs)


def _confirmed(outlived: Sequence[_Line], line: _Line, steps: int) -> list[_Line]:
    """Of the signs that steps came after, those that a launcher's line shows to have been the end after all."""
    if line.kind not in (_Kind.SIGNAL, _Kind.EXIT) or any(sign.kind == _Kind.EXIT for sign in outlived):
        return []
    if "Timed out waiting for job step" in line.text:  # it ignored the scheduler's signal
        return [sign for sign in outlived if sign.kind in _BY_SCHEDULER]
    causes = _of_kind(outlived, _Kind.CAUSE) if steps <= _OTHER_RANKS else []
    return [cause for cause in causes if cause.rank or "(exitcode: 1) local_rank" in line.text]


def _is_new_attempt(signs: Sequence[_Line], line: _Line) -> bool:
    """An error of the program's own, after the scheduler had done with the last attempt."""
    stops = [sign for sign in signs if sign.kind in (_Kind.STOP, _Kind.CANCEL, _Kind.MEMORY)]
    if line.kind != _Kind.CAUSE or not stops:
        return False
    return stops[-1].state == State.WAITING or signs[-1].kind in (_Kind.SIGNAL, _Kind.EXIT, _Kind.MEMORY)


def _verdict(signs: Sequence[_Line]) -> Verdict | None:
    # Whatever follows the scheduler's signal is only its effect.
    first_stop = next((index for index, sign in enumerate(signs) if sign.kind in _BY_SCHEDULER), len(signs))
    stops = [sign for sign in signs if sign.kind in (_Kind.STOP, _Kind.CANCEL)]
    memory = [sign for sign in signs if sign.kind == _Kind.MEMORY]
    failure = _failure(signs[:first_stop])
    if memory and not (stops and stops[-1].kind == _Kind.STOP):
        return Verdict(State.FAILED, memory[0].text, memory[0].detail)
    if stops:
        stop = stops[-1]
        # One rank died, and the others hung until the job was stopped.
        return Verdict(stop.state, stop.text + (f" (after {failure.evidence})" if failure else ""), stop.detail)
    if failure or first_stop == len(signs):
        return failure
    # srun's own word on the task that failed can come after the line that stops the others.
    if any("Exited with exit code" in sign.text for sign in signs) and _of_kind(signs, _Kind.CAUSE):
        return _failure(signs)
    return Verdict(State.ABORTED, signs[first_stop].text, signs[first_stop].detail)


def _of_kind(signs: Sequence[_Line], kind: _Kind) -> list[_Line]:
    return [sign for sign in signs if sign.kind == kind]


def _failure(signs: Sequence[_Line]) -> Verdict | None:
    """The program's own words, rather than those of what wraps it."""
    causes, signals, echoes, exits = (_of_kind(signs, kind) for kind in _FAILURES)
    if causes:
        # The rank that died first took the others with it; its last exception is the one that it did not survive.
        line = [cause for cause in causes if cause.rank == causes[0].rank][-1]
    elif interrupts := [echo for echo in echoes if echo.state == State.ABORTED]:
        line = interrupts[0]
    elif found := signals or echoes or exits:
        line = found[0]
        if hints := _of_kind(signs[: signs.index(line)], _Kind.HINT):
            line = line._replace(text=f"{hints[-1].text} ({line.text})")
    else:
        return None
    return Verdict(line.state, line.text, "out of memory" if _NO_MEMORY.search(line.text) else line.detail)
