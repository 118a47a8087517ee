import pytest
from support import found_in
from support.particles import cap, write_views

from expmonitor.charts.spec import ChartSpec
from expmonitor.gui.widgets.forms import Form
from expmonitor.model.files import size_text
from expmonitor.readers.relion import particles as relion_particles
from expmonitor.sync.cache.store import Cache


def directions_card(user):
    grid, spec = user.tab("Diagnostics").grid, ChartSpec("directions")
    user.until(lambda: spec in grid.items)
    user.until(lambda: any(card.spec == spec for card in grid.cards))
    return next(card for card in grid.cards if card.spec == spec)


def cached(pattern):
    return sorted(path.name for path in found_in(Cache().root, pattern))


def test_a_large_file_shows_its_size_and_the_last_picture_stays(sshd, runs, opened, monkeypatch):
    monkeypatch.setattr(relion_particles, "SMALL", 1000)
    job = write_views(runs / "Class3D/job002", 1, *cap(20), shares=(1,))
    card = directions_card(user := opened(f"cluster:{job}"))
    user.until(card.fetch.isVisible)
    assert size_text((job / "run_it001_data.star").stat().st_size) in card.message.text()
    card.fetch.click()
    user.until(lambda: card.chart)
    write_views(job, 2, *cap(), shares=(1,))
    user.until(lambda: user.steps() == [2])
    card = directions_card(user)
    user.until(card.fetch_newer.isVisible)
    assert "run_it001_data.star" in card.chart.notes and card.newer.text().startswith("Newer: run_it002_data.star, ")
    card.fetch_newer.click()
    assert card.canvas.isVisible()
    user.until(lambda: "run_it002_data.star" in card.chart.notes)
    assert max(card.chart.data.column("value")) == pytest.approx(1, abs=0.05) and not card.newer.isVisible()


def test_the_latest_iteration_alone_is_made_available_offline(sshd, runs, opened, monkeypatch):
    monkeypatch.setattr(relion_particles, "SMALL", 100)
    for number in (1, 2, 3):
        job = write_views(runs / "Class3D/job002", number, *cap(count=50))
    user = opened(f"cluster:{job}")
    user.until(lambda: user.steps() == [3] and len(cached("*.mrc")) == 2)
    user.act("offline")
    dialog = user.dialog(Form)
    user.until(lambda: dialog.summary.text().startswith("Missing: 7 files"))
    dialog.latest_only.click()
    user.until(lambda: [row[1] for row in dialog.table.as_shown().rows] == ["run_it003_data.star"])
    dialog.accept()
    user.until(lambda: cached("*_data.star"))
    assert cached("*_data.star") == ["run_it003_data.star"] and len(cached("*.mrc")) == 2
