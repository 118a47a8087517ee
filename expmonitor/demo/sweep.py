"""Writes the demo's sweep: four learning rates with three seeds each, and one rate that is far too high."""

from itertools import islice, product
from pathlib import Path

import numpy as np

from expmonitor.demo.train import CHECKPOINT_STEPS, LOG_STEPS, train

RATES, SEEDS, WIDTH = (0.1, 0.3, 1.0, 3.0), (1, 2, 3), 32
CRASHES, RESTARTS, DIVERGES = (0.3, 2), (1.0, 3), (30.0, 1)  # each is a learning rate and a seed
_ROWS_BEFORE_STOP = 70
_TRACEBACK = """Traceback (most recent call last):
  File "train.py", line 54, in train
    log.write(row)
OSError: [Errno 116] Stale file handle"""


def write_sweep(root: Path) -> Path:
    """Train each run. The crash and the restart are staged, and the NaN is real."""
    for setting in [*product(RATES, SEEDS), DIVERGES]:
        rate, seed = setting
        folder = root / f"lr{rate:g}_s{seed}"
        with np.errstate(all="ignore"):
            lines = list(islice(train(folder, rate, WIDTH, seed), _ROWS_BEFORE_STOP if setting == CRASHES else None))
        if setting == RESTARTS:  # The steps between the checkpoint and the interruption are logged twice.
            saved, metrics = CHECKPOINT_STEPS // LOG_STEPS, folder / "metrics.csv"
            header, *rows = metrics.read_text(encoding="utf-8").splitlines(keepends=True)
            metrics.write_text("".join([header, *rows[:_ROWS_BEFORE_STOP], *rows[saved:]]), encoding="utf-8")
            lines[_ROWS_BEFORE_STOP:] = [f"Resuming from the checkpoint of step {CHECKPOINT_STEPS}", *lines[saved:]]
        lines.append(_TRACEBACK if setting == CRASHES else "Training finished")
        (folder / "train.log").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return root
