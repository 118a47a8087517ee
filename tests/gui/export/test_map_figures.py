import os
import re
from pathlib import Path

import numpy as np
import pytest
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QLineEdit
from support.classifications import write_classes
from support.clicks import choose
from support.projects import write_project
from support.spheres import soft_sphere
from support.writers import blobs, write_cryo, write_map

from expmonitor.charts.chart import OUTLINE
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.gui.maps.views import Gallery
from expmonitor.gui.widgets.forms import Form


def export(user, path, beside=None, only=None):
    """Gives the names of the files that it wrote."""
    path.parent.mkdir()
    user.act("export")
    dialog = user.dialog(ExportDialog)
    for row in range(dialog.chosen.count()):
        dialog.chosen.item(row).setCheckState(0 if only and row >= only else 2)
    if beside:
        choose(dialog.beside, beside)
    dialog.accept()
    user.save_as(path)
    return sorted(each.name for each in path.parent.iterdir())


def test_pixels_are_written_beside_a_figure_only_if_asked_for(runs, opened, tmp_path):
    user = opened(write_cryo(runs))
    panel = user.tab("Density")
    user.until(lambda: len(panel.charts()) == 4)
    assert export(user, tmp_path / "slices/a.svg", only=3) == ["a.svg"]
    assert export(user, tmp_path / "asked/a.svg", ".csv", only=3) == ["a.svg", "a.svg.csv"]
    assert len((tmp_path / "asked/a.svg.csv").read_text().splitlines()) == 1 + 3 * 24 * 24
    export(user, tmp_path / "all/a.svg")
    assert "Surface" in (tmp_path / "all/a.svg").read_text()
    assert not any("slice" in each.read_text() for each in (tmp_path / "all").glob("*.csv"))


def test_the_density_tab_exports_the_classes_that_are_out_of_view_too(runs, opened, cli, tmp_path):
    user = opened(write_classes(runs / "Class2D/job001", range(100)))
    panel = user.tab("Density")
    user.until(lambda: panel.view.tiles.gallery and panel.view.tiles.gallery.tiles)
    assert panel.mode.value is Gallery and len(panel.view.tiles.gallery.tiles) < 100
    export(user, tmp_path / "out/a.svg")
    user.act("save")
    user.save_as(tmp_path / "view.json")
    assert cli("export", "--workspace", tmp_path / "view.json", "-o", tmp_path / "out/b.svg").status == 0
    for name in ("a.svg", "b.svg"):
        assert len(re.findall(r">\d+: ", (tmp_path / "out" / name).read_text())) == 100


def select(user, place):
    user.until(lambda: any(each.run.location.endswith(str(place)) and each.run.volumes for each in user.model.runs))
    user.model.select(next(each.run.location for each in user.model.runs if each.run.location.endswith(str(place))))
    user.until(lambda: True)


