"""Grid Engine's replies: recorded ones, and those that the test cluster cannot be made to give."""

import os
import shutil

import pytest
from support import sample

from expmonitor.model.states import Job, Phase
from expmonitor.readers.companions.job_logs import job_id_in
from expmonitor.remote.schedulers import detection, gridengine
from expmonitor.remote.ssh.shell import NoAnswer, Shell


def recorded(name):
    return sample(f"schedulers/gridengine_{name}").read_text()


def answering(*replies):
    """Return a client whose commands print these replies in turn."""
    client, left = gridengine.GridEngine.__new__(gridengine.GridEngine), iter(replies)
    client._run = lambda commands: next(left)
    return client


def test_the_recorded_queue():
    listing, details = recorded("run/replies/qstat_r.xml"), recorded("run/replies/qstat_j.xml")
    client = answering(f"1798873303\n{listing}", f"/home/user\n{details}")
    client._folders = lambda paths: {"/data/user/sweep/logs"}
    jobs = {job.id: job for job in client.details(client.queue({}, 0))}
    assert (jobs["5"].started, jobs["5"].time_used, jobs["5"].time_left) == (1798873278, 25, 3575)
    assert jobs["5"].output == jobs["5"].error_output == "/data/user/sweep/logs/running_with_a_long_name-5.log"
    assert [jobs[f"6_{task}"].phase for task in range(3, 9)] == ["running"] * 2 + ["pending"] * 4
    assert (jobs["6_3"].output, jobs["7"].output) == ("/data/user/sweep/logs/array.o6.3", "/data/user/sweep/held.o7")
    assert "offers only" in jobs["9"].reason and (jobs["11"].phase, jobs["11"].exit_code) == ("pending", 100)
    assert (jobs["13"].phase, jobs["15"].phase, jobs["15"].restarts) == ("suspended", "running", 1)


def test_the_recorded_accounting():
    jobs = {job.id: (job.phase, job.exit_code) for job in gridengine.past_jobs(recorded("run/replies/qacct.txt"), 0)}
    assert jobs == {
        **dict.fromkeys(("1", "6_1"), ("completed", 0)),
        **{key: ("failed", code) for key, code in {"2": 1, "6_2": 3, "11": 100, "12": 1}.items()},
        "3": ("time limit", 137),
        "4": ("cancelled", 137),
    }
    (never,) = gridengine.past_jobs(recorded("run/replies/qacct_never_started.txt"), 0)
    assert (never.phase, never.exit_code, never.reason) == ("failed", None, "opening input/output file")
    assert gridengine.past_jobs(recorded("run/replies/qacct_rerun.txt"), 0) == []


def test_other_versions_and_a_master_that_is_down():
    (job,) = answering("/h\n" + recorded("variants/univa_qstat_j.xml"), "0 1").details([Job("748172", "a")])
    assert job.output == f"{job.work_dir}/output.log" and job.work_dir.endswith("71dd0a0857f6")
    assert answering("/h\n" + recorded("variants/old_unknown_job.xml")).details([Job("1")]) == [Job("1")]
    with pytest.raises(NoAnswer, match="unable to send message to qmaster"):
        answering("/h\n" + recorded("run/replies/qstat_j_down.xml")).details([Job("5")])


def test_a_memory_limit_and_times_with_milliseconds():
    record = (
        "=====\njobnumber 7\ntaskid undefined\nstart_time 06/23/2020 16:07:05.250\nend_time 06/23/2020 16:07:15.250\n"
        "failed 37 : qmaster enforced h_rt, h_cpu, or h_vmem limit\nexit_status 137\n"
        "maxvmem 2.1G\ncategory -l h_rt=60,h_vmem=2G"
    )
    (job,) = gridengine.past_jobs(record, 0)
    assert (job.phase, job.started, job.time_used) == (Phase.OUT_OF_MEMORY, 1592928425.25, 10)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "<job_info><job_list>",
        "<job_info><job_list/></job_info>",
        '<!DOCTYPE job_info [<!ENTITY a "b">]><job_info>&a;</job_info>',
        "<job_info><job_list><JB_job_number>1</JB_job_number><tasks>1-999999999</tasks></job_list></job_info>",
    ],
)
def test_a_bad_listing_is_never_an_empty_queue(reply):
    with pytest.raises(NoAnswer, match="reply of qstat"):
        answering(f"0\n{reply}").queue({}, 0)


def test_a_task_in_a_default_log_name():
    assert [job_id_in(name) for name in ("a.o6.3", "a.e6.1000", "stage_2_48151.out")] == ["6_3", "6_1000", "48151"]


@pytest.mark.skipif(os.name == "nt", reason="it needs sh")
@pytest.mark.parametrize(
    ("programs", "found"),
    [
        ({"squeue": "", "qstat": "pbs_version = 1"}, ["slurm", "pbs"]),
        ({"qstat": "pbs_version = 2022.1.1"}, ["pbs"]),
        ({"qstat": "Version: 6.1.2"}, ["torque"]),
        ({"qstat": "UGE 8.6.4 [-explain a|c|A|E]"}, ["gridengine"]),
        ({"qstat": "a game server browser"}, []),
        ({"bjobs": ""}, ["lsf"]),
    ],
)
def test_schedulers_are_told_apart(tmp_path, monkeypatch, programs, found):
    monkeypatch.setattr(detection, "CLIENTS", dict.fromkeys(("slurm", "pbs", "torque", "lsf", "gridengine")))
    (tmp_path / "grep").symlink_to(shutil.which("grep"))
    for name, says in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{says}'\n")
        (tmp_path / name).chmod(0o755)
    assert list(detection.candidates(Shell(["env", f"PATH={tmp_path}", "/bin/sh", "-s"]), "")) == found
