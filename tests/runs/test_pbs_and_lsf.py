"""PBS, Torque and LSF, through stand-in programs that replay replies."""

import json
import logging
import re
import time

import pytest
from support import sample
from support.specimens import lay_down
from support.sshd import Sshd

from expmonitor.remote.schedulers import pbs

TABLE = b"step,loss\n1,2\n2,1\n"
SECRET = "hunter2hunter2"
NO_HISTORY = "qstat: PBS is not configured to maintain job history"
PBS, TORQUE = "pbs_version = 23.06.06", "Version: 6.1.2"


class StandIns:
    """Programs that answer by the first pattern that fits their arguments, and record each call."""

    def __init__(self, folder):
        self.folder, self.prefix = folder, ""
        folder.mkdir()

    def answer(self, program, replies):
        """A reply is its output, or a tuple of output, errors and exit status."""
        cases = ""
        for number, (pattern, reply) in enumerate(replies.items()):
            output, errors, status = (reply, "", 0) if isinstance(reply, str) else reply
            (file := self.folder / f"{program}.{number}").write_text(output)
            cases += f"{pattern}) cat {file}; printf '{errors}' >&2; exit {status};;\n"
        script = f'#!/bin/sh\necho "{program} $*" >>{self.folder}/calls\ncase "$*" in\n{cases}esac\nexit 2\n'
        (self.folder / program).write_text(script)
        (self.folder / program).chmod(0o755)

    def pbs(self, ids, replies, version=PBS):
        self.answer("qselect", {"*": "".join(f"{each}\n" for each in ids)})
        self.answer("qstat", {"--version": version} | replies)

    def calls(self, program):
        return [line for line in (self.folder / "calls").read_text().splitlines() if line.startswith(program)]


@pytest.fixture(params=["local", "ssh"])
def cluster(request, tmp_path, monkeypatch, closing):
    found = StandIns(tmp_path / "bin")
    # A Slurm that is installed on this machine belongs to no cluster here.
    found.answer("squeue", {"*": ("", "Could not establish a configuration source", 1)})
    path = f"{found.folder}:/usr/bin:/bin"
    if request.param == "local":
        monkeypatch.setenv("PATH", path)
    else:
        server = closing(Sshd(tmp_path / "sshd", f'SetEnv "PATH={path}" "HOME={tmp_path}"'))
        monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
        found.prefix = "cluster:"
    return found


@pytest.fixture
def ask(cli, cluster, runs):
    def jobs(note=""):
        found = cli("list", "--jobs", "--json", f"{cluster.prefix}{runs}")
        assert found.status == 0
        assert note in found.err if note else not found.err
        return {job["id"]: job for job in found.json}

    lay_down(runs, {"a/metrics.csv": TABLE, "b/metrics.csv": TABLE})
    return jobs


def columns(jobs, *keys):
    return {key: tuple(job[each] for each in keys) for key, job in jobs.items()}


def pbs_job(state, folder="/data", **fields):
    job = {"Job_Name": "fit", "job_state": state, "Resource_List": {"walltime": "01:00:00"}}
    if state not in "QH":
        began = time.asctime(time.gmtime(time.time() - 600))
        job |= {"stime": began, "exec_host": "n1/0*2+n2/0", "resources_used": {"walltime": "00:10:00"}}
    return job | {"Variable_List": {"KEY": SECRET, "PBS_O_WORKDIR": str(folder)}} | fields


def as_json(jobs):
    return json.dumps({"pbs_version": "23.06.06"} | ({"Jobs": jobs} if jobs else {}))


