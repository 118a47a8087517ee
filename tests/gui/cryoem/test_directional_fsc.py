"""The directional FSC in the window: its cards, and its row of the table for a paper."""

from support.postprocessing import halves
from support.preprocessing import MotionCorr
from support.projects import write_project
from support.writers import write_map, write_relion_iteration


def refinement(runs):
    write_project(runs, {"MotionCorr/job002": [], "Refine3D/job003": ["MotionCorr/job002"]})
    motion = MotionCorr(runs, ["Movies/m0"])
    motion.do("Movies/m0")
    motion.end()
    write_relion_iteration(runs / "Refine3D/job003", None, resolution=8, shares=(1.0,))
    for side, density in enumerate(halves(), 1):
        write_map(runs / f"Refine3D/job003/run_half{side}_class001_unfil.mrc", density)
    return runs / "Refine3D/job003"


def select(user, location):
    user.until(lambda: any(each.run.location == location and each.run.volumes for each in user.model.runs))
    user.model.select(location)


def test_the_cards_follow_the_chosen_mask(runs, opened):
    location, user = str(refinement(runs)), opened(runs)
    select(user, location)
    panel = user.tab("Diagnostics")

    def titles():
        return {card.chart.title for card in panel.cards() if card.chart and card.mask_button.isVisible()}

    user.until(lambda: "Directional FSC (unmasked, by expmonitor)" in titles())
    user.model.set_fsc_mask(location, "auto")
    user.until(lambda: "Resolution by direction (masked, by expmonitor)" in titles())


def test_the_paper_table_fetches_the_half_maps_and_the_dose_on_request(sshd, runs, opened):
    location, user = f"cluster:{refinement(runs)}", opened(f"cluster:{runs}")
    select(user, location)
    panel = user.tab("Project")
    user.until(panel.fetch.isVisible)
    panel.fetch.click()
    user.until(lambda: panel.paper.table.rows[1][1] == 10 and panel.paper.table.rows[-1][1])
    assert panel.paper.table.rows[-1][2] == "Refine3D/job003" and not panel.fetch.isVisible()
