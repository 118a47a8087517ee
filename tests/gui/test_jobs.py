"""The Jobs tab, the scheduler's switch, and what the list and the heading say of a run's state."""

import time
from dataclasses import replace

import numpy as np
import pytest
from PyQt5 import sip
from PyQt5.QtCore import QPoint, Qt
from PyQt5.QtWidgets import QMessageBox
from support.writers import write_training

from expmonitor.gui.jobs import wording
from expmonitor.gui.jobs.jobs_tab import LinkDialog
from expmonitor.gui.jobs.tree import COLUMNS
from expmonitor.gui.runs.run_painter import RowPainter
from expmonitor.gui.shell.status_widgets import RunHeading
from expmonitor.gui.shell.window import Window
from expmonitor.gui.start import StartOptions
from expmonitor.gui.widgets.theme import theme
from expmonitor.model.data import Series
from expmonitor.model.location import LOCAL_NAME, parse_location
from expmonitor.model.states import Alert, Job, Log, State, Verdict
from expmonitor.monitor.host_driver import HostDriver, Link
from expmonitor.monitor.set_monitor import ExpSetMonitor
from expmonitor.remote.schedulers.slurm_replies import interpreted
from expmonitor.runs.health import with_alerts
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.hosts.scheduler import Scheduler
from expmonitor.workspace.workspace import Workspace


def job(number, state="RUNNING", **fields):
    return interpreted(Job(number, "train", state, **{"as_of": time.time()} | fields))


def ended(number, state="FAILED", **fields):
    return job(number, state, verdict=Verdict(State.FAILED, "CUDA error: out of memory"), **fields)


def cells(row):
    return {name: row.text(at) for at, name in enumerate(COLUMNS)}


class Cluster:
    """Stands in for what the watcher would publish of a scheduler, and records what it is asked."""

    def __init__(self, monkeypatch):
        self.host = {"scheduler_note": ""}  # whatever a squeue on this computer says
        self.run, self.status, self.asked = {}, {}, []
        self._made, statuses = {}, HostDriver.statuses

        def changed(driver):
            host, runs = statuses(driver)
            return replace(host, **self.host), list(map(self._changed, runs))

        monkeypatch.setattr(HostDriver, "statuses", changed)
        for name in ("link_job", "request_job_log", "request_file"):
            monkeypatch.setattr(ExpSetMonitor, name, lambda it, *given, name=name: self.asked.append((name, *given)))

    def _changed(self, status):
        run = replace(status.run, **self.run)
        run = run if "alerts" in self.run else with_alerts(run)
        return replace(status, run=self._made.setdefault(status.run, run), **self.status)

    def publish(self, user, **host):
        self.host = self.host | host
        user.until(lambda: all(getattr(user.window.bridge.hosts[0], k) == v for k, v in host.items()))

    def judge(self, user, **run):
        self.run, self._made = self.run | run, {}
        user.until(lambda: all(getattr(user.model.runs[0].run, k) == v for k, v in run.items()))


@pytest.fixture
def cluster(monkeypatch):
    return Cluster(monkeypatch)


@pytest.fixture
def user(cluster, opened, runs):
    for name in ("a", "b"):
        write_training(runs / name)
    user = opened(runs)
    user.until(lambda: user.steps() == [49, 49])
    return user


def show(user, cluster, *jobs, **host):
    cluster.publish(user, **{"jobs": jobs, "jobs_as_of": time.time()} | host)
    return user.tab("Jobs")


def choose(user, panel, number):
    row = panel.tree.row_of(LOCAL_NAME, number)
    panel.tree.scrollToItem(row)
    user.mouse(panel.tree, panel.tree.visualItemRect(row).center())
    return row


@pytest.fixture
def painted(user, monkeypatch):
    """Gives the texts that the run list draws, with their colours."""
    drawn, pair = {}, RowPainter._draw_pair

    def record(painter, line, left, right):
        drawn.update([left[:2], right])
        pair(painter, line, left, right)

    def paint():
        drawn.clear()
        user.window.run_list.grab()
        return drawn

    monkeypatch.setattr(RowPainter, "_draw_pair", staticmethod(record))
    return paint


