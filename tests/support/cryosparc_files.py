"""Made-up CryoSPARC files."""

import io
import json

import numpy as np


def job(kind="homo_refine_new", status="completed", params=None, outputs=None, **more):
    spec = {"type": kind, "params": params or {}, "outputs": outputs or {}}
    return json.dumps({"uid": "J7", "project_uid": "P3", "status": status, "spec": spec} | more).encode()


def volume(**stats):
    return {"type": "volume", "summary": {"map/psize_A": 1.5, "map/shape": [16] * 3}, "latest_summary_stats": stats}


def table(columns):
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    rows = np.zeros(len(next(iter(arrays.values()))), [(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
    for name, values in arrays.items():
        rows[name] = values
    np.save(file := io.BytesIO(), rows)
    return file.getvalue()
