"""Parses the replies of PBS and Torque into jobs. Of a job's environment, only the working folder is kept."""

import json
import posixpath
import re
from dataclasses import replace

from expmonitor.model.states import Job, Phase
from expmonitor.remote.schedulers.client import integer, parse_xml, seconds_in, utc_time
from expmonitor.remote.ssh.shell import NoAnswer

Record = dict[str, str]  # a job's attributes by their names in the text form, such as Resource_List.walltime

_ID = re.compile(r"(\d{1,18})(?:\[(\d{0,9})\]|-(\d{1,9}))?(?:[.@][\w.@:-]*)?", re.ASCII)
_WORK_DIR = re.compile(r"(?:^|(?<!\\),)PBS_O_WORKDIR=((?:\\.|[^,\n])*)")
_QUEUED = {
    **dict.fromkeys("QHW", Phase.PENDING),
    **dict.fromkeys("RB", Phase.RUNNING),
    **dict.fromkeys("SU", Phase.SUSPENDED),
    "E": Phase.COMPLETING,
}
_ENDED = ("F", "X", "C")
_WAITS = {"H": "held", "W": "its start time has not come", "M": "moved to another server"}
# The resource that a job exceeded, by its exit status. Torque, whose ended state is C, has its own numbers.
_EXCEEDED = {"-29": "walltime", "-28": "cput", "-27": "mem", "-26": "vmem"}
_EXCEEDED_IN_TORQUE = {"-11": "walltime", "-12": "cput", "-10": "mem"}
_LIMITS = dict.fromkeys(("walltime", "cput"), Phase.TIME_LIMIT) | dict.fromkeys(("mem", "vmem"), Phase.OUT_OF_MEMORY)
_SUBSTATES = {"91": Phase.CANCELLED, "92": Phase.COMPLETED, "93": Phase.FAILED}
_SIGNALLED = 256  # plus the signal's number
_SIGTERM = 15


def selected_ids(reply: str) -> dict[str, str]:
    """Parse the reply of qselect into PBS's id of each job, oldest first. An array gives way to its listed tasks."""
    found = sorted(filter(None, map(_ID.fullmatch, reply.splitlines())), key=lambda each: int(each[1]))
    arrays = {each[1] for each in found if each[2]}
    return {_job_id(each[0]): each[0] for each in found if each[2] or each[1] not in arrays}


def _job_id(whole: str) -> str:
    """Return 7 for 7.server and 7[].server, 7_3 for 7[3].server, and an empty string for anything else."""
    found = _ID.fullmatch(whole)
    return "_".join(filter(None, found.groups())) if found else ""


def json_records(reply: str) -> list[Record] | None:
    """Parse the reply of `qstat -f -F json`, or return None if it is invalid."""
    try:
        document = json.loads(reply[reply.index("{") :], strict=False, parse_int=str, parse_float=str)
        jobs = document.get("Jobs", {}) if "pbs_version" in document else document["Jobs"]
        return _complete([_flattened(job) | {"Job_Id": key} for key, job in jobs.items()])
    except (ValueError, AttributeError, KeyError):
        return None


def _flattened(job: dict[str, object]) -> Record:
    groups = {key: value for key, value in job.items() if isinstance(value, dict)}
    nested = {f"{key}.{name}": str(value) for key, group in groups.items() for name, value in group.items()}
    return nested | {key: str(value) for key, value in job.items() if key not in groups}


def text_records(reply: str) -> list[Record] | None:
    """Parse the reply of `qstat -f`, in which long values are wrapped, or return None if it is something else."""
    records = []
    for text in re.split(r"(?m)^Job Id: *(?=\d)", re.sub(r"\n(\t| {8})", "", reply))[1:]:
        whole, *fields = re.split(r"\n {4}([\w.]+) = ", text)
        pairs = list(zip(fields[::2], map(str.strip, fields[1::2]), strict=True))
        records.append(dict(reversed(pairs)) | {"Job_Id": whole.strip()})  # a variable may hold an attribute's text
    return _complete(records) if records or not reply.strip() else None


def xml_records(reply: str) -> list[Record] | None:
    """Parse the reply of Torque's `qstat -x`, which may be several documents, or return None if it is invalid."""
    try:
        root = parse_xml(f"<all>{re.sub(r'<[?]xml.*?>', '', reply)}</all>", "qstat")
    except NoAnswer:
        return None
    jobs = (
        {field.tag: {each.tag: each.text or "" for each in field} or field.text or "" for field in job}
        for job in root.iter("Job")
    )
    return _complete([_flattened(dict(job)) for job in jobs]) if len(root) or not reply.strip() else None


