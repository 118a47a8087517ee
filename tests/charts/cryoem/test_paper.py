"""A job's summary, its lineage, and the table for a paper."""

from dataclasses import replace

import numpy as np
import pytest
from support.preprocessing import MotionCorr
from support.projects import job

from expmonitor.charts.cryoem.job_text import summary_details, summary_text
from expmonitor.charts.cryoem.lineage import job_to_show_first, lineage
from expmonitor.charts.cryoem.paper_table import paper_table
from expmonitor.model.data import Series
from expmonitor.model.states import State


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


def step(name, *inputs, **fields):
    return job(name, *inputs, iterates=False, **fields)


JOBS = [
    step("Import/job001", summary={"pixel_size": 0.885, "micrographs": 9}, acquisition={"voltage": 200.0}),
    step(
        "CtfFind/job002",
        "Import/job001",
        summary={"micrographs": 9},
        acquisition={"least_defocus": 8000.0, "most_defocus": 25049.0},
    ),
    step("Extract/job003", "CtfFind/job002", summary={"particles": 9000, "pixel_size": 1.244}),
    job(
        "Refine3D/job004",
        "Extract/job003",
        summary={"particles": 403, "pixel_size": 1.244, "symmetry": "D7", "resolution": 3.9},
    ),
    job("Class3D/job005", "Extract/job003", summary={"particles": 7, "symmetry": "C1"}),
    step("PostProcess/job006", "Refine3D/job004", summary={"resolution": 3.3, "b_factor": -71.26}),
    step("Polish/job007", "Import/job001", "PostProcess/job006"),
    job("Refine3D/job008", "Polish/job007", state=State.RUNNING, summary={"resolution": 3.1}),
]


def rows(run, runs=JOBS):
    return {quantity.split(" (")[0]: tuple(rest) for quantity, *rest in paper_table(run, runs).rows}


def known(run, runs=JOBS):
    return {quantity: value for quantity, (value, *_) in rows(run, runs).items() if value is not None}


def test_post_processing_reports_its_refinement_and_only_the_voltage_of_earlier_jobs():
    assert rows(JOBS[5]) == {
        "Voltage": (200, "Import/job001", None),
        "Pixel size": (1.244, "Refine3D/job004", "Other jobs differ: 0.885 in Import/job001."),
        "Defocus range": (None, None, "Refine3D/job004 has no particle file."),
        "Initial particles": (9000, "Extract/job003", None),
        "Final particles": (403, "Refine3D/job004", None),
        "Symmetry": ("D7", "Refine3D/job004", None),
        "Resolution": ("3.30", "PostProcess/job006", "Other jobs differ: 3.90 in Refine3D/job004."),
        "Dose": (None, None, "No open job that the images came through gives it."),
        "FSC threshold": (None, None, "This job does not give it."),
        "Local resolution range": (None, None, "No open job has its local resolution."),
        "Directional resolution range": (None, None, "It needs unfiltered half maps with a pixel size."),
        "B-factor": (-71.3, "PostProcess/job006", None),
    }
    table = paper_table(JOBS[5], JOBS)
    assert "B-factor (Å²),-71.3,PostProcess/job006,\n" in table.csv()
    assert "| Symmetry | D7 |" in table.markdown() and "Voltage (kV) & 200 &" in table.latex()


def test_a_preprocessing_job_reports_its_own_micrographs():
    assert known(JOBS[1]) == {"Voltage": 200, "Defocus range": "0.80 to 2.50"}


@pytest.mark.parametrize("reference", ["Refine3D/job004", "Class3D/job005", "PostProcess/job006"])
def test_nothing_comes_from_a_reference_map(reference):
    assert known(job("Refine3D/job009", reference, summary={"resolution": 5.0})) == {"Resolution": "5.00"}


def test_the_voltage_follows_selected_particles_but_not_picking_templates():
    selected = step("Select/job009", "Class3D/job005", summary={"particles": 5})
    picked = step("AutoPick/job010", "Select/job009", summary={"particles": 8, "micrographs": 2})
    assert known(job("Refine3D/job011", "Select/job009"), [*JOBS, selected]) == {
        "Voltage": 200,
        "Initial particles": 9000,
    }
    assert known(picked, [*JOBS, selected]) == {"Final particles": 8}


def test_an_unfinished_job_says_so_and_has_no_b_factor_of_an_earlier_map():
    assert known(JOBS[7]) == {"Resolution": "3.10"}
    assert rows(JOBS[7])["Resolution"][2] == "That job has not finished (running)."


def test_a_refinement_that_is_not_open_is_named():
    assert rows(JOBS[5], JOBS[5:])["Final particles"] == (
        None,
        None,
        "This job does not give it. Not open: Refine3D/job004.",
    )


def test_initial_particles_are_not_guessed():
    selected = step("Select/job009", "Class3D/job005", summary={"particles": 5})
    assert rows(selected, [selected])["Initial particles"] == (None, None, "Not open: Class3D/job005.")
    other = step("Extract/job010", "CtfFind/job002", summary={"particles": 70})
    joined = step("JoinStar/job011", "Extract/job003", "Extract/job010", summary={"particles": 9070})
    value, _, note = rows(joined, [*JOBS, other, joined])["Initial particles"]
    assert value is None and "9000 in Extract/job003" in note and "70 in Extract/job010" in note


@pytest.mark.parametrize(("weighting", "dose"), [("Yes", 10), ("No", None)])
def test_the_dose_is_that_of_all_frames_of_a_movie(runs, read, weighting, dose):
    motion = MotionCorr(runs, ["m0"])
    labels = "_rlnJobOptionVariable\n_rlnJobOptionValue"
    motion.write("job.star", f"data_joboptions_values\nloop_\n{labels}\ndo_dose_weighting {weighting}\n")
    motion.do("m0")
    motion.end()
    corrected = read(motion.folder)
    extracted = replace(JOBS[2], inputs=(corrected.id,))
    assert rows(JOBS[3], [corrected, extracted, JOBS[3]])["Dose"][0] == dose


def test_a_cycle_ends():
    fields = {"summary": {"particles": 5}, "acquisition": {"voltage": 300}}
    ring = [step("A/job001", "A/job002", "A/job001", summary={"particles": 4}), step("A/job002", "A/job001", **fields)]
    assert known(ring[0], ring) == {"Voltage": 300, "Final particles": 4}
    assert lineage("/p/A/job001", ring) == {"/p/A/job001", "/p/A/job002"}


def test_the_first_job_in_view_is_one_that_runs_or_else_the_latest_result():
    assert [job_to_show_first(JOBS[:count]).name for count in (3, 7, 8)] == [JOBS[at].name for at in (2, 5, 7)]


def test_a_running_job_names_only_the_iteration_that_it_is_in():
    series = {"a": Series("a", np.ones(1), np.array([9]))}
    run = job("A/job001", state=State.RUNNING, series=series, step_name="iteration", doing="iteration 10, expectation")
    assert summary_details(run) == ["iteration 10, expectation"]