def test_the_tab_comes_and_goes_with_the_jobs_even_with_no_run(cluster, opened, runs):
    runs.mkdir(exist_ok=True)
    user = opened(runs)
    user.until(lambda: user.window.bridge.hosts)
    assert "Jobs" not in user.tabs() and not user.window.menus.actions["link"].isEnabled()
    panel = show(user, cluster, job("7", "PENDING", reason="Resources"))
    assert "Jobs" in user.tabs() and user.tab("Jobs") and user.window.menus.actions["link"].isEnabled()
    assert cells(panel.tree.topLevelItem(0))["Why"] == "waiting for free nodes (Resources)"
    cluster.publish(user, jobs=())
    assert "Jobs" not in user.tabs()


def test_each_job_says_how_it_stands(user, cluster, runs):
    only_logged = Job("8", verdict=Verdict(State.ABORTED, "DUE TO TIME LIMIT", "time limit"))
    failed = ended("9", exit_code=1, node="<b>n1", time_used=65, runs=(str(runs / "a"),), tie="<i>its log names it")
    panel = show(user, cluster, only_logged, failed, job("10", "PENDING", reason="Novel", restarts=1), Job("6"))
    waiting, failed, only_logged, silent = (cells(panel.tree.topLevelItem(at)) for at in range(4))
    assert (waiting["State"], waiting["Why"]) == ("pending", "requeued; Novel")
    assert list(failed.values())[3:] == ["failed", "CUDA error: out of memory", "<b>n1", "0:01:05", "", "1", "a"]
    assert (only_logged["State"], only_logged["Why"], silent["State"]) == (
        "time limit",
        "DUE TO TIME LIMIT",
        "no ending",
    )
    row = choose(user, panel, "9")
    assert panel.link.text() == "Run: a · <i>its log names it" and panel.link.textFormat() == Qt.PlainText
    assert "&lt;b&gt;" in row.toolTip(COLUMNS.index("Node")) and "&lt;i&gt;" in row.toolTip(COLUMNS.index("Run"))


def test_times_count_on_only_while_the_answer_is_current(user, cluster):
    then = time.time() - 120
    panel = show(user, cluster, job("7", time_used=0, time_left=3600, as_of=then), jobs_as_of=then)
    row, state = panel.tree.topLevelItem(0), COLUMNS.index("State")
    assert cells(row)["Used"].startswith("0:02") and cells(row)["Left"].startswith("0:5")
    assert "answered 2 min ago" in panel.age.text() and not panel.warning.isVisible()
    assert row.data(state, Qt.ForegroundRole).name() == theme().running
    cluster.publish(user, link=Link.OFFLINE)
    assert [cells(row)[name] for name in ("State", "Used", "Left")] == ["was running", "0:00:00", "1:00:00"]
    assert row.data(state, Qt.ForegroundRole).name() == theme().muted
    assert panel.warning.isVisible() and "offline. These are its jobs as they were 2 min ago" in panel.warning.text()
    cluster.publish(user, link=Link.LIVE, jobs_as_of=then - 3600, scheduler_note="squeue did not answer")
    assert cells(row)["State"] == "was running" and "squeue did not answer" in panel.warning.text()


def test_a_large_array_folds_and_an_update_moves_nothing(user, cluster):
    tasks = [job(f"7_{n}", "RUNNING" if n < 8 else "PENDING") for n in range(1000)]
    panel = show(user, cluster, *tasks, job("5_0"))
    tree, array = panel.tree, panel.tree.topLevelItem(0)
    assert (cells(array)["State"], cells(array)["Why"]) == ("1,000 tasks", "8 running, 992 pending")
    assert tree.topLevelItemCount() == 2 and not array.isExpanded()
    chosen = choose(user, panel, "7_500")
    top = tree.itemAt(1, 1)
    cluster.publish(user, jobs=(job("5_0"), ended("7_9"), *tasks[10:], job("8"), job("9_1")))
    assert tree.chosen is chosen and tree.itemAt(1, 1) is top and cells(array)["Why"] == "990 pending, 1 failed"
    assert [tree.topLevelItem(at).isExpanded() for at in range(4)] == [False, False, True, False]
    cluster.publish(user, jobs=(*tasks[:500], *tasks[501:]))
    assert tree.chosen is None and "Select a job" in panel.no_log.text()
    assert [array.child(at).text(0) for at in (0, 9, 10, 500)] == ["7_0", "7_9", "7_10", "7_501"]


