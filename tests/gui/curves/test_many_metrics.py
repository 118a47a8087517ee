"""With many metrics, a page's charts are chosen off the GUI thread."""

import json
import threading

import pytest

from expmonitor.charts import pages
from expmonitor.gui.panel import MANY_METRICS


@pytest.fixture
def user(runs, opened):
    for name, count in (("many", MANY_METRICS), ("few", 1)):
        (runs / name).mkdir(parents=True)
        rows = ({"step": s, "loss": 1 / s} | {f"m{i}": s for i in range(count)} for s in (1, 2, 3))
        (runs / name / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    user = opened(runs)
    user.until(lambda: user.steps() == [3, 3])
    return user


@pytest.mark.parametrize("title", ["Summary", "Overview", "Metrics"])
def test_charts_are_chosen_on_a_worker(title, user, monkeypatch):
    threads, guarded = set(), pages._as_stored

    def record(specs, context):
        if any(spec.kind == "metrics" for spec in specs):
            threads.add(threading.current_thread().name)
        return guarded(specs, context)

    panel = user.tab(title)
    monkeypatch.setattr("expmonitor.gui.summary_tab.SummaryPanel._is_live", lambda self: True)
    monkeypatch.setattr(pages, "_as_stored", record)
    panel.refresh()
    user.until(lambda: threads)
    assert threads == {"expmonitor charts"}
    assert ("loss",) in [spec.arguments.get("names") for spec in panel.grid.items]


def test_a_late_choice_does_not_replace_a_newer_one(user, runs):
    panel, release = user.tab("Metrics"), threading.Event()
    panel.workers.charts.submit("blocked", lambda: release.wait(30), lambda _: None)
    panel.refresh()
    user.model.tick_only([str(runs / "few")])
    user.qtbot.waitUntil(lambda: panel.count.text() == "2 of 2 metrics")
    release.set()
    user.until(lambda: True)
    assert panel.count.text() == "2 of 2 metrics"
