"""Asks LSF about the user's jobs with one read-only command, and parses its reply."""

import json
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from expmonitor.model.job_verdict import lsf_ending
from expmonitor.model.states import Job, Phase
from expmonitor.remote.schedulers.client import Client, integer, seconds_in, utc_time
from expmonitor.remote.ssh.shell import NoAnswer

_FIELDS = (
    "jobid jobindex job_name stat queue pend_reason exit_code exit_reason submit_time start_time finish_time run_time"
    " runtimelimit exec_host sub_cwd exec_cwd output_file error_file"
)
_PHASES = {
    **dict.fromkeys(("PEND", "PSUSP", "WAIT"), Phase.PENDING),
    **dict.fromkeys(("USUSP", "SSUSP"), Phase.SUSPENDED),
    "PROV": Phase.STARTING,
    "RUN": Phase.RUNNING,
    "DONE": Phase.COMPLETED,
}
_NO_JOBS = re.compile(r"No (\w+ )?job found")


class Lsf(Client):
    """Runs bjobs, which also lists the jobs that ended lately. An older job's ending comes from its log."""

    title, program = "LSF", "bjobs"
    setup = "export TZ=UTC LSB_DISPLAY_YEAR=Y"
    unconfigured = r"lsf\.conf"

    def queue(self, known: Mapping[str, Job], now: float) -> list[Job]:
        """Return the jobs that wait or run, and those that ended within LSF's clean period, usually an hour."""
        try:
            home, _, reply = self._run(f'printf "%s\\n" "$HOME"; $T bjobs -a -json -o "{_FIELDS}"').partition("\n")
        except NoAnswer as error:
            if _NO_JOBS.match(str(error)):
                return []
            raise
        if not reply.strip() or _NO_JOBS.match(reply):
            return []
        try:
            document = json.loads(reply[reply.index("{") :], strict=False, parse_int=str, parse_float=str)
            records = document.get("RECORDS", ()) if document.get("JOBS") == "0" else document["RECORDS"]
            return [_job(defaultdict(str, record), home, now) for record in records if "ERROR" not in record]
        except (ValueError, TypeError, KeyError, AttributeError):
            raise NoAnswer("its reply could not be parsed") from None

    def history(self, ids: Collection[str], known: Mapping[str, Job], now: float) -> None:
        """Return None, since bhist would scan the cluster's event files."""


def _job(record: Mapping[str, str], home: str, now: float) -> Job:
    number, state = str(int(record["JOBID"])), record["STAT"]
    name, *in_name = re.split(r"\[(\d+)\]$", record["JOB_NAME"])
    task = integer(record["JOBINDEX"] or "".join(in_name)) or 0
    key = f"{number}_{task}" if task else number
    work_dir = re.sub(r"^\$HOME\b", lambda _: home, record["EXEC_CWD"] or record["SUB_CWD"])
    output, errors = (_log_path(record[field], work_dir, number, task) for field in ("OUTPUT_FILE", "ERROR_FILE"))
    job = Job(
        key,
        name if task else record["JOB_NAME"],
        state,
        " ".join((record["EXIT_REASON"] or record["PEND_REASON"]).split()).rstrip(";"),
        ",".join(dict.fromkeys(host.rpartition("*")[2] for host in record["EXEC_HOST"].split(":"))),
        time_used=_seconds(record["RUN_TIME"]),
        as_of=now,
        output=output,
        error_output=errors or output,
        work_dir=work_dir,
        raw_id=key,
        scheduler="lsf",
        phase=_PHASES.get(state, Phase.WAITING),
    )
    if job.phase != Phase.PENDING:
        job = replace(job, started=_time(record["START_TIME"], now))
    if state == "EXIT":
        job = replace(job, phase=lsf_ending(job.reason), exit_code=integer(record["EXIT_CODE"]))
    if job.has_ended:  # Until then, the finish time is a forecast.
        return replace(job, ended=_time(record["FINISH_TIME"], now), exit_code=0 if state == "DONE" else job.exit_code)
    limit = _seconds(record["RUNTIMELIMIT"])
    return replace(job, time_left=max(0.0, limit - (job.time_used or 0))) if limit else job


def _log_path(path: str, work_dir: str, number: str, task: int) -> str:
    """Return the whole path of a log, or an empty string if the job named none or only a folder."""
    path = path.replace("%J", number).replace("%I", str(task))
    return posixpath.join(work_dir, path) if posixpath.basename(path) else ""


def _seconds(text: str) -> float | None:
    """Parse 00:10:00, `600 second(s)`, or a number of minutes such as 10.0, which a host's name may follow."""
    if found := re.fullmatch(r"(\d{1,12}(?:\.\d+)?)( second\(s\))?(?:/.*| min.*)?", text):
        return float(found[1]) * (1 if found[2] else 60)
    return seconds_in(text.partition("/")[0])


def _time(text: str, now: float) -> float | None:
    """Parse a time such as `Dec 28 19:56 L`. Without a year, it is the latest such time that is not in the future."""
    if not (found := re.match(r"(\w{3} +\d+ [\d:]+)(?: (\d{4}))?", text)):
        return None
    this_year = time.gmtime(now).tm_year
    times = (utc_time(f"{found[1]} {found[2] or year}") for year in (this_year + 1, this_year, this_year - 1))
    return next((each for each in times if each and (found[2] or each < now + 86400)), None)
