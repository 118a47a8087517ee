import numpy as np
import pytest
from support.preprocessing import AutoPick, CtfFind, MotionCorr, loop
from support.remote_maps import write_laid_out

NAMES = ["Movies/m0", "Movies/m1", "Movies/m2"]
PARTICLE = 301, 100  # column and row
BOTH_HOSTS = pytest.mark.parametrize("host", ["", "cluster:"])


def coordinates(x, y):
    return loop("", {"rlnCoordinateX": x, "rlnCoordinateY": y})


@pytest.fixture
def jobs(runs):
    """A project in which m0 has one dark particle, which is picked, and m1 has no image."""
    made = motion, ctf, picks = [kind(runs, NAMES) for kind in (MotionCorr, CtfFind, AutoPick)]
    for job in made:
        for name in NAMES:
            job.do(name)
    ctf.rows[NAMES[2]]["rlnCtfImage"] = "CtfFind/job003/../../../outside.ctf:mrc"
    for job in made:
        job.end()
    x, y = np.ogrid[:1536, :768]
    image = -np.exp(-((x - PARTICLE[0]) ** 2 + (y - PARTICLE[1]) ** 2) / 800)
    write_laid_out(motion.folder / "Movies/m0.mrc", image[..., None], mode=12)
    write_laid_out(ctf.folder / "Movies/m0_PS.ctf", np.arange(64.0).reshape(8, 8, 1))
    write_laid_out(runs.parent / "outside.ctf", np.ones((8, 8, 1)))
    picks.write("Movies/m0_autopick.star", coordinates([PARTICLE[0]], [PARTICLE[1]]))
    return made


def pictures_of(user, location, row):
    user.until(lambda: sum(bool(each.run.micrographs) for each in user.model.runs) == 3)
    user.model.select(location)
    panel = user.tab("Micrographs")
    user.until(lambda: panel.table.model().rowCount() == 3)
    panel.table.selectRow(row)
    return panel, panel.pictures.image, panel.pictures.rings


@BOTH_HOSTS
@pytest.mark.parametrize("selected", range(3))
def test_the_pick_lies_on_the_particle(runs, jobs, opened, sshd, host, selected):
    user = opened(f"{host}{runs}")
    panel, image, rings = pictures_of(user, f"{host}{jobs[selected].folder}", 0)
    user.until(lambda: rings.chart and image.chart and image.chart.title == "1 pick: m0" and not image.chart.notes)
    picture = image.chart.picture
    assert (picture.values.shape, picture.extent) == ((512, 256), (0, 1536 * 1.5, 0, 768 * 1.5))
    darkest = (np.array(np.unravel_index(picture.values.argmin(), (512, 256))) + 0.5) * 3 * 1.5
    assert darkest.tolist() == [301.5 * 1.5, (768 - 100.5) * 1.5]
    assert picture.outline.mean(axis=(0, 1)) == pytest.approx(darkest)
    assert rings.chart.picture.values[:, ::-1].ravel().tolist() == list(range(64))

    panel.table.selectRow(1)
    user.until(lambda: image.message.text() == "m1.mrc is not there. It was not written, or it has been deleted.")
    panel.table.selectRow(2)
    user.until(lambda: image.message.text().startswith("m2.mrc"))
    assert not rings.isVisible()


@BOTH_HOSTS
def test_an_extraction_shows_its_own_particles(runs, jobs, opened, sshd, host):
    (folder := runs / "Extract/job006/Movies").mkdir(parents=True)
    (folder / "m0_extract.star").write_text(coordinates([5, 6], [7, 8]))
    options = "data_joboptions_values\nloop_\n_rlnJobOptionVariable #1\ncoords AutoPick/job004/autopick.star\n"
    (folder.parent / "job.star").write_text(options)
    user = opened(f"{host}{runs}")
    user.until(lambda: len(user.model.runs) == 4)
    _, image, _ = pictures_of(user, f"{host}{folder.parent}", 0)
    user.until(lambda: image.chart and image.chart.title == "2 picks: m0")
