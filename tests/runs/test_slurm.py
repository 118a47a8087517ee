"""Jobs on a real Slurm, behind a real sshd."""

import os
import shutil
import signal
import time
from collections import Counter

import pytest
from support import eventually, program
from support.projects import write_project
from support.slurm import Slurm
from support.sshd import Sshd

from expmonitor.model.states import State
from expmonitor.remote.schedulers import client
from expmonitor.remote.schedulers import slurm as slurm_client
from expmonitor.remote.ssh.shell import Shell
from expmonitor.sync.hosts import scheduler

TRAIN = """#!/bin/bash
mkdir -p "$2"; printf 'step,loss\\n1,2\\n2,1\\n' > "$2/metrics.csv"; eval "$3"
"""


@pytest.fixture(scope="module")
def plain():
    cluster = Slurm()
    yield cluster
    cluster.close()


@pytest.fixture
def slurm(plain):
    yield plain
    plain.cancel_all()


@pytest.fixture
def project(runs):
    (runs / "train").write_text(TRAIN)
    (runs / "train").chmod(0o755)
    return runs


@pytest.fixture
def serve(tmp_path, monkeypatch, closing):
    """An sshd for a cluster, whose commands are written to `server.calls()` as they run."""

    def start(cluster, *options, **environment):
        folder, log = tmp_path / "bin", tmp_path / "calls"
        folder.mkdir()
        log.touch()
        for name in ("squeue", "scontrol", "sacct", "sstat"):
            (folder / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {log}\nexec {shutil.which(name)} "$@"\n')
            (folder / name).chmod(0o755)
        settings = {"PATH": f"{folder}:/usr/bin:/bin", "HOME": tmp_path} | environment
        words = " ".join(f"{key}={value}" for key, value in settings.items())
        server = closing(Sshd(tmp_path / "sshd", f"{cluster.sshd_option} {words}", *options))
        monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
        server.calls = lambda: log.read_text().splitlines()
        return server

    return start


def by(key, records):
    return {record[key]: record for record in records}


def test_every_state_in_the_default_layout_over_one_login(slurm, project, serve, cli):
    server, own = serve(slurm), "./train --out lightning_logs/version_$SLURM_JOB_ID"
    jobs = {
        "RUNNING": slurm.submit(project, f"{own} 'sleep 300'", "--time=10"),
        "COMPLETED": slurm.submit(project, f"{own} true"),
        "FAILED": slurm.submit(project, f"{own} 'python3 -c \"raise KeyError(41)\"'"),
        "CANCELLED": slurm.submit(project, f"{own} 'sleep 300'"),
        "PENDING": slurm.submit(project, f"{own} 'sleep 300'", "--requeue"),
    }
    held, early = slurm.submit(project, "true", "--hold"), slurm.submit(project, "exit 3")
    array = slurm.submit(project, "./train --out task_${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID 'sleep 300'", "-a0-1")
    eventually(lambda: len(list(project.rglob("metrics.csv"))) == 7)
    slurm.run("scancel", jobs["CANCELLED"])
    slurm.run("scontrol", "requeue", jobs["PENDING"])
    for state, job in [*jobs.items(), ("FAILED", early)]:
        slurm.wait_for(job, state)

    listed = cli("list", "--json", f"cluster:{project}")
    assert (listed.status, listed.err, server.logins) == (0, "", 1)
    runs = {run["job"]["id"]: run for run in listed.json}
    assert {job: (run["state"], run["detail"], run["job"]["state"]) for job, run in runs.items()} == {
        jobs["RUNNING"]: ("running", "", "RUNNING"),
        jobs["COMPLETED"]: ("finished", "", "COMPLETED"),
        jobs["FAILED"]: ("failed", "", "FAILED"),
        jobs["CANCELLED"]: ("aborted", "cancelled", "CANCELLED"),
        jobs["PENDING"]: ("waiting", "requeued", "PENDING"),
        f"{array}_0": ("running", "", "RUNNING"),
        f"{array}_1": ("running", "", "RUNNING"),
    }
    assert all(run["logs"] == [f"slurm-{job}.out"] and run["location"].endswith(job) for job, run in runs.items())
    assert "KeyError: 41" in runs[jobs["FAILED"]]["evidence"] and runs[jobs["FAILED"]]["job"]["exit_code"] == 1
    running = runs[jobs["RUNNING"]]["job"]
    assert (running["node"], running["time_used"] + running["time_left"]) == ("n1", 600)

    for words in ([], ["--offline"]):
        told = by("id", cli("list", "--jobs", "--json", *words, f"cluster:{project}").json)
        assert (told[held]["state"], told[held]["reason"][:7], told[held]["runs"]) == ("PENDING", "JobHeld", [])
        assert (told[early]["exit_code"], told[early]["output"]) == (3, f"{project}/slurm-{early}.out")
        assert told[f"{array}_1"]["runs"] == [f"cluster:{project}/task_{array}_1"]
    asked = Counter(call for call in server.calls() if call.startswith("scontrol"))
    assert set(asked.values()) == {1} and sum(call.startswith("squeue") for call in server.calls()) == 2


def test_accounting_ties_by_command_and_tells_of_a_job_that_left_the_queue(project, serve, closing, follow):
    cluster = closing(Slurm(accounting=True))
    server = serve(cluster)
    array = cluster.submit(project, "srun ./train --out runs/lr$SLURM_ARRAY_TASK_ID 'sleep 300'", "--array=0-1")
    eventually(lambda: len(list(project.rglob("metrics.csv"))) == 2)
    eventually(lambda: cluster.run("sacct", "-nP", "-o", "SubmitLine").count("srun") == 2)
    update = follow(f"cluster:{project}/runs")
    assert [(run.name, run.job.id, [log.name for log in run.logs]) for run in update()] == [
        (f"lr{task}", f"{array}_{task}", [f"slurm-{array}_{task}.out"]) for task in (0, 1)
    ]

    cluster.conf.write_text(f"MinJobAge=2\n{cluster.conf.read_text()}")
    cluster.run("scontrol", "reconfigure")
    cluster.run("scancel", f"{array}_1")
    eventually(lambda: "CANCELLED" in cluster.run("sacct", "-nPX", "-o", "State"))
    # Slurm purges only once a minute, so the queue is made to leave out what has ended.
    squeue = server.folder.parent / "bin" / "squeue"
    squeue.write_text(squeue.read_text().replace('"$@"', '"$@" -t running'))
    for _ in range(2):
        update.session.host.scheduler.request_query()
        assert [(run.state, run.job.state) for run in update()] == [("running", "RUNNING"), ("aborted", "CANCELLED")]
    assert sum("-j" in call for call in server.calls() if call.startswith("sacct")) == 2

    squeue.write_text(squeue.read_text().replace(" -t running", ""))
    cluster.run("scontrol", "requeue", f"{array}_0")
    cluster.wait_for(f"{array}_0", "PENDING")
    shutil.rmtree(os.environ["EXPMONITOR_CACHE_DIR"])
    assert follow(f"cluster:{project}/runs/lr0")()[0].detail == "requeued"


def test_a_job_that_begins_between_two_questions_is_one_job(slurm, project, serve, follow):
    serve(slurm)
    job = slurm.submit(project, "./train --out version_$SLURM_JOB_ID 'python3 -c 1/0'", "--hold")
    update = follow(f"cluster:{project}")
    update()
    slurm.run("scontrol", "release", job)
    slurm.wait_for(job, "FAILED")
    assert [(run.state, run.job.id) for run in update()] == [("failed", job)]
    assert [each.id for each in update.session.jobs() if each.id.split()[0] == job] == [job]


def test_a_relion_job_is_tied_by_its_run_out(slurm, runs, serve, cli):
    serve(slurm)
    names = [f"Refine3D/job00{number}" for number in (1, 2, 3)]
    write_project(runs, dict.fromkeys(names, ()), dict.fromkeys(names, "Running"))
    logs = [(f"--output={name}/run.out", f"--error={name}/run.err", "--open-mode=append") for name in names]
    jobs = [
        slurm.submit(runs, "sleep 300", *logs[0]),
        slurm.submit(runs, "exit 3", *logs[1]),
        slurm.submit(runs, "true", "--hold", *logs[2]),
    ]
    slurm.wait_for(jobs[0], "RUNNING")
    slurm.wait_for(jobs[1], "FAILED")

    def listed():
        found = cli("list", "--json", f"cluster:{runs}").json
        return [(run["state"], run["job"] and run["job"]["id"]) for run in found]

    assert listed() == [("running", jobs[0]), ("failed", jobs[1]), ("waiting", jobs[2])]
    told = cli("list", "--jobs", "--json", f"cluster:{runs}").json
    # No run.out is taken for a job of its own. The cluster also remembers the jobs of other tests.
    assert [job["id"] for job in told if str(runs) in (job["output"] or "")] == jobs

    later = time.time() + 120  # continued on a workstation, so the failure is past
    os.utime(runs / names[1] / "run.out", (later, later))
    assert listed()[1] == ("waiting", None)  # for its first iteration


def test_a_job_that_left_with_no_accounting_is_not_called_running(slurm, project, serve, follow):
    server = serve(slurm)
    job = slurm.submit(project / "a", "../train --out . 'sleep 300'")
    eventually((project / "a" / "metrics.csv").exists)
    update = follow(f"cluster:{project}")
    assert update()[0].job.id == job
    squeue = server.folder.parent / "bin" / "squeue"
    squeue.write_text(squeue.read_text().replace('"$@"', '"$@" -t suspended'))
    update.session.host.scheduler.request_query()
    (run,) = update()
    assert (run.state, update.session.host.scheduler.note) == (State.QUIET, "") and "left the queue" in run.evidence


def test_the_window_asks_once_a_minute_and_at_refresh(slurm, project, serve, watch):
    server = serve(slurm)
    job = slurm.submit(project, "./train --out version_$SLURM_JOB_ID 'sleep 300'")
    eventually((project / f"version_{job}" / "metrics.csv").exists)
    watcher = watch(f"cluster:{project}")
    eventually(lambda: [each.run.job for each in watcher.runs if each.run.job and each.run.series])
    eventually(lambda: watcher.hosts[0].caught_up)
    with (project / f"version_{job}" / "metrics.csv").open("a") as file:
        file.write("3,0.5\n")
    eventually(lambda: [each.run.step for each in watcher.runs if each.run.series] == [3])
    assert sum(call.startswith("squeue") for call in server.calls()) == 1
    slurm.run("scancel", job)
    slurm.wait_for(job, "CANCELLED")
    watcher.refresh()
    eventually(lambda: [each.run.job.state for each in watcher.runs] == ["CANCELLED"])
    watcher.use_scheduler(False)
    eventually(lambda: [each.run.job for each in watcher.runs] == [None])
    watcher.refresh()
    assert (server.logins, len(watcher.notices)) == (1, 1)
    assert sum(call.startswith("squeue") for call in server.calls()) == 2


def test_a_thousand_tasks_and_odd_names(slurm, project, serve, cli):
    server, name = serve(slurm), "a|b, 'c' $(d)\ne é"
    array = slurm.submit(project, "sleep 300", "--array=0-999%5")
    odd = slurm.submit(project / "x y|z", "echo hi; exit 2", "-J", name, "-o", "%x-%j.out")
    slurm.wait_for(odd, "FAILED")
    eventually(lambda: len(list(project.glob("slurm-*.out"))) == 5)
    told = by("id", cli("list", "--jobs", "--json", f"cluster:{project}").json)
    tasks = Counter(job["state"] for key, job in told.items() if key.startswith(f"{array}_"))
    assert tasks == {"RUNNING": 5, "PENDING": 995}
    assert told[f"{array}_4"]["output"] == f"{project}/slurm-{array}_4.out" and told[f"{array}_5"]["output"] is None
    assert (told[odd]["name"], told[odd]["output"]) == (name, f"{project}/x y|z/{name}-{odd}.out")
    assert [call for call in server.calls() if f"job {array}" in call] == [f"scontrol show job {array}"]
    assert f"{array}_[995 tasks]" in cli("list", "--jobs", "--offline", f"cluster:{project}").out


@pytest.mark.parametrize("shell", ["bash", "tcsh"])
def test_slurm_only_on_the_path_of_a_login_shell_that_prints(slurm, project, serve, cli, tmp_path, shell):
    (bare := tmp_path / "bare").mkdir()
    for name in ("sh", "id", "grep"):
        (bare / name).symlink_to(shutil.which(name))
    (tmp_path / ".bash_profile").write_text("printf 'Welcome|1|2'; echo Quota >&2; PATH=/usr/bin:/bin\n")
    (tmp_path / ".login").write_text("echo -n Welcome; setenv PATH /usr/bin:/bin\n")
    serve(slurm, PATH=bare, SHELL=program(shell))
    job = slurm.submit(project, "true", "--hold")
    listed = cli("list", "--jobs", "--json", f"cluster:{project}/train")
    assert by("id", listed.json)[job]["state"] == "PENDING" and "scheduler" not in listed.err


@pytest.mark.parametrize("option", ["MaxSessions 1", "ForceCommand internal-sftp"])
@pytest.mark.usefixtures("transport")
def test_a_refusal_is_a_note_and_no_second_login(slurm, project, serve, cli, option):
    server = serve(slurm, option)
    (project / "metrics.csv").write_text("step,loss\n1,2\n")
    listed = cli("list", "--json", f"cluster:{project}")
    assert (listed.status, listed.json[0]["job"], server.logins) == (0, None, 1)
    assert "cluster: the scheduler could not be asked: the server allows no commands" in listed.err


def test_no_scheduler_runs_no_command(slurm, project, serve, cli):
    server = serve(slurm)
    assert cli("list", "--no-scheduler", "--jobs", "--json", f"cluster:{project}").json == [] == server.calls()


def test_a_hung_controller_holds_up_no_curve(slurm, project, serve, cli, watch, monkeypatch):
    serve(slurm)
    monkeypatch.setattr(scheduler, "WAIT", 1.0)
    monkeypatch.setattr(client, "TIMEOUT", 4.0)
    (project / "metrics.csv").write_text("step,loss\n1,2\n")
    os.kill(slurm.controller.pid, signal.SIGSTOP)
    try:
        listed = cli("list", "--json", f"cluster:{project}")
        assert (listed.status, listed.json[0]["step"]) == (0, 1) and "did not answer within 1 s" in listed.err
        watcher = watch(f"cluster:{project}")
        eventually(lambda: watcher.steps() == [1])
        eventually(lambda: "did not answer within 4 s" in watcher.hosts[0].scheduler_note)
        assert (watcher.links(), watcher.hosts[0].messages) == (["live"], ())
    finally:
        os.kill(slurm.controller.pid, signal.SIGCONT)


def test_on_this_computer_with_a_log_far_from_its_run(slurm, project, tmp_path, cli, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm.conf))
    script = f"echo Saving to {project}/a; {project}/train --out {project}/a 'kill -9 $PPID'"
    job = slurm.submit(tmp_path / "code", script, "-o", "job.txt")
    slurm.wait_for(job, "FAILED")
    (run,) = cli("list", "--json", project).json
    assert (run["state"], run["job"]["id"], run["job"]["exit_code"], run["logs"]) == ("failed", job, 137, ["job.txt"])


