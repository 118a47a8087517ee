"""Parses the output of squeue, sacct and scontrol into jobs."""

import re
from collections.abc import Sequence
from dataclasses import replace

from expmonitor.model.states import LEFT_THE_QUEUE, Job, Phase
from expmonitor.remote.schedulers.client import binary_amount, integer, seconds_in, task_numbers

# Not STDOUT, which is wrong for an array's tasks and leaves %j as it is.
QUEUE_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "Name", "State", "Reason", "RestartCnt", "exit_code"),
    *("TimeUsed", "TimeLimit", "StartTime", "EndTime", "NodeList", "WorkDir"),
)
HISTORY_FIELDS = (
    *("JobID", "JobIDRaw", "JobName", "State", "ExitCode", "Start", "End"),
    *("Elapsed", "NodeList", "WorkDir", "SubmitLine"),
)
USAGE_FIELDS = ("AllocTRES", "TotalCPU", "TRESUsageInTot")  # of sacct, after HISTORY_FIELDS
STEP_FIELDS = "JobID,MaxRSS,TRESUsageInTot"  # of sstat
_REQUESTED = {"cpu": "cpus", "gres/gpu": "gpus", "mem": "memory_requested"}
_LONGEST_COMMAND = 2000
_REVOKED = "REVOKED"  # a federation's leftover copy of a job that another cluster has started
# A job, an array task (7_3), a list of tasks (7_[4-9]) or a component of a heterogeneous job (7+1); then a step.
_ACCOUNTING_ID = re.compile(r"(\d+(?:[_+]\d+|_\[[^]]*\]?)?)(\.\d+(?:\+\d+)?)?")
_PHASES = {
    **{word: Phase[word] for word in ("PENDING", "COMPLETED", "FAILED", "OUT_OF_MEMORY", "DEADLINE", "PREEMPTED")},
    **dict.fromkeys(("RUNNING", "SIGNALING", "RESIZING"), Phase.RUNNING),
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), Phase.COMPLETING),
    **dict.fromkeys(("SUSPENDED", "STOPPED"), Phase.SUSPENDED),
    **dict.fromkeys(("REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED"), Phase.REQUEUED),
    **dict.fromkeys(("CANCELLED", _REVOKED), Phase.CANCELLED),
    "CONFIGURING": Phase.STARTING,
    "NODE_FAIL": Phase.NODE_FAILED,
    "BOOT_FAIL": Phase.BOOT_FAILED,
    "TIMEOUT": Phase.TIME_LIMIT,
    LEFT_THE_QUEUE: Phase.UNKNOWN,
}
# Explanations by the start of Slurm's reason code; the first match counts.
_REASONS = (
    ("Priority", "other jobs come first"),
    ("Resources", "waiting for free nodes"),
    ("DependencyNeverSatisfied", "it will never start: a job that it depends on did not end as required"),
    ("Dependency", "waiting for another job"),
    ("BeginTime", "its start time has not come"),
    ("JobHeldUser", "held until you release it"),
    ("JobHeldAdmin", "held by an administrator"),
    ("JobHoldMaxRequeue", "held, after too many requeues"),
    ("job.requeued.in.held|launch.failed.requeued.held", "requeued, and held until it is released"),
    ("JobArrayTaskLimit", "its array is at its limit"),
    ("ReqNodeNotAvail|Nodes.required", "a node that it needs is down, drained or reserved"),
    ("NodeDown", "a node that it needs is down"),
    ("Reservation", "waiting for its reservation"),
    ("Licenses", "waiting for a licence"),
    ("PartitionTimeLimit", "it asks for more time than its partition allows"),
    ("PartitionNodeLimit|PartitionConfig", "its partition cannot give what it asks for"),
    ("PartitionDown|PartitionInactive", "its partition is not starting jobs"),
    ("BadConstraints", "no node can meet its constraints"),
    ("InvalidAccount|AccountNotAllowed", "its account is not valid here"),
    ("InvalidQOS|QOSNotAllowed", "its quality of service is not valid here"),
    ("(QOS|Assoc)Max.*PerJob", "it asks for more than one job may have"),
    ("QOS|Max.*PerAccount", "a limit of its quality of service is reached"),
    ("Assoc", "a limit of your account is reached"),
    ("Prolog", "its node is being prepared"),
    ("Cleaning", "its last attempt is being cleared away"),
)


def interpreted(job: Job) -> Job:
    """Return a Slurm job with the phase that its state means, and the explanation of its reason."""
    explanation = next((words for start, words in _REASONS if re.match(start, job.reason)), "") if job.reason else ""
    return replace(job, scheduler="slurm", phase=_PHASES.get(job.state, Phase.WAITING), explanation=explanation)


