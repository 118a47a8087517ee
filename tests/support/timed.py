"""A run whose every point has a time stamp."""

import json

START = 1_700_000_000  # 2023-11-14 22:13:20 UTC


def write_timed(folder, seconds=10, count=101, start=START, nan=()):
    """Its loss is its step, but NaN at the steps in `nan`."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = (
        {
            "step": step,
            "timestamp": start + seconds * step,
            "loss": float("nan") if step in nan else float(step),
            "accuracy": step / count,
        }
        for step in range(count)
    )
    (folder / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder
