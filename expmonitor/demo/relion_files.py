"""Writes RELION's file formats: STAR blocks, maps and a project's pipeline."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import mrcfile
import numpy as np

from expmonitor.model.data import Array


def write_map(path: Path, density: Array, voxel: float = 2.0) -> None:
    """Write an MRC file of an array that is indexed [x, y, z] or [x, y]. Only int8 and float16 keep their type."""
    kind = density.dtype if density.dtype in (np.int8, np.float16) else np.float32
    mrcfile.write(path, np.ascontiguousarray(density.T, kind), overwrite=True, voxel_size=voxel)


def write_texts(folder: Path, texts: Mapping[str, str]) -> None:
    """Write each text under its name, with the line endings of a cluster."""
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8", newline="")


def pairs(block: str, **values: object) -> str:
    """Return a STAR block with one value for each label."""
    return f"\n# version 30001\n\ndata_{block}\n\n" + "".join(f"_rln{k} {v}\n" for k, v in values.items()) + " \n"


def loop(block: str, **columns: Any) -> str:
    """Return a STAR block with a column for each label."""
    labels = "".join(f"_rln{name} #{index} \n" for index, name in enumerate(columns, 1))
    cells = (map(str, each.tolist() if isinstance(each, np.ndarray) else each) for each in columns.values())
    rows = "".join(" ".join(row) + " \n" for row in zip(*cells, strict=True))
    return f"\n# version 30001\n\ndata_{block}\n\nloop_ \n{labels}{rows} \n"


def _table(block: str, labels: str, rows: Iterable[Sequence[str]]) -> str:
    """Return one table of a pipeline file."""
    head = "".join(f"_rlnPipeLine{label}\n" for label in labels.split())
    return f"\ndata_pipeline_{block}\n\nloop_\n{head}" + "".join(f"{' '.join(row)}\n" for row in rows)


def write_project(
    root: Path,
    parents: Mapping[str, Sequence[str]],
    statuses: Mapping[str, str] | None = None,
    aliases: Mapping[str, str] | None = None,
) -> Path:
    """Write a pipeline and a folder for each job. A job has succeeded unless `statuses` gives another status."""
    statuses, aliases, processes = statuses or {}, aliases or {}, []
    for name in parents:
        status = statuses.get(name, "Succeeded")
        files = {"job.star": b"data_joboptions_values\nloop_\n_rlnJobOptionVariable\n_rlnJobOptionValue\nnr_mpi 3\n"}
        if status != "Scheduled":
            files |= {"note.txt": b"ran\n", "run.out": b"working\n"}
        if marker := {"Succeeded": "SUCCESS", "Failed": "FAILURE"}.get(status):
            files[f"RELION_JOB_EXIT_{marker}"] = b""
        (root / name).mkdir(parents=True, exist_ok=True)
        for file, contents in files.items():
            (root / name / file).write_bytes(contents)
        alias = f"{name.split('/')[0]}/{aliases[name]}/" if name in aliases else "None"
        processes.append((f"{name}/", alias, "relion.any", status))
    inputs = [(f"{parent}/out.star", f"{name}/") for name, own in parents.items() for parent in own]
    text = "data_pipeline_general\n_rlnPipeLineJobCounter 999\n"
    text += _table("processes", "ProcessName ProcessAlias ProcessTypeLabel ProcessStatusLabel", processes)
    text += _table("input_edges", "EdgeFromNode EdgeProcess", inputs)
    text += _table("output_edges", "EdgeProcess EdgeToNode", [(f"{name}/", f"{name}/out.star") for name in parents])
    (root / "default_pipeline.star").write_bytes(text.encode())
    return root
