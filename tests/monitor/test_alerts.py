import json
import os
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, eventually
from support.receivers import TOKEN, Announcer, mail_server, webhook

from expmonitor.model.data import Series
from expmonitor.model.location import RunId, parse_location
from expmonitor.model.run import Run
from expmonitor.model.states import Alert, Job, Phase, State, Verdict
from expmonitor.monitor import alert_delivery, alerts, notifications
from expmonitor.monitor.alert_delivery import AlertSettings, load_settings, save_settings, settings_path
from expmonitor.monitor.host_driver import Link
from expmonitor.remote.failures import LinkError, Remedy
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.ssh_host import SshHost


def run(name="a", state="running", accuracy=0.5, step=7, **fields):
    series = {"val_acc": Series("val_acc", step=np.array([1.0, step]), values=np.array([0.1, accuracy]))}
    place = RunId(parse_location(f"cluster:/runs/{name}"))
    return Run(place, name, "csv", State(state), f"It is {state}.", series=series, **fields)


def tasks(failed, size=1000):
    return [run(f"t{n}", "failed" if n < failed else "running", job=Job(f"7_{n}")) for n in range(size)]


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setattr(alert_delivery, "FIRST_RETRY", 0.05)
    with webhook() as server:
        yield server


def test_an_alert_names_the_run_the_cause_and_the_result_at_every_destination(hook, tmp_path):
    odd = "x $(echo y) <b>@here\r\nBcc: other@example.org"
    command = f'"{sys.executable}" -c "import sys; open(sys.argv[1], \'w\').write(input())" "{tmp_path / "out"}"'
    with mail_server() as mail:
        watcher = Announcer(addresses=(hook.address, mail.address), commands=(command,))
        watcher.new_for([run()])
        watcher.new_for([replace(run(state="failed"), evidence=odd)])
        watcher.close(30)
    cause, result = odd.replace("\r\n", " "), "Last result: val_acc 0.5 at step 7."
    assert [(each["title"], each["message"]) for each in hook.received] == [("a has failed", f"{cause}. {result}")]
    (message,) = mail.received
    assert (message["Subject"], message["Bcc"]) == ("a has failed", None)
    assert not any("<b>" in part.get_content() for part in message.walk() if part.get_content_subtype() == "html")
    assert json.loads((tmp_path / "out").read_text()) == {
        "kind": "failed",
        "title": "a has failed",
        "detail": cause,
        "result": result,
        "locations": ["cluster:/runs/a"],
    }


def test_a_chat_service_gets_no_mention_or_link():
    with webhook("mmost") as chat:
        watcher = Announcer(addresses=(chat.address,))
        watcher.new_for([run()])
        watcher.new_for([replace(run(state="failed"), evidence="@channel <!here> [ok](http://x) *b*")])
        watcher.close(30)
    text = chat.received[0]["text"]
    assert "channel" in text and not any(part in text for part in ("@channel", "<!here", "](", " *b*"))


def test_one_event_gives_one_alert_across_restarts():
    assert Announcer().titles([run(), run("old", "failed")]) == []
    ended = [run(state="failed"), run("old", "failed"), run("unseen", "finished")]
    assert Announcer().titles(ended) == ["a has failed"]
    assert Announcer().titles(ended) == []
    assert Announcer().titles([run(state="aborted")]) == []
    assert Announcer().titles([run(state="failed", step=20)]) == ["a has failed"]


def test_a_job_that_has_left_the_queue_is_quiet_only_once_accounting_has_had_time(monkeypatch):
    watcher, left = Announcer(), Job("1", phase=Phase.UNKNOWN, as_of=time.time())
    watcher.new_for([run(), run("b")])
    unrecorded = run("b", "quiet", job=left)
    assert watcher.titles([run(state="quiet", job=left), unrecorded]) == []
    finished = run(state="finished", job=replace(left, phase=Phase.COMPLETED))
    assert watcher.titles([finished, unrecorded]) == ["a has finished"]
    monkeypatch.setattr(notifications, "_ACCOUNTING_SECONDS", 0)
    assert watcher.titles([finished, unrecorded]) == ["b has gone quiet"]


def test_a_filters_alert_does_not_repeat_its_title():
    watcher = Announcer(filters=("val_acc>0.9",))
    watcher.new_for([run()])
    (alert,) = watcher.new_for([run(accuracy=0.95)])
    assert (alert.title, alert.text) == ("a passes val_acc>0.9", "It is running. Last result: val_acc 0.95 at step 7.")


