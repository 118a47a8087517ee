import re

import pytest
from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QFileDialog, QMessageBox
from support.clicks import choose
from support.postprocessing import write_postprocess
from support.writers import blobs, write_cryo, write_map

from expmonitor.charts import pages
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.gui.maps.views import Difference


@pytest.fixture
def user(runs, opened):
    for name, lr in (("a", 1), ("b", 2)):
        (runs / name).mkdir(parents=True)
        (runs / name / "config.json").write_text(f'{{"lr": {lr}}}')
        (runs / name / "metrics.csv").write_text(f"step,loss,accuracy\n1,3,0.1\n2,{lr},0.{lr}\n")
    user = opened(runs)
    user.until(lambda: user.steps() == [2, 2] and len(user.window.tabs.panel.charts()) == 2)
    return user


def asked(user):
    user.act("export")
    return user.dialog(ExportDialog)


def retype(box, text):
    box.selectAll()
    QTest.keyClicks(box, text)


def words(path):
    return re.findall(r">([^<]+)</text>", path.read_text())


def redrawn(user, cli, folder):
    user.act("save")
    user.save_as(folder / "paper.json")
    cli("export", "--workspace", folder / "paper.json", "-o", folder / "again.svg")
    return folder / "again.svg"


def test_a_workspace_redraws_the_chosen_charts_with_their_settings(user, cli, tmp_path):
    dialog = asked(user)
    assert dialog.width() <= 1280 and dialog.height() <= 680
    before = dialog.preview.image
    dialog.chosen.findItems("accuracy", Qt.MatchExactly)[0].setCheckState(Qt.Unchecked)
    dialog.chosen.setCurrentItem(dialog.chosen.findItems("loss", Qt.MatchExactly)[0])
    retype(dialog.labels["title"], "$5_a 9%"), retype(dialog.name, "_base")
    choose(dialog.journal, 8.5), choose(dialog.place, "above"), dialog.font_size.setValue(9)
    user.until(lambda: dialog.preview.image != before)
    shape = dialog.preview.image.width() / dialog.preview.image.height()
    assert shape == pytest.approx(8.5 / dialog.sides[1].value(), rel=0.01)
    dialog.accept()
    user.save_as(figure := tmp_path / "figure.svg")
    assert {"$5_a 9%", "_base", "loss"} <= set(words(figure)) and "accuracy" not in words(figure)
    dialog = asked(user)
    assert list(dialog.chosen.ticked().values()) == ["loss"] and dialog.labels["title"].text() == "$5_a 9%"
    dialog.reject()
    user.tab("Compare")
    again = redrawn(user, cli, tmp_path)
    assert words(again) == words(figure) and 'width="240.94' in again.read_text()


def test_the_compare_chart_is_redrawn_from_another_tab(user, cli, tmp_path):
    panel = user.tab("Compare")
    user.until(panel.charts)
    asked(user).accept()
    user.save_as(figure := tmp_path / "figure.svg")
    user.tab("Overview")
    assert "lr" in words(figure) and words(redrawn(user, cli, tmp_path)) == words(figure)


@pytest.mark.parametrize("there", ["fig.v2.pdf", "fig.v2.pdf.csv"])
def test_no_file_is_replaced_unasked(user, tmp_path, there):
    (kept := tmp_path / there).write_text("mine")
    for answer in ("Cancel", "Replace"):
        assert kept.read_text() == "mine" and list(tmp_path.glob("fig*")) == [kept]
        asked(user).accept()
        files = user.dialog(QFileDialog)
        files.fileSelected.emit(str(tmp_path / "fig.v2")), files.reject()
        box = user.dialog(QMessageBox)
        assert there in box.text()
        next(each for each in box.buttons() if each.text() == answer).click()
        user.until(lambda: True)
    assert kept.read_bytes() != b"mine" and len(list(tmp_path.glob("fig*"))) == 2


@pytest.mark.parametrize("is_difference", [False, True])
def test_maps_are_redrawn_from_another_tab(runs, opened, cli, tmp_path, is_difference):
    write_map(runs / "a.mrc", blobs()), write_map(runs / "b.mrc", blobs() ** 2)
    user = opened(runs / "a.mrc", runs / "b.mrc")
    user.until(lambda: len(user.steps()) == 2)
    panel = user.tab("Density")
    if is_difference:
        choose(panel.mode, Difference)
    user.until(lambda: len(panel.charts()) == 4)
    dialog = asked(user)
    assert not dialog.remark.text()
    dialog.chosen.item(1).setCheckState(Qt.Unchecked)
    retype(dialog.labels["title"], "Top")
    dialog.accept()
    user.save_as(figure := tmp_path / "figure.svg")
    user.model.select(str(runs / "b.mrc"))
    user.tab("Diagnostics")
    assert "Top" in words(figure) and words(redrawn(user, cli, tmp_path)) == words(figure)


def test_diagnostics_offers_the_charts_that_are_out_of_view(runs, opened):
    user = opened(write_cryo(runs))
    panel = user.tab("Diagnostics")
    user.until(panel.charts)
    dialog = asked(user)
    assert dialog.chosen.count() == len(pages.diagnostic_specs(user.model.context)) > len(dialog.chosen.ticked())


def test_a_redrawn_figure_warns_of_the_older_numbers_beside_it(user, cli, runs, tmp_path):
    asked(user).accept()
    user.save_as(figure := tmp_path / "figure.svg")
    user.act("save")
    user.save_as(workspace := tmp_path / "paper.json")
    data = tmp_path / "figure.svg.csv"
    before = data.read_text()
    done = cli("export", "--workspace", workspace, "-o", figure)
    assert done.status == 0 and f"{data} was not rewritten" in done.err and data.read_text() == before
    assert done.err.endswith(f"To renew it, export with -o {data}\n")
    data.unlink()
    assert not cli("export", "--workspace", workspace, "-o", figure).err
    assert not cli("export", "--workspace", workspace, "-o", data).err and data.read_text() == before


def test_a_figure_of_the_ticked_jobs_fsc(runs, opened, tmp_path):
    write_postprocess(runs / "a"), write_postprocess(runs / "b", box=40, pixel=3, shell=10)
    driver = opened(runs)
    driver.until(lambda: len(driver.model.runs) == 2)
    panel = driver.tab("Diagnostics")
    driver.until(lambda: "FSC of 2 jobs" in [chart.title[:13] for chart in panel.charts()])
    driver.act("export")
    driver.dialog(ExportDialog).accept()
    driver.save_as(tmp_path / "figure.svg")
    figure = (tmp_path / "figure.svg").read_text()
    assert all(text in figure for text in ("a: 3.33 Å", "b: 12.0 Å", "B-factor −120.0 Å²"))
