import pytest
from support.refinements import write_iteration, write_refinement
from support.writers import blobs, write_map, write_relion_iteration

from expmonitor.analysis.parameters import differing_settings
from expmonitor.charts import catalogue, pages
from expmonitor.charts.chart import PlotOptions, StyledRun
from expmonitor.charts.compare import results
from expmonitor.charts.compare.ranking import Measures
from expmonitor.charts.context import PlotContext
from expmonitor.readers.relion.logs import current_activity

START = '000/??? sec ~~(,_,">      [oo]'


def in_view(*runs, **options):
    styled = tuple(StyledRun(run, run.name, "#112233") for run in runs)
    return PlotContext(styled, styled[0], PlotOptions(**options), styled, runs)


def values(run, name):
    return run.series[name].values.tolist()


def shown(specs):
    return [spec.arguments.get("names", spec.kind) for spec in specs]


@pytest.mark.parametrize("remote", [False, True])
def test_both_criteria_and_the_summary(runs, read, request, remote):
    write_refinement(runs, (2, 4), (3, 6), final=(3, 6))
    run = read(f"cluster:{runs}" if remote and request.getfixturevalue("sshd") else runs)
    assert (values(run, "resolution_0.5"), values(run, "resolution_0.143")) == ([24, 16, 16], [12, 8, 8])
    assert (values(run, "rlnCurrentResolution"), values(run, "angular_step")) == ([24, 16, 8], [7.5] * 3)
    assert run.summary == {"resolution": 8, "particles": 23, "pixel_size": 2, "box": 24, "symmetry": "D7"}
    assert (run.objective, run.problems) == ("resolution_0.143", ())
    assert remote or run.acquisition == {"voltage": 200}


@pytest.mark.parametrize("options", [{}, {"smoothing": 3}, {"group_by": ("sym",)}])
def test_the_final_point_is_not_joined_to_another_measure(runs, read, options):
    context = in_view(read(write_refinement(runs, (3, 6), (3, 6), final=(3, 6))), **options)
    for name, wanted in (("rlnCurrentResolution", [[16, 16], [8]]), ("rlnLogLikelihood", [[1000, 1000], [2000]])):
        chart = catalogue.build(catalogue.metrics(name), context)
        assert [line.trace.y.tolist() for line in chart.lines] == wanted
        assert chart.x_label == "Iteration" and "final point" in chart.notes[0]


def test_ranking_is_by_the_latest_resolution_at_0143(runs, follow):
    write_refinement(runs / "Refine3D/job001", (2, 10), (3, 6), final=(3, 6))  # 8 Å, after a fluke of 4.8
    write_refinement(runs / "Refine3D/job002", (4, 8))  # 6 Å, though RELION still says 12
    (runs / "PostProcess/job003").mkdir(parents=True)
    (runs / "PostProcess/job003/postprocess.star").write_text(
        "data_general\n_rlnFinalResolution 7\ndata_fsc\nloop_\n_rlnResolution #1\n0.1\n"
    )
    for number in range(4, 9):
        write_relion_iteration(runs / f"Class3D/job00{number}", 1, resolution=4)
    found = follow(runs)()
    goals = results.goals(found, results.default_objective(found))
    assert goals == {"resolution_0.143": False}
    assert [each.label[-1] for each in Measures(goals).ranked(in_view(*found).listed)[:3]] == ["2", "3", "1"]
    chart = catalogue.build(catalogue.metrics("resolution_0.143"), in_view(*found))
    assert len(chart.lines) == 2 and "PostProcess/job003: 7 Å" in chart.notes


def test_final_files_alone_claim_no_iteration_and_no_half_count(runs, read):
    run = read(write_iteration(runs, None, (3, 6)))
    assert not run.step and {each.step for each in (*run.volumes, *run.profiles)} == {None}
    assert run.summary["resolution"] == 8 and "particles" not in run.summary
    (runs / "run.out").write_text(" Expectation iteration 17\n Auto-refine: Refinement has converged, stopping now. \n")
    assert read(runs).step == 17