def test_a_run_that_begins_and_fails_between_two_polls_is_announced():
    watcher = Announcer()
    watcher.new_for([run()])
    late = [run("old", "failed", job=Job("1", ended=1e9)), run("new", "failed", job=Job("2", ended=9e9))]
    assert watcher.titles([run(), *late]) == ["new has failed"]


@pytest.mark.parametrize("place", ["cluster:/home/me/runs", "cluster:runs"])
def test_a_job_that_fails_before_it_has_a_run_is_announced(place):
    watcher, places = Announcer(), (parse_location(place),)
    for state, titles in ((State.WAITING, []), (State.FAILED, ["job 1 train has failed"])):
        jobs = [
            Job(n, "train", work_dir=at, verdict=Verdict(state, "")) for n, at in (("1", "/home/me/runs"), ("2", "/x"))
        ]
        assert watcher.titles([], jobs=jobs, locations=places) == titles


def test_trouble_and_filters_are_announced_once_unless_muted():
    watcher = Announcer(filters=("val_acc>0.9",), muted=("diverged",))
    assert watcher.titles([run(), run("b", accuracy=0.99)]) == []
    assert watcher.titles([run(accuracy=0.95)]) == ["a passes val_acc>0.9"]
    assert [watcher.titles([run(accuracy=each)]) for each in (0.89, 0.96)] == [[], []]
    stalled = run(alerts=(Alert("stalled", "No step."), Alert("diverged", "Up.")))
    assert [watcher.titles([each]) for each in (stalled, stalled, run(), stalled)] == [
        ["a has stalled"],
        [],
        [],
        ["a has stalled"],
    ]
    assert Announcer(filters=("val_acc>0.2",)).titles([run()]) == []


def test_two_watchers_on_one_cache_send_once(hook):
    watchers = [Announcer(), *(Announcer(addresses=(hook.address,)) for _ in range(2))]
    for state in ("running", "failed", "running", "failed"):
        assert [len(each.new_for([run(state=state)])) for each in watchers] == [state == "failed"] * 3
    for each in watchers:
        each.close(30)
    assert len(hook.received) == 2


@pytest.mark.parametrize("counts", [[1000], [200, 200, 700, 1000]])
def test_a_failing_array_gives_one_digest(counts):
    watcher = Announcer()
    (digest,) = [each for failed in (0, *counts, 1000) for each in watcher.new_for(tasks(failed))]
    assert (digest.title, len(digest.locations)) == ("1,000 tasks of array 7 have failed", 1000)
    assert digest.text.endswith("And 995 more.")


def test_an_arrays_first_failure_goes_at_once_and_later_ones_together(monkeypatch):
    watcher = Announcer()
    assert [watcher.titles(tasks(failed, 20)) for failed in range(4)] == [[], ["t0 has failed"], [], []]
    monkeypatch.setattr(alerts, "_FIRST_HOLD", -1)
    assert watcher.titles(tasks(3, 20)) == ["2 tasks of array 7 have failed"]


def test_a_projects_job_in_a_loop_is_announced_once():
    watcher, fields = Announcer(), {"project": run("project").id, "iterates": False}
    polls = [run(state=state, step=step, **fields) for step in (2, 3, 4) for state in ("running", "finished")]
    titles = [title for each in (*polls, run(state="failed", **fields)) for title in watcher.titles([each])]
    assert titles == ["a has finished", "a has failed"]


def test_a_host_is_announced_when_it_needs_a_login_or_stays_unreachable(monkeypatch):
    watcher = Announcer()
    assert watcher.titles([], link=Link.ERROR) == []
    monkeypatch.setattr(notifications, "UNREACHABLE_SECONDS", 0)
    assert [watcher.titles([], link=Link.ERROR) for _ in range(2)] == [["cluster cannot be reached"], []]
    assert watcher.titles([], link=Link.NEEDS_LOGIN, stuck=True) == ["cluster needs a login"]
    assert Announcer().titles([], link=Link.NEEDS_LOGIN, stuck=True) == []


def test_a_failing_service_is_shown_and_retried_after_a_restart_and_a_slow_one_delays_no_other(hook):
    with webhook() as slow:
        slow.answering.clear()
        hook.status, watcher = 503, Announcer(addresses=(slow.address, hook.address))
        watcher.new_for([run()])
        watcher.new_for([run(state="failed")])
        assert eventually(lambda: watcher.problems) == [
            "An alert could not be sent to address 2: the JSON service answered with status 503. "
            "It will be tried again."
        ]
        slow.answering.set()
        watcher.close(30)
    assert TOKEN not in "".join(path.read_text() for path in Cache().root.iterdir() if path.is_file())
    watcher = Announcer(addresses=(hook.address,))
    eventually(lambda: watcher.problems)
    hook.status = 200
    eventually(lambda: hook.received)
    assert [each["title"] for each in (*slow.received, *hook.received)] == ["a has failed"] * 2