def test_a_selected_job_shows_its_log(user, cluster, tmp_path):
    panel = show(user, cluster, job("7", output="/home/me/7.out"), job("8"))
    choose(user, panel, "8")
    choose(user, panel, "7")
    cluster.publish(user, jobs_as_of=time.time())
    assert cluster.asked == [("request_job_log", LOCAL_NAME, "7")] and "/home/me/7.out" in panel.no_log.text()
    (path := tmp_path / "7.out").write_text("epoch 1\n")
    source = user.model.runs[1].run.id
    cluster.publish(user, jobs=(job("7", logs=(Log("7.out", path, 8, 100, source),)), job("8")))
    user.until(lambda: panel.log.isVisible() and panel.log.text.toPlainText() == "epoch 1")
    panel.log.whole.click()
    assert cluster.asked[-1] == ("request_file", source, "7.out")


def test_a_log_from_outside_the_run_is_fetched_through_its_source(user, cluster, tmp_path):
    (path := tmp_path / "7.out").write_text("epoch 1\n")
    source = user.model.runs[1].run.id
    cluster.judge(user, logs=(Log("7.out", path, 8, 100, source),))
    user.tab("Log").view.whole.click()
    assert cluster.asked == [("request_file", source, "7.out")]


def test_a_job_is_tied_by_hand_and_leads_to_its_run(user, cluster, runs):
    panel = show(user, cluster, job("7"))
    choose(user, panel, "7")
    assert not panel.go.isEnabled() and not panel.unlink_button.isEnabled()
    panel.link_button.click()
    dialog = user.dialog(LinkDialog)
    dialog.accept()
    assert dialog.problem.text() == "Choose a run."
    dialog.search.setText(str(runs / "b"))
    dialog.accept()
    cluster.publish(user, jobs=(job("7", runs=(str(runs / "b"),)),))
    panel.unlink_button.click()
    user.act("link_automatically")
    user.until(lambda: len(cluster.asked) == 3)
    assert cluster.asked == [("link_job", LOCAL_NAME, "7", run) for run in (str(runs / "b"), "", None)]
    user.window.filter.setText("state=failed")
    user.until(lambda: not user.model.context.listed)
    panel.go.click()
    user.until(lambda: user.model.context.selected)
    assert user.model.context.selected.label == "b" and user.window.tabs.panel.title == "Overview"


def test_the_scheduler_is_off_before_any_location_is_added(opened, runs, monkeypatch, tmp_path):
    was_on, add = [], ExpSetMonitor.add
    monkeypatch.setattr(
        ExpSetMonitor, "add", lambda it, places: (places and was_on.append(it.settings.scheduler), add(it, places))
    )
    user = opened(write_training(runs))
    user.act("scheduler")
    assert was_on == [True] and not user.window.bridge.monitors.settings.scheduler
    user.window.close()
    Workspace([str(runs)], window={"scheduler": "on"}).save(theirs := tmp_path / "w.json")
    opened(runs).window.close()
    user = opened(workspace=theirs)
    user.window.open_workspace(theirs)
    user.until(lambda: len(was_on) == 4)
    assert not any(was_on[1:]) and not user.window.menus.actions["scheduler"].isChecked()
    user.act("scheduler")
    assert user.window.bridge.monitors.settings.scheduler and user.model.preference("scheduler") == "on"


def test_the_option_leaves_the_preference_alone(opened, setup, runs):
    window = Window(StartOptions(setup(scheduler=False), (parse_location(str(write_training(runs))),)))
    assert not window.menus.actions["scheduler"].isChecked()
    window.close()
    sip.delete(window)
    assert opened().window.menus.actions["scheduler"].isChecked()


def test_running_is_green_only_when_it_is_certain_and_present(user, cluster, painted):
    heading = user.window.heading
    cluster.status = {"changed": time.time() - 360, "checked": time.time() - 7200}
    cluster.judge(user, state=State.RUNNING, is_certain=True, evidence="certain")
    assert painted()["running"] == theme().running and heading.state.text() == "running"
    cluster.publish(user, link=Link.OFFLINE)
    assert painted()["was running"] == theme().muted and "as of 2 h ago" in painted()
    assert heading.state.text() == "was running, as of 2 h ago"
    cluster.publish(user, link=Link.LIVE)
    cluster.judge(user, is_certain=False)
    assert painted()["last wrote 6 min ago"] == theme().muted and "running" not in painted()
    cluster.judge(user, state=State.ABORTED, detail="time limit")
    cluster.publish(user, link=Link.OFFLINE)
    assert painted()["time limit"] == theme().failed and heading.state.text() == "time limit"


