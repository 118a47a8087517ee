"""How a job died, from the end of its log."""

from __future__ import annotations

import re
from pathlib import Path

from expmonitor.model import State, Verdict

_TAIL = 32 * 1024
_ENDINGS = (
    (r"oom[-_]kill event|Exceeded job memory limit|srun: error: .*Out Of Memory", State.FAILED),
    (r"\*\*\* (JOB|STEP) .*CANCELLED AT .*DUE TO NODE FAILURE", State.FAILED),
    (r"\*\*\* (JOB|STEP) .*CANCELLED AT .*", State.ABORTED),
)
_PROGRESS = re.compile(r"(?i)^(?!.*(slurm|srun|error|job|wandb)).*\b(iteration|iter|epoch|step|loss|e)\b\W{1,3}\d")
_RANK = re.compile(r"^\[rank\d+\]: ?|\x1b\[[0-9;]*m")


def log_ending(path: Path) -> Verdict | None:
    """The line that shows how the job died, if it got no further afterwards."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL))
        text = file.read(_TAIL).decode(errors="replace")
    lines = [_RANK.sub("", line[:1000]) for line in text.splitlines() if line.strip()][-300:]
    # A dying job may print a step or two after Slurm's signal, but not after its own traceback.
    for pattern, state in _ENDINGS:
        index = next((i for i in reversed(range(len(lines))) if re.search(pattern, lines[i])), None)
        if index is not None and sum(bool(_PROGRESS.search(line)) for line in lines[index + 1 :]) <= 1:
            return Verdict(state, lines[index].strip())
    starts = [index for index, line in enumerate(lines) if "Traceback (most recent call last)" in line]
    if not starts or (starts[-1] and lines[starts[-1] - 1].startswith(("Exception ignored", "Exception in thread"))):
        return None
    after = [line for line in lines[starts[-1] + 1 :] if not line[0].isspace()]
    if not after or len(after) > 40 or any(map(_PROGRESS.search, after[1:])):
        return None
    return Verdict(State.ABORTED if after[0].startswith("KeyboardInterrupt") else State.FAILED, after[0].strip())
