import pytest
from support.writers import write_relion_iteration

from expmonitor.readers.relion.refinement import group


def job(folder, last=3, **options):
    for number in range(last + 1):
        write_relion_iteration(folder, number, **options)
    return folder


def resolutions(run):
    series = run.series["rlnCurrentResolution"]
    return dict(zip(series.step.tolist(), series.values.tolist(), strict=True))


def test_placeholders_are_never_plotted(runs, read):
    run = read(job(runs))
    assert resolutions(run) == {1: 48, 2: 24, 3: 16}
    assert "rlnAccuracyRotations/class001" not in run.metrics and "rlnAccuracyRotations/class002" in run.metrics
    assert run.metrics["rlnClassDistribution/class002"][1].tolist() == [0.25] * 3
    assert (run.last_step, run.params["iter"], run.volume("class001").shares) == (5, 5, (0.75,))


def test_a_model_file_cut_anywhere_does_not_count(runs, follow):
    whole = (model := job(runs) / "run_it003_model.star").read_text()
    for end in range(0, len(whole) - 3, 11):
        model.write_text(whole[:end])
        (run,) = follow(runs)()
        assert (run.step, run.problems) == (2, ()), end


def test_a_continued_job_follows_the_live_branch(runs, read):
    job(runs, 4)
    for number in (2, 3):
        write_relion_iteration(runs, number, "run_ct2", resolution=5 if number == 3 else None)
    assert resolutions(read(runs)) == {1: 48, 2: 24, 3: 5}


def test_a_continuation_that_overwrites_in_place(runs, read):
    job(runs, 4)
    write_relion_iteration(runs, 2, resolution=5, options="--continue run_it001_optimiser.star")
    assert resolutions(read(runs)) == {1: 48, 2: 5}


def test_the_unnumbered_last_iteration_counts(runs, read):
    run = read(write_relion_iteration(job(runs), None, resolution=4))
    assert (run.state, resolutions(run)[4], run.volume("class001").file) == ("finished", 4, "run_class001.mrc")


@pytest.mark.parametrize(("marker", "state"), [("SUCCESS", "finished"), ("ABORTED", "aborted"), ("FAILURE", "failed")])
def test_markers(runs, read, marker, state):
    (job(runs) / f"RELION_JOB_EXIT_{marker}").touch()
    (runs / "run.err").write_text("ERROR: \nNo such mask\n-------\nMPI_ABORT was invoked\n")
    assert read(runs).state == state and ("No such mask" in read(runs).evidence) == (state == "failed")


def test_a_project_gives_its_refinements_and_options(runs, follow):
    (runs / "default_pipeline.star").touch()
    job(runs / "Class3D/job003"), job(runs / "Extract/job002")
    (runs / "Class3D/job003/job.star").write_text(
        'data_joboptions_values\nloop_\n_rlnJobOptionVariable #1\nscratch_dir $SCRATCH\nsampling "1.8 degrees"\n'
    )
    (run,) = (each for each in follow(runs)() if each.kind == "Class3D")
    assert (run.name, run.params["scratch_dir"], run.params["sampling"]) == (
        "Class3D/job003",
        "$SCRATCH",
        "1.8 degrees",
    )


def test_each_iteration_is_parsed_once(runs, follow, monkeypatch):
    parsed, real = [], group.read_model
    monkeypatch.setattr(group, "read_model", lambda path: parsed.append(path.name) or real(path))
    update = follow(job(runs))
    update()
    write_relion_iteration(runs, 4)
    assert update()[0].step == 4 and len(parsed) == len(set(parsed)) == 5


def test_poses_come_from_the_particle_file(runs, read):
    directions, in_plane, _ = read(job(runs)).poses.load()
    top = directions.weight.argmax()
    assert (directions.x[top], directions.y[top], directions.weight[top]) == pytest.approx((10, 10, 2 / 3), abs=4)
    assert in_plane.y[0] == pytest.approx(2 / 3)