@pytest.mark.parametrize("kind", ["stalled", "diverged"])
def test_a_run_in_trouble_is_not_green(user, cluster, painted, kind):
    cluster.judge(user, state=State.RUNNING, is_certain=True, alerts=(Alert(kind, "The cause.", 3),))
    assert painted()[f"⚠ {kind}"] == painted()[f"2 {kind}"] == theme().quiet and "running" not in painted()
    assert (user.window.heading.state.text(), user.window.heading.warning.text()) == (f"⚠ {kind}", "⚠ The cause.")
    cluster.judge(user, state=State.FINISHED)
    assert painted()[kind] == theme().failed


def test_ages_count_between_polls(user, cluster):
    cluster.status = {"changed": time.time()}
    cluster.judge(user, state=State.RUNNING, is_certain=False, evidence="unsure")
    user.window.bridge.monitors.close()
    user.until(lambda: True)
    before = user.window.heading.state.text()
    user.until(lambda: user.window.heading.state.text() != before)


def test_a_run_shows_its_job_an_overrun_and_nan(user, cluster, painted):
    steps, heading = np.arange(100.0), user.window.heading
    short = user.window.run_list.sizeHintForRow(1)
    loss = Series("loss", np.where(steps < 90, 1, np.nan), steps, time=60 * steps)
    cluster.judge(user, state=State.RUNNING, series={"loss": loss}, last_step=339, job=job("7_3", time_left=7200))
    cluster.publish(user, jobs_as_of=time.time())
    assert heading.job.text() == "job 7_3 · time limit in 2 h" and heading.job.text() in painted()
    assert "needs 2 h more" in heading.warning.text() and "loss has been NaN since step 90" in heading.warning.text()
    assert painted()["⚠ 2 h short"] == painted()["NaN"] == theme().failed
    assert user.window.run_list.visualRect(user.window.run_list.model().index(1)).height() > short
    cluster.judge(user, last_step=110)
    assert "needs" not in heading.warning.text()


@pytest.mark.parametrize(
    ("evidence", "shown"),
    [
        ("Job 3 failed with exit code 1. 3.out: KeyError: 'lr'", "KeyError: 'lr'"),
        ("Job 3 failed with exit code 1.", "Job 3 failed with exit code 1."),
        ("Job 3 was cancelled. 3.out: slurmstepd-n1: error: *** JOB 3 ON n1 CANCELLED AT 9 ***", "CANCELLED AT 9"),
    ],
)
def test_the_cause_of_an_ending_comes_first(evidence, shown, tmp_path):
    logs = (Log("3.out", tmp_path / "3.out", 8, 8),)
    assert wording.reason_text(job("3", "FAILED", verdict=Verdict(State.FAILED, evidence), logs=logs)) == shown


def test_a_folded_array_says_what_it_waits_for(user, cluster):
    held = [job(f"7_{n}", "PENDING", reason="JobHeldUser") for n in range(3)]
    tree = show(user, cluster, *held, Job("5_0", "slurm-5_0.out"), Job("5_1", "slurm-5_1.out")).tree
    array, logged = tree.topLevelItem(0), cells(tree.topLevelItem(1))
    assert cells(array)["Why"] == "3 pending · held until you release it (JobHeldUser)"
    assert (cells(array)["Name"], logged["Name"], logged["Why"]) == ("train", "", "2 with no ending")
    cluster.publish(user, jobs=(*held, job("7_3", "PENDING", reason="Priority")))
    assert cells(array)["Why"] == "4 pending"


def test_the_usual_names_fit_their_columns(user, cluster):
    tree = show(user, cluster, job("7")).tree
    tree.setColumnHidden(COLUMNS.index("Host"), False)
    for name, text in (("Host", LOCAL_NAME), ("Name", "slurm-31_3.out")):
        assert tree.columnWidth(COLUMNS.index(name)) >= tree.fontMetrics().horizontalAdvance(text) + 10


def test_the_comparison_claims_no_more_than_the_list(user, cluster):
    cluster.judge(user, state=State.RUNNING, is_certain=True, evidence="certain")
    panel = user.tab("Compare")

    def says(word):
        user.until(lambda: [row[1] for row in panel.table.as_shown().rows] == [word] * 2)
        assert panel.tally.text() == f"Ranked by each run's lowest val_loss. 2 runs: 2 {word}"
        assert panel.table.columnWidth(1) > panel.table.fontMetrics().horizontalAdvance(word) + 10

    says("running")
    cluster.publish(user, link=Link.OFFLINE)
    says("last seen running")
    cluster.publish(user, link=Link.LIVE)
    cluster.judge(user, is_certain=False)
    says("unconfirmed")


