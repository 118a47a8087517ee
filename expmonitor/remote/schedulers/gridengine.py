"""Asks Grid Engine about the user's jobs, and parses its replies. docs/jobs.md lists the commands."""

import calendar
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate
from xml.etree.ElementTree import Element

from expmonitor.model.states import Job, Phase
from expmonitor.remote.schedulers.client import (
    Client,
    binary_amount,
    integer,
    parse_xml,
    seconds_in,
    task_numbers,
    valid_ids,
)
from expmonitor.remote.ssh.shell import NoAnswer

MAX_DETAILS = 100  # jobs in one call of qstat -j; the rest wait for the next round
FLUSH_SECONDS = 45  # within which accounting records a job's end; by default it is written every 15 s
_ENDED = "z"  # qstat's letter for a job that has ended
_RESCHEDULED, _KILLED = 25, 100  # values of qacct's `failed`
_SIGKILL = 137
_RECORD_KEYS = "jobnumber|taskid|jobname|hostname|start_time|end_time|failed|exit_status|maxvmem|category|cwd"
_HELD, _DEPENDENT, _IN_ERROR = "hold", "dependency", "error"
_EXPLANATIONS = {
    _HELD: "held until it is released",
    _DEPENDENT: "waiting for another job",
    _IN_ERROR: "it will not start until you clear its error with qmod -cj",
}


