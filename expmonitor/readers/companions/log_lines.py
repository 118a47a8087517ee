"""Classify the lines of a job's log, by the messages of schedulers, launchers, shells and Python."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from expmonitor.analysis.log_text import strip_ansi
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import State


class LineKind(Enum):
    """What a log line indicates about the job."""

    STOP = auto()  # the scheduler stopped the job, and says why
    MEMORY = auto()
    CANCEL = auto()
    CAUSE = auto()  # the program's own fatal error
    HINT = auto()  # an error that may not be fatal, so it counts only together with an ending
    SIGNAL = auto()
    ECHO = auto()  # an exception that follows from another process's death
    HANG = auto()  # a collective operation timed out, so the process is about to abort
    EXIT = auto()  # a launcher saw a failure
    STEP_CANCEL = auto()  # by the user, or by srun after a failure
    PROGRESS = auto()
    BAR = auto()
    OTHER = auto()


class LogLine(NamedTuple):
    """A log line, with the rank that printed it and the ending that it would imply."""

    text: str
    rank: str = ""
    kind: LineKind = LineKind.OTHER
    state: State = State.FAILED
    detail: str = ""


def _rule(
    pattern: str, kind: LineKind, state: State = State.FAILED, detail: str = ""
) -> tuple[re.Pattern[str], LogLine]:
    return lazy_regex(pattern), LogLine("", "", kind, state, detail)


# A time stamp, then the labels of srun -l, torchrun, Open MPI, MPICH and Ray.
_PREFIX = lazy_regex(
    r"(?:\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]? )?"
    r"((?: *\d+:(?: |$)|\[[A-Za-z_]+\d+\]: ?|\[\d+,\d+\]<std\w+>: ?|\[\d+\] |\([^()]*pid=\d+[^()]*\) )*)"
)
_SIGNALS = (
    r"(?:Killed|Segmentation fault|Aborted|Bus error|Illegal instruction|Floating point exception"
    r"|Trace/breakpoint trap|Bad system call|(?:CPU time|File size) limit exceeded)"
)
_SLURM = r"\*\*\* (?:JOB|STEP) .*CANCELLED .*(?i:DUE TO )"
_PBS = r"PBS: job killed: "
_HANG = lazy_regex(r"[Ww]atchdog (?:caught collective operation timeout|got stuck)|Heartbeat monitor timed out")
_RULES = (
    _rule(_SLURM + "JOB REQUEUE", LineKind.STOP, State.WAITING, "requeued"),
    _rule(_SLURM + "PREEMPTION|^TERM_PREEMPT", LineKind.STOP, State.ABORTED, "preempted"),
    _rule(
        rf"{_SLURM}TIME LIMIT|{_PBS}(?:walltime|p?cput) |^TERM_(?:RUN|CPU)LIMIT",
        LineKind.STOP,
        State.ABORTED,
        "time limit",
    ),
    _rule(
        rf"{_SLURM}(?:NODE FAIL|UNCORRECTABLE)|srun: error: Node failure on|{_PBS}node ",
        LineKind.STOP,
        State.FAILED,
        "node failure",
    ),
    _rule(
        r"oom[-_]kill events?\b|Exceeded (?:job|step) memory limit|(?:Job|Step\w*)[ =]\S+ exceeded .*memory limit"
        rf"|srun: error: .*Out Of Memory|{_PBS}p?v?mem |^TERM_MEMLIMIT|[Cc]group mem\w* limit exceeded",
        LineKind.MEMORY,
        State.FAILED,
        "out of memory",
    ),
    _rule(_PBS, LineKind.STOP, State.ABORTED),
    _rule(rf"{_SLURM}TASK FAILURE|\*\*\* (?:JOB|STEP) .*(?:FAILED \(|STEPD TERMINATED)", LineKind.EXIT),
    _rule(r"\*\*\* JOB .*CANCELLED AT |^TERM_OWNER", LineKind.CANCEL, State.ABORTED, "cancelled"),
    _rule(r"\*\*\* STEP .*CANCELLED AT ", LineKind.STEP_CANCEL, State.ABORTED, "cancelled"),
    _rule(_HANG.pattern, LineKind.HANG),
    _rule(
        r"^terminate called |watchdog thread terminated with exception|^\s*what\(\): "
        r"|^libc\+\+abi.*terminating|^Fatal Python error: |^forrtl: severe"
        r"|^Fortran runtime error|: error while loading shared libraries: |python[\d.]*: can't open file "
        r"|error: execve\(\): |: Assertion .* failed\.$|^\S+(?: \w+)?: error: (?:unrecognized arguments"
        r"|argument -|the following arguments)",
        LineKind.CAUSE,
    ),
    _rule(
        rf"^{_SIGNALS}(?:: \d+)?\s*(?:\(core dumped\))?$|: (?:line )?\d+: +\d+ {_SIGNALS}"
        rf"|srun: error: .*tasks? [\d,-]+: {_SIGNALS}|^\[\S+\] Signal: \w.*\(\d+\)"
        r"|noticed that .* exited on signal|EXIT STRING: .*\(signal|KILLED BY SIGNAL: |Program received signal SIG"
        r"|Caught signal \d+ \((?:Segm|Bus|Ill|Float)|traceback : Signal (?!15\b)\d+|failed \(exitcode: -(?!15)",
        LineKind.SIGNAL,
    ),
    _rule(
        r"srun: error: .*tasks? [\d,-]+: (?!running)\w|srun: error: (?:Unable to create step|Task launch for"
        r"|Application launch failed|Timed out waiting for job step)|failed \(exitcode: -?\d+\) local_rank"
        r"|MPI_ABORT was invoked|application called MPI_Abort|BAD TERMINATION OF ONE OF YOUR"
        r"|(?:mpirun|mpiexec|prterun|orterun)\S* (?:detected that one or more|has exited due to|was unable to)"
        r"|^Primary job +terminated normally, but|exits with return code = -?[1-9]|^Exited with exit code [1-9]"
        r"|^Command (?:terminated by signal|exited with non-zero status) \d|we are taking the entire process down",
        LineKind.EXIT,
    ),
    _rule(r"^(?:srun|slurmstepd\S*|wandb):|^frame #\d|^\[\S+:\d+\] |NCCL (?:INFO|WARN)|^\W+$", LineKind.OTHER),
    _rule(
        r"^(?:\S+ )?(?:ERROR|FATAL|[Ee]rror|[Ff]atal(?: error)?):|^[\w.]+(?:Error|Exception): |CUDA error"
        r"|: command not found$|: No such file or directory$",
        LineKind.HINT,
    ),
)
# Every rule above and every traceback contains one of these words, in lower case. They are far quicker to search for.
ENDING_WORDS = lazy_regex(
    r"error|traceback|kill|term|signal|exit|abort|fault|cancelled|exceeded|illegal|exception|trap|bad system|fatal"
    r"|what\(\)|forrtl|assertion|can't open|watchdog|heartbeat|mpi|terun|failed|not found|no such|process down"
)
_PROGRESS = lazy_regex(
    r"(?<![a-z])(?:iteration|iter|itr?|epoch|episode|step|timesteps|update|round|batch|loss|acc|accuracy|reward)\b"
    r"\W{1,4}(?:\d|nan\b)|\[ *\d+/\d+\]|\depoch\b|^ *\d+/\d+ [\[━-]|\d%\||(?<![^\s\[|])e[ :=]{1,3}\d"
)
_PATH = lazy_regex(r"(?<!\S)(?:[.~]{0,2}/[^\s/]+/\S*|\S+\.[a-z][a-z0-9]{1,4}(?!\S)|\S+/(?!\S))")
# A line about stopping, starting, settings or files may name a step, but it does not show that a step was made.
_NO_STEP = lazy_regex(
    r"\b(?:sav|cop[iy]|(?:up|down)?load|resum|restor|restart|retry|remov|delet|archiv|stopp|kill|clean|exit)"
    r"(?:e|e?d|ing)?\b(?![:=] ?\d)|\b(?:shut|epilog|signal\b|sig(?:term|int|kill|usr)|failed\b|namespace\(|job ?step)"
    r"|\d ?[kmg]i?b/s|\d\.(?:batch|extern)\b| --[a-z]|\d\w*\.(?:pth?|ckpt|safetensors|h5|npy|png|tar)\b"
)

_TRACEBACK = "Traceback (most recent call last)"
_EXCEPTION = lazy_regex(r"[A-Za-z_][\w.<>]*(?::|$)")
_CHAIN = ("During handling of the above exception", "The above exception was the direct cause")
_SURVIVED = lazy_regex(
    r"^Exception ignored|^Exception in (?:thread|callback)|^Error in atexit|^--- Logging error|was never retrieved"
    r"|^(?:\S+ ){0,4}\W*WARN(?:ING)?\b.*(?i:exception|error|fail|could not)|(?i:\b(?:retrying|ignoring|skipping)\b)"
)
_ECHO = lazy_regex(
    r"ChildFailedError|CalledProcessError|Process(?:Exited|Raised)Exception|SignalException|BrokenPipeError|^EOFError"
    r"|Connection (?:closed|reset) by|remote process exited|NCCL communicator was aborted"
    r"|SIGTERM|signal: Terminated|exited unexpectedly|^SystemExit|^terminate called|^Fatal Python error: Aborted"
)


def split_ranks(texts: Sequence[str]) -> list[LogLine]:
    """Return the non-blank lines, each with its rank prefix separated from its text."""
    lines: list[LogLine] = []
    for whole in texts:
        text = strip_ansi(whole[:1000]).replace("\0", "").rstrip()
        prefix = _PREFIX.match(text)
        assert prefix
        rest = text[prefix.end() :]
        if rest and lines and lines[-1].text == "ERROR:":  # RELION puts the message on the next line
            rest = f"{lines.pop().text} {rest}"
        if rest:
            lines.append(LogLine(rest, prefix[1].strip()))
    return lines


@lru_cache(maxsize=4096)  # the logs of one sweep share most of their lines
def classified(line: LogLine) -> LogLine:
    """Return the line with its kind, state and detail filled in."""
    for pattern, meaning in _RULES:
        if pattern.search(line.text):
            found = meaning._replace(text=line.text.strip(), rank=line.rank)
            return _cause(found) if found.kind == LineKind.CAUSE else found
    if shows_step(line.text.lower()):
        return line._replace(kind=LineKind.BAR if "%|" in line.text else LineKind.PROGRESS)
    return line


def shows_step(lowered: str) -> bool:
    """Return whether a line, given in lower case, reports a step of the job's work."""
    if not _PROGRESS.search(lowered) or _NO_STEP.search(lowered):
        return False
    return bool(_PROGRESS.search(_PATH.sub("", lowered)))  # A file's name may contain a step.


