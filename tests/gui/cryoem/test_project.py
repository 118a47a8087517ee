"""A whole project in the window: the list, the first view, the graph and the table for a paper."""

from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from PyQt5.QtCore import QPoint, QRectF
from PyQt5.QtWidgets import QApplication
from support.particles import write_views
from support.postprocessing import write_postprocess
from support.projects import hundred_jobs, write_project
from support.remote_maps import noise, write_laid_out
from support.writers import write_map, write_training

from expmonitor.charts.drawing.graph import lay_out
from expmonitor.charts.maps.loaded_map import PreviewNotFetched
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.gui.runs.run_painter import RowPainter, text_left
from expmonitor.gui.widgets.theme import theme

PARENTS = {
    "Select/job001": [],
    "Extract/job002": ["Select/job001"],
    "Novel/job003": ["Extract/job002"],
    "MaskCreate/job004": ["Select/job001"],
    "External/job005": ["Select/job001"],
    "Class2D/job010": ["Novel/job003"],
}
STATUSES = {"Novel/job003": "Running", "External/job005": "Failed", "Class2D/job010": "Scheduled"}


@pytest.fixture
def project(runs):
    root = write_project(runs / "ribosome", PARENTS, STATUSES, {"Extract/job002": "<b>big"})
    (root / "Extract/job002/run.out").write_text(
        " The pixel size of the extracted particles in optics group 1 is 1.5 Angstrom/pixel.\n"
        " Written out STAR file with 1234 particles in Extract/job002/particles.star\n"
    )
    return root


def loaded(user, count):
    user.until(lambda: len(user.model.runs) == count and user.model.selected)
    user.until(lambda: any(each.run.inputs for each in user.model.runs))
    return user


def click(user, graph, location):
    user.mouse(graph, graph.rect_of(str(location)).center().toPoint())


@pytest.mark.parametrize("prefix", ["", "cluster:"])
def test_jobs_are_listed_in_order_under_their_project_and_none_is_ticked(sshd, project, opened, monkeypatch, prefix):
    write_training(project.parent / "training")
    user = loaded(opened(f"{prefix}{project.parent}"), 7)
    view, drawn = user.window.run_list, []
    assert [each.label for each in user.model.context.ticked] == ["runs/training"]
    monkeypatch.setattr(RowPainter, "_draw_pair", staticmethod(lambda *given: drawn.extend(t[0] for t in given[2:])))
    view.grab()
    assert [text for text in drawn if text in ("runs/training", "▾ ribosome", *PARENTS)] == [
        "runs/training",
        "▾ ribosome",
        *PARENTS,
    ]
    assert {"●1", "✗1", "<b>big", "1,234 particles", "⚠ no output", "scheduled", "failed"} <= set(drawn)
    user.mouse(view, QPoint(text_left(view.rows[2]) + 2, view.visualRect(view.model().index(2)).center().y()))
    assert len(view.rows) == 3


@pytest.mark.parametrize("prefix", ["", "cluster:"])
@pytest.mark.parametrize("name", ["ribosome", "link"])
def test_the_running_job_is_shown_first_and_stays(sshd, project, opened, prefix, name):
    (project.parent / "link").symlink_to(project)
    user = loaded(opened(f"{prefix}{project.parent / name}"), 6)
    assert user.model.selected.endswith("Novel/job003") and not user.model.context.ticked
    write_project(project, PARENTS | {"Novel/job011": []}, STATUSES | {"Novel/job011": "Running"})
    user.act("refresh")
    user.until(lambda: len(user.model.runs) == 7)
    assert user.model.context.selected.run.location.endswith("Novel/job003")
    assert "Project" in user.tabs() and len(user.tab("Project").graph.placed.lines) == 5


def test_jobs_that_are_named_are_ticked_and_their_missing_inputs_are_told(project, opened):
    user = opened(project / "Extract/job002", project / "Novel/job003")
    user.until(lambda: len(user.model.context.ticked) == 2 and all(each.run.inputs for each in user.model.runs))
    assert user.tab("Project").tally.text() == "ribosome: 2 jobs. Inputs that are not open: Select/job001"


