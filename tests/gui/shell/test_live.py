import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from PyQt5.QtCore import QProcess, Qt
from PyQt5.QtWidgets import QLabel, QLineEdit
from support import ROOT, descendants, eventually, found_in
from support.saved_settings import table, write_files
from support.two_factor import CODE, PASSWORD
from support.writers import BEGAN, blobs, write_cryo, write_map

from expmonitor.demo import reconstruction as demo
from expmonitor.gui.plot.canvas import Canvas
from expmonitor.gui.shell import status_widgets
from expmonitor.gui.widgets.forms import Form
from expmonitor.sync.cache.store import Cache

REWRITER = """
import pathlib, pickle, sys, time
from support.writers import blobs, cryo_stat, write_map

folder = pathlib.Path(sys.argv[1])
for count in range(21, 61):
    write_map(staged := folder.parent / "next.mrc", blobs() * count)
    for name, data in (("stat", pickle.dumps(cryo_stat(count))), ("model.mrc", staged.read_bytes())):
        with open(folder / name, "wb", buffering=0) as file:
            file.write(data[: len(data) // 2])
            time.sleep(0.01)
            file.write(data[len(data) // 2 :])
    time.sleep(0.08)
"""


@pytest.mark.parametrize("prefix", ["cluster:", ""])
def test_the_window_follows_a_run_rewritten_in_place_and_then_shows_it_offline(sshd, runs, opened, monkeypatch, prefix):
    place = f"{prefix}{write_cryo(runs / 'ring')}"
    user = opened(place)
    overview = user.tab("Overview")
    cut = overview.orthogonal.slices[0]
    user.until(lambda: cut.chart and overview.cards() and overview.cards()[0].chart)
    objective, error = overview.cards()[:2]
    user.wheel(objective.canvas, 400)
    cut.slider.setValue(10)
    overview.contrast.auto.click()
    user.until(lambda: True)
    view = objective.canvas.x_span, objective.canvas.y_span, cut.chart.title, cut.chart.picture.levels
    assert error.canvas.x_span == view[0] and view[0][0] > 2
    frames, draw = [], Canvas.draw
    monkeypatch.setattr(
        Canvas, "draw", lambda self, chart, *rest: frames.append((self, chart)) or draw(self, chart, *rest)
    )
    command = [sys.executable, "-c", REWRITER, runs / "ring"]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}):
        user.until(lambda: user.steps() == [60] and np.allclose(cut.chart.picture.values, blobs()[:, :, 10] * 60))
    assert all(chart for _, chart in frames)
    curves = [chart.lines[0].trace for canvas, chart in frames if canvas is objective.canvas]
    assert len({len(trace.x) for trace in curves}) > 2 and all(np.array_equal(t.y, 1000 - t.x) for t in curves)
    for values in (chart.picture.values for canvas, chart in frames if canvas is cut.canvas):
        assert np.allclose(values, blobs()[:, :, 10] * round(values.max() / blobs()[:, :, 10].max()))
    assert view == (objective.canvas.x_span, objective.canvas.y_span, cut.chart.title, cut.chart.picture.levels)
    sshd.stop()
    user.until(lambda: not prefix or "cluster: " in user.window.banner.text.text())
    assert user.model.runs[0].run.state == "running" and objective.chart
    user.window.close()
    again = opened(offline=True)
    overview = again.tab("Overview")
    again.until(lambda: again.steps() == [60] and overview.orthogonal.slices[0].chart)
    assert np.allclose(overview.orthogonal.slices[0].chart.picture.values, blobs()[:, :, 12] * 60)
    assert overview.cards()[0].canvas.x_span == view[0] and "checked" in again.window.status.ages.text()


def test_the_status_bar_of_a_summary_gives_no_single_runs_last_change(runs, opened):
    for name in "ab":
        write_files(runs / name, {"metrics.csv": table("step", [1, 2])})
    user = opened(runs)
    user.until(lambda: user.model.context.scope and "checked" in user.window.status.ages.text())
    assert "changed" not in user.window.status.ages.text()


def test_prompts_appear_in_a_dialog_and_a_cancel_waits_for_the_button(two_factor, runs, opened):
    user = opened(f"secure:{write_cryo(runs)}")
    user.dialog(Form).reject()
    user.until(lambda: user.window.banner.retry.isVisible())
    assert (user.window.banner.retry.text(), two_factor.answers) == ("Log in", [])
    user.window.banner.retry.click()
    for words, answer in (("Cluster password", PASSWORD), ("<6 digits>", CODE)):
        dialog = user.dialog(Form)
        assert any(words in label.text() for label in dialog.findChildren(QLabel))
        assert dialog.findChild(QLineEdit).echoMode() == QLineEdit.Password
        user.qtbot.keyClicks(dialog.focusWidget(), answer)
        user.qtbot.keyClick(dialog.focusWidget(), Qt.Key_Return)
    user.until(lambda: user.steps() == [20] and not user.window.banner.isVisible())
    assert two_factor.attempts == [True]


def test_the_add_dialog_offers_aliases_and_browses(sshd, runs, opened):
    write_cryo(runs / "a ring")
    user = opened()
    assert user.window.pages.currentIndex() == 0
    user.act("add")
    dialog = user.dialog(Form)
    assert dialog.host.currentText() == "cluster"
    dialog.path.setText(str(runs))
    dialog.browse.click()
    user.until(lambda: dialog.folders.count() == 2)
    dialog.folders.itemClicked.emit(dialog.folders.item(1))
    dialog.accept()
    user.until(lambda: user.steps() == [20])
    assert (user.model.runs[0].run.location, sshd.logins) == (f"cluster:{runs}/a ring", 1)


