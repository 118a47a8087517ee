import mrcfile
import numpy as np
import pytest
from PyQt5.QtCore import QEvent
from PyQt5.QtGui import QFocusEvent
from PyQt5.QtWidgets import QApplication
from support.balls import width_of
from support.noisy_halves import B_FACTOR, reconstruction
from support.writers import write_map

from expmonitor.analysis.maps import spectra
from expmonitor.analysis.maps.filtering import Filter
from expmonitor.charts import catalogue
from expmonitor.charts.maps.surface_options import Level
from expmonitor.gui.maps import density_tab


def gaussian(sigma):
    """Return a Gaussian of height 1 and this width in Å, in a box of 48 voxels of 1 Å."""
    return np.exp(-((np.indices((48,) * 3) - 24) ** 2).sum(axis=0) / (2 * sigma**2)).astype("f4")


def at_rest(user, tab):
    user.until(lambda: tab.view.surface.canvas.drawn and tab.view.surface.is_refined)
    return tab.charts()


@pytest.fixture
def shown(runs, opened):
    write_map(runs / "a.mrc", gaussian(3), 1.0)
    user = opened(runs / "a.mrc")
    tab = user.tab("Density")
    at_rest(user, tab)
    return user, tab


def test_slices_and_surface_follow_the_last_setting_and_say_so(shown):
    user, tab = shown
    width = width_of(tab.charts()[3].picture)
    tab.map_view.set_surface(level=Level(0.9))  # above the blurred map's peak
    tab.map_view.set_slice_options(levels=(0.0, 5.0))
    for value in (50, 900, 300, 552.7):  # 8π² (4² - 3²)
        tab.filters.b_factor.field.setValue(value)
    charts = at_rest(user, tab)
    assert charts[0].picture.values == pytest.approx((3 / 4) ** 3 * gaussian(4)[24], abs=1e-4)
    assert charts[0].picture.levels[1] < 0.5
    assert width_of(charts[3].picture) == pytest.approx(width * 4 / 3, rel=0.05)
    stored = [catalogue.parse_key(catalogue.stored_key(spec)) for spec in tab.specs()[::3]]
    for chart in (*charts, *(catalogue.build(spec, user.model.context) for spec in stored)):
        assert "Filtered: B-factor 552.7 Å²" in chart.notes
    tab.filters.off.click()
    charts = at_rest(user, tab)
    assert charts[0].picture.values.max() == 1 and not any("Filtered" in str(chart.notes) for chart in charts)


@pytest.mark.parametrize("aligned", [False, True])
def test_a_saved_map_is_filtered_and_says_so(shown, tmp_path, monkeypatch, aligned):
    user, tab = shown
    monkeypatch.setattr(density_tab, "ask_path", lambda _, __, name, ___, then: then(tmp_path / name))
    tab.map_view.set_surface(aligned=aligned)
    tab.map_view.set_filter(Filter(3, 552.7))
    tab.ask_to_save()
    user.until(lambda: list(tmp_path.glob("*_lowpass3_bfactor552.7*.mrc")))
    with mrcfile.open(next(tmp_path.glob("*_lowpass3*.mrc"))) as file:
        assert "Filtered: low-pass 3 A, B-factor 552.7 A^2" in file.get_labels()
        assert file.data.max() == pytest.approx((3 / 4) ** 3, rel=0.03)


@pytest.mark.parametrize("by_pointer", [False, True])
def test_reaching_a_control_transforms_the_map_for_the_first_filter(shown, monkeypatch, by_pointer):
    user, tab = shown
    shapes, transform = [], spectra.transform
    monkeypatch.setattr(spectra, "transform", lambda data: shapes.append(data.shape) or transform(data))
    event = QEvent(QEvent.Enter) if by_pointer else QFocusEvent(QEvent.FocusIn)
    QApplication.sendEvent(tab.filters.b_factor.slider, event)
    user.until(lambda: shapes)
    tab.filters.b_factor.field.setValue(552.7)
    assert at_rest(user, tab)[0].picture.values.max() == pytest.approx((3 / 4) ** 3, abs=1e-3)
    assert shapes == [(48, 48, 48)]


def test_a_map_is_overlaid_with_another_map_rather_than_a_loose_mask(runs, opened):
    for name in ("a.mrc", "b_mask.mrc", "c.mrc"):
        write_map(runs / name, gaussian(3), 1.0)
    user = opened(runs)
    user.until(lambda: len(user.model.context.ticked) == 3)
    user.model.reveal_requested.emit(next(e.run.location for e in user.model.runs if e.run.location.endswith("a.mrc")))
    tab = user.tab("Density")
    user.until(lambda: tab.mode.findText("Overlay") >= 0)
    tab.mode.setCurrentIndex(tab.mode.findText("Overlay"))
    tab.refresh()
    assert tab.view.other.currentText() == "c.mrc, map"


def test_auto_b_undoes_the_fall_of_the_amplitudes(shown):
    user, tab = shown
    tab.filters.low_pass.field.setValue(4.5)
    tab.filters.auto.click()
    user.until(lambda: tab.map_view.filter.b_factor)
    assert tab.filters.b_factor.field.value() == pytest.approx(-8 * np.pi**2 * 9, rel=0.03)
    assert tab.map_view.filter.low_pass == 4.5


def test_auto_b_downloads_the_half_maps(runs, sshd, opened):
    user = opened(f"cluster:{reconstruction(runs / 'Reconstruct/job001')}")
    tab = user.tab("Density")
    at_rest(user, tab)
    tab.filters.auto.click()
    user.until(lambda: tab.map_view.filter.b_factor)

    assert tab.map_view.filter.b_factor == pytest.approx(-B_FACTOR, rel=0.1)
