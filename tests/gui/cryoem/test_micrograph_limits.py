import gemmi
import pytest
from support.preprocessing import OPTICS, CtfFind, MotionCorr

NAMES = [f"Movies/m{number:02}" for number in range(30)]


def collection(runs):
    motion, ctf = MotionCorr(runs, NAMES), CtfFind(runs, NAMES)
    for at, name in enumerate(NAMES):
        motion.do(name, 9 if at == 1 else 1)
        ctf.do(name, 10000.0 + 100 * at, {2: 21.5, 3: float("inf")}.get(at, 4.0 if at < 15 else 6.0))
    motion.end()
    return ctf


def shown(opened, runs, job):
    user = opened(runs)
    user.until(lambda: sum(bool(each.run.micrographs) for each in user.model.runs) == 2)
    user.model.select(str(job.folder))
    panel = user.tab("Micrographs")
    user.until(lambda: panel.tally.text().startswith("27 accepted · 3 rejected"))
    return user, panel


def test_a_dragged_limit_is_saved_and_applies_to_later_micrographs(runs, opened):
    user, panel = shown(opened, runs, ctf := collection(runs))
    assert panel.table.model().sheet.rows("rejected").tolist() == [1, 2, 3]
    panel.sort_by(panel.table.model().keys.index("fit_resolution"))
    user.until(lambda: panel.histogram.chart and panel.histogram.chart.x_label == "Fit resolution (Å)")
    canvas, (guide,) = panel.histogram.canvas, panel.histogram.chart.guides
    user.mouse(canvas, *(canvas.place(x, 5) for x in (guide.at, 8, 5)))
    user.until(lambda: panel.tally.text().startswith("12 accepted · 18 rejected"))
    assert user.model.snapshot().micrograph_limits == {str(runs): {"fit_resolution": (None, pytest.approx(5, 0.03))}}
    user.until(lambda: [alert.kind for alert in user.model.context.selected_run.alerts] == ["rejects"])
    ctf.do("Movies/m99", limit=5.5)
    user.until(lambda: panel.tally.text().startswith("12 accepted · 19 rejected"))
    panel.reset.click()
    user.until(lambda: panel.tally.text().startswith("28 accepted") and not user.model.context.selected_run.alerts)


@pytest.mark.parametrize("has_ended", [False, True])
def test_the_accepted_micrographs_are_saved_with_their_optics(runs, opened, tmp_path, has_ended):
    ctf, path = collection(runs), tmp_path / "accepted.star"
    if has_ended:
        for row in ctf.rows.values():
            row["rlnUnknownName"] = '"two words"'
        ctf.end()
    user, panel = shown(opened, runs, ctf)
    panel.save.click()
    user.save_as(path)
    optics, table = gemmi.cif.read_file(str(path))
    assert (optics.name, table.name) == ("optics", "micrographs")
    assert {label: list(map(float, optics.find_values(f"_{label}"))) for label in OPTICS} == OPTICS
    kept = [ctf.rows[name] for name in (NAMES[0], *NAMES[4:])]
    for label in kept[0].keys() - (set() if has_ended else {"rlnCtfImage"}):
        assert list(table.find_values(f"_{label}")) == [str(row[label]) for row in kept]
