import json
import os
import time

import numpy as np
import pytest
from support import SHARED, age, sample
from support.cryosparc_files import job, table, volume
from support.specimens import lay_down, lone_map, relion

from expmonitor import ExpSetMonitor, MonitorError
from expmonitor.charts.cryoem.fsc import resolution_caveat
from expmonitor.charts.cryoem.project import best_jobs, job_box
from expmonitor.charts.maps.loaded_map import SampleNotFetched
from expmonitor.model.data import VolumeRole
from expmonitor.model.location import parse_location
from expmonitor.readers.cryosparc.tables import read_header

MAP = lone_map(1, 0)["volume.mrc"]
FSC = {"N": 16, "psize": 1.5, "radwn_final_A": 4.8, "radwn_autotight_noisesub_A": 4.8, "radwn_nomask_A": 6.0}
FSC |= {"radwn_autotight_noisesub_05_A": 8.0, "radwns": [1, 3, 4, 6], "fsc_nomask": [1, 0.4, 0, 0]}
FSC |= {"fsc_autotight_noisesub": [1, 0.5, 0.286, 0]}
REFINED = {"volume": volume(fsc_info=FSC, guinier_bfactor=-90, version=2), "p": {"type": "particle", "num_items": 70}}
ALONG_X, ALONG_MINUS_Y = [0, np.pi / 2, 0], [np.pi / 2, 0, 0]  # rotation vectors, named by where they take z
both_ways = pytest.mark.parametrize("host", ["", "cluster:"])


@both_ways
def test_a_refinement(runs, read, sshd, host):
    kinds = "map", "map_half_A", "map_half_B", "map_sharp", "mask_refine", "precision"
    files = {f"J7_00{step}_volume_{kind}.mrc": MAP for step in (1, 2) for kind in kinds}
    more = {"title": "Best", "parents": ["J10", "J2", "../x"], "progress": [{"message": "iteration 1", "gsfsc": 7}]}
    files["job.json"] = job(params={"refine_symmetry": "c2"}, outputs=REFINED, **more)
    run = read(f"{host}{lay_down(runs / 'J7', files)}")
    assert (run.format, run.kind, run.alias, run.state) == ("cryosparc", "homo_refine_new", "Best", "finished")
    assert "experimental" in run.evidence and "stale" not in run.evidence and not run.problems
    assert [each.place.path for each in run.inputs] == [f"{runs}/J2", f"{runs}/J10"]
    expected = {"resolution": 4.8, "b_factor": -90, "particles": 70, "pixel_size": 1.5, "box": 16, "symmetry": "C2"}
    assert run.summary == expected
    assert run.series["resolution_0.143"].values.tolist() == [7, 4.8]
    assert [each.label for each in run.profiles] == ["Corrected", "Unmasked"]
    assert (1 / run.profiles[0].x).tolist() == pytest.approx([24, 8, 6, 4])
    assert [(each.name, each.step) for each in run.volumes[:2]] == [("map", 1), ("map", 2)] and len(run.volumes) == 10
    assert not resolution_caveat(run) and job_box(run, False).alias == "homo_refine_new · Best"
    assert run.volume("map_half_A").other_half.name == "map_half_B"
    assert run.volume("mask_refine").role == VolumeRole.MASK


def test_the_keys_of_version_4(runs, read):
    stats = {"fsc_info": {"N": 8, "psize": 1, "radwn_tightmask_A": 3.2, "fsc_tightmask": [1, 0.8, 0.1]}}
    document = {
        "uid": "J7",
        "project_uid": "P1",
        "job_type": "homo_refine",
        "params_base": {"a": {"value": 1}, "b": {"value": 2}},
        "params_spec": {"b": {"value": 3}},
        "input_slot_groups": [{"connections": [{"job_uid": "J4"}]}],
        "output_result_groups": [{"name": "volume", "type": "volume", "latest_summary_stats": stats}],
    }
    run = read(lay_down(runs / "copied out", {"job.json": json.dumps(document).encode()}))
    assert (run.kind, run.params, run.summary["resolution"]) == ("homo_refine", {"a": 1, "b": 3}, 3.2)
    assert run.inputs[0].place.path.endswith("/J4") and run.profiles[0].x.tolist() == [0.0625, 0.1875, 0.3125]