def test_regularised_and_unfiltered_halves_are_both_offered(runs, read):
    run = read(write_refinement(runs, (2, 4), final=(3, 6), maps=("", "_unfil")))
    first = [(v.name, v.step, v.is_filtered, v.other_half.name) for v in run.volumes if "half1" in v.name]
    assert first == [
        ("half1_class001", 1, True, "half2_class001"),
        ("half1_class001_unfil", 1, False, "half2_class001_unfil"),
        ("half1_class001_unfil", 2, False, "half2_class001_unfil"),
    ]


def test_bodies_are_not_classes(runs, read):
    run = read(write_refinement(runs, (2, 3), bodies=2))
    assert [values(run, f"resolution_0.143{part}") for part in ("/body001", "/body002", "")] == [[16], [12], [12]]
    assert (run.breakdowns, run.problems, run.volume("half1_body001").shares) == ((), (), ())


def test_a_helix_and_an_initial_model(runs, read):
    write_refinement(runs, (2, 3), (2, 4), HelicalRise=[4.75], HelicalTwist=[-1.2])
    write_map(f"{runs}/initial_model.mrc", blobs())
    run = read(runs)
    assert values(run, "rlnHelicalTwist/class001") == [-1.2] * 2 and run.volume("initial_model").load().data.any()
    assert ("rlnHelicalRise/class001",) in shown(pages.overview_specs(in_view(run)))


def test_the_overview_suits_the_selected_job(runs, read):
    refinement = read(write_refinement(runs / "a", (2, 3), (2, 4)))
    for number in (1, 2):
        optimiser = write_relion_iteration(runs / "b", number) / f"run_it00{number}_optimiser.star"
        optimiser.write_text(optimiser.read_text() + "_rlnChangesOptimalClasses 0.1\n_rlnDoSkipAlign 1\n")
    classes = read(runs / "b")
    context = in_view(refinement, classes)
    assert shown(pages.overview_specs(context)) == [("resolution_0.143", "resolution_0.5"), ("angular_step",), "fsc"]
    assert ("rlnChangesOptimalClasses",) not in shown(pages.diagnostic_specs(context))
    context = in_view(classes, refinement)
    assert shown(pages.overview_specs(context))[:2] == [("rlnClassDistribution",), ("rlnChangesOptimalClasses",)]
    changes = catalogue.build(catalogue.metrics("rlnChangesOptimalClasses"), context)
    assert [line.label for line in changes.lines] == [classes.name]
    assert ("rlnChangesOptimalOrientations",) not in shown(pages.diagnostic_specs(context))


def test_settings_are_said_once_and_only_while_on(runs, read):
    found = []
    for step in (1, 3):
        folder = write_refinement(runs / str(step), (2, 3))
        (folder / "job.star").write_text(
            f'sym_name D7\noffset_step 1\ndo_helix No\nhelical_nr_asu {step}\nfn_mask ""\nnr_mpi {step}\n'
        )
        found.append(read(folder))
    assert found[0].settings == (
        ("Reference", "sym_name", "D7"),
        ("Sampling", "offset_step", 1),
        ("Computing", "nr_mpi", 1),
        ("Computing", "version", "4.0.1"),
    )
    assert {"sym", "do_helix", "rlnDoAutoRefine"} <= found[0].params.keys()
    assert differing_settings(found) == ["nr_mpi"]


@pytest.mark.parametrize(
    ("log", "doing"),
    [
        (
            f" Expectation iteration 2 of 10\n{START}\r1.55/2.87 min ..~~\r1.6",
            "iteration 2 of 10, expectation: 1.55 of about 2.87 min",
        ),
        (
            f" Expectation iteration 4\n{START}\r   9/   9 sec ..\n Maximization ...\n{START}",
            "iteration 4, maximization",
        ),
        (f" Expectation iteration 4\n{START}\r   9/   9 sec ..\n", "iteration 4"),
        (f" Autopicking ...\n{START}\r   1/   4 sec .", "autopicking: 1 of about 4 s"),
        ("", ""),
    ],
)
def test_the_progress_bar(tmp_path, log, doing):
    (tmp_path / "run.out").write_bytes(log.encode())
    assert current_activity(tmp_path / "run.out") == doing


def test_only_a_running_job_is_doing_something(runs, read):
    (write_refinement(runs, (2, 3)) / "run.out").write_text(" Expectation iteration 2\n")
    assert read(runs).doing == "iteration 2"
    (runs / "RELION_JOB_EXIT_ABORTED").touch()
    assert read(runs).doing == ""