def _cause(line: LogLine) -> LogLine:
    if line.text.startswith("KeyboardInterrupt"):
        return line._replace(kind=LineKind.ECHO, state=State.ABORTED, detail="interrupted")
    if _HANG.search(line.text):
        return line._replace(kind=LineKind.HANG)
    return line._replace(kind=LineKind.ECHO if _ECHO.search(line.text) else LineKind.CAUSE)


def with_exceptions(lines: Sequence[LogLine]) -> Iterator[LogLine]:
    """Classify lines, and replace each traceback by its exception. Lines of several ranks may interleave."""
    before: dict[str, str] = {}  # each rank's last line
    prefixes: dict[str, str] = {}  # the line prefix, such as a host name, of each open traceback
    survived: dict[str, bool] = {}
    roots: dict[str, str] = {}  # the first exception of a chain
    for line in lines:
        rank, previous = line.rank, before.get(line.rank, "")
        text = before[rank] = line.text.removeprefix(prefixes.get(rank, "")) or " "
        if _TRACEBACK in text:
            prefixes[rank] = line.text.partition(_TRACEBACK)[0].replace("+ Exception Group ", "| ")
            if "%|" in prefixes[rank]:  # a bar does not end its line
                yield LogLine(prefixes[rank], rank, LineKind.BAR)
            if not any(words in previous for words in _CHAIN):
                survived[rank] = bool(_SURVIVED.search(previous) or _SURVIVED.search(text))
                roots.pop(rank, None)
        elif rank not in prefixes:
            # A script that does not compile has no traceback.
            is_syntax = re.match(r"(?:Syntax|Indentation|Tab)Error: ", text) and previous[:1].isspace()
            yield _cause(line) if is_syntax else classified(line)
        elif not text[0].isspace():
            other = classified(line)
            if not _EXCEPTION.match(text) or text.startswith(("srun:", "slurmstepd", "wandb:")) or _is_step(other):
                yield other  # from another process
                continue
            del prefixes[rank]
            root = roots.setdefault(rank, text)
            if not survived.get(rank):
                cause = _cause(LogLine(text, rank))
                yield cause if root == text else cause._replace(text=f"{text} (from {root})")


def _is_step(line: LogLine) -> bool:
    return line.kind in (LineKind.PROGRESS, LineKind.BAR) and not re.match(r"[\w.]*(\.|[a-z][A-Z])\w+:", line.text)
