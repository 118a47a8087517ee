"""Jobs on a real Grid Engine, behind a real sshd."""

import os

import pytest
from support import eventually
from support.gridengine import GridEngine
from support.sshd import Sshd

from expmonitor.remote.schedulers import gridengine
from expmonitor.sync.cache.store import Cache

TRAIN = 'mkdir -p {0}; printf "step,loss\\n1,2\\n2,1\\n" > {0}/metrics.csv; echo "Saving to $PWD/{0}"; {1}'


@pytest.fixture(scope="module")
def started():
    cluster = GridEngine()
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(started):
    started.calls.write_text("")
    yield started
    started.cancel_all()


@pytest.fixture
def server(cluster, tmp_path, monkeypatch, closing):
    """An sshd in another time zone, on whose PATH a qstat in the folder `server.first` would come first."""
    settings = f"PATH={tmp_path}/first:{cluster.bin}:/usr/bin:/bin HOME={tmp_path} SLURM_CONF={os.devnull} TZ=JST-9"
    server = closing(Sshd(tmp_path / "sshd", f"SetEnv {settings}"))
    monkeypatch.setenv("EXPMONITOR_SSH_CONFIG", str(server.config))
    server.first = tmp_path / "first"
    server.first.mkdir()
    return server


@pytest.fixture
def jobs(cli, runs):
    return lambda *words: {job["id"]: job for job in cli("list", "--jobs", "--json", *words, f"cluster:{runs}").json}


def calls(cluster, start):
    return sum(call.startswith(start) for call in cluster.calls.read_text().splitlines())


def test_every_state_with_its_run_and_log(cluster, server, runs, cli, jobs):
    (runs / "logs").mkdir()

    def submit(name, then, *options):
        return cluster.submit(runs, name, TRAIN.format(f"{name}$SGE_TASK_ID/out", then), *options)

    secret = "TOKEN=hunter2\x1b[0m<"
    running = submit("long", "sleep 300", "-l", "h_rt=600", "-j", "y", "-o", "logs/$JOB_NAME.txt", "-v", secret)
    array = submit("array", "sleep 300", "-t", "1-4", "-tc", "2", "-o", "logs", "-e", "logs")
    done, failed, crashed = submit("done", "true"), submit("bad", "exit 3"), submit("crash", "kill -SEGV $$")
    late, deleted = submit("late", "sleep 300", "-l", "h_rt=2"), submit("deleted", "sleep 300")
    held, after = submit("held", "true", "-h"), submit("after", "true", "-hold_jid", running)
    stuck = submit("stuck", "true", "-o", "/no/such/folder/x.log")
    eventually(lambda: len(list(runs.rglob("metrics.csv"))) == 8, 60)
    cluster.run("qdel", deleted)
    for job in (done, failed, crashed, late, deleted, stuck):
        cluster.wait_for_record(job)
    eventually(lambda: len(cluster.run("qstat", "-s", "r").splitlines()) == 2 + 3)

    listed = cli("list", "--json", f"cluster:{runs}")
    assert (listed.status, listed.err, server.logins) == (0, "", 1)
    found = {run["job"]["id"]: run for run in listed.json}
    assert {job: (run["state"], run["detail"], run["job"]["exit_code"]) for job, run in found.items()} == {
        running: ("running", "", None),
        f"{array}_1": ("running", "", None),
        f"{array}_2": ("running", "", None),
        done: ("finished", "", 0),
        failed: ("failed", "", 3),
        crashed: ("failed", "", 139),
        late: ("aborted", "time limit", 137),
        deleted: ("aborted", "cancelled", 137),
    }
    job = found[running]["job"]
    assert (job["scheduler"], job["state"], job["node"]) == ("gridengine", "r", "n1")
    assert job["time_used"] + job["time_left"] == 600 and 0 < job["time_used"] < 300
    assert found[running]["logs"] == ["long.txt"] and found[f"{array}_2"]["location"].endswith("array2/out")

    for told in (jobs(), jobs("--offline")):
        assert [(told[job]["state"], told[job]["reason"]) for job in (held, after)] == [
            ("hqw", "hold"),
            ("hqw", "dependency"),
        ]
        assert told[stuck]["state"] == "Eqw" and "can't open output file" in told[stuck]["reason"]
        assert told[f"{array}_2"]["error_output"] == f"{runs}/logs/array.e{array}.2"
        assert (told[f"{array}_4"]["state"], told[f"{array}_4"]["run_state"]) == ("qw", "waiting")
    assert [calls(cluster, start) for start in ("qstat -help", "qstat -u", "qstat -xml -j", "qacct")] == [1, 2, 1, 1]
    assert not any(b"hunter2" in path.read_bytes() for path in Cache().root.rglob("*") if path.is_file())
    table = cli("list", "--jobs", "--offline", f"cluster:{runs}").out
    assert f"{array}_[2 tasks]" in table and "hqw (pending)" in table


