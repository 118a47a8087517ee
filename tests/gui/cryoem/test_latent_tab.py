"""The Latent tab and its export, on a cryoDRGN run of two clusters."""

import pickle

import numpy as np
import pytest
from PyQt5.QtCore import Qt
from PyQt5.QtTest import QTest
from PyQt5.QtWidgets import QFileDialog
from support import cryodrgn_files as files
from support.writers import blobs, write_map

from expmonitor.charts import catalogue
from expmonitor.export.class_files import save_indices
from expmonitor.gui.export.figure_dialog import ExportDialog
from expmonitor.model.cryoem import Latent
from expmonitor.model.data import Artifact
from expmonitor.model.errors import MonitorError
from expmonitor.readers.decoders.values.pickles import load_pickle

LABELS = np.repeat([0, 1], [30, 10])
ALONG = np.where(LABELS, 3.0, -1.0)  # its mean is 0
ACROSS = np.tile([0.5, -0.5], 20)


def write_epoch(folder, epoch):
    """The space turns half round at each epoch, and grows."""
    (folder / f"z.{epoch}.pkl").write_bytes(files.array(np.column_stack([ALONG, ACROSS]) * epoch * (-1) ** (epoch - 1)))
    with (folder / "run.log").open("a") as log:
        log.write(files.epoch(epoch, 0.5))


@pytest.fixture
def run(runs):
    (runs / "run.log").write_text(files.start())
    (runs / "config.yaml").write_bytes(files.config())
    for epoch in (1, 2, 3):
        write_epoch(runs, epoch)
    (clusters := runs / "analyze.2" / "kmeans2").mkdir(parents=True)
    (clusters / "labels.pkl").write_bytes(files.array(LABELS))
    (clusters.parent / "umap.pkl").write_bytes(files.array(np.column_stack([LABELS * 10.0, ACROSS])))
    for number in (1, 2):
        write_map(clusters / f"vol_00{number}.mrc", blobs(seed=number))
    return runs


def shows(tab, epoch, x):
    chart = tab.card.chart
    return chart and chart.notes[0] == f"epoch {epoch}" and np.allclose(chart.data.column("x"), x)


def test_a_click_on_a_cluster_shows_its_map_over_ssh(run, opened, sshd):
    driver = opened(f"cluster:{run}")
    tab = driver.tab("Latent")
    driver.until(lambda: shows(tab, 3, 3 * ALONG))
    driver.act("clusters")
    driver.until(lambda: shows(tab, 2, 2 * ALONG) and tab.table.as_shown().rows)
    assert tab.table.as_shown().rows == ((0, 30, 75, "vol_001.mrc"), (1, 10, 25, "vol_002.mrc"))
    driver.mouse(tab.card.canvas, tab.card.canvas.place(5.5, 0).toPoint())
    driver.until(lambda: tab.surface.canvas.drawn)
    assert tab.surface.caption.text() == "Cluster 1: vol_002.mrc"
    driver.mouse(tab.table, tab.table.visualRect(tab.table.model().index(0, 1)).center())
    driver.until(lambda: tab.surface.canvas.drawn and tab.surface.caption.text().endswith("vol_001.mrc"))
    tab.view.setCurrentIndex(1)
    tab.view.activated.emit(1)
    driver.until(lambda: shows(tab, 2, LABELS * 10))


def test_a_new_epoch_is_followed_and_moves_neither_zoom_nor_a_chosen_epoch(run, opened):
    driver = opened(run)
    tab = driver.tab("Latent")
    driver.until(lambda: shows(tab, 3, 3 * ALONG))
    driver.wheel(tab.card.canvas, 240)
    zoom = tab.card.canvas.x_span
    assert zoom != tab.card.chart.x_span
    write_epoch(run, 4)
    driver.until(lambda: shows(tab, 4, 4 * ALONG))
    assert tab.card.canvas.x_span == zoom
    tab.slider.setValue(0)
    write_epoch(run, 5)
    driver.until(lambda: tab.slider.maximum() == 4)
    assert shows(tab, 1, ALONG) and not tab.table.isVisible()
    tab.slider.setValue(3)
    driver.act("play_latent")
    driver.until(lambda: shows(tab, 5, 5 * ALONG) and tab.play.text() == "Play")


def test_the_export_fetches_what_it_needs_and_then_works_offline(run, cli, sshd):
    words = ("--chart", "latent", "-o", "-")
    remote = cli("export", f"cluster:{run}", *words)
    assert remote.status == 0 and remote.out.startswith("run,metric,x,value,particle\n")
    assert np.allclose(np.array(remote.column("x"), float), 3 * ALONG)
    assert cli("export", f"cluster:{run}", "--offline", *words).out == remote.out
    umap = cli("export", run, "--chart", "umap", "-o", "-")
    assert np.array(umap.column("cluster"), float).tolist() == LABELS.tolist()