def test_a_remote_mask_of_the_project_is_outlined_on_screen_and_in_figures(sshd, runs, opened, cli, tmp_path):
    write_project(runs, {"Class3D/job001": [], "MaskCreate/job002": []})
    job = write_classes(runs / "Class3D/job001", (1,), (1,))  # in a box of 32 Å
    write_map(runs / "MaskCreate/job002/mask.mrc", soft_sphere((32,) * 3, 1, 12), 1)
    user = opened(f"cluster:{runs}")
    select(user, job)
    panel = user.tab("Density")
    user.until(lambda: panel.masks.masks)
    choose(panel.masks.choice, *panel.masks.masks)
    card = panel.view.orthogonal.slices[0]
    user.until(lambda: card.chart and card.chart.picture.outline is not None and "review" not in card.chart.title)
    assert np.linalg.norm(card.chart.picture.outline - 17, axis=2) == pytest.approx(12, abs=0.05)
    screen, at = card.canvas.grab().toImage(), card.canvas.place(17 + 12 * 0.6, 17 + 12 * 0.8).toPoint()
    near = [screen.pixelColor(at.x() + x, at.y() + y) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    assert any(abs(each.hue() - QColor(OUTLINE).hue()) < 5 for each in near)
    export(user, tmp_path / "out/a.svg")
    user.act("save")
    user.save_as(tmp_path / "view.json")
    assert cli("export", "--workspace", tmp_path / "view.json", "-o", tmp_path / "out/b.svg").status == 0
    assert [(tmp_path / "out" / name).read_text().count('id="mask"') for name in ("a.svg", "b.svg")] == [3, 3]
    choose(panel.masks.choice, ())
    user.until(lambda: card.chart.picture.outline is None)


def test_a_listed_map_is_offered_by_its_name_and_refused_for_its_values_or_box(runs, opened):
    maps = {"map": (blobs(), 2), "map_masked": (blobs(), 2), "a_mask": (blobs() * 9, 2)}
    maps["small_mask"] = soft_sphere((24,) * 3, 1, 8), 1
    for name, (values, voxel) in maps.items():
        write_map(runs / f"{name}.mrc", values, voxel)
    user = opened(*(runs / f"{name}.mrc" for name in maps))
    user.until(lambda: sum(bool(each.run.volumes) for each in user.model.runs) == 4)
    select(user, runs / "map.mrc")
    panel = user.tab("Density")
    for key, words in zip(panel.masks.masks, ("is not a mask", "box is 24×24×24 Å"), strict=True):
        choose(panel.masks.choice, key)
        user.until(lambda: True)
        assert words in panel.masks.problem.text() and panel.masks.problem.isVisible()
        assert panel.charts()[0].picture.outline is None and words in panel.charts()[0].notes[-1]


@pytest.fixture
def program(tmp_path, monkeypatch):
    """One that notes the files that it is given. No ChimeraX is on the PATH."""
    folders = (each for each in os.get_exec_path() if not any(Path(each).glob("[Cc]himera[Xx]")))
    monkeypatch.setenv("PATH", os.pathsep.join(folders))
    (path := tmp_path / "my viewer").write_text(f'#!/bin/sh\necho "${{1%/*}}"/*.mrc >> {tmp_path}/given\n')
    path.chmod(0o755)
    return path


def given(tmp_path):
    return (tmp_path / "given").read_text().splitlines() if (tmp_path / "given").exists() else []


def locate(user, path):
    form = user.dialog(Form)
    form.findChild(QLineEdit).setText(str(path))
    form.accept()
    return form.problem.text()


def test_chimerax_is_asked_for_once_and_each_map_is_fetched_to_its_own_copy(
    sshd, runs, opened, read, program, tmp_path
):
    job = write_classes(runs / "Class3D/job001", (1, 1), (1, 2), number=1)
    write_classes(job, (1, 1), (3, 4), number=2)
    user = opened(f"cluster:{job}")
    panel = user.tab("Density")
    user.act("chimerax")
    (tmp_path / "text").write_text("")
    for wrong, cause in (
        ("none", "does not exist"),
        ("text", "is not a program"),
        ("runs", "does not contain ChimeraX"),
    ):
        assert f"{tmp_path / wrong} {cause}" in locate(user, tmp_path / wrong)
    locate(user, program)
    user.until(lambda: given(tmp_path))
    run, name = user.model.context.selected_run, panel.which.value
    panel.map_view.go_to(run, 1)
    assert panel.map_view.volume(run).version is None
    panel.open_in_chimerax()
    user.until(lambda: len(given(tmp_path)) == 2)
    strengths = [read(path).volumes[0].load().data.max() for path in given(tmp_path)]
    assert strengths == ([3, 1] if name.endswith("1") else [4, 2])
    user.act("save")
    user.save_as(tmp_path / "view.json")
    assert "my viewer" not in (tmp_path / "view.json").read_text()
    assert "my viewer" in (tmp_path / "config/expmonitor/chimerax-path").read_text()


def test_a_program_that_fails_is_reported_and_old_copies_go(runs, opened, program, tmp_path):
    user = opened(write_cryo(runs))
    user.tab("Density")
    user.act("locate")
    locate(user, program)
    user.act("chimerax")
    user.until(lambda: given(tmp_path))
    os.utime(old := os.path.dirname(given(tmp_path)[0]), (0, 0))
    program.write_text("not a program")
    user.act("chimerax")
    user.until(lambda: "cannot be started" in user.window.banner.text.text())
    assert not os.path.exists(old)
    program.unlink()
    user.act("chimerax")
    assert user.dialog(Form).windowTitle() == "Locate ChimeraX"
    user.dialog(Form).reject()