def test_jobs_are_followed_to_their_ends(cluster, server, runs, jobs, monkeypatch):
    job = cluster.submit(runs, "a", "until [ -e stop ]; do sleep 0.1; done; exit 5", "-h", "-o", "out.txt")
    never = cluster.submit(runs, "b", "true", "-h")
    assert jobs()[job]["reason"] == "hold"
    cluster.run("qalter", "-h", "U", job)
    cluster.run("qdel", never)
    eventually(lambda: " r " in cluster.run("qstat"))
    told = jobs()
    assert (told[job]["state"], told[job]["reason"], told[never]["state"]) == ("r", None, "UNKNOWN")
    (runs / "stop").touch()
    cluster.wait_for_record(job)
    eventually(lambda: not cluster.run("qstat"))
    monkeypatch.setattr(gridengine, "FLUSH_SECONDS", 0)
    told = jobs()
    assert (told[job]["run_state"], told[job]["exit_code"], told[job]["output"]) == ("failed", 5, f"{runs}/out.txt")
    assert told[never]["evidence"] == f"Job {never} was cancelled."


def test_a_bad_reply_is_reported_and_costs_only_that_answer(cluster, server, runs, cli, jobs):
    ended, held = cluster.submit(runs, "a", "exit 4"), cluster.submit(runs, "b", "true", "-h")
    cluster.wait_for_record(ended)
    eventually(lambda: len(cluster.run("qstat").splitlines()) == 2 + 1)
    broken = server.first / "qstat"
    broken.write_text(f'#!/bin/sh\ncase "$*" in *-j*) echo "<a>hunter2";; *) exec {cluster.bin}/qstat "$@";; esac\n')
    broken.chmod(0o755)
    listed = cli("list", "--jobs", "--json", f"cluster:{runs}")
    assert "cluster: Grid Engine could not be asked: the reply of qstat is not usable XML" in listed.err
    assert [(job["id"], job["exit_code"]) for job in listed.json] == [(ended, 4), (held, None)]
    assert listed.status == 0 and "hunter2" not in listed.err
    broken.unlink()
    assert jobs()[held]["output"] == f"{runs}/b.o{held}"


def test_sge_root_is_set_only_in_a_login_shell(cluster, server, runs, jobs, tmp_path):
    for name in ("qstat", "qacct"):
        (server.first / name).write_text((cluster.bin / name).read_text().replace(f"SGE_ROOT={cluster.folder} ", ""))
        (server.first / name).chmod(0o755)
    (tmp_path / ".profile").write_text(f"export SGE_ROOT={cluster.folder} PATH={server.first}:/usr/bin:/bin\n")
    ended, held = cluster.submit(runs, "a", "exit 4"), cluster.submit(runs, "b", "true", "-h")
    cluster.wait_for_record(ended)
    eventually(lambda: len(cluster.run("qstat").splitlines()) == 2 + 1)
    told = jobs()
    assert (told[ended]["exit_code"], told[held]["state"], told[held]["output"]) == (4, "hqw", f"{runs}/b.o{held}")


def test_on_this_computer(cluster, runs, cli, monkeypatch):
    monkeypatch.setenv("PATH", f"{cluster.bin}:{os.environ['PATH']}")
    job = cluster.submit(runs, "a", TRAIN.format("out", "sleep 300"))
    eventually(lambda: (runs / "out/metrics.csv").exists() and " r " in cluster.run("qstat"))
    cluster.run("qmod", "-sj", job)
    (run,) = cli("list", "--json", runs).json
    assert (run["state"], run["detail"], run["job"]["id"]) == ("waiting", "suspended", job)
    cluster.run("qmod", "-usj", job)


def test_a_master_that_is_down_is_reported_each_time_and_keeps_the_jobs(runs, cli, monkeypatch):
    cluster = GridEngine()
    try:
        monkeypatch.setenv("PATH", f"{cluster.bin}:{os.environ['PATH']}")
        cluster.submit(runs, "a", "true", "-h", "-t", "1-1000")
        (runs / "metrics.csv").write_text("step,loss\n1,2\n")
        assert len(cli("list", "--jobs", "--json", runs).json) == 1000
        cluster.master.kill()
        for _ in range(2):
            listed = cli("list", "--jobs", "--json", runs)
            assert "Grid Engine could not be asked" in listed.err and "qmaster" in listed.err
            assert {job["state"] for job in listed.json} == {"hqw"}
    finally:
        cluster.close()
