"""LSF's reports and the default log names of PBS, Grid Engine and LSF, with no scheduler to ask."""

import json

import pytest
from support import sample
from support.specimens import lay_down

from expmonitor.readers.companions.endings import log_ending
from expmonitor.readers.companions.job_logs import errors_beside, job_id_in, output_beside

TABLE = b"step,loss\n1,2\n2,1\n"
DONE = "Successfully completed."
EXITED = "Exited with exit code 3."
MEMORY = "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit.\nExited with exit code 130."
STEPS = "".join(f"epoch {epoch} loss 0.{epoch}\n" for epoch in range(1, 9))
CRASH = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nKeyError: 41\n'
both_orders = pytest.mark.parametrize("is_first", [False, True])


def attempt(outcome, output=STEPS, is_first=False, job="4821[2]", folder="/data/a"):
    """Return what one attempt adds to a log. The script in its report looks like progress and errors."""
    rule = "-" * 60
    report = (
        f"Sender: LSF System <lsfadmin@n1>\nSubject: Job {job}: <fit> in cluster <c> Exited\n\n"
        f"Job was executed on host(s) <4*n1>, in queue <long>\n<{folder}> was used as the working directory.\n"
        f"Your job looked like:\n\n{rule}\necho epoch 1\necho epoch 2\nERROR: none\n{rule}\n\n{outcome}\n\n"
        "Resource usage summary:\n\n    CPU time :   1.00 sec.\n\n"
    )
    if is_first:
        return f"{report}The output (if any) follows:\n\n{output}"
    return f"{output}\n{rule}\n{report}The output (if any) is above this job summary.\n\n"


def ending(tmp_path, text):
    (tmp_path / "log").write_text(text)
    return log_ending(tmp_path / "log")


@both_orders
@pytest.mark.parametrize(
    ("outcome", "output", "state", "detail", "quoted"),
    [
        (DONE, STEPS, "finished", "", DONE),
        (DONE, STEPS * 5000, "finished", "", DONE),
        (DONE, STEPS + CRASH, "failed", "", "KeyError: 41"),
        (EXITED, STEPS, "failed", "", "exit code 3"),
        (EXITED, STEPS + CRASH, "failed", "", "KeyError: 41 (Exited with exit code 3)"),
        ("Exited with signal termination: 9.", STEPS, "failed", "", "signal"),
        (MEMORY, CRASH, "failed", "out of memory", "TERM_MEMLIMIT"),
        (f"TERM_RUNLIMIT: job killed.\n{EXITED}", STEPS, "aborted", "time limit", "TERM_RUNLIMIT"),
        (f"TERM_FORCE_ADMIN: job killed.\n{EXITED}", STEPS, "aborted", "cancelled", "TERM_FORCE_ADMIN"),
        (f"TERM_REQUEUE_OWNER: job killed.\n{EXITED}", STEPS, "waiting", "requeued", "TERM_REQUEUE"),
    ],
    ids=range(10),
)
def test_the_last_report_counts(tmp_path, is_first, outcome, output, state, detail, quoted):
    for earlier in ("", attempt(MEMORY, CRASH, is_first)):
        found = ending(tmp_path, earlier + attempt(outcome, output, is_first))
        assert (found.state, found.detail, quoted in found.evidence) == (state, detail, True)


def test_steps_after_a_report_are_a_new_attempt(tmp_path):
    assert ending(tmp_path, attempt(EXITED) + STEPS) is None


@pytest.mark.parametrize(
    ("name", "job"),
    [("lsf.o123", "123"), ("a.e123.4", "123_4"), ("a.o6.1000", "6_1000"), ("71.pbs.OU", "71"), ("7[2].pbs.ER", "7_2")],
)
def test_default_names(name, job):
    assert job_id_in(name) == job
    assert name in {output_beside(name), errors_beside(name)} != {name}


@both_orders
@pytest.mark.parametrize("prefix", ["", "cluster:"])
@pytest.mark.parametrize("name", ["a/lsf.o4821", "a/train.out", "a/out.4821.2.txt", "logs/output.4821", "4821.2.out"])
def test_a_report_gives_the_job_and_its_run(cli, sshd, runs, prefix, name, is_first):
    lay_down(runs, {"a/metrics.csv": TABLE, name: attempt(DONE, "hi\n", is_first, folder=runs / "a").encode()})
    [job] = cli("list", "--jobs", "--json", f"{prefix}{runs}").json
    assert (job["id"], job["name"], job["exit_code"], job["runs"]) == ("4821_2", "fit", 0, [f"{prefix}{runs}/a"])
    assert [run["state"] for run in cli("list", "--json", f"{prefix}{runs}").json] == ["finished"]


def test_the_reason_in_a_report_outranks_the_errors_that_it_caused(cli, runs):
    errors = CRASH.replace("KeyError: 41", "KeyboardInterrupt").encode()
    lay_down(runs / "a", {"metrics.csv": TABLE, "lsf.o4821": attempt(MEMORY).encode(), "lsf.e4821": errors})
    [run] = cli("list", "--json", runs).json
    assert (run["state"], "TERM_MEMLIMIT" in run["evidence"]) == ("failed", True)


def test_recorded_logs(cli):
    folder = sample("schedulers/lsf_logs")
    answers = json.loads((folder.parents[2] / "expected/schedulers/lsf_logs.json").read_text())["answers"]
    outcomes = {tries[-1]["job"].replace("[", "_")[:-1]: tries[-1]["exit_code"] for tries in answers.values()}
    assert {job["id"]: job["exit_code"] for job in cli("list", "--jobs", "--json", folder).json} == outcomes
    assert [run["state"] for run in cli("list", "--json", folder).json] == ["failed", "finished", "aborted", "failed"]