def test_a_cluster_that_is_clicked_in_the_picture_comes_into_view_in_the_table(run, opened):
    (clusters := run / "analyze.3" / "kmeans20").mkdir(parents=True)
    labels = np.arange(40) // 2
    (clusters / "labels.pkl").write_bytes(files.array(labels))
    (clusters.parent / "umap.pkl").write_bytes(files.array(np.column_stack([labels * 10.0, ACROSS])))
    for number in range(1, 21):
        write_map(clusters / f"vol_{number:03}.mrc", blobs(seed=number))
    driver = opened(run)
    tab = driver.tab("Latent")
    driver.until(lambda: len(tab.table.as_shown().rows) == 20)
    tab.view.setCurrentIndex(1)
    tab.view.activated.emit(1)
    driver.until(lambda: shows(tab, 3, labels * 10))
    driver.mouse(tab.card.canvas, tab.card.canvas.place(170, 0).toPoint())
    driver.until(lambda: tab.surface.canvas.drawn)
    driver.until(tab.table.selectionModel().selectedRows)
    (row,) = tab.table.selectionModel().selectedRows()
    assert row.row() == 17 and tab.table.viewport().rect().contains(tab.table.visualRect(row))
    tab.table.model().beginResetModel()
    tab.table.model().endResetModel()
    assert [each.row() for each in tab.table.selectionModel().selectedRows()] == [17]


def test_a_cluster_s_map_is_exported_beside_the_space_and_can_be_redrawn(run, opened, tmp_path):
    driver = opened(run)
    tab = driver.tab("Latent")
    driver.act("clusters")
    driver.until(lambda: shows(tab, 2, 2 * ALONG))
    tab.choose(1)
    driver.until(lambda: tab.surface.canvas.drawn)
    driver.act("export")
    dialog = driver.dialog(ExportDialog)
    assert [side.value() for side in dialog.sides] == pytest.approx([18, 7.2], abs=0.3)
    dialog.sides[1].setValue(30)
    dialog.accept()
    driver.save_as(tmp_path / "figure.png")
    driver.until(lambda: driver.model.figure_size)
    assert driver.model.figure_size == (18, 30)
    again = catalogue.build(catalogue.parse_key(driver.model.exported.charts[1]), driver.model.context)
    assert again.title == "Surface" and again.notes[1] == "Cluster 1 at epoch 2"


def test_movement_is_relative_to_the_radius_and_downloads_only_some_epochs(run, cli, opened, sshd):
    for epoch in range(4, 13):
        write_epoch(run, epoch)
    words = ("--chart", "latent_movement", "-o", "-")
    for place, epochs in ((run, np.arange(2, 13)), (f"cluster:{run}", np.array([2, 3, 4, 8, 12]))):
        found = cli("export", place, *words)
        assert np.array(found.column("x"), float).tolist() == epochs.tolist()
        # The median particle, at (-1, 0.5), goes from epoch - 1 times that to epoch times its opposite.
        assert np.allclose(np.array(found.column("value"), float), (2 - 1 / epochs) * np.sqrt(1.25 / 3.25))
    driver = opened(f"cluster:{run}")
    tab = driver.tab("Latent")
    driver.until(lambda: tab.card.chart)
    tab.view.setCurrentIndex(2)
    tab.view.activated.emit(2)
    driver.until(lambda: tab.card.chart and tab.card.chart.notes == ("4 of 12 saved epochs not downloaded",))


@pytest.mark.parametrize("subset", ["none", "local", "remote"])
def test_saved_indices_refer_to_the_original_stack(run, opened, sshd, tmp_path, subset):
    kept, original = tmp_path / "kept.pkl", np.arange(40) if subset == "none" else 100 - 2 * np.arange(40)
    (run / "analyze.2/kmeans2/labels.pkl").write_bytes(files.array(np.arange(40) % 3))
    if subset != "none":
        kept.write_bytes(files.array(original))
        (run / "config.yaml").write_bytes(files.config().replace(b"null", bytes(kept)))
    driver = opened(f"cluster:{run}" if subset == "remote" else run)
    tab = driver.tab("Latent")
    driver.act("clusters")
    driver.until(lambda: len(tab.table.as_shown().rows) == 3)
    for row in (0, 2):
        place = tab.table.visualRect(tab.table.model().index(row, 1)).center()
        QTest.mouseClick(tab.table.viewport(), Qt.LeftButton, Qt.ControlModifier, place)
        driver.until(lambda row=row: tab.cluster == row)
    driver.act("save_indices")
    if subset == "remote":
        assert driver.dialog(QFileDialog).windowTitle().endswith("--ind file, kept.pkl")
        driver.save_as(kept)
    driver.save_as(tmp_path / "ind.pkl")
    data = (tmp_path / "ind.pkl").read_bytes()
    assert pickle.loads(data).tolist() == sorted(original[np.arange(40) % 3 != 1])
    assert b"_core" not in data and load_pickle(tmp_path / "ind.pkl").dtype == np.int64


def test_no_indices_are_saved_through_the_file_of_another_subset(tmp_path):
    latent = Latent(1, labels=Artifact("labels", "labels.pkl", (), lambda: LABELS), subset="/data/kept.pkl")
    (other := tmp_path / "other.pkl").write_bytes(files.array(np.arange(41)))
    with pytest.raises(MonitorError, match="40 particles, so nothing was saved"):
        save_indices(latent, [1], other, tmp_path / "ind.pkl")
    assert not (tmp_path / "ind.pkl").exists()