def test_accounting_ends_heterogeneous_jobs_and_tasks_that_never_started(project, serve, closing, cli):
    cluster = closing(Slurm(accounting=True))
    server = serve(cluster)
    squares = [number**2 for number in range(31)]  # a list that Slurm abbreviates by default
    whole = cluster.submit(project, "true", "--hold", f"--array={','.join(map(str, squares))}%2")
    partly = cluster.submit(project, "true", "--hold", "--array=0-3")
    first = cluster.submit(project, "true", "--hold", "-n1", ":", "-n1")
    ended = [*(f"{whole}_{task}" for task in squares), f"{partly}_1", f"{partly}_2", first, str(int(first) + 1)]
    waiting = [f"{partly}_0", f"{partly}_3"]

    def states():
        return {job["id"]: job["state"] for job in cli("list", "--jobs", "--json", f"cluster:{project}").json}

    assert states() == dict.fromkeys(ended + waiting, "PENDING")
    cluster.run("scancel", whole, f"{partly}_[1-2]", first)
    records = "sacct", "-nPX", "-o", "JobID,State", "-j", f"{whole},{partly},{first}"
    eventually(lambda: (reply := cluster.run(*records)).count("CANCELLED") == 3 and "_[0,3]" in reply)
    squeue = server.folder.parent / "bin" / "squeue"
    squeue.write_text(squeue.read_text().replace('"$@"', '"$@" -t pending'))  # as after Slurm has purged them
    assert states() == dict.fromkeys(ended, "CANCELLED") | dict.fromkeys(waiting, "PENDING")


