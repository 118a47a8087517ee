"""The interface that every scheduler implements, and the running of its commands on a host."""

import calendar
import re
import secrets
import shlex
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from email.utils import parsedate
from typing import ClassVar
from xml.etree import ElementTree

from expmonitor.model.states import Job
from expmonitor.remote.ssh.shell import NoAnswer, Shell

TIMEOUT = 25.0  # seconds for one command
MAX_TASKS = 100_000  # that one record of an array is expanded into
_ID = re.compile(r"\d+(_\d+)?", re.ASCII)
_TIMED_OUT = "124"


class NoScheduler(NoAnswer):
    """The host lacks the scheduler, or has its programs but no cluster configured."""


class Unconfigured(NoScheduler):
    """The scheduler's programs are present, but find no cluster in this environment."""


class Refused(NoAnswer):
    """The server allows no second channel, or no command."""


class Client(ABC):
    """Asks one kind of scheduler about the user's jobs, with read-only commands.

    Every job that it returns has `scheduler` and `phase` set. A method raises NoAnswer if the reply is missing or
    cannot be parsed. Replies can hold a job's environment, so no message may quote one.
    """

    title: ClassVar[str]  # the scheduler's name in messages
    program: ClassVar[str]  # the command whose absence from the PATH calls for a login shell
    setup: ClassVar[str] = ""  # shell commands that run before each query
    unconfigured: ClassVar[str] = ""  # a regular expression for the error of a host that belongs to no cluster
    configured_at_login: ClassVar[bool] = False  # whether that error calls for a login shell
    records_steps: ClassVar[bool] = False  # whether `history` also gives the commands of jobs that are still running
    records_late: ClassVar[bool] = False  # whether a job that has just ended can be in neither queue nor history

    def __init__(self, shell: Shell) -> None:
        self._shell, self._needs_login = shell, False

    @abstractmethod
    def queue(self, known: Mapping[str, Job], now: float) -> list[Job]:
        """Return the jobs that wait, run or have just ended. It is called once a round, with the cached jobs."""

    def details(self, jobs: Sequence[Job]) -> list[Job]:
        """Return newly queued jobs with what `queue` omits, such as log paths. Any left out come again next round."""
        return list(jobs)

    @abstractmethod
    def history(self, ids: Collection[str], known: Mapping[str, Job], now: float) -> list[Job] | None:
        """Return the records of jobs that left the queue or are named by a log, or None if the site keeps none."""

    def measured(self, running: Sequence[Job]) -> list[Job] | None:
        """Return running jobs with their current `usage`, or None if the site does not measure it."""
        return []

    def _run(self, commands: str) -> str:
        script = f"{self.setup}\n{commands}"
        try:
            return run_commands(self._shell, [self.program], script, self.unconfigured, login=self._needs_login)
        except Unconfigured:
            if self._needs_login or not self.configured_at_login:
                raise
        self._needs_login = True
        return self._run(commands)


def run_commands(
    shell: Shell, programs: Iterable[str], commands: str, unconfigured: str = "", *, login: bool = False
) -> str:
    """Run sh commands where one of the programs is on the PATH, and return their output.

    The commands put `$T` before each call of the scheduler, which limits its time. With `login`, they run in a login
    shell even if a program is on the PATH without one.
    """
    mark = f"~{secrets.token_hex(4)}~"
    begin, end, absent = (f"{mark}{word}" for word in ("begin", "end", "absent"))
    is_present = " || ".join(f"command -v {program} >/dev/null" for program in programs)
    inner = f"""
        {is_present} || {{ echo '{absent}'; exit; }}
        LC_ALL=C; export LC_ALL
        T=; if command -v timeout >/dev/null; then T='timeout {TIMEOUT:g}'; fi
        echo '{begin}'; ( {commands}
        ) </dev/null; echo "{end}$?"
    """
    # Sites often put the scheduler on the PATH only in a login shell. That may be csh, so it gets one simple line.
    script = f"""
        EXPMONITOR_ASKS={shlex.quote(inner)}; export EXPMONITOR_ASKS
        if {"false" if login else is_present}; then eval "$EXPMONITOR_ASKS"
        else echo 'exec /bin/sh -c '\\''eval "$EXPMONITOR_ASKS"'\\' | "${{SHELL:-/bin/sh}}" -l; fi
    """
    output, errors = shell.run(script, TIMEOUT + 2)
    found = re.search(rf"(?s){begin}\n(.*){end}(\d+)", output)
    if found and found[2] == "0":
        return found[1]
    if absent in output:
        raise NoScheduler("the host has no scheduler")
    if found and unconfigured and re.search(unconfigured, errors):
        raise Unconfigured("the host's scheduler belongs to no cluster")
    if found and found[2] == _TIMED_OUT:
        raise NoAnswer(f"it did not answer within {TIMEOUT:.0f} s")
    if not found:
        raise Refused("the server allows no commands on this login")
    raise NoAnswer(errors.strip().rpartition("\n")[2][:300].rstrip(".") or f"its exit status was {found[2]}")


def valid_ids(ids: Iterable[str]) -> list[str]:
    """Return only the well-formed job ids, since some come from file names and all go into a shell command."""
    return [each for each in ids if _ID.fullmatch(each)]


class _TreeWithoutEntities(ElementTree.TreeBuilder):
    def doctype(self, *declaration: str | None) -> None:
        raise ElementTree.ParseError("it declares a document type")


def parse_xml(reply: str, program: str) -> ElementTree.Element:
    """Parse a program's untrusted XML, which may not define entities. Raise NoAnswer, quoting none of it."""
    parser = ElementTree.XMLParser(target=_TreeWithoutEntities())
    try:
        # Schedulers copy control characters from names and arguments into their replies, though XML forbids them.
        return ElementTree.fromstring(re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", reply).strip(), parser)
    except ElementTree.ParseError as error:
        raise NoAnswer(f"the reply of {program} is not usable XML ({error})") from None


def task_numbers(listed: str) -> list[int]:
    """Expand a list of array tasks such as 0-8:2,11. Return nothing if it is malformed or too long."""
    tasks: list[int] = []
    for part in listed.split(","):
        if not (found := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", part)):
            return []
        numbers = range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if len(tasks) + len(numbers) > MAX_TASKS:
            return []
        tasks += numbers
    return tasks


def seconds_in(text: str) -> float | None:
    """Parse [[days-]hours:]minutes:seconds. Return None for values such as UNLIMITED and INVALID."""
    if not (found := re.fullmatch(r"(?:(?:(\d{1,6})-)?(\d{1,6}):)?(\d{1,6}):(\d\d)", text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
    return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)


def integer(text: str) -> int | None:
    """Parse a whole number without a sign. Return None for any other text."""
    return int(text) if re.fullmatch(r"[0-9]{1,18}", text) else None


def binary_amount(text: str) -> float | None:
    """Parse a number with an optional binary prefix, such as 12.5G or 300MB. Return None for any other text."""
    found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?)([KMGTP]?)B?", text.upper())
    return float(found[1]) * (1 << 10 * " KMGTP".index(found[2] or " ")) if found else None


def utc_time(text: str) -> float | None:
    """Parse a Unix time, or a date such as `Wed Jul 23 15:35:36 2025` in UTC. Return None for any other text."""
    try:
        return integer(text) or calendar.timegm(parsedate(text) or ())
    except (ValueError, OverflowError):
        return None