def queued_jobs(reply: str, mark: str, now: float) -> list[Job]:
    """Parse the reply of `squeue -O`, in which `mark` follows each field."""
    rows = (record.split(mark) for record in reply.split(f"{mark}\n"))
    fields = (dict(zip(QUEUE_FIELDS, row, strict=False)) for row in rows if len(row) >= len(QUEUE_FIELDS))
    return [_queued(each, now) for each in fields if each["State"] != _REVOKED]


def _queued(fields: dict[str, str], now: float) -> Job:
    raw_id, task = fields["JobID"].rpartition("\n")[2].strip(), fields["ArrayTaskID"]
    is_task = task[:1].isdigit()
    job = Job(
        f"{fields['ArrayJobID']}_{task}" if is_task else raw_id,
        fields["Name"],
        fields["State"],
        "" if fields["Reason"] == "None" else fields["Reason"],
        fields["NodeList"],
        time_used=seconds_in(fields["TimeUsed"]),
        as_of=now,
        work_dir=fields["WorkDir"],
        restarts=integer(fields["RestartCnt"]) or 0,
    )
    job = interpreted(job)
    if not is_task or job.node or job.restarts:  # until it starts, a task shares its array's number
        job = replace(job, raw_id=raw_id)
    if job.node and job.state != "PENDING":  # otherwise the start time is only a forecast
        job = replace(job, started=integer(fields["StartTime"]))
    if job.has_ended:
        return replace(job, ended=integer(fields["EndTime"]), exit_code=_exit_code(job, fields["exit_code"]))
    limit = seconds_in(fields["TimeLimit"])
    return job if limit is None else replace(job, time_left=max(0.0, limit - (job.time_used or 0)))


def past_jobs(reply: str, mark: str, now: float) -> list[Job]:
    """Parse the reply of `sacct -P -D`, and give each job the id that squeue uses for it.

    A requeued job is returned once, as its last attempt with the commands of all attempts. Array tasks that never
    started share one record, which becomes a job for each task. If its list cannot be read, it keeps its id, 7_[...].
    """
    jobs: dict[str, Job] = {}
    for row in (line.split(mark) for line in reply.split("\n")):
        fields = dict(zip(HISTORY_FIELDS + USAGE_FIELDS, row, strict=False))
        found = _ACCOUNTING_ID.fullmatch(row[0])
        if not found or "WorkDir" not in fields or fields["State"] == _REVOKED:
            continue
        if not found[2]:
            attempt, earlier = _past(fields, now), jobs.get(found[1])
            is_same = earlier is not None and earlier.state in ("REQUEUED", "PREEMPTED", "NODE_FAIL")
            jobs[found[1]] = replace(attempt, commands=earlier.commands) if earlier and is_same else attempt
        elif (job := jobs.get(found[1])) and (command := fields.get("SubmitLine", "")[:_LONGEST_COMMAND]):
            jobs[found[1]] = replace(job, commands=tuple(dict.fromkeys([*job.commands, command]))[:20])
        if job := jobs.get(found[1]):
            jobs[found[1]] = _with_recorded_usage(job, fields, is_step=bool(found[2]))
    tasks = {key: replace(job, id=key, raw_id="") for job in jobs.values() for key in _listed_tasks(job.id)}
    return list((tasks | {job.id: job for job in jobs.values() if "[" not in job.id}).values())


def _listed_tasks(job_id: str) -> list[str]:
    """Expand an id such as 7_[0-8:2,11%4] into its tasks' ids. Return nothing for the id of a single job."""
    array, bracket, listed = job_id.partition("_[")
    if not bracket:
        return []
    numbers = task_numbers(listed[:-1].partition("%")[0]) if listed.endswith("]") else []
    return [f"{array}_{number}" for number in numbers] or [job_id]


def _past(fields: dict[str, str], now: float) -> Job:
    node = "" if fields["NodeList"] == "None assigned" else fields["NodeList"]
    job = Job(
        fields["JobIDRaw"] if "+" in fields["JobID"] else fields["JobID"],
        fields["JobName"],
        fields["State"].partition(" ")[0],  # "CANCELLED by 1000"
        node=node,
        time_used=seconds_in(fields["Elapsed"]),
        as_of=now,
        work_dir=fields["WorkDir"],
        raw_id=fields["JobIDRaw"],
        started=integer(fields["Start"]) if node else None,
        ended=integer(fields["End"]),
    )
    job = interpreted(job)
    return replace(job, exit_code=_exit_code(job, fields["ExitCode"])) if job.has_ended else job


def _exit_code(job: Job, text: str) -> int | None:
    """Parse STATUS:SIGNAL, or the raw wait status that squeue prints before Slurm 23.02.

    Slurm reports 0 for many jobs that it stopped. That would read as success, so it becomes None.
    """
    first, colon, second = text.partition(":")
    number = integer(first) or 0
    status, signal = (number, integer(second) or 0) if colon else (number >> 8, number & 0x7F)
    code = 128 + signal if signal else status
    return code if code or job.state == "COMPLETED" else None