def test_a_job_without_charts_has_an_overview(project, opened):
    user = loaded(opened(project), 6)
    user.model.select(str(project / "Extract/job002"))
    panel = user.tab("Overview")
    head, sheet = panel.head, panel.sheet
    assert [each.text() for each in (head.alias, head.result, head.details)] == [
        "<b>big",
        "1,234 particles",
        "1.5 Å/pixel",
    ]
    assert sheet.isVisible() and (sheet.inputs.item(0).text(), sheet.users.item(0).text()) == (
        "Select/job001",
        "Novel/job003",
    )
    assert ("Computing", "nr_mpi", 3) in sheet.parameters.as_shown().rows
    user.mouse(sheet.inputs, sheet.inputs.visualItemRect(sheet.inputs.item(0)).center())
    assert user.model.selected == str(project / "Select/job001")
    sheet.log.click()
    assert user.window.tabs.panel.title == "Log"


def test_the_overview_counts_in_the_runs_own_word(runs, opened):
    write_training(runs / "a")
    user = opened(runs)
    user.until(lambda: user.model.runs and all(user.steps()))
    head, run = user.tab("Overview").head, user.model.runs[0].run
    assert not head.isVisible()
    head.show_run(replace(run, kind="Refine3D", step_name="iteration", last_step=None))
    assert head.details.text() == f"iteration {run.step:,.0f}"


def test_the_graph_selects_shows_a_lineage_and_saves_the_table(project, opened, tmp_path):
    user = loaded(opened(project), 6)
    panel = user.tab("Project")
    graph = panel.graph
    boxes = {box.name: box for box in graph.boxes.values()}
    shown = [boxes[name] for name in ("Extract/job002", "MaskCreate/job004", "External/job005")]
    colours = [box.colour or getattr(theme(), box.tone) for box in shown]
    assert colours == [theme().accent, theme().quiet, theme().failed]
    assert boxes["Extract/job002"].summary == "1,234 particles" and not boxes["Class2D/job010"].has_begun
    user.window.filter.setText("Novel")
    user.until(lambda: True)
    click(user, graph, project / "Extract/job002")
    assert user.model.context.selected.label == "Extract/job002" and user.window.tabs.panel is panel
    panel.alone.click()
    line = ["Select/job001", "Extract/job002", "Novel/job003", "Class2D/job010"]
    assert [box.name for box in graph.boxes.values()] == line
    click(user, graph, project / "Select/job001")
    assert len(graph.boxes) == 4
    click(user, graph, project / "Novel/job003")
    user.until(lambda: panel.paper.table.rows and panel.paper.table.rows[5][:2] == ("Final particles", None))
    click(user, graph, project / "Extract/job002")
    user.until(lambda: panel.paper.table.rows and panel.paper.table.rows[5][1])
    for suffix, text in {"csv": "particles,1234,", "md": "particles | 1234 |", "tex": "particles & 1234 &"}.items():
        panel.saver.ask_to_save()
        user.save_as(path := tmp_path / f"paper.{suffix}")
        panel.saver.copy(path.suffix)
        assert text in path.read_text() == QApplication.clipboard().text()
    user.model.select(str(project / "External/job005"))
    user.until(lambda: len(graph.boxes) == 2)


def test_a_large_particle_file_is_fetched_for_the_paper_on_request(sshd, runs, opened, monkeypatch):
    monkeypatch.setattr("expmonitor.readers.relion.particles.SMALL", 0)
    write_project(runs, {"Class3D/job001": []})
    write_views(runs / "Class3D/job001", 1, [0, 1], [5, 6], DefocusU=[9000, 21000], DefocusV=[11000, 19000])
    user = opened(f"cluster:{runs}")
    panel = user.tab("Project")
    user.until(lambda: panel.paper.table.rows and panel.fetch.isVisible())
    assert panel.paper.table.rows[3][1:] == (None, None, "Class3D/job001/run_it001_data.star has not been downloaded.")
    panel.fetch.click()
    user.until(lambda: panel.paper.table.rows[3][1] == "1.00 to 2.00")
    assert not panel.fetch.isVisible()


