"""A job's summary, its lineage, and the table for a paper."""

import numpy as np
import pytest
from support.projects import job

from expmonitor.charts.lineage import job_to_show_first, lineage
from expmonitor.charts.paper import paper_table
from expmonitor.charts.summary import summary_details, summary_text
from expmonitor.model import Series, State


@pytest.mark.parametrize(
    ("summary", "text"),
    [
        ({"resolution": 3.3188, "particles": 403, "symmetry": "D7", "box": 64}, "3.32 Å, 403 particles, D7"),
        ({"resolution": np.float32(13.5), "particles": np.int64(1_200_000)}, "13.5 Å, 1,200,000 particles"),
        ({"resolution": 9.999, "particles": 1, "micrographs": 6}, "10.0 Å, 1 particle"),
        ({"resolution": 3.0, "particles": 0}, "3.00 Å, 0 particles"),
        ({"resolution": float("inf"), "micrographs": 6, "symmetry": "\x1bC1"}, "6 micrographs,  C1"),
        ({"resolution": None, "particles": float("nan")}, ""),
    ],
)
def test_a_summary(summary, text):
    assert summary_text(job("A/job001", summary=summary)) == text


def test_the_long_form_tells_of_progress_only_while_the_job_runs():
    fields = {"summary": {"pixel_size": 0.885, "box": 256, "b_factor": -71.26}, "doing": "expectation, 3 of 9 min"}
    settings = ["0.885 Å/pixel", "box 256", "B-factor -71.3 Å²"]
    assert summary_details(job("A/job001", state=State.RUNNING, **fields)) == [*settings, fields["doing"]]
    assert summary_details(job("A/job001", state=State.ABORTED, **fields)) == settings


JOBS = [
    job("Import/job001", summary={"pixel_size": 0.885}, acquisition={"voltage": 200.0}),
    job("CtfFind/job002", "Import/job001", acquisition={"least_defocus": 8000.0, "most_defocus": 25049.0}),
    job("Extract/job003", "CtfFind/job002", summary={"particles": 9000, "pixel_size": 1.244}),
    job("Refine3D/job004", "Extract/job003", summary={"particles": 403, "symmetry": "D7", "resolution": 3.9}),
    job("Class3D/job005", "Extract/job003", summary={"particles": 7, "symmetry": "C1"}),
    job("PostProcess/job006", "Refine3D/job004", summary={"resolution": 3.3, "b_factor": -71.26}),
    job("Polish/job007", "Import/job001", "PostProcess/job006"),
    job("Refine3D/job008", "Polish/job007", state=State.RUNNING, summary={"resolution": 3.1}),
]


def rows(run, runs=JOBS):
    return {quantity.split(" (")[0]: tuple(rest) for quantity, *rest in paper_table(run, runs).rows}


def test_each_value_is_from_the_nearest_job_that_knows_and_never_from_a_sibling_or_a_child():
    assert rows(JOBS[5]) == {
        "Voltage": (200, "Import/job001", None),
        "Pixel size": (1.244, "Extract/job003", "Other jobs differ: 0.885 in Import/job001."),
        "Defocus range": ("0.80 to 2.50", "CtfFind/job002", None),
        "Particles": (403, "Refine3D/job004", "Other jobs differ: 9000 in Extract/job003."),
        "Symmetry": ("D7", "Refine3D/job004", None),
        "Resolution": ("3.30", "PostProcess/job006", "Other jobs differ: 3.90 in Refine3D/job004."),
        "B-factor": (-71.3, "PostProcess/job006", None),
    }
    table = paper_table(JOBS[5], JOBS)
    assert "B-factor (Å²),-71.3,PostProcess/job006,\n" in table.csv()
    assert "| Symmetry | D7 |" in table.markdown() and "Voltage (kV) & 200 &" in table.latex()


def test_a_short_cut_to_an_early_job_does_not_outrank_what_was_made_from_it():
    assert rows(JOBS[6])["Pixel size"][:2] == (1.244, "Extract/job003")


def test_values_of_an_unfinished_job_or_an_earlier_map_say_so():
    found = rows(JOBS[7])
    assert found["Resolution"][2].startswith("That job has not finished (running).")
    assert found["B-factor"][2] == "It is of an earlier map than that of Refine3D/job008."


def test_what_nothing_knows_is_said_with_the_inputs_that_are_not_open():
    assert rows(JOBS[5], JOBS[3:])["Voltage"] == (
        None,
        None,
        "No job of the lineage gives it. Not open: Extract/job003.",
    )


def test_a_cycle_ends():
    ring = [job("A/job001", "A/job002", "A/job001"), job("A/job002", "A/job001", summary={"particles": 5})]
    assert rows(ring[0], ring)["Particles"] == (5, "A/job002", None)
    assert lineage("/p/A/job001", ring) == {"/p/A/job001", "/p/A/job002"}


def test_the_first_job_in_view_is_one_that_runs_or_else_the_latest_result():
    assert [job_to_show_first(JOBS[:count]).name for count in (3, 7, 8)] == [JOBS[at].name for at in (2, 5, 7)]


def test_a_running_job_names_only_the_iteration_that_it_is_in():
    series = {"a": Series("a", np.ones(1), np.array([9]))}
    run = job("A/job001", state=State.RUNNING, series=series, step_name="iteration", doing="iteration 10, expectation")
    assert summary_details(run) == ["iteration 10, expectation"]