def log_paths(reply: str) -> dict[str, tuple[str, str]]:
    """Parse the reply of `scontrol show job` into each job's standard output and error paths."""
    paths = {}
    for record in re.split(r"(?m)^(?=JobId=)", reply):
        ids = re.match(r"JobId=(\d+)(?: ArrayJobId=(\d+) ArrayTaskId=(\S+))?", record)
        found = dict(re.findall(r"(?s)\n +(StdOut|StdErr)=(.*?)(?=\n {2,}\w+=|\s*\Z)", record))
        if ids and (ids[3] or "0").isdigit():  # a task range stands for tasks that have not started
            numbers = {"j": ids[1], "A": ids[2] or ids[1], "a": ids[3] or ""}
            output, errors = (_expand_placeholders(found.get(key, ""), numbers) for key in ("StdOut", "StdErr"))
            paths[f"{ids[2]}_{ids[3]}" if ids[3] else ids[1]] = output, errors
    return paths


def _expand_placeholders(path: str, numbers: dict[str, str]) -> str:
    """Fill in padded placeholders such as %3a, which scontrol leaves unexpanded."""
    return re.sub(r"%(\d{1,2})([jAa])", lambda found: numbers[found[2]].zfill(min(10, int(found[1]))), path)


def _amount(text: str) -> float | None:
    """Parse a duration into seconds, or a number with an optional binary prefix such as 12.5G."""
    return seconds_in(text.partition(".")[0]) if ":" in text else binary_amount(text)


def _resources(text: str) -> dict[str, float]:
    """Parse a list of trackable resources, such as cpu=4,mem=16G."""
    pairs = (item.partition("=") for item in text.split(","))
    return {name: amount for name, _, value in pairs if (amount := _amount(value)) is not None}


def _request(text: str) -> dict[str, float]:
    return {_REQUESTED[name]: amount for name, amount in _resources(text).items() if name in _REQUESTED and amount}


def requests(reply: str) -> dict[str, dict[str, float]]:
    """Parse the reply of `scontrol show job` into what each job requested, by its raw id."""
    found = re.findall(r"(?ms)^JobId=(\d+).*?^ +(?:Req)?TRES=(\S*)", reply)
    return {raw_id: _request(text) for raw_id, text in found}


def _with_use(job: Job, cpu_seconds: float | None, memory: float) -> Job:
    """Return the job with its share of the requested CPU time, and with `memory` if that is a new peak."""
    usage = dict(job.usage)
    if cpu_seconds and job.time_used and usage.get("cpus"):
        usage["cpu_percent"] = 100 * cpu_seconds / job.time_used / usage["cpus"]
    if memory > usage.get("memory_peak", 0):
        usage["memory_peak"] = memory
    return replace(job, usage=usage)


def _with_recorded_usage(job: Job, fields: dict[str, str], is_step: bool) -> Job:
    """Add one row of sacct. A job's row has its CPU time, which is complete only once it has ended."""
    if is_step:
        return _with_use(job, None, _resources(fields.get("TRESUsageInTot", "")).get("mem", 0))
    job = replace(job, usage=_request(fields.get("AllocTRES", "")))
    return _with_use(job, _amount(fields.get("TotalCPU", "")) if job.has_ended else None, 0)


def measured_jobs(reply: str, jobs: Sequence[Job]) -> list[Job] | None:
    """Return the jobs with the use that sstat reports for their steps, or None if it lists steps without any."""
    rows = [row for line in reply.splitlines() if len(row := line.split("|")) == 3]
    if rows and not any(_resources(used) for *_, used in rows):
        return None
    measured = []
    for job in jobs:
        own = [row for row in rows if row[0].partition(".")[0] in (job.id, job.raw_id)]
        steps, numbers = [_resources(row[2]) for row in own], [row[0].partition(".")[2] for row in own]
        cpu, memory, gpu = (sum(step.get(name, 0) for step in steps) for name in ("cpu", "mem", "gres/gpuutil"))
        # sstat omits the steps that have ended, so their CPU time would be missing.
        counted = sorted(int(number) for number in numbers if number.isdecimal())
        is_whole = counted == list(range(len(counted)))
        job = _with_use(job, cpu if is_whole else None, max([memory, *(_amount(row[1]) or 0 for row in own)]))
        if job.usage.get("gpus") and any("gres/gpuutil" in step for step in steps):  # Slurm adds up the GPUs.
            job = replace(job, usage={**job.usage, "gpu_percent_now": gpu / job.usage["gpus"]})
        measured.append(job)
    return measured
