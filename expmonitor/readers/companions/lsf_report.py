"""Read the report that LSF adds to a job's log when the job ends, either before or after its output."""

import re
from pathlib import Path
from typing import NamedTuple

from expmonitor.model.job_verdict import lsf_ending
from expmonitor.model.runtime import lazy_regex
from expmonitor.model.states import JOB_ENDINGS, Job, Phase, State, Verdict

_SENDER = b"Sender: LSF System"
_BLOCK = 128 << 10  # more than the length of a report
_SUBJECT = lazy_regex(rb"(?m)^Subject: Job (\d{1,10})(?:\[(\d{1,10})\])?: <(.*?)>(?: in cluster <.*>)? \w+\r?$")
_OUTCOME = lazy_regex(
    rb"(?m)^(?:(?P<reason>TERM_[A-Z_]+: .*?)\s+)?"
    rb"(?P<exit>Successfully completed|Exited(?: with exit code (?P<code>\d{1,3})| with signal .*?| by .*?)?)\.?\r?$"
)
_LAST_LINE = lazy_regex(rb"(?m)^The output \(if any\) (?:(follows)|is above).*")
_WORK_DIR = lazy_regex(rb"(?m)^<(.*)> was used as the working directory")
_HOST = lazy_regex(rb"executed on host\(s\) <(?:\d+\*)?([^>]*)>")


class LsfReport(NamedTuple):
    """The last report in a log. Every attempt of a job appends one."""

    job: Job  # without a state, which only the scheduler gives
    verdict: Verdict
    is_retry: bool
    output: range  # the bytes of the log that this attempt printed
    end: int  # the offset from which a later attempt may have printed


def has_lsf_report(text: bytes) -> bool:
    """Return whether a part of a file holds the start of a report."""
    return _SENDER in text and bool(_SUBJECT.search(text))


def last_lsf_report(path: Path) -> LsfReport | None:
    """Return the last report in a log, or None if it has no complete one."""
    length = path.stat().st_size
    with path.open("rb") as file:
        # Only a log that begins with a report can have its last one far from the end.
        floor = 0 if _SENDER in file.read(100) else max(0, length - _BLOCK)
        for offset in reversed(range(floor, length, _BLOCK)):
            file.seek(offset)
            block = file.read(2 * _BLOCK)
            if (start := block.rfind(_SENDER)) >= 0:
                return _report(block, start, offset, length)
    return None


def _report(block: bytes, start: int, offset: int, length: int) -> LsfReport | None:
    """Parse the report at `start` in a block that was read from `offset` of a log of `length` bytes."""
    subject, outcome = _SUBJECT.search(block, start), _OUTCOME.search(block, start)
    if not (subject and outcome):
        return None
    number, task, name = (_text(subject, group) for group in (1, 2, 3))
    reason, words, code = (_text(outcome, group) for group in ("reason", "exit", "code"))
    is_success = words.startswith("Success")
    phase = Phase.COMPLETED if is_success else lsf_ending(reason)
    state, detail = JOB_ENDINGS[phase][:2] if phase in JOB_ENDINGS else (State.WAITING, "requeued")
    job = Job(
        f"{number}_{task}" if task else number,
        name,
        reason=reason.partition(":")[0],
        node=_text(_HOST.search(block, start, outcome.start())),
        exit_code=0 if is_success else int(code) if code else None,
        work_dir=_text(_WORK_DIR.search(block, start, outcome.start())),
        scheduler="lsf",
    )
    last_line = _LAST_LINE.search(block, outcome.end())
    end = offset + (last_line or outcome).end()
    earlier = [offset + found.end() for found in _LAST_LINE.finditer(block, 0, start)]
    verdict = Verdict(state, f"{reason} {words}.".strip(), detail)
    if last_line and last_line[1]:
        return LsfReport(job, verdict, offset + start > 100, range(end, length), length)
    return LsfReport(job, verdict, bool(earlier), range(max(earlier, default=0), offset + start), end)


def _text(found: re.Match[bytes] | None, group: int | str = 1) -> str:
    return (found[group] or b"").decode(errors="replace") if found else ""
