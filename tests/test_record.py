import io
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import mrcfile
import numpy as np
import pytest
from support.writers import blobs

from expmonitor import record
from expmonitor.record import Recorder


@pytest.mark.parametrize("prefix", ["", "cluster:"])
def test_all_that_is_recorded_is_read(sshd, runs, read, prefix):
    with Recorder(runs, {"lr": np.float64(0.1)}, last_step=3) as run:
        for step in (1, 2, 3):
            run.train(step, loss=np.float32(step), epoch=step / 2)
        run.validation(3, loss=float("nan"))
        run.test(3, recall=[0.5, 0.25])
        run.map(3, blobs()[:, :20, :10], 1.5)
        with run.checkpoint("best.pt") as file:
            file.write(b"weights")
    found = read(f"{prefix}{runs}")
    assert (found.state, found.last_step, dict(found.params), found.problems) == ("finished", 3, {"lr": 0.1}, ())
    assert found.series["train/loss"].epoch.tolist() == [0.5, 1, 1.5] and found.series["test/recall[1]"].values == 0.25
    assert np.array_equal(found.volume("model").load().data, blobs()[:, :20, :10])
    assert found.tables["Checkpoints"].records() == [{"file": "best.pt", "bytes": 7}]
    assert mrcfile.validate(run.folder / "maps/model-000003.mrc", print_file=io.StringIO())


def test_a_crash_is_recorded_and_leaves_no_half_checkpoint(runs, read):
    with pytest.raises(ZeroDivisionError), Recorder(runs) as run, run.checkpoint("best.pt") as file:
        file.write(bytes(1 // 0))
    assert (read(runs).state, list((run.folder / "checkpoints").iterdir())) == ("failed", [])
    assert "ZeroDivisionError" in read(runs).evidence


def test_jobs_that_start_together_get_their_own_folders(runs):
    def start(_):
        with Recorder(runs) as run:
            return run.folder.name

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(start, range(20))) == [f"run{number:03}" for number in range(1, 21)]


def test_the_file_works_alone(runs, read, tmp_path):
    shutil.copy(record.__file__, tmp_path)
    script = "from record import Recorder; Recorder('runs').train(7, loss=1.0)"
    subprocess.run([sys.executable, "-S", "-c", script], cwd=tmp_path, check=True)
    assert (read(runs).step, read(runs).state) == (7, "running")