@both_ways
def test_a_project_with_failed_deleted_and_damaged_jobs(runs, follow, sshd, host):
    errors = [{"message": "Out of GPU memory"}, {"message": "Slow disk", "warning": True}]
    files = {
        "project.json": b"{}",
        "cs.lock": b"",
        "J1/job.json": job(outputs={"volume": volume(fsc_info={"radwn_final_A": 3.0})}),
        "J1/motioncorrected/a.mrc": MAP,
        "J2/job.json": job(status="failed", errors_run=errors),
        "J2/J2_000_volume_map.mrc": MAP,
        "J3/job.json": job(deleted=True),
        "J3/J3_000_volume_map.mrc": MAP,
        "J4/job.json": b"{not JSON}",
        "J5/job.json": job(status="failed"),
        "J5/job.log": b'Traceback (most recent call last):\n  File "a.py", line 1, in f\nValueError: no particles\n',
        "J6/job.json": job(status="queued", queue_message="GPU not available"),
        "S1/motioncorrected/a.mrc": MAP,
    }
    found = {run.name: run for run in follow(f"{host}{lay_down(runs, files)}")()}
    assert sorted(found) == ["J1", "J2", "J4", "J5", "J6"]
    assert [name for name, run in found.items() if run.problems] == ["J4"]
    assert found["J2"].state == "failed" and found["J2"].evidence.startswith("Out of GPU memory")
    assert found["J5"].state == "failed" and "ValueError: no particles" in found["J5"].evidence
    assert (found["J6"].state, found["J6"].detail) == ("waiting", "queued")
    assert list(best_jobs(found.values()).values()) == [found["J1"]] and not resolution_caveat(found["J1"])


def test_another_programs_job_file_is_no_job(runs, follow):
    assert not any(run.format == "cryosparc" for run in follow(lay_down(runs, {"J1/job.json": b'{"uid": 1}'}))())


@pytest.mark.parametrize("wrong", [None, 5, "text", [], [[1], {"value": None}], {"a": [None]}, True, -1e308])
def test_any_key_may_hold_anything(runs, follow, wrong):
    def spoilt(value):
        yield wrong
        if isinstance(value, dict):
            yield from (value | {key: each} for key in value for each in spoilt(value[key]))

    outputs = REFINED | {"volume_class_0": volume(effective_class_size=3)}
    whole = json.loads(job(params={"class2D_K": 2}, outputs=outputs, parents=[], progress=[], errors_run=[]))
    files = {f"J{at}/job.json": json.dumps(each).encode() for at, each in enumerate(spoilt(whole))}
    found = follow(lay_down(runs, files | {"project.json": b"{}"}))()
    assert (
        len(found) == len(files)
        and [run.name for run in found if run.problems] == ["J0"][: not isinstance(wrong, dict)]
    )


@pytest.mark.parametrize(
    ("status", "log", "state"),
    [("queued", b"working\n", "running"), ("running", b"main process now complete\n", "finished")],
)
def test_newer_files_overrule_a_stale_status(runs, read, status, log, state):
    lay_down(runs / "J7", {"job.json": job(status=status), "job.log": log, "J7_001_volume_map.mrc": MAP})
    os.utime(runs / "J7/job.json", (time.time() - 7200,) * 2)
    run = read(runs / "J7")
    assert run.state == state and f"job.json says {status}. That may be stale" in run.evidence and "2 h" in run.evidence


def test_2d_classes_are_counted_and_saved(runs, read, tmp_path):
    files = {
        "job.json": job("class_2D_new"),
        "J7_020_class_averages.mrc": MAP,
        "J7_020_class_averages.cs": table({"blob/idx": [0, 1, 2], "blob/res_A": [9.0, 5.0, 20.0]}),
        "J7_020_particles.cs": table({"uid": [5, 6, 7, 8], "alignments2D/class": np.uint32([1, 1, 0, 1])}),
    }
    run = read(lay_down(runs / "J7", files))
    (classes,) = run.classifications
    assert (classes.is_2d, classes.particles.tolist(), classes.resolution.tolist()) == (True, [1, 3, 0], [9, 5, 20])
    assert run.volumes[0].shares == (0.25, 0.75, 0) and run.poses is None
    assert classes.particle_file.write_subset({2}, tmp_path / "subset.cs") == 3
    assert np.load(tmp_path / "subset.cs")["uid"].tolist() == [5, 6, 8]


