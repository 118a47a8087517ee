"""Slurm's replies: recorded ones, and those that a one-node cluster cannot be made to give."""

import re

import pytest
from support import sample

from expmonitor.model.job_verdict import job_verdict
from expmonitor.model.states import Job, State, Verdict
from expmonitor.remote.schedulers.client import seconds_in
from expmonitor.remote.schedulers.slurm_replies import HISTORY_FIELDS, interpreted, log_paths, past_jobs, queued_jobs


def recorded(name):
    return sample(f"slurm/replies/{name}.txt").read_text()


def queue(text):
    return {job.id: job for job in queued_jobs(text.replace("\n", "|\n"), "|", 5.0)}


def test_the_recorded_queue():
    jobs = queue(recorded("4-pending-reasons/squeue-O"))
    assert (jobs["1_1"].state, jobs["1_1"].exit_code, jobs["1_1"].time_used, jobs["1_1"].raw_id) == (
        "FAILED",
        1,
        138,
        "4",
    )
    assert job_verdict(jobs["1_7"], None) == (
        State.WAITING,
        "Job 1_7 was requeued, and waits (Resources).",
        "requeued",
        True,
    )
    assert (jobs["13"].reason, jobs["13"].time_left, jobs["13"].started) == ("Priority", 86400, None)


def test_the_recorded_paths():
    assert log_paths(recorded("3-requeued/scontrol-show-job"))["1_7"] == ("/data/lab/cluster/proj/slurm-1_7.out",) * 2
    assert "4294967294" not in str(log_paths(recorded("1-held/scontrol-show-job")))


def test_the_recorded_accounts():
    header, *rows = (line.split("|") for line in recorded("7-final/sacct-D-P").splitlines())
    text = "\n".join("|".join(row[header.index(field)] for field in HISTORY_FIELDS) for row in rows)
    jobs = {job.id: job for job in past_jobs(text, "|", 5.0)}
    assert [(jobs[key].state, jobs[key].exit_code) for key in ("1_0", "1_1", "1_4", "1_7", "18", "21")] == [
        *[("COMPLETED", 0), ("FAILED", 1), ("TIMEOUT", None)],
        *[("COMPLETED", 0), ("FAILED", 9), ("CANCELLED", None)],
    ]
    assert re.search("--out runs/lr0.001_seed1$", jobs["1_1"].commands[0])


def test_a_job_past_its_limit_and_one_without():
    jobs = queue(
        "7|7|N/A|a|RUNNING|None|0|0|1:10|1:00|9|69|n1|/p\n8|8|N/A|a|RUNNING|None|0|0|1:10|UNLIMITED|9|NONE|n1|/p\n"
    )
    assert [(job.time_left, job.started, job.ended, job.reason) for job in jobs.values()] == [
        (0, 9, None, ""),
        (None, 9, None, ""),
    ]
    assert list(map(seconds_in, ["0:07", "1:02:03", "2-00:00:01", "INVALID"])) == [7, 3723, 172801, None]


@pytest.mark.parametrize(
    ("text", "code"), [("3:0", 3), ("768", 3), ("0:9", 137), ("9", 137), ("0:0", None), ("", None)]
)
def test_exit_codes_before_and_since_slurm_23_02(text, code):
    assert queue(f"7|7|N/A|a|FAILED|None|0|{text}|1:00|2:00|9|69|n1|/p\n")["7"].exit_code == code


def accounts(*records):
    """Parse records of the form (JobID, JobIDRaw, State, SubmitLine)."""
    lines = (f"{job}|{raw}|a|{state}|0:0|9|69|01:00|n1|/p|{command}" for job, raw, state, command in records)
    return {job.id: job for job in past_jobs("\n".join(lines), "|", 5.0)}


def test_the_revoked_copies_of_a_federated_job_are_left_out():
    running, revoked = (f"7|7|N/A|a|{state}|None|0|0:0|1:00|2:00|9|69|n1|/p\n" for state in ("RUNNING", "REVOKED"))
    assert queue(running + revoked)["7"].state == "RUNNING" and not queue(revoked)
    assert accounts(("7", "7", "COMPLETED", ""), ("7", "7", "REVOKED", ""))["7"].state == "COMPLETED"


def test_the_components_of_a_heterogeneous_job_have_the_ids_that_squeue_gives():
    jobs = accounts(
        ("70+0", "70", "TIMEOUT", "sbatch a"),
        ("70+0.batch", "70.batch", "CANCELLED", ""),
        ("70+0.0", "70.0", "CANCELLED", "srun train"),
        ("70+1", "71", "TIMEOUT", "sbatch a"),
        ("70+1.0", "71.0", "CANCELLED", "srun serve"),
    )
    assert {key: (job.state, job.commands) for key, job in jobs.items()} == {
        "70": ("TIMEOUT", ("srun train",)),
        "71": ("TIMEOUT", ("srun serve",)),
    }


def test_a_list_of_tasks_gives_a_job_for_each_task_without_its_own_record():
    jobs = accounts(("7_2", "8", "COMPLETED", ""), ("7_[0-4:2,9-10%2]", "7", "CANCELLED by 1000", ""))
    assert (jobs.pop("7_2").state, list(jobs)) == ("COMPLETED", ["7_0", "7_4", "7_9", "7_10"])
    assert {(job.state, job.raw_id) for job in jobs.values()} == {("CANCELLED", "")}


@pytest.mark.parametrize("listed", ["7_[1,4,1...]", "7_[1,4,1", "7_[0-999999999]", "7_[0-4:0]"])
def test_an_abbreviated_or_absurd_list_of_tasks_is_not_expanded(listed):
    assert list(accounts((listed, "7", "CANCELLED", ""))) == [listed]


def test_padded_numbers_in_a_path():
    reply = "JobId=12 ArrayJobId=9 ArrayTaskId=3 JobName=a\n   StdErr=/p/%4j\n   StdOut=/p/%A_%3a.out\n   Power=\n"
    assert log_paths(reply.replace("%A", "9")) == {"9_3": ("/p/9_003.out", "/p/0012")}


@pytest.mark.parametrize(
    ("word", "state", "detail"),
    [
        ("TIMEOUT", "aborted", "time limit"),
        ("OUT_OF_MEMORY", "failed", "out of memory"),
        ("NODE_FAIL", "failed", "node failure"),
        ("PREEMPTED", "aborted", "preempted"),
        ("SUSPENDED", "waiting", "suspended"),
        ("REQUEUE_HOLD", "waiting", "requeued"),
        ("COMPLETING", "running", ""),
    ],
)
def test_a_jobs_state_as_a_runs(word, state, detail):
    verdict = job_verdict(interpreted(Job("7", state=word)), None)
    assert (verdict.state, verdict.detail) == (state, detail)


def test_a_script_that_ends_well_does_not_hide_its_programs_crash():
    verdict = job_verdict(interpreted(Job("7", state="COMPLETED")), Verdict(State.FAILED, "slurm-7.out: KeyError: 1"))
    assert verdict[:2] == (State.FAILED, "slurm-7.out: KeyError: 1. The script of job 7 exited with 0.")
