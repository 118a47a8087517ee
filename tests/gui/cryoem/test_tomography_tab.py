import numpy as np
import pytest
from support import age
from support.tomography import series_table, write_job
from support.writers import write_map


@pytest.mark.parametrize("host", ["", "cluster:"])
def test_a_series_is_chosen_and_its_tomogram_is_sliced_in_place(runs, opened, sshd, tmp_path, host):
    job = write_job(runs, "Tomograms/job006", "tomograms.star", ["a", "b"])
    (job / "tilt_series/a.star").write_bytes(series_table("a", 30012))
    (job / "tomograms").mkdir()
    density = np.arange(60 * 50 * 20).reshape(60, 50, 20)
    write_map(job / "tomograms/rec_b.mrc", density)
    age(runs, 60)
    user = opened(f"{host}{runs}")
    user.until(lambda: any(each.run.tomography for each in user.model.runs))
    user.model.select(f"{host}{job}")
    panel = user.tab("Tilt series")
    user.until(lambda: "defocus at 0° (µm)" in panel.table.as_shown().columns)
    panel.table.sort_by(panel.table.as_shown().columns.index("defocus at 0° (µm)"))
    user.until(lambda: panel.table.as_shown().rows[0][0] == "b")
    shown = panel.table.as_shown()
    assert [each["defocus at 0° (µm)"] for each in shown.records()] == [2.9, 3.0]
    user.mouse(panel.table, panel.table.visualRect(panel.table.model().index(0, 0)).center())
    user.until(lambda: panel.values.chart and panel.values.chart.title == "Defocus: b" and panel.slice.chart)
    assert panel.values.chart.lines[0].trace.y[[0, -1]].tolist() == [2.72, 3.08]
    assert np.array_equal(panel.slice.chart.picture.values, density[:, :, 10])
    assert panel.slice.chart.picture.extent == (0, 120, 0, 100)

    panel.position.setValue(0)
    user.until(lambda: panel.slice.chart and panel.slice.chart.title == "b: z 1 of 20")
    assert np.array_equal(panel.slice.chart.picture.values, density[:, :, 0])
    assert list(tmp_path.rglob("rec_b.mrc")) == [job / "tomograms/rec_b.mrc"]
