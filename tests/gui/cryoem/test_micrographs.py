import pytest
from support.preprocessing import AutoPick, CtfFind, MotionCorr

NAMES = [f"Movies/m{number}" for number in range(6)]


def cells(panel, column):
    model = panel.table.model()
    return [model.index(row, column).data() for row in range(model.rowCount())]


@pytest.mark.parametrize("host", ["", "cluster:"])
def test_an_outlier_is_found_and_looked_at(runs, opened, sshd, host):
    motion, ctf, picks = (kind(runs, NAMES) for kind in (MotionCorr, CtfFind, AutoPick))
    for at, name in reversed(list(enumerate(NAMES))):
        motion.do(name, at + 1)
    motion.end()
    for at, name in enumerate(NAMES[:5]):
        ctf.do(name, 10000 + 1000 * at, 20 if at == 3 else 4)
    picks.do(NAMES[1], 7)
    user = opened(f"{host}{runs}")
    user.until(lambda: sum(bool(each.run.micrographs) for each in user.model.runs) == 3)
    user.model.select(f"{host}{ctf.folder}")
    panel = user.tab("Micrographs")
    user.until(lambda: panel.progress.text() == "5 of 6 micrographs done")
    column = panel.table.model().keys.index
    assert cells(panel, column("motion")) == ["7.5", "15.0", "22.5", "30.0", "37.5"]
    assert cells(panel, column("picks")) == ["–", "7", "–", "–", "–"]

    for _ in range(2):
        panel.sort_by(column("fit_resolution"))
    user.until(lambda: panel.histogram.chart and panel.histogram.chart.x_label == "Fit resolution (Å)")
    assert cells(panel, 1)[0] == NAMES[3]
    bars = panel.histogram.chart.lines[0].trace.y
    assert (bars[0], bars[-1], bars.sum()) == (4, 1, 5)

    user.mouse(panel.by_order.canvas, panel.by_order.canvas.place(4, 19.5))
    user.until(lambda: panel.detail.chart)
    assert (panel.detail.chart.title, panel.detail.chart.guides[0].at) == ("CTF fit: m3", 1 / 20)
    assert panel.table.currentIndex().row() == 0

    user.mouse(panel.table, panel.table.visualRect(panel.table.model().index(1, column("motion"))).center())
    user.until(lambda: panel.detail.chart and panel.detail.chart.title == "Drift: m0")
    assert panel.detail.chart.lines[0].trace.y.tolist() == [0, 2, 4, 6]

    panel.search.setText("defocus > 11500 fit<5")
    ctf.do(NAMES[5], 15000)
    ctf.end()
    user.until(lambda: panel.progress.text() == "6 of 6 micrographs done · 3 pass the filter")
    sheet = panel.table.model().sheet
    assert (sheet.measure("defocus").label, sheet.measure("defocus").values[5]) == ("Defocus (µm)", 1.5)
    assert sheet.rows("defocus>1.15 fit<5").tolist() == sheet.rows("defocus>11500 fit<5").tolist()
    assert cells(panel, 1) == [NAMES[2], NAMES[4], NAMES[5]]


@pytest.mark.parametrize("digits", range(3, 7))  # a text's width may be rounded up or down
def test_no_name_is_cut_while_there_is_room(runs, opened, digits):
    names = [f"Movies/grid1_{number:0{digits}}" for number in range(6)]
    ctf = CtfFind(runs, names)
    for name in names:
        ctf.do(name, 10000, 4)
    panel = (user := opened(runs)).tab("Micrographs")
    user.until(lambda: cells(panel, 1) == names)
    assert panel.table.columnWidth(1) >= panel.table.sizeHintForColumn(1)


def test_twenty_thousand_are_sorted_and_filtered(runs, opened):
    names = [f"Movies/grid{number % 4}/m{number:05}" for number in range(20_000)]
    job = CtfFind(runs, names)
    for number, name in enumerate(names):
        job.do(name, 30_000 - number, limit=25 if number == 12_345 else 4, files=False)
    job.end()
    user = opened(runs)
    user.until(lambda: any(each.run.micrographs for each in user.model.runs))
    panel = user.tab("Micrographs")
    user.until(lambda: panel.progress.text().startswith("20,000"))
    rows = panel.table.model()
    panel.sort_by(rows.keys.index("defocus"))
    assert (rows.rowCount(), rows.index(0, 1).data()) == (20_000, names[-1])
    panel.search.setText("grid1 fit>20")
    user.until(lambda: rows.rowCount() == 1)
    assert rows.index(0, 1).data() == names[12_345]