def test_accounting_is_asked_again_until_it_has_recorded_the_end(slurm, project, serve, cli):
    programs, record = serve(slurm).folder.parent / "bin", "{0}|{0}|a|{1}|0:0|9|69|01:00|n1|/p"
    job = slurm.submit(project, "true", "--hold")

    def state_when_accounting_says(word):
        delimiter = "for word; do case $word in --delimiter=*) mark=${word#*=};; esac; done"
        (programs / "sacct").write_text(
            f"#!/bin/sh\n{delimiter}\necho '{record.format(job, word)}' | sed s/\\|/$mark/g\n"
        )
        return by("id", cli("list", "--jobs", "--json", f"cluster:{project}").json)[job]["state"]

    assert state_when_accounting_says("PENDING") == "PENDING"
    (programs / "squeue").write_text("#!/bin/sh\n")
    assert [state_when_accounting_says(word) for word in ("RUNNING", "TIMEOUT")] == ["UNKNOWN", "TIMEOUT"]


def test_a_job_in_a_hidden_partition_is_found(slurm):
    """Slurm hides nothing from root, so the job belongs to another user, who also asks."""
    slurm.conf.chmod(0o644)
    slurm.run("scontrol", "create", "PartitionName=private", "Nodes=n1", "Hidden=YES")
    as_nobody = [program("setpriv"), "--reuid=nobody", "--regid=65534", "--clear-groups"]
    job = slurm.run(*as_nobody, "sbatch", "--parsable", "--hold", "-p", "private", "--wrap", "true", cwd="/")
    try:
        shell = Shell([*as_nobody, "env", f"SLURM_CONF={slurm.conf}", "sh", "-s"])
        assert [(each.id, each.state) for each in slurm_client.Slurm(shell).queue({}, 0)] == [(job, "PENDING")]
    finally:
        slurm.run("scancel", job)


