from support.refinements import write_refinement
from support.wandb_files import record, row, write_run


def test_parameters_are_grouped_and_all_stay_within_reach(opened, runs):
    (write_refinement(runs, (2, 3)) / "job.star").write_text("sym_name D7\ndo_helix No\n")
    driver = opened(runs)
    panel = driver.tab("Parameters")
    driver.until(lambda: panel.table.as_shown().rows)
    assert [name.strip() for name, _ in panel.table.as_shown().rows] == [
        "REFERENCE",
        "sym_name",
        "COMPUTING",
        "version",
    ]
    panel.as_written.click()
    driver.until(lambda: ("do_helix", "No") in panel.table.as_shown().rows)


def test_provenance_marks_what_differs_from_the_first_run(opened, runs):
    for name, commit in ("a", "3f2c9e1"), ("b", "77ab0d4"):
        environment = {"program": "train.py", "host": "n1", "git": {"commit": commit}}
        write_run(runs / name, [record(run={"run_id": name}), record(environment=environment), row(0, {"loss": 1})])
    driver = opened(runs)
    panel = driver.tab("Parameters")
    driver.until(lambda: len(panel.provenance.as_shown().rows) == 2)
    assert panel.provenance.as_shown().rows == (
        ("a", "n1", "3f2c9e1", "train.py"),
        ("b", "n1", "≠ 77ab0d4", "train.py"),
    )
