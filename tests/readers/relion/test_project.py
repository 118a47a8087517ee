"""A whole RELION project: its pipeline, and the jobs that do not iterate."""

import json
from collections import Counter

import pytest
from support import SHARED, age, sample
from support.specimens import lay_down
from support.writers import blobs, write_map

from expmonitor.model.data import VolumeRole

SUCCESS = {"RELION_JOB_EXIT_SUCCESS": b"", "note.txt": b"ran\n"}
JOB = {"job.star": b"data_joboptions_values\nloop_\n_rlnJobOptionVariable\n_rlnJobOptionValue\nextract_size 200\n"}
both_ways = pytest.mark.parametrize("prefix", ["", "cluster:"])


def table(block, labels, rows):
    head = "".join(f"_rln{label} #{at}\n" for at, label in enumerate(labels))
    return f"\n# version 50001\n\ndata_{block}\n\nloop_\n{head}" + "".join(f"{' '.join(row)}\n" for row in rows) + " \n"


def pipeline(jobs, status_label="StatusLabel"):
    """`jobs` gives each one's alias, status and parents."""
    processes = [(f"{job}/", alias, "relion.any", status) for job, (alias, status, _) in jobs.items()]
    inputs = [(f"./{parent}/out.star", f"{job}/") for job, (*_, parents) in jobs.items() for parent in parents]
    labels = [f"PipeLineProcess{word}" for word in ("Name", "Alias", "TypeLabel", status_label)]
    text = "data_pipeline_general\n_rlnPipeLineJobCounter 9\n" + table("pipeline_processes", labels, processes)
    nodes = [(f"{job}/out.star", "ParticleGroupMetadata.star.relion", "1") for job in jobs]
    text += table("pipeline_nodes", [f"PipeLineNode{word}" for word in ("Name", "TypeLabel", "TypeLabelDepth")], nodes)
    text += table("pipeline_input_edges", ["PipeLineEdgeFromNode", "PipeLineEdgeProcess"], inputs)
    outputs = [(f"{job}/", f"{job}/out.star") for job in jobs]
    return (text + table("pipeline_output_edges", ["PipeLineEdgeProcess", "PipeLineEdgeToNode"], outputs)).encode()


JOBS = {
    "Extract/job001": ("Extract/big/", "Running", ["outside"]),
    "Novel/job002": ("None", "Running", ["Extract/job001"]),
    "Class2D/job004": ("Class2D/later/", "Scheduled", ["Extract/job001", "Novel/job002", "Class2D/job004"]),
}


@pytest.fixture
def project(runs):
    log = b" The pixel size of the extracted particles in optics group 1 is 1.5 Angstrom/pixel.\n"
    log += b" Written out STAR file with 1234 particles in Extract/job001/particles.star\n"
    lay_down(runs / "Extract/job001", JOB | SUCCESS | {"run.out": log, "Movies/a/metrics.csv": b"step,loss\n1,2\n"})
    lay_down(runs / "Novel/job002", JOB | {"run.out": b"working\n"})
    lay_down(runs / "Class2D/job004", JOB)
    lay_down(runs / "Trash/Class2D/job003", JOB | SUCCESS)
    (runs / "Extract/big").symlink_to("../Extract/job001/")
    (runs / "Extract/stale").symlink_to("../Extract/job001/")
    return lay_down(runs, {"default_pipeline.star": pipeline(JOBS)})


def graph(runs):
    return {run.name: (run.alias, run.state, [str(each).split("/")[-1] for each in run.inputs]) for run in runs}


RIGHT = {
    "Extract/job001": ("big", "finished", []),
    "Novel/job002": ("", "running", ["job001"]),
    "Class2D/job004": ("later", "waiting", ["job001", "job002"]),
}


@both_ways
def test_every_job_is_listed_with_its_alias_state_and_inputs(sshd, project, follow, cli, prefix):
    runs = follow(f"{prefix}{project}")()
    assert graph(runs) == RIGHT and {str(run.project) for run in runs} == {f"{prefix}{project}"}
    scheduled, extraction, novel = runs
    assert (scheduled.detail, novel.params["extract_size"], novel.logs[0].name) == ("scheduled", 200, "run.out")
    assert extraction.summary == {"particles": 1234, "pixel_size": 1.5, "box": 200}
    for words in [("--offline", f"{prefix}{project}")] + [()] * bool(prefix):
        listed = cli("list", "--json", *words).json
        assert [run["alias"] for run in listed] == ["later", "big", None]
        assert listed[2]["inputs"] == [f"{prefix}{project}/Extract/job001"]


@both_ways
@pytest.mark.parametrize("name", ["job001", "stale"])
def test_a_job_opened_alone_knows_its_project(sshd, project, read, prefix, name):
    run = read(f"{prefix}{project}/Extract/{name}")
    assert (run.alias, run.kind, str(run.project)) == ("big", "Extract", f"{prefix}{project}")


@both_ways
def test_a_pipeline_caught_half_written_changes_nothing(sshd, project, follow, prefix):
    update, whole = follow(f"{prefix}{project}"), pipeline(JOBS)
    update()
    for end in (b"data_pipeline_output_edges", b"data_pipeline_nodes", b"Novel/job002/ None", b"\n# version"):
        lay_down(project, {"default_pipeline.star": whole[: whole.index(end)]})
        assert graph(found := update()) == RIGHT and not any(run.problems for run in found)
    (project / ".relion_lock").mkdir()
    lay_down(project, {"default_pipeline.star": whole[: whole.rindex(b"Novel/job002/ Novel")]})
    assert graph(update()) == RIGHT
    lay_down(project, {"default_pipeline.star": pipeline(JOBS | {"Novel/job002": ("Novel/new/", "Failed", [])})})
    (project / ".relion_lock").rmdir()
    assert graph(update())["Novel/job002"] == ("new", "failed", [])


