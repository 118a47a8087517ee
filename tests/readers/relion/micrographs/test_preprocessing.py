import json
import math
import os

import pytest
from support import SHARED, age, eventually, sample
from support.preprocessing import AutoPick, CtfFind, ManualPick, MotionCorr, loop

from expmonitor.model.files import Entry, RunFiles
from expmonitor.readers.base import Reading
from expmonitor.readers.relion.job import JobData
from expmonitor.readers.relion.micrographs import files as micrograph_files
from expmonitor.readers.relion.micrographs.preprocessing import Preprocessing
from expmonitor.remote.file_system import LocalFileSystem

NAMES = ["raw/day1/a", "raw/day1/b", "other/c"]
everywhere = pytest.mark.parametrize("host", ["", "cluster:"])


def values(run, measure):
    return run.micrographs.measure(measure).values.tolist()


@everywhere
def test_motion_is_followed_file_by_file(runs, follow, sshd, host):
    job = MotionCorr(runs, NAMES)
    job.write("raw/day1/a.log", "epoch,loss\n1,2\n2,1\n")
    job.write("raw/day1/a.csv", "epoch,loss\n1,2\n2,1\n")
    update = follow(f"{host}{runs}")
    (run,) = update()
    assert (run.micrographs, run.doing) == (None, "0 of 3 micrographs")

    job.do(NAMES[0])
    job.write("raw/day1/b.star", (job.folder / "raw/day1/a.star").read_text().partition("3 6.0")[0])
    (run,) = update()
    assert (run.doing, run.problems, values(run, "motion")) == ("1 of 3 micrographs", (), [7.5])
    assert (values(run, "early_motion"), values(run, "late_motion")) == ([2.5], [5.0])
    assert (run.summary["pixel_size"], run.acquisition["voltage"]) == (1.0, 300)
    assert run.tables["micrographs"].column("rlnMicrographName") == ["MotionCorr/job002/raw/day1/a.mrc"]

    job.do(NAMES[1], 2)
    job.do(NAMES[2], 4)
    (run,) = update()
    assert values(run, "motion") == [30, 7.5, 15]

    job.end()
    (run,) = update()
    assert (run.state, run.problems, run.attempts) == ("finished", (), 0) and "purged" not in run.evidence
    assert (run.micrographs.progress, values(run, "motion")) == ("3 of 3 micrographs", [7.5, 15, 30])
    assert run.tables["micrographs"].column("rlnAccumMotionTotal") == [15, 30, 60]
    drift = run.micrographs.detail(1).load()
    assert (drift.x.tolist(), drift.y.tolist(), drift.unit) == ([0, 3, 6, 3], [0, 4, 8, 12], "Å")


@everywhere
def test_a_continued_job_adds_to_its_old_table(runs, follow, sshd, host):
    job = CtfFind(runs, NAMES[:1])
    job.do(NAMES[0], limit=math.inf)
    age(runs, 50)
    job.end()
    age(job.folder / job.table, 40)
    update = follow(f"{host}{runs}")
    (run,) = update()
    assert math.isnan(values(run, "fit_resolution")[0])

    job.begin(NAMES[1:])
    job.do(NAMES[1], 20000, math.inf, math.pi / 2)
    (run,) = update()
    assert (run.doing, values(run, "defocus")) == ("2 of 3 micrographs", [10000, 20000])
    assert values(run, "astigmatism") == [200, 200]
    assert run.acquisition == {"voltage": 300, "least_defocus": 10000, "most_defocus": 20000}
    row = run.tables["micrographs"].records()[1]
    assert (row["rlnPhaseShift"], row["rlnCtfMaxResolution"]) == (90, 999)
    assert row["rlnMicrographName"] == "MotionCorr/job002/raw/day1/b.mrc"


def test_dots_in_a_movies_name_do_not_count_it_twice(runs, read):
    MotionCorr(runs, ["m/a_10.15.00", "m/b"]).do("m/a_10_15_00")
    assert read(runs).doing == "1 of 2 micrographs"


@pytest.mark.parametrize("kind", [AutoPick, ManualPick])
def test_picks_are_counted(runs, follow, kind):
    job, update = kind(runs, NAMES), follow(runs)
    for name, picks in zip(NAMES, (5, 0, 2), strict=True):
        job.do(name, picks)
    for _ in range(2):
        (run,) = update()
        assert (run.summary["particles"], run.summary["micrographs"], sorted(values(run, "picks"))) == (7, 3, [0, 2, 5])
        assert kind is AutoPick or run.micrographs.measure("pick_score") is None
        job.end()


def test_a_table_of_relion_3_0(runs, read):
    job = CtfFind(runs, [])
    columns = {"rlnMicrographName": ["m/a.mrc"], "rlnDefocusU": [9000], "rlnDefocusV": [8000], "rlnVoltage": [200]}
    job.write(job.table, loop("", columns | {"rlnDetectorPixelSize": [5], "rlnMagnification": [40000]}))
    run = read(runs)
    assert (run.summary["pixel_size"], run.acquisition["voltage"], values(run, "defocus")) == (1.25, 200, [8500])
    assert run.micrographs.measure("fit_resolution") is None and run.micrographs.total is None


