"""Asks PBS Pro, OpenPBS and Torque about the user's jobs. Every command is read-only, and docs/jobs.md lists them."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import ClassVar

from expmonitor.model.states import Job
from expmonitor.remote.schedulers import pbs_replies as replies
from expmonitor.remote.schedulers.client import Client
from expmonitor.remote.ssh.shell import NoAnswer

MAX_RECENT = 500  # of the jobs in the history; older ones are asked about only if a log names them
_BATCH = 1000  # ids in one call of qstat
_SETTLED_SECONDS = 30 * 86400  # after this long, the id of a job that has ended may have been reused
_NO_HISTORY = "not configured to maintain job history"
_UNPARSED = "its reply could not be parsed"
# qstat fails if any one job has ended (35) or is unknown (153), but still prints the others.
_QSTAT = """REPLY=$($T qstat {}); STATUS=$?; printf '%s\\n' "$REPLY"
    case "$STATUS:$REPLY" in 124:*) exit 124;; 35:*|153:*|*job_state*) ;; *) exit $STATUS;; esac"""


class Pbs(Client):
    """Lists the user's job ids with qselect, and asks qstat about those that are not known to have ended."""

    title, program = "PBS", "qstat"
    setup = "export TZ=UTC"  # qstat prints times in the caller's zone
    unconfigured = "pbsconf error"
    _with_tasks: ClassVar[str] = " -T"
    # The options of each form of reply, in the order in which they are tried.
    _forms: ClassVar[Mapping[str, Callable[[str], list[replies.Record] | None]]] = {
        "-f -F json": replies.json_records,
        "-f": replies.text_records,
    }
    _with_history = " -x"  # emptied if the site keeps no history
    _listed: Mapping[str, str] = {}  # PBS's id of each job in the last listing

    def queue(self, known: Mapping[str, Job], now: float) -> list[Job]:
        """Return the jobs that wait or run, and the recent ones whose end is not yet known."""
        wanted = self._listed = self._select(self._with_history)
        if self._with_history and len(wanted) > MAX_RECENT:
            wanted = dict(list(wanted.items())[-MAX_RECENT:]) | self._select("")
        is_settled: dict[str, bool] = {}
        for job in known.values():
            for key in (job.id, job.array):
                is_recent = (job.as_of or 0) > now - _SETTLED_SECONDS
                is_settled[key] = is_settled.get(key, True) and job.has_ended and is_recent
        return self._jobs([whole for key, whole in wanted.items() if not is_settled.get(key)], now)

    def history(self, ids: Collection[str], known: Mapping[str, Job], now: float) -> list[Job] | None:
        """Return those of the jobs that `queue` listed but left out. The others are not the user's, or are gone."""
        return self._jobs([self._listed[key] for key in ids if key in self._listed], now)

    def _select(self, history: str) -> dict[str, str]:
        try:
            reply = self._run(f'$T qselect -u "$(id -un)"{history}{self._with_tasks}')
        except NoAnswer as error:
            if not (history and _NO_HISTORY in (reply := str(error))):
                raise
        if history and _NO_HISTORY in reply:
            self._with_history = ""
            return self._select("")
        if not (ids := replies.selected_ids(reply)) and reply.strip():
            raise NoAnswer(_UNPARSED)
        return ids

    def _jobs(self, ids: Sequence[str], now: float) -> list[Job]:
        batches = (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
        return [job for batch in batches for job in replies.jobs_in(self._records(batch), now)]

    def _records(self, ids: Sequence[str]) -> list[replies.Record]:
        """Return the first form of reply that can be parsed. JSON can be invalid, and old versions have none."""
        operands = f"{' -t' if any('[' in each for each in ids) else ''} {shlex.join(ids)}"
        for options, parse in self._forms.items():
            try:
                reply = self._run(_QSTAT.format(f"{options}{self._with_history}{operands}"))
                records, problem = parse(reply), _UNPARSED
            except NoAnswer as error:
                if "did not answer" in str(error):
                    raise
                records, reply, problem = None, str(error), str(error)
            if self._with_history and not records and (records is not None or _NO_HISTORY in reply):
                self._with_history = ""
                return self._records(ids)
            if records is not None:
                return records
        raise NoAnswer(problem)


class Torque(Pbs):
    """Torque lists ended jobs for a short while without being asked, and its `-x` means XML."""

    title, _with_tasks, _with_history = "Torque", "", ""
    _forms: ClassVar = {"-f -x": replies.xml_records, "-f": replies.text_records}