def _complete(records: list[Record]) -> list[Record] | None:
    """Return the records if each has an id and a state, since a job that is left out would seem to have ended."""
    return records if all(_job_id(each.get("Job_Id", "")) and each.get("job_state") for each in records) else None


def jobs_in(records: list[Record], now: float) -> list[Job]:
    """Return a job for each record, except that of an array whose tasks are there."""
    jobs = [_job(record, now) for record in records]
    arrays = {job.array for job in jobs}
    return [job for job in jobs if job.id not in arrays]


def _job(record: Record, now: float) -> Job:
    def field(*names: str) -> str:
        return next(filter(None, map(record.get, names)), "")

    state, key, in_text = field("job_state"), _job_id(field("Job_Id")), _WORK_DIR.search(field("Variable_List"))
    work_dir = field("Variable_List.PBS_O_WORKDIR", "init_work_dir") or (in_text[1] if in_text else "")
    output, errors = _log_paths(record, key)
    job = Job(
        key,
        field("Job_Name"),
        state,
        # The comment of a job that has started repeats its start and its nodes.
        re.sub(r"(?s)^Job run at .*?( and (finished$)?|$)", "", field("comment")) or _WAITS.get(state, ""),
        time_used=seconds_in(field("resources_used.walltime")),
        as_of=now,
        output=output,
        error_output=errors,
        work_dir=work_dir.replace("\\,", ","),
        raw_id=key,
        scheduler="pbs",
        phase=_QUEUED.get(state, Phase.WAITING),
    )
    started, attempts = utc_time(field("stime", "start_time")), integer(field("run_count", "start_count")) or 0
    if job.phase == Phase.PENDING:
        job = replace(job, restarts=attempts if started else 0)
    else:
        nodes = dict.fromkeys(host.partition("/")[0] for host in field("exec_host").split("+"))
        job = replace(job, started=started, node=",".join(nodes), restarts=max(0, attempts - 1))
    limit = seconds_in(field("Resource_List.walltime"))
    if state not in _ENDED:
        return replace(job, time_left=None if limit is None else max(0.0, limit - (job.time_used or 0)))
    ended = utc_time(field("obittime", "comp_time", "mtime"))
    return _ended(replace(job, ended=ended), field("Exit_status", "exit_status"), field("substate"), limit)


def _ended(job: Job, status: str, substate: str, limit: float | None) -> Job:
    """Return an ended job with its phase and exit code. A negative code is PBS's own, such as -29 for the walltime."""
    code = int(status) if re.fullmatch(r"-?[0-9]{1,9}", status) else None
    exceeded = (_EXCEEDED_IN_TORQUE if job.state == "C" else _EXCEEDED).get(status)
    signal = code - _SIGNALLED if code and code > _SIGNALLED else 0
    if by_limit := _LIMITS.get(exceeded or job.reason.removeprefix("exceeded resource ")):
        phase = by_limit
    elif signal and limit and (job.time_used or 0) >= limit:  # Older versions report only the signal.
        phase = Phase.TIME_LIMIT
    elif signal == _SIGTERM or _SUBSTATES.get(substate) == Phase.CANCELLED:
        phase = Phase.CANCELLED
    elif code is None:  # An ended task may have lost its details. Any other job without a start was deleted.
        phase = _SUBSTATES.get(substate, Phase.UNKNOWN if job.started or job.state == "X" else Phase.CANCELLED)
    else:
        phase = Phase.FAILED if code else Phase.COMPLETED
    return replace(job, phase=phase, exit_code=128 + signal if signal else code)


def _log_paths(record: Record, key: str) -> tuple[str, str]:
    """Return the paths of a job's output and errors without their host. A folder gives an empty string."""
    task = key.partition("_")[2]
    paths = []
    for name, suffix in (("Output_Path", "o"), ("Error_Path", "e")):
        path = re.sub(r"^[^/]*:", "", record.get(name, "")).replace("^array_index^", task)
        if posixpath.basename(path) == f"{record.get('Job_Name')}.{suffix}":  # Torque adds the id when the job starts.
            path += key.replace("_", "-")
        paths.append("" if path.endswith("/") else path)
    output, errors = paths
    return {"oe": (output, output), "eo": (errors, errors)}.get(record.get("Join_Path", ""), (output, errors))