def test_each_particle_has_the_direction_of_its_most_probable_class(runs, read):
    columns = {"alignments_class_0/pose": [ALONG_X] * 3, "alignments_class_0/class_posterior": [0.9, 0.2, 0.1]}
    columns |= {"alignments_class_1/pose": [ALONG_MINUS_Y] * 3, "alignments_class_1/class_posterior": [0.1, 0.8, 0.9]}
    files = {f"J7_class_0{k}_00042_volume.mrc": MAP for k in (0, 1)} | {"J7_00042_particles.cs": table(columns)}
    run = read(lay_down(runs / "J7", files | {"job.json": job("hetero_refine")}))
    views = {each.group: (*each.x, *each.y, each.particles) for each in run.poses.load() if each.group}
    assert views == {1: (0, 0, 1), 2: (-90, 0, 2)}
    assert [each.name for each in run.classifications[0].volumes] == ["class_00", "class_01"]
    assert run.classifications[0].particles.tolist() == [1, 2]


def test_a_pickled_table_is_refused(runs, read):
    files = {"job.json": job(), "J7_001_volume_map.mrc": MAP, "J7_001_particles.cs": table({"a": [{}, {}]})}
    with pytest.raises(MonitorError, match="never loaded"):
        read(lay_down(runs / "J7", files)).poses.load()


@both_ways
def test_a_large_table_is_sampled_and_not_downloaded(runs, cli, sshd, tmp_path, host):
    poses = np.float32([ALONG_X] * 45_000 + [ALONG_MINUS_Y] * 15_000)
    columns = {f"other/column_{k}": np.zeros(60_000) for k in range(60)} | {"alignments3D/pose": poses}
    files = {"job.json": job(), "J7_001_volume_map.mrc": MAP, "J7_001_particles.cs": table(columns)}
    age(lay_down(runs / "J7", files), 3600)
    result = cli("export", f"{host}{runs}/J7", "--chart", "directions", "-o", tmp_path / "views.csv")
    rows = np.genfromtxt(tmp_path / "views.csv", delimiter=",", names=True, usecols=("value", "rot", "tilt"))
    assert rows["value"][abs(rows["rot"]) < 45].sum() / rows["value"].sum() == pytest.approx(0.75, abs=0.01), result
    assert [path for path in tmp_path.rglob("*") if path.stat().st_size > 2e6] == [runs / "J7/J7_001_particles.cs"]


def test_the_sizes_of_2d_classes_are_estimated_from_a_sample_of_a_large_table(runs, closing, sshd, setup):
    columns = {"blob/path": np.zeros(60_000, "S400"), "alignments2D/class": np.uint32([0] * 15_000 + [1] * 45_000)}
    document = job(
        "class_2D_new", outputs={"particles": {"type": "particle", "num_items": 60_000}}, params={"class2D_K": 2}
    )
    files = {"job.json": document, "J7_020_class_averages.mrc": MAP, "J7_020_particles.cs": table(columns)}
    age(lay_down(runs / "J7", files), 3600)
    monitors = closing(ExpSetMonitor.at([parse_location(f"cluster:{runs}/J7")], setup()))
    monitors.update()
    monitors.fetch_missing(lambda: [SampleNotFetched(f"cluster:{runs}/J7", "J7_020_particles.cs")])
    (classes,) = next(iter(monitors)).run.classifications
    assert classes.particles.tolist() == [15_000, 45_000] and not (classes.is_counted or classes.particle_file.path)


def test_it_is_ranked_with_a_relion_refinement(runs, follow):
    lay_down(runs / "CS-a/J7", {"job.json": job(outputs=REFINED)})
    lay_down(runs / "Refine3D/job001", relion(3, 0))
    first, second = follow(runs)()
    assert first.meaning("resolution_0.143") == second.meaning("resolution_0.143")
    assert "resolution" in first.summary.keys() & second.summary.keys()


@both_ways
def test_the_samples_give_their_answers(follow, sshd, host):
    found = {run.name: run for run in follow(f"{host}{sample('cryosparc/v5_made_up')}")()}
    answers = json.loads((SHARED / "expected/cryosparc/v5_made_up.json").read_bytes())["answers"]
    assert found.keys() == answers.keys()
    for name, run in found.items():
        own = {"type": run.kind, "parents": [each.place.path.rpartition("/")[2] for each in run.inputs]}
        own |= {"iteration": run.step, "resolution_A": run.summary.get("resolution"), **run.summary}
        own |= {key: series.values[-1] for key, series in run.series.items()}
        if classes := run.tables.get("classes"):
            columns = {name: classes.column(name) for name in classes.names}
            own |= {"classes": len(columns["class"]), "class_sizes": list(columns["particles"])}
            own |= {"class_resolution_A": list(columns["resolution"])}
            own["class_at_limit"] = np.argmax(columns["resolution_is_at_limit"])
        assert {key: own[key] for key in answers[name]} == answers[name]
    header = read_header(sample("cryosparc/table_4k") / "particles.cs")
    assert (header.rows, len(header.dtype.names)) == (0, 106)