def test_a_refusal_shows_under_its_host_with_no_jobs(user, cluster, painted):
    runs = user.window.run_list
    short = runs.visualRect(runs.model().index(0)).height()
    scheduler = Scheduler(parse_location("cluster:"), Cache(), wanted=True)
    scheduler._error_text = "Access denied"
    cluster.publish(user, scheduler_note=scheduler.note)
    assert "Jobs" not in user.tabs() and "⚠ scheduler error" in painted()
    assert runs.visualRect(runs.model().index(0)).height() > short
    told = runs.model().index(0).data(Qt.ToolTipRole)
    assert "Access denied" in told and "Ask the scheduler" in told and "--no-scheduler" not in told
    cluster.publish(user, scheduler_note="")
    assert "⚠ scheduler error" not in painted()


def test_the_tab_says_that_the_scheduler_is_turned_off(user, cluster):
    panel = show(user, cluster, Job("6"), jobs_as_of=None)
    assert panel.age.text() == f"{LOCAL_NAME}: known from logs alone."
    user.act("scheduler")
    user.until(lambda: "turned off" in panel.age.text())


def test_the_heading_shows_the_use_of_the_gpu(opened, runs):
    (runs / "metrics.csv").write_text("step,loss\n1,2\n2,1\n")
    (runs / "gpu.csv").write_text("utilization.gpu [%], memory.used [MiB]\n90 %, 512 MiB\n70 %, 2048 MiB\n")
    driver = opened(runs)
    heading = driver.window.findChild(RunHeading)
    driver.until(lambda: heading.usage.text() == "GPU 80% · GPU memory 2 GiB")


def test_the_summary_leads_to_a_queued_job_that_has_no_run_yet(user, cluster):
    cluster.publish(user, jobs=(job("8", "PENDING", reason="Priority"),), jobs_as_of=time.time())
    lines = user.tab("Summary").active.lines
    user.until(lambda: lines.shown and lines.shown[-1][:2] == ("queued", "train (job 8)"))
    user.mouse(lines, lines.visualItemRect(lines.topLevelItem(len(lines.shown) - 1)).center())
    assert user.window.tabs.panel.tree.chosen.job.id == "8"


def test_a_job_that_no_scheduler_knows_finishes_with_its_run_whose_name_is_whole(opened, runs):
    names = "2027-01-02/15-03-10_wide_model", "2027-01-03/15-03-10_wide_model"
    for number, (name, steps) in enumerate(zip(names, (3, 1), strict=True), 7):
        (folder := runs / name).mkdir(parents=True)
        (folder / "hparams.yaml").write_text("max_steps: 3\n")
        (folder / "metrics.csv").write_text("step,loss\n" + "".join(f"{n + 1},0.5\n" for n in range(steps)))
        (folder / f"slurm-{number}.out").write_text(
            "`Trainer.fit` stopped: `max_steps=3` reached.\n" * (steps == 3) or "a\n"
        )
    user = opened(runs)
    user.until(lambda: "Jobs" in user.tabs())
    tree = user.tab("Jobs").tree
    user.until(lambda: [cells(tree.topLevelItem(at))["State"] for at in (0, 1)] == ["no ending", "finished"])
    finished = cells(tree.topLevelItem(1))
    assert finished["Why"].startswith("Its run has finished. ") and len(finished["Run"]) > 20
    assert tree.columnWidth(COLUMNS.index("Run")) > tree.fontMetrics().horizontalAdvance(finished["Run"])


def test_a_click_on_a_hosts_notes_shows_them_until_they_are_closed(user, cluster):
    cluster.publish(user, notes=("skipped <b>Movies",))
    run_list = user.window.run_list
    at = run_list.visualRect(run_list.model().index(0)).bottomLeft() + QPoint(80, -8)
    user.qtbot.mouseClick(run_list.viewport(), Qt.LeftButton, pos=at)
    box = run_list.findChild(QMessageBox)
    assert box.isVisible() and "skipped &lt;b&gt;Movies" in box.text()
    box.close()
