"""What a job's logs say: its progress in run.out, its error in run.err and its command in note.txt."""

import re
from pathlib import Path

from expmonitor.readers.decoders.values.plain import log_end

_ITERATION = re.compile(r"(?m)^ *(?:Expectation|[A-Z][\w -]{1,60}) iteration (\d{1,6})(?: of (\d{1,6}))?\b")
_BAR = re.compile(r" *(?P<spent>\d[\d.]*)/ *(?P<total>\d[\d.]*|\?+) (?P<unit>sec|min|hrs)\b")
_UNITS = {"sec": "s", "min": "min", "hrs": "h"}


def current_activity(path: Path) -> str:
    """Return a text such as "iteration 2 of 10, expectation: 1.55 of about 2.87 min", or else "".

    A job draws several bars in turn, so the time is that of one stage, and the total is RELION's estimate.
    """
    text = log_end(path)
    parts = []
    if iterations := _ITERATION.findall(text):
        number, planned = iterations[-1]
        parts.append(f"iteration {number}" + (f" of {planned}" if planned else ""))
    *earlier, last = text.split("\n")  # a bar that is full has ended its line
    bars = [bar for drawn in last.split("\r") if (bar := _BAR.match(drawn))]
    if not bars:
        return "".join(parts)
    if earlier and (stage := _stage(earlier[-1])):
        parts.append(stage)
    bar, where = bars[-1], ", ".join(parts)
    if "?" in bar["total"]:
        return where
    time = f"{bar['spent']} of about {bar['total']} {_UNITS[bar['unit']]}"
    return f"{where}: {time}" if where else time


def _stage(line: str) -> str:
    """Return the name of the stage that the line above a progress bar announces."""
    if _ITERATION.match(line):
        return "expectation"
    words = line.strip(" .+*=:\r")
    if _BAR.match(line) or not words[:1].isalpha() or not words.isprintable():
        return ""
    words = words if len(words) <= 40 else words[:40].rpartition(" ")[0] + "…"
    return words[0].lower() + words[1:] if words[1:2].islower() else words


def converged_at(path: Path) -> int | None:
    """Return the number of auto-refine's final iteration, which its file names do not give."""
    before, ending, after = log_end(path).rpartition("Refinement has converged, stopping now")
    iterations = _ITERATION.findall(before)
    return int(iterations[-1][0]) if ending and iterations and not _ITERATION.search(after) else None


def last_command(path: Path) -> str:
    """Return the command lines of the job's last start in note.txt."""
    starts = re.findall(r"with the following command\(s\): *\n((?:(?! \+{4}).+\n)+)", log_end(path))
    return starts[-1] if starts else ""


def last_error(path: Path) -> str:
    """Return the last error message in run.err."""
    text = log_end(path)
    # Under MPI, the launcher's own complaint follows RELION's.
    said = re.findall(r"(?m)^ERROR: *\n(.+)", text) or [line for line in text.splitlines() if line.strip("=- ")]
    return said[-1].strip() if said else ""