def test_a_damaged_pipeline_is_named(project, follow):
    lay_down(project, {"default_pipeline.star": pipeline(JOBS).replace(b"ProcessName", b"Other")})
    assert "default_pipeline.star: it lacks the column 'rlnPipeLineProcessName'" in follow(project)()[0].problems[0]


@both_ways
def test_a_project_laid_down_file_by_file(sshd, runs, follow, prefix):
    update, name = follow(f"{prefix}{runs}"), "Select/job001"
    steps = [
        ({f"{name}/job.star": JOB["job.star"]}, ("", "waiting", "")),
        ({"default_pipeline.star": pipeline({name: ("Select/a/", "Scheduled", [])})}, ("a", "waiting", "scheduled")),
        ({f"{name}/run.out": b" Selecting\n"}, ("a", "running", "")),
        ({f"{name}/run.out": b" Selecting\n Written: S/particles.star with 0 item(s)\n"}, ("a", "running", "")),
        ({f"{name}/RELION_JOB_EXIT_SUCCESS": b""}, ("a", "finished", "no output")),
    ]
    for files, right in steps:
        lay_down(runs, files)
        assert [(run.alias, run.state, run.detail) for run in update()] == [right]


def test_a_killed_job_is_not_running_because_the_pipeline_says_so(project, read):
    age(project, 86400)
    assert read(project / "Novel/job002").state == "quiet"


def test_jobs_of_one_name_are_labelled_by_project(runs, cli):
    for name in ("a", "b"):
        lay_down(runs / name / "Extract/job001", {"job.star": JOB["job.star"] + f"box {name}\n".encode()})
    assert [run["name"] for run in cli("list", "--json", runs).json] == ["a/Extract/job001", "b/Extract/job001"]


def test_any_job_tells_its_progress_while_it_lives(runs, read):
    lay_down(runs / "Polish/job001", JOB | {"run.out": b" + Fitting\n000/??? sec\r1.50/3.00 min ..~~"})
    assert read(runs).doing.endswith("1.50 of about 3.00 min")
    age(runs, 86400)
    assert read(runs).doing == ""


def test_relion_3_0(runs, read):
    lay_down(runs / "Select/job001", {"run.job": b"job_type == 7\nNumber of groups: == 12\n", "run.out": b"done\n"})
    lay_down(runs, {"default_pipeline.star": pipeline({"Select/job001": ("None", "2", [])}, "Status")})
    assert (run := read(runs)).state == "finished" and run.params["Number of groups"] == 12


def test_imports_masks_and_local_resolution(runs, follow):
    optics = table("optics", ["MicrographOriginalPixelSize", "Voltage"], [("0.885", "200")])
    movies = table("movies", ["MicrographMovieName"], [("a.tif",), ("b.tif",)])
    lay_down(runs / "Import/job001", SUCCESS | {"movies.star": (optics + movies).encode()})
    lay_down(runs / "LocalRes/job002", SUCCESS | {"run.out": b"Min: 2.5 Q1: 3 Median: 3.25 Q3: 4 Max: 9\n"})
    for job in ("MaskCreate/job003", "MaskCreate/job004"):
        lay_down(runs / job, SUCCESS)
    for name in ("LocalRes/job002/relion_locres", "LocalRes/job002/relion_locres_filtered", "MaskCreate/job003/mask"):
        write_map(runs / f"{name}.mrc", blobs(8))
    imported, local, mask, empty = follow(runs)()
    assert (imported.summary, imported.acquisition) == ({"micrographs": 2, "pixel_size": 0.885}, {"voltage": 200})
    assert [volume.role for volume in local.volumes] == [VolumeRole.MAP, VolumeRole.LOCAL_RESOLUTION]
    assert local.tables["Local resolution"].column("Median") == [3.25]
    assert (mask.volumes[0].role, mask.detail, empty.detail) == (VolumeRole.MASK, "", "no output")


@both_ways
@pytest.mark.parametrize("name", ["groel", "polished", "motioncorr_killed"])
def test_the_real_projects(sshd, cli, prefix, name):
    root, right = sample(f"projects/{name}"), json.loads((SHARED / f"expected/projects/{name}.json").read_text())
    listed = cli("list", "--json", f"{prefix}{root}")
    runs = {run["location"].removeprefix(f"{prefix}{root}/") + "/": run for run in listed.json}
    jobs = right.get("pipeline", right)["jobs"]
    assert (runs.keys(), listed.status) == (jobs.keys(), 0)
    for job, facts in jobs.items():
        assert runs[job]["alias"] == (facts["alias"] and facts["alias"].split("/")[1])
        assert runs[job]["inputs"] == [f"{prefix}{root}/{parent[:-1]}" for parent in sorted(facts["parents"])]
        assert (runs[job]["state"] == "finished") == (facts["markers"] == ["RELION_JOB_EXIT_SUCCESS"])


def test_a_projects_classes_are_exported_once_each(cli):
    rows = cli("export", sample("projects/groel"), "--chart", "classes", "-o", "-").rows
    assert Counter(row["run"] for row in rows)["Class2D/job005"] == 12