def test_use_is_measured_while_a_job_runs_and_completed_when_it_ends(project, serve, closing, cli):
    cluster = closing(Slurm(accounting=True))
    serve(cluster)
    work = "import os, time\nx = b'a' * 2**26\nwhile time.process_time() < 2: pass\nopen('busy', 'w')\n"
    (project / "work.py").write_text(f"{work}while not os.path.exists('stop'): time.sleep(0.1)")
    job = cluster.submit(project, "srun python3 work.py", "--cpus-per-task=2")
    eventually((project / "busy").exists)

    def check(state):
        (told,) = cli("list", "--jobs", "--json", f"cluster:{project}").json
        usage = told["usage"]
        assert (told["state"], usage["cpus"]) == (state, 2) and 2**26 < usage["memory_peak"] < 2**27
        assert 0.9 < usage["cpu_percent"] / 100 * 2 * told["time_used"] < 4

    check("RUNNING")
    (project / "stop").touch()
    eventually(lambda: set(cluster.run("sacct", "-nP", "-j", job, "-o", "State").split()) == {"COMPLETED"})
    shutil.rmtree(os.environ["EXPMONITOR_CACHE_DIR"])
    check("COMPLETED")


def test_a_site_that_measures_nothing_is_asked_once(slurm, project, serve, cli):
    server, job = serve(slurm), slurm.submit(project, "sleep 300")
    eventually(lambda: slurm.run("squeue", "-h", "-j", job, "-o", "%M") > "0:01")
    for _ in range(2):
        listed = cli("list", "--jobs", "--json", f"cluster:{project}")
        assert (listed.err, by("id", listed.json)[job]["usage"]["cpus"]) == ("", 1)
    assert sum(call.startswith("sstat") for call in server.calls()) == 1