def test_checkpoints_come_on_demand_or_for_offline_use_and_only_the_user_deletes(sshd, runs, opened):
    for step in (5, 10):
        write_map(write_cryo(runs, 100) / f"model-{step:06}.mrc", blobs() * step)
    user = opened(f"cluster:{runs}")
    density = user.tab("Density")
    cut = density.view.orthogonal.slices[0]
    user.until(lambda: cut.chart)
    density.timeline.slider.setValue(1)
    user.until(lambda: cut.chart and np.allclose(cut.chart.picture.values, blobs()[:, :, 12] * 10))
    user.act("offline")
    dialog = user.dialog(Form)
    assert (
        dialog.summary.text() == "Missing: 1 file, 56.3 kB."
        and dialog.table.as_shown().rows[0][1] == "model-000005.mrc"
    )
    dialog.accept()
    user.until(lambda: found_in(Cache().root, "model-000005.mrc"))
    user.window.watch_list.remove(user.window.bridge.locations[0])
    user.until(lambda: not user.model.runs)
    user.act("storage")
    storage = user.dialog(Form)
    assert storage.table.as_shown().rows[0][0] == f"cluster:{runs}"
    storage.table.selectRow(0)
    storage.remove.click()
    user.dialog(Form).accept()
    user.until(lambda: not Cache().copies([]) and not storage.table.as_shown().rows)


def test_an_earlier_attempt_opens_from_the_menu(sshd, runs, opened):
    user = opened(f"cluster:{write_cryo(runs, 40)}")
    user.until(lambda: user.steps() == [40])
    write_cryo(runs, 6, began=BEGAN + 9000)
    user.until(lambda: user.steps() == [6])
    user.window.menus.runs.aboutToShow.emit()
    user.until(user.window.menus.attempts.actions)
    user.window.menus.attempts.actions()[0].trigger()
    user.until(lambda: user.steps() == [6, 40])
    user.model.annotate(attempt := f"cluster:{runs}#attempt-1", note="diverged")
    user.act("storage")
    storage = user.dialog(Form)
    user.until(lambda: storage.table.as_shown().rows)
    assert storage.table.as_shown().rows[0][3:5] == (1, "complete")
    storage.table.selectRow(0)
    storage.trim.click()
    user.dialog(Form).accept()
    user.until(lambda: user.steps() == [6] and not user.model.runs[0].run.attempts)
    assert user.model.annotations(attempt).note == ""


@pytest.mark.parametrize("wanted", [True, False])
def test_the_desktop_is_told_once_unless_notices_are_off(runs, opened, monkeypatch, wanted):
    sent = []
    monkeypatch.setattr(status_widgets, "notify", lambda title, detail: sent.append(title) or True)
    user = opened(write_cryo(runs), notices=wanted)
    user.until(lambda: user.steps() == [20] and user.window.bridge.hosts[0].caught_up)
    write_cryo(runs, 100)
    user.until(lambda: user.steps() == [100])
    for _ in range(3):  # later polls must not repeat it
        with user.qtbot.waitSignal(user.window.bridge.polled, timeout=40_000):
            user.act("refresh")
    user.until(lambda: True)
    assert sent == ["runs has finished"] * wanted


def test_the_log_follows_searches_and_fetches_only_its_end(proxy, runs, opened):
    log = write_cryo(runs) / "slurm-1.out"
    log.write_text("the needle\n" + "filler line\n" * 1_000_000 + "\x1b[31m10%\r99%\x1b[0m\n")
    user = opened(f"cluster:{runs}")
    panel = user.tab("Log").view
    user.until(lambda: panel.text.toPlainText().endswith("\n99%"))
    with log.open("a") as file:
        file.write("more\n")
    user.until(lambda: panel.text.toPlainText().endswith("\nmore"))
    assert proxy.bytes < 5 << 20
    panel.whole.click()
    user.until(lambda: not panel.whole.isVisible())
    panel.search.setText("NEEDLE")
    panel.search.returnPressed.emit()
    user.until(lambda: panel.text.textCursor().block().text() == "the needle")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_program_and_its_ssh_even_on_a_stalled_link(proxy, runs, number):
    command = [sys.executable, "-m", "expmonitor", f"cluster:{write_cryo(runs)}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        eventually(lambda: found_in(Cache().root, "model.mrc"))
        proxy.flowing.clear()
        children = descendants(process.pid)
        process.send_signal(number)
        assert process.wait(15) == 0 and b"Traceback" not in process.stderr.read()
    assert children and (Cache().root / "workspace.json").exists()
    for pid in children:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)


def test_trying_the_demo_leaves_the_users_own_window_and_cache_alone(opened, tmp_path, monkeypatch):
    started, start = [], QProcess.startDetached
    monkeypatch.setattr(QProcess, "startDetached", lambda *words: started.append(start(*words)) or started[-1])
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    (tmp_path / "numpy.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    user = opened()
    user.act("demo")
    try:
        eventually(lambda: list(scratch.glob("*/last-seen.json")), 120)  # The demo's summary has been shown.
    finally:
        os.kill(started[0][1], signal.SIGTERM)
    eventually(lambda: not list(scratch.glob("expmonitor*")))
    assert not user.model.runs
    user.window.close()
    assert not [path for path in Cache().root.rglob("*") if path.is_file() and b"demo-host" in path.read_bytes()]


def test_the_demo_really_reconstructs(runs, read):
    fast, _, slow = demo.reconstructions(runs)
    for _ in range(40):
        fast.advance(), slow.advance()
    truth = demo.phantom(demo.Camera().points)
    assert np.corrcoef(fast.density, truth)[0, 1] > 0.8
    assert read(fast.folder).series["test_logp"].values[-1] < read(slow.folder).series["test_logp"].values[-1]
