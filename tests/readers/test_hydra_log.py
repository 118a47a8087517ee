import pytest
from support.specimens import lay_down


@pytest.mark.parametrize("host", ["", "cluster:"])
def test_the_log_that_hydra_writes_is_the_runs_and_gives_no_second_curve(runs, read, sshd, host):
    printed = b"".join(b"[train][INFO] - step=%d loss=9.5\n" % step for step in range(5))
    files = {".hydra/config.yaml": b"lr: 0.1\n", ".hydra/hydra.yaml": b"hydra: {}\n", "main.log": printed}
    lay_down(runs, files | {"metrics.csv": b"step,loss\n1,2\n"})
    run = read(f"{host}{runs}")
    assert [log.name for log in run.logs] == ["main.log"] and not run.problems
    assert run.series["loss"].values.tolist() == [2] and run.params == {"lr": 0.1}