def test_the_demo_sends_nothing(hook):
    watcher = Announcer(addresses=(hook.address,))
    watcher.is_demo = True
    watcher.new_for([run()])
    assert watcher.titles([run(state="failed")]) == ["a has failed"]
    watcher.close(30)
    assert hook.received == []


@pytest.mark.parametrize(
    "words",
    [
        ["sync", "--watch", ".", "--notify", f"nosuch://{TOKEN}"],
        ["sync", "--watch", ".", f"--notify=json://127.0.0.1:99999/{TOKEN}"],
        ["sync", "--watch", ".", "--notify", TOKEN],
        ["sync", ".", "--notify", f"json://127.0.0.1/{TOKEN}"],
        ["sync", "--watch", ".", f"json://127.0.0.1/{TOKEN}"],
        ["list", ".", "--notify", f"json://127.0.0.1/{TOKEN}"],
        ["demo", f"--notfy=json://127.0.0.1/{TOKEN}"],
    ],
)
def test_wrong_usage_is_refused_without_the_address(cli, words):
    status, out, err = cli(*words)
    assert status == 2 and TOKEN not in out + err


def test_watch_refuses_a_bad_saved_address(cli, runs):
    save_settings(AlertSettings((f"nosuch://{TOKEN}",)))
    status, _, err = cli("sync", "--watch", runs)
    assert status == 1 and "alerts.json, address 1: this is not a valid" in err and TOKEN not in err


def test_settings_are_private_and_the_first_versions_open():
    save_settings(AlertSettings())
    assert os.name == "nt" or settings_path().stat().st_mode & 0o777 == 0o600
    settings_path().write_bytes((ROOT / "tests/stored/alerts-1/alerts.json").read_bytes())
    assert load_settings() == AlertSettings(("json://127.0.0.1:9/hook",), ("cat",), ("val_acc>0.9",), ("quiet",))
    Cache().create()
    (Cache().root / "announced.json").write_bytes((ROOT / "tests/stored/alerts-1/announced.json").read_bytes())
    assert Announcer().titles([run(state="failed"), run("b", "failed")]) == ["a has failed"]


def test_watch_sends_to_the_saved_address_and_logs_no_address(hook, runs, tmp_path):
    save_settings(AlertSettings((hook.address,)))
    (table := runs / "metrics.csv").write_text("step,val_acc\n1,0.5\n")
    words = ["sync", "--watch", "--interval", "0.1", "--alert", "val_acc>0.9", "--verbose", "--no-scheduler", runs]
    with (tmp_path / "output").open("w") as output:
        process = subprocess.Popen([sys.executable, "-m", "expmonitor", *words], stdout=output, stderr=output)
        try:
            eventually(lambda: ": live" in (tmp_path / "output").read_text())
            table.write_text("step,val_acc\n1,0.5\n2,0.95\n")
            assert eventually(lambda: hook.received)[0]["title"] == "runs passes val_acc>0.9"
        finally:
            process.terminate()
            process.wait()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()] == [
        settings_path()
    ]


def test_watch_announces_a_host_that_needs_the_user_before_it_exits(hook, cli, monkeypatch):
    def refuse(host, ask):
        raise LinkError("cluster: the login was refused.", Remedy.LOGIN)

    monkeypatch.setattr(SshHost, "connect", refuse)
    status, out, _ = cli("sync", "--watch", "cluster:runs", "--no-notices", "--notify", hook.address)
    assert (status, out, [each["title"] for each in hook.received]) == (1, "", ["cluster needs a login"])


def test_a_failure_that_only_a_jobs_log_shows_is_announced_unless_it_is_old(runs, session):
    for name in "ab":
        (runs / name).mkdir()
        (runs / name / "metrics.csv").write_text("step,loss\n1,0.5\n2,0.25\n")
    watcher = Announcer()
    for job, written, titles in ((5900, 1e9, []), (5901, time.time() + 5, ["job 5901 slurm-5901.out has failed"])):
        log = runs / f"slurm-{job}.out"
        log.write_text('Traceback (most recent call last):\n  File "a.py", line 1\nModuleNotFoundError: torch\n')
        os.utime(log, (written, written))
        opened = session(runs)
        opened.update()
        (host,) = opened.hosts
        assert watcher.titles([], jobs=host.jobs, locations=host.locations) == titles