def test_motion_without_a_pixel_size_is_not_called_angstroms(runs, read):
    job = MotionCorr(runs, [])
    job.write(job.table, loop("", {"rlnMicrographName": ["m/a.mrc"], "rlnAccumMotionTotal": [16.42]}))
    assert read(runs).micrographs.measure("motion").label == "Motion (movie pixels)"


def test_a_damaged_result_costs_only_its_row(runs, read):
    job = CtfFind(runs, NAMES)
    job.do(NAMES[0])
    job.write(f"{NAMES[1]}_PS.txt", "not numbers\n")
    run = read(runs)
    assert run.micrographs.names == (NAMES[0],) and "b_PS.txt" in run.problems[0]


def test_a_table_cannot_point_outside_its_job(runs, read):
    job = CtfFind(runs, [])
    job.do("../../../elsewhere", files=False)
    job.end()
    assert read(runs).micrographs.detail(0) is None


def test_a_poll_parses_only_what_is_new_and_an_ended_job_is_not_listed(runs, follow, monkeypatch):
    job, listed, opened = CtfFind(runs, NAMES), [], []
    listing, whole_file = LocalFileSystem.listing, micrograph_files.whole_file
    monkeypatch.setattr(LocalFileSystem, "listing", lambda self, paths: listed.extend(paths) or listing(self, paths))
    monkeypatch.setattr(micrograph_files, "whole_file", lambda path: opened.append(path.name) or whole_file(path))
    update = follow(runs)
    for name in NAMES:
        job.do(name)
        update()
    job.end()
    update()
    assert opened == ["a_PS.txt", "b_PS.txt", "c_PS.txt", job.table]
    listed.clear()
    (run,) = follow(runs)()
    assert run.micrographs.names == tuple(NAMES)
    assert max(listed, key=len) == job.folder.as_posix()


def test_a_fit_comes_over_ssh_only_when_asked_for(runs, watch, follow, sshd):
    job = CtfFind(runs, NAMES)
    for name in NAMES:
        job.do(name, files=name != NAMES[2])
    job.end()
    age(runs, 7200)
    watcher = watch(f"cluster:{runs}")
    status = eventually(lambda: next((each for each in watcher.runs if each.run.micrographs), None))
    detail = status.run.micrographs.detail
    assert detail(1).version is None
    watcher.request_file(status.source, detail(2).file)
    assert "not on the host" in eventually(lambda: watcher.runs[0].run.problems)[0]
    watcher.request_file(status.source, detail(1).file)
    eventually(lambda: detail(1).version and not watcher.runs[0].run.problems)
    fit = detail(1).load()
    assert (fit.spectrum.tolist(), fit.fit.tolist(), detail(0).version) == ([0.1, 0.8, 0.3], [0, 1, 0.25], None)
    assert watcher.runs[0].changed == status.changed  # looking at an old file is no work of the job's
    watcher.close()
    (run,) = follow(f"cluster:{runs}")()
    assert "purged" not in run.evidence and run.micrographs.detail(1).version


def test_a_success_with_no_rows_counts_none(runs, read):
    job = CtfFind(runs, NAMES)
    job.end()
    run = read(runs)
    assert (run.micrographs, run.summary["micrographs"]) == (None, 0)
    found = JobData(run.id, "CtfFind", True, {})
    Preprocessing().read(Reading(RunFiles(job.folder, dict.fromkeys(os.listdir(job.folder), Entry(1, 1))), {}), found)
    assert found.missing_output.startswith("It has no result for any of the 3 micrographs")


def expected(case):
    return json.loads((SHARED / "expected/projects" / f"{case}.json").read_text())


@everywhere
def test_samples(read, sshd, host):
    def job(path):
        return read(f"{host}{sample(f'projects/{path}')}")

    for case, progress in (("polished", "4 of 4"), ("motioncorr_killed", "2 of 4")):
        run, movies = job(f"{case}/MotionCorr/job002"), expected(case)["per_movie_motion"].values()
        lengths = [each["path_length_px"] * each["pixel_size"] for each in movies]
        assert values(run, "motion") == pytest.approx(lengths, abs=1e-3)
        assert values(run, "early_motion")[:2] == pytest.approx([3 * 0.594446, 3 * 1.594311], abs=1e-3)
        assert run.micrographs.progress == f"{progress} micrographs"
    assert values(job("polished/AutoPick/job003"), "picks") == list(expected("polished")["picks_per_file"].values())
    assert job("groel/AutoPick/job003").micrographs.names == job("groel/MotionCorr/job002").micrographs.names
    assert job("groel/CtfFind/job013").summary["micrographs"] == 0
    wanted = expected("ctffind_made_up")
    for name, done in (("job003", 12), ("job004", 5)):
        run = job(f"ctffind_made_up/CtfFind/{name}")
        rows = [[row[key] for key in wanted["columns"][1:]] for row in run.tables["micrographs"].records()]
        assert rows == [row[1:] for row in wanted["rows"][:done]]
        assert run.micrographs.progress == f"{done} of 12 micrographs"
