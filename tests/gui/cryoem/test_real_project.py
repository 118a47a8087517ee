"""A real project in a small window, as a researcher goes through it."""

import pytest
from support import sample

from expmonitor.charts.drawing.scales import linear_ticks, x_range


@pytest.fixture
def user(opened):
    user = opened(sample("projects/groel"))
    user.until(lambda: len(user.model.runs) == 15 and all(each.run.params for each in user.model.runs))
    return user


def go(user, job, tab="Overview"):
    user.model.select(str(sample(f"projects/groel/{job}")))
    return user.tab(tab)


def card_of(user, panel, title):
    def found():
        return [card for card in panel.cards() if card.chart and card.chart.title.startswith(title)]

    user.until(found)
    return found()[0]


def legend_shown(card):
    return [each.text for each in card.legend.placed]


def test_the_final_map_is_shown_first_and_not_a_later_initial_model(user):
    assert user.model.selected.endswith("PostProcess/job010")


def test_the_paper_is_told_what_a_resolution_is_worth(user):
    def resolution(job):
        return go(user, job, "Project").paper.table.rows[7][1:]

    value, _, note = resolution("PostProcess/job010")
    assert value == "11.2" and note.startswith("It is at Nyquist: the FSC never falls below 0.143.")
    assert resolution("InitialModel/job012")[2] == "It is the job's estimate, not from a half-map FSC."
    assert resolution("Refine3D/job007") == ("12.9", "Refine3D/job007", None)


def test_parameters_are_not_cut_to_the_widths_of_the_job_before(user):
    for job in ("Import/job001", "Class2D/job014", "AutoPick/job003"):
        table = go(user, job).sheet.parameters
        assert all(table.columnWidth(at) >= table.sizeHintForColumn(at) for at in (0, 1))


def test_a_job_with_micrographs_leads_to_their_charts(user):
    assert not go(user, "CtfFind/job013").sheet.micrographs.isVisible()
    sheet = go(user, "MotionCorr/job002").sheet
    assert sheet.evidence.text() == "Finished successfully."
    sheet.micrographs.click()
    assert user.window.tabs.panel.title == "Micrographs"


def test_local_resolution_is_shown_first_and_has_room(user):
    panel = go(user, "LocalRes/job011")
    assert panel.version.text() == "local_resolution" and panel.maps.height() >= 150
    density = user.tab("Density")
    user.until(density.charts)
    assert density.charts()[0].title.endswith("Local resolution (Å)")
    user.until(lambda: len(density.charts()) == 4)
    assert {tuple(round(level, 1) for level in chart.picture.levels) for chart in density.charts()} == {(11.2, 14.1)}


def test_a_low_fsc_chart_names_the_last_iteration_and_every_job(user):
    assert legend_shown(card_of(user, go(user, "Refine3D/job007"), "Half-map FSC"))[0] == "iteration 17"
    jobs = "PostProcess/job010", "Refine3D/job007", "Refine3D/job009"
    user.model.tick([str(sample(f"projects/groel/{job}")) for job in jobs], True)
    assert legend_shown(card_of(user, go(user, jobs[0]), "FSC of 3")) == [
        "PostProcess/job010: 11.2 Å, at Nyquist",
        "Refine3D/job007: 12.9 Å",
        "Refine3D/job009: 13.5 Å",
    ]


def test_a_lone_iteration_has_whole_ticks(user):
    chart = card_of(user, go(user, "Class2D/job005"), "Resolution").chart
    assert [text for _, text in linear_ticks(*x_range(chart), 6, chart.x_is_whole)] == ["0", "1", "2"]


@pytest.mark.parametrize("job", ["Class3D/job008", "Refine3D/job009"])
def test_view_directions_need_no_scrolling(user, job):
    card_of(user, go(user, job, "Diagnostics"), "View directions")


def test_every_card_stays_within_the_grid_from_job_to_job(user):
    for job in ("Import/job001", "Class2D/job005", "Class3D/job006", "Refine3D/job007", "Class3D/job008"):
        panel = go(user, job)
        for card in panel.cards():
            assert card.geometry().bottom() <= panel.grid.height() and card.rect().contains(card.legend.geometry())