class GridEngine(Client):
    """Runs the commands of Grid Engine and its forks, such as Univa's and Altair's."""

    title, program, records_late = "Grid Engine", "qstat", True
    setup = "export TZ=UTC"  # the commands print local times without a zone
    unconfigured = "unable to read qmaster name|set the environment variable SGE_ROOT|cell directory"
    configured_at_login = True  # sites set SGE_ROOT in a login script

    def queue(self, known: Mapping[str, Job], now: float) -> list[Job]:
        """Return the jobs that wait or run, without their paths."""
        clock, _, reply = self._run('date +%s; $T qstat -u "$(id -un)" -s prs -xml -r').partition("\n")
        rows = _document(reply, "job_info").iter("job_list")
        return [job for row in rows for job in _queued(row, integer(clock) or now, now)]

    def details(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs with their folders, their logs and the scheduler's reason why they wait."""
        by_number: dict[str, list[Job]] = defaultdict(list)
        for job in sorted(jobs, key=lambda job: not job.started):
            by_number[job.array or job.id].append(job)
        numbers = valid_ids(by_number)[:MAX_DETAILS]
        home, _, reply = self._run(f'echo "$HOME"; $T qstat -xml -j {",".join(numbers)}').partition("\n")
        # Old versions do not write this reply as valid XML.
        root = Element("") if "<unknown_jobs" in reply[:100] else _document(reply, "detailed_job_info")
        records = {key: each for each in root.iterfind(".//JB_job_number/..") if (key := _number(each)) in numbers}
        logs = {path for key, each in records.items() for path in _named_logs(by_number[key][0], each, home)}
        folders, messages = self._folders(sorted(logs)), _messages(root)
        found = [job for key in numbers if key not in records for job in by_number[key]]
        for key, record in records.items():
            is_folder = [path in folders for path in _named_logs(by_number[key][0], record, home)]
            errors = {each.findtext("JAT_task_number"): each for each in record.iterfind(".//JAT_message_list/..")}
            for job in by_number[key]:
                error = errors.get(job.id.partition("_")[2] or "1", Element("")).findtext(".//QIM_message")
                found.append(_with_reason(_with_logs(job, record, home, is_folder), error, messages.get(key)))
        return found

    def _folders(self, paths: Sequence[str]) -> set[str]:
        """Return the paths that are folders, in which Grid Engine gives a log its default name."""
        if not paths:
            return set()
        reply = self._run(f'for P in {shlex.join(paths)}; do [ -d "$P" ]; echo $?; done')
        return {path for path, status in zip(paths, reply.split(), strict=False) if status == "0"}

    def history(self, ids: Collection[str], known: Mapping[str, Job], now: float) -> list[Job] | None:
        """Return the jobs' accounting records. One call covers all jobs, since each reads the whole accounting file."""
        script = f"""
            command -v qacct >/dev/null || {{ echo 'qacct: No such file'; exit; }}
            {{ $T qacct -o "$(id -un)" -d 90 -j 2>&1; echo "status $?"; }} |
                grep -a -E '^(=====|({_RECORD_KEYS}|status) )|No such file|Permission denied'"""
        reply = self._run(script)
        if "=====" not in reply and re.search("No such file|Permission denied", reply):
            # The file is kept from this host, or else no job has ended yet.
            return [job for key in ids if (job := known.get(key)) and now - (job.as_of or 0) < FLUSH_SECONDS]
        if not reply.endswith("status 0\n"):
            raise NoAnswer("qacct did not answer in time" if reply.endswith("status 124\n") else "qacct failed")
        records = {job.id: job for job in past_jobs(reply, now) if job.id in ids}
        for old in (known[key] for key in ids if key in known):
            if (past := records.get(old.id)) and (past.ended or 0) >= (old.started or 0):
                continue
            records[old.id] = old  # it has not ended, so it is asked about again
            if now - (old.as_of or 0) >= FLUSH_SECONDS:
                del records[old.id]
                if not old.started:  # deleting a pending job leaves no record
                    records[old.id] = replace(old, state=_ENDED, phase=Phase.CANCELLED)
        return list(records.values())


def _document(reply: str, tag: str) -> Element:
    """Parse a reply of qstat, without the jobs' environments. qstat -j reports a failure only in its reply."""
    root = parse_xml(re.sub(r"(?s)<JB_env_list>.*?(?:</JB_env_list>|\Z)", "", reply), "qstat")
    if root.tag != tag:
        raise NoAnswer(root.findtext(".//AN_text", "the reply of qstat is not a list of jobs")[:300])
    return root


def _number(record: Element) -> str:
    if integer(number := record.findtext("JB_job_number", "").strip()) is None:
        raise NoAnswer("the reply of qstat has a job without a number")
    return number


def _queued(row: Element, clock: float, now: float) -> list[Job]:
    """Return the job in a row of qstat, or one for each array task in it. `clock` is the time on the host."""
    number, state = _number(row), row.findtext("state", "")
    job = Job(number, row.findtext("JB_name", ""), state, as_of=now, scheduler="gridengine", phase=_phase(state))
    job = replace(job, time_used=0.0, restarts=int("R" in state or "E" in state))
    if job.phase == Phase.PENDING:
        hold = _HELD if row.find("predecessor_jobs") is None else _DEPENDENT
        reason = _IN_ERROR if "E" in state else hold if "h" in state else ""
        job = replace(job, reason=reason, explanation=_EXPLANATIONS.get(reason, ""))
    elif started := _time(row.findtext("JAT_start_time", "")):
        node = row.findtext("queue_name", "").partition("@")[2]
        job = replace(job, node=node, started=started, time_used=max(0.0, clock - started))
    if limit := _duration(row.findtext("hard_request[@name='h_rt']", "")):
        job = replace(job, time_left=max(0.0, limit - (job.time_used or 0)))
    if not (listed := row.findtext("tasks")):
        return [replace(job, raw_id=number)]
    if not (tasks := task_numbers(listed)):
        raise NoAnswer(f"the list of job {number}'s tasks in the reply of qstat is malformed or too long")
    return [replace(job, id=f"{number}_{task}") for task in tasks]


def _phase(state: str) -> Phase:
    """Return the meaning of a state such as hqw, in which each letter is a flag."""
    if "q" in state or "E" in state:
        return Phase.PENDING
    flags = (("d", Phase.COMPLETING), ("sSTNP", Phase.SUSPENDED), ("r", Phase.RUNNING), ("t", Phase.STARTING))
    return next((phase for letters, phase in flags if set(letters) & set(state)), Phase.WAITING)


def _messages(root: Element) -> dict[str, str]:
    """Return the scheduler's first message about each job. Most sites have these turned off."""
    messages = reversed(root.findall(".//MES_message/.."))
    return {job.text or "": each.findtext("MES_message", "") for each in messages for job in each.iter("ULNG_value")}


def _with_reason(job: Job, error: str | None, message: str | None) -> Job:
    if job.reason == _IN_ERROR and error:
        code = re.search(r"exit_status of job start = (\d{1,3})", error)
        return replace(job, reason=error.rpartition("]: ")[2][:300], exit_code=int(code[1]) if code else None)
    return replace(job, reason=message[:300]) if message and job.phase == Phase.PENDING and not job.reason else job


def _named_logs(job: Job, record: Element, home: str) -> list[str]:
    """Return the file or folder that the job names for its output, and that for its errors."""
    number, _, task = job.id.partition("_")
    values = {"HOME": home, "USER": record.findtext("JB_owner", ""), "HOSTNAME": job.node}
    values |= {"JOB_ID": number, "JOB_NAME": job.name, "TASK_ID": task or "0"}
    paths = (record.findtext(f"JB_{stream}_path_list//PN_path", "") for stream in ("stdout", "stderr"))
    paths = (re.sub(r"^~(?=/|$)", "$HOME", path) for path in paths)
    paths = (re.sub(rf"\$({'|'.join(values)})", lambda found: values[found[1]], path) for path in paths)
    return [posixpath.join(record.findtext("JB_cwd") or home, path) for path in paths]


def _with_logs(job: Job, record: Element, home: str, is_folder: Sequence[bool]) -> Job:
    output, errors = (
        posixpath.join(path, f"{job.name}.{letter}{job.id.replace('_', '.')}") if folder or path.endswith("/") else path
        for path, letter, folder in zip(_named_logs(job, record, home), "oe", is_folder, strict=True)
    )
    errors = output if record.findtext("JB_merge_stderr") == "true" else errors
    return replace(job, work_dir=record.findtext("JB_cwd") or home, output=output, error_output=errors)


def past_jobs(reply: str, now: float) -> list[Job]:
    """Parse the reply of `qacct -j` into a job for each attempt, oldest first, except those that were rescheduled."""
    jobs = []
    for record in re.split(r"(?m)^=====+$", reply):
        fields = defaultdict(str, ((key, value.strip()) for key, value in re.findall(r"(?m)^(\w+) +(.*)", record)))
        failed, code = (integer(fields[key].partition(" ")[0]) for key in ("failed", "exit_status"))
        number, task = fields["jobnumber"], fields["taskid"]
        if not number or failed == _RESCHEDULED:
            continue
        if failed is None or code is None:
            raise NoAnswer("the reply of qacct has a record without an exit status")
        started, ended = _time(fields["start_time"]), _time(fields["end_time"])
        used = ended - started if started and ended else None
        job = Job(f"{number}_{task}" if integer(task) else number, fields["jobname"], _ENDED, scheduler="gridengine")
        job = replace(job, node=fields["hostname"], work_dir=fields["cwd"], started=started, ended=ended, as_of=now)
        job = replace(job, phase=_ending(fields, failed, code, used or 0), time_used=used)
        reason = fields["failed"].partition(":")[2].strip() if job.phase == Phase.FAILED and failed != _KILLED else ""
        jobs.append(replace(job, reason=reason, exit_code=None if failed and not code else code))
    return jobs


def _ending(fields: Mapping[str, str], failed: int, code: int, used: float) -> Phase:
    """Return how a job ended. One code stands for several limits, so its use is compared with its requests."""
    if not failed:
        return Phase.FAILED if code else Phase.COMPLETED
    requests, why = dict(re.findall(r"(h_rt|h_vmem)=([^,\s]+)", fields["category"])), fields["failed"]
    if "limit" not in why and (failed, code) != (_KILLED, _SIGKILL):
        return Phase.FAILED
    if 0 < _duration(requests.get("h_rt", "")) <= used:
        return Phase.TIME_LIMIT
    if 0 < (binary_amount(requests.get("h_vmem", "")) or 0) <= (binary_amount(fields["maxvmem"]) or 0):
        return Phase.OUT_OF_MEMORY
    if "limit" not in why:
        return Phase.CANCELLED
    return Phase.TIME_LIMIT if re.search("_rt|_cpu", why) else Phase.OUT_OF_MEMORY


def _duration(text: str) -> float:
    return integer(text) or seconds_in(text) or 0


def _time(text: str) -> float | None:
    """Parse a time in UTC, written as in ISO 8601, as by ctime, or with the month first as by Univa's qacct."""
    with suppress(ValueError, OverflowError):
        if text[:1].isalpha():
            return calendar.timegm(parts) if (parts := parsedate(text)) else None
        iso = re.sub(r"^(\d\d)/(\d\d)/(\d{4})", r"\3-\1-\2", text)
        return datetime.fromisoformat(iso).replace(tzinfo=UTC).timestamp()
    return None