def test_the_graph_marks_the_best_map_zooms_and_is_exported(runs, opened, monkeypatch):
    root = write_project(runs, {"Select/job001": [], "PostProcess/job002": ["Select/job001"]})
    best = str(write_postprocess(root / "PostProcess/job002"))
    write_map(root / "PostProcess/job002/postprocess.mrc", np.ones((8, 8, 8)))
    user = loaded(opened(root), 2)
    user.model.select(str(root / "Select/job001"))
    panel = user.tab("Project")
    graph = panel.graph
    user.until(lambda: best in graph.boxes and graph.boxes[best].thumbnail is not None)
    assert [box.title for box in graph.boxes.values()] == ["Select/job001", "★ PostProcess/job002"]
    drawn = []
    monkeypatch.setattr(RowPainter, "_draw_pair", staticmethod(lambda *given: drawn.append(given[2][0])))
    user.window.run_list.grab()
    assert sum(text.startswith("★") for text in drawn) == 1
    width = graph.rect_of(best).width()
    panel.zoom_in.click()
    assert graph.rect_of(best).width() == pytest.approx(1.25 * width)
    click(user, graph, best)
    assert user.model.selected == best
    panel.export.click()
    assert user.window.findChild(ExportDialog).isVisible() and panel.charts()[0].graph.boxes[best].is_best


def test_the_summary_has_the_graph_and_a_chart_fetches_only_the_plane_that_it_needs(sshd, runs, opened):
    root = write_project(runs, {"Select/job001": [], "PostProcess/job002": ["Select/job001"]})
    best = write_postprocess(root / "PostProcess/job002")
    write_laid_out(best / "postprocess.mrc", noise((8, 8, 8)))
    write_laid_out(best / "postprocess_masked.mrc", noise((128, 128, 128)))
    user, location = loaded(opened(f"cluster:{root}"), 2), f"cluster:{best}"
    panel, bridge = user.tab("Summary"), user.window.bridge
    user.until(lambda: [card.chart.title[:8] for card in panel.cards() if card.chart][:2] == ["Best map", "FSC of P"])
    user.until(lambda: (graph := panel.cards()[-1].graph) and graph.isVisible() and graph.boxes[location].is_best)

    def masked():
        return next(each for each in bridge.statuses[location].run.volumes if each.file == "postprocess_masked.mrc")

    bridge.fetch(PreviewNotFetched(location, masked().file))
    user.until(lambda: masked().preview and (2, 64) in masked().preview.load().planes)
    assert masked().version is None


def test_a_hundred_jobs_keep_their_size_and_need_only_scrolling_down(runs, opened):
    user = loaded(opened(write_project(runs, hundred_jobs())), 100)
    graph, view = user.tab("Project").graph, user.window.run_list
    assert len(graph.boxes) == 100 and not graph.horizontalScrollBar().maximum()
    assert user.model.selected.endswith("job100") and not user.model.context.ticked
    assert QRectF(graph.viewport().rect()).contains(graph.rect_of(user.model.selected))
    assert view.viewport().rect().contains(view.visualRect(view.currentIndex()).center())
    graph.verticalScrollBar().setValue(0)
    user.window.bridge.aged.emit()
    assert graph.verticalScrollBar().value() == 0


@pytest.mark.parametrize("room", [100, 700, 1600])
def test_no_box_covers_another_or_a_line(room):
    parents = hundred_jobs()
    layout = lay_out(parents, (180, 50), room)
    boxes = [QRectF(x, y, 180, 50) for x, y in layout.corners.values()]
    assert len(boxes) == 100 and not any(a.intersects(b) for a, b in combinations(boxes, 2))
    assert all(QRectF(0, 0, layout.width, layout.height).contains(box) for box in boxes)
    assert set(layout.lines) == {(parent, child) for child, own in parents.items() for parent in own}
    for points in layout.lines.values():
        for (x0, y0), (x1, y1) in pairwise(points):
            span = QRectF(min(x0, x1) - 1, y0 + 1, abs(x1 - x0) + 2, y1 - y0 - 2)
            assert y1 > y0 and not any(span.intersects(box) for box in boxes)


def test_a_cycle_and_an_empty_graph_are_laid_out():
    layout = lay_out({"a": ["c"], "b": ["a"], "c": ["b"]}, (180, 50), 700)
    assert len(layout.lines) == 3 and len(set(layout.corners.values())) == 3
    assert not lay_out({}, (180, 50), 700).corners