def as_text(jobs):
    lines = []
    for key, job in jobs.items():
        lines.append(f"Job Id: {key}")
        for name, value in job.items():
            if name == "Variable_List":
                value = "F=() {\n}," + ",".join(map("=".join, value.items()))
            pairs = {f"{name}.{k}": v for k, v in value.items()} if isinstance(value, dict) else {name: value}
            lines += ("    {} = {}".format(k, re.sub(r"(.{30})(?=.)", "\\1\n\t", str(v))) for k, v in pairs.items())
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("form", ["json", "invalid json", "no json", "no history"])
def test_pbs(cli, cluster, ask, runs, tmp_path, caplog, form):
    caplog.set_level(logging.DEBUG)
    jobs = {
        "11.s": pbs_job("R", runs, Output_Path=f"login:{runs}/a/train.txt", Join_Path="oe"),
        "12.s": pbs_job("F", runs / "b", Exit_status=-29, substate=93),
        "13.s": pbs_job("Q", comment="Not Running: Insufficient amount of resource: ngpus"),
        "14[].s": pbs_job("B"),
        "14[1].s": pbs_job("X", Exit_status=0, Output_Path="login:/data/fit.o14.^array_index^"),
        "14[2].s": pbs_job("X", Exit_status=3),
        "15.s": pbs_job("F", Exit_status=271, substate=91),
    }
    replies = {
        "json": {"*json*-x*": (as_json(jobs), "qstat: Unknown Job Id 9.s", 153)},
        "invalid json": {"*json*": as_json(jobs).replace(f'"{SECRET}"', "005"), "*": as_text(jobs)},
        "no json": {"*json*": ("", "qstat: invalid option -- F", 2), "*": as_text(jobs)},
        "no history": {"*-x*": (as_json({}), NO_HISTORY, 1), "*json*": as_json(jobs)},
    }
    cluster.pbs(jobs, replies[form])
    (runs / "a/train.txt").write_text("hello\n")
    found = ask()
    assert columns(found, "state", "run_state", "exit_code", "time_left") == {
        "11": ("R", "running", None, 3000),
        "12": ("F", "aborted", -29, None),
        "13": ("Q", "waiting", None, 3600),
        "14_1": ("X", "finished", 0, None),
        "14_2": ("X", "failed", 3, None),
        "15": ("F", "aborted", 143, None),
    }
    assert (found["11"]["node"], found["11"]["error_output"]) == ("n1,n2", f"{runs}/a/train.txt")
    assert (found["13"]["reason"], found["14_1"]["output"]) == (jobs["13.s"]["comment"], "/data/fit.o14.1")
    listed = cli("list", "--json", f"{cluster.prefix}{runs}").json
    assert [(run["state"], run["job"]["id"], run["job"]["scheduler"]) for run in listed] == [
        ("running", "11", "pbs"),
        ("aborted", "12", "pbs"),
    ]
    assert cluster.calls("qstat")[-1].endswith(" 11.s 13.s")  # not those that have ended
    stored = [path.read_text() for path in tmp_path.rglob("jobs.json")]
    assert stored
    assert SECRET not in "".join([*stored, caplog.text])


def test_pbs_without_history_or_jobs(cluster, ask):
    cluster.pbs([], {})
    cluster.answer("qselect", {"*-x*": ("", NO_HISTORY, 1), "*": ""})
    assert ask() == {}
    assert cluster.calls("qstat") == ["qstat --version"]  # with no ids, it would list everyone's jobs


def test_of_a_long_history_only_recent_jobs_and_those_with_logs_are_asked_about(cluster, ask, runs, monkeypatch):
    monkeypatch.setattr(pbs, "MAX_RECENT", 1)
    cluster.pbs([], {"*": as_json({"1.s": pbs_job("R")})})
    cluster.answer("qselect", {"*-x*": "1.s\n2.s\n3.s\n4.s\n", "*": "1.s\n"})
    lay_down(runs, {"a/fit.o2": b"hello\n", "b/fit.o77": b"hello\n"})
    ask()
    assert [call.partition("-x ")[2] for call in cluster.calls("qstat -f")] == ["4.s 1.s", "2.s"]


def test_torque(cluster, ask):
    def job(key, state, rest=""):
        return f"<Job><Job_Id>{key}.s</Job_Id><Job_Name>fit</Job_Name><job_state>{state}</job_state>{rest}</Job>"

    ended = job("7[1]", "C", "<exit_status>-11</exit_status>") + job("7[2]", "C", "<exit_status>271</exit_status>")
    queued = job("8", "Q", "<Output_Path>login:/data/fit.o</Output_Path>")
    reply = "".join(f'<?xml version="1.0"?>\n<Data>{each}</Data>\n' for each in (ended, queued))
    cluster.pbs(["7[].s", "8.s"], {"*-x*-t*": reply}, TORQUE)
    assert columns(ask(), "evidence", "output") == {
        "7_1": ("Job 7_1 reached its time limit.", None),
        "7_2": ("Job 7_2 was cancelled.", None),
        "8": ("Job 8 is pending.", "/data/fit.o8"),
    }


def test_the_log_says_why_pbs_sent_a_signal(cluster, ask, runs):
    cluster.pbs(["7.s"], {"*": as_json({"7.s": pbs_job("F", runs, Exit_status=271)})})
    (runs / "a/fit.e7").write_text("=>> PBS: job killed: mem 9kb exceeded limit 8kb\n")
    job = ask()["7"]
    assert (job["run_state"], job["runs"]) == ("failed", [f"{cluster.prefix}{runs}/a"])


def lsf_job(key, state, **fields):
    began = time.strftime("%b %d %H:%M", time.gmtime(time.time() - 600))
    job = {"JOBID": key, "JOBINDEX": "0", "JOB_NAME": "fit", "STAT": state, "START_TIME": began, "SUB_CWD": "$HOME/x"}
    return job | {"RUN_TIME": "600 second(s)", "RUNTIMELIMIT": "60.0"} | fields


def test_lsf(cli, cluster, ask, runs):
    records = [
        lsf_job("11", "RUN", EXEC_CWD=str(runs), OUTPUT_FILE="a/%J_%I.txt", JOBINDEX="2", EXEC_HOST="4*n1:n2:n2"),
        lsf_job("12", "EXIT", SUB_CWD=f"{runs}/b", EXIT_CODE="140", EXIT_REASON="TERM_RUNLIMIT: job killed"),
        lsf_job("13", "PEND", PEND_REASON="Job dependency condition not satisfied;", RUN_TIME="0 second(s)"),
        lsf_job("14", "DONE"),
        lsf_job("15", "SSUSP", RUNTIMELIMIT="00:20:00"),
    ]
    cluster.answer("bjobs", {"*": json.dumps({"JOBS": 5, "RECORDS": records})})
    (runs / "a/11_2.txt").write_text("hello\n")
    found = ask()
    assert columns(found, "state", "run_state", "exit_code", "time_left") == {
        "11_2": ("RUN", "running", None, 3000),
        "12": ("EXIT", "aborted", 140, None),
        "13": ("PEND", "waiting", None, 3600),
        "14": ("DONE", "finished", 0, None),
        "15": ("SSUSP", "waiting", None, 600),
    }
    assert (found["11_2"]["node"], found["13"]["reason"]) == ("n1,n2", "Job dependency condition not satisfied")
    listed = cli("list", "--json", f"{cluster.prefix}{runs}").json
    assert [(run["state"], run["job"]["id"], run["job"]["scheduler"]) for run in listed] == [
        ("running", "11_2", "lsf"),
        ("aborted", "12", "lsf"),
    ]
    cluster.answer("bjobs", {"*": ("", "No job found", 255)})
    assert ask()["11_2"]["state"] == "UNKNOWN"


@pytest.mark.parametrize("program", ["qstat", "bjobs"])
def test_a_reply_that_cannot_be_parsed_costs_only_that_answer(cluster, ask, program):
    reply = as_json({"11.s": pbs_job("R")}) if program == "qstat" else json.dumps({"RECORDS": [lsf_job("11", "RUN")]})
    if program == "qstat":
        cluster.pbs(["11.s"], {})
    for text, note in ((reply, ""), (reply[:-9], "could not be parsed"), ("{}", "could not be parsed"), (reply, "")):
        cluster.answer(program, {"--version": PBS, "*": text})
        assert ask(note)["11"]["run_state"] == "running"


@pytest.mark.parametrize("name", ["openpbs_json", "pbspro_history_json", "pbspro_text", "torque_xml"])
def test_recorded_pbs_replies(cluster, ask, name):
    [reply] = sample(f"schedulers/{name}").iterdir()
    answers = json.loads((reply.parents[3] / f"expected/schedulers/{name}.json").read_text())["answers"]
    answers = answers.get("jobs", answers)
    cluster.pbs(answers, {"*": reply.read_text()}, TORQUE if "torque" in name else PBS)
    assert columns(ask(), "name", "state", "exit_code", "output") == {
        (key := whole.partition(".")[0]): (
            *(job["name"], job["job_state"], job.get("exit_status")),
            job["stdout"] + key * job["stdout"].endswith(".o"),
        )
        for whole, job in answers.items()
    }


@pytest.mark.parametrize("name", ["one_job.json", "six_jobs.json"])
def test_recorded_lsf_replies(cluster, ask, name):
    reply = sample(f"schedulers/lsf_json/{name}")
    answers = json.loads((reply.parents[3] / "expected/schedulers/lsf_json.json").read_text())["answers"][name]
    cluster.answer("bjobs", {"*": reply.read_text()})
    assert columns(ask(), "name", "state") == {job["JOBID"]: (job["JOB_NAME"], job["STAT"]) for job in answers}
